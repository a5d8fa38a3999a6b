"""Every table of the schema."""

from sqlmodel import SQLModel

from forgebench.registry.db.schema import catalogue, files, holds, queue, reports, scores

__all__ = ["catalogue", "files", "holds", "metadata", "queue", "reports", "scores"]

metadata = SQLModel.metadata
