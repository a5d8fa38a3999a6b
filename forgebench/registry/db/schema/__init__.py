"""The one definition of the schema, which the migrations are tested against. Times are Unix seconds."""

from sqlmodel import SQLModel

from forgebench.registry.db.schema import catalogue, holds, queue, reports, scores

__all__ = ["catalogue", "holds", "metadata", "queue", "reports", "scores"]

metadata = SQLModel.metadata
