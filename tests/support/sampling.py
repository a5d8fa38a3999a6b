"""Quicker geometry for tests that are about something else."""

from forgebench.evaluator import engines
from forgebench.evaluator.geometry.sampling import sample_surface


def sample_only(monkeypatch, count):
    """Draw `count` points on every mesh, while the protocol and its signature stay as they are."""
    monkeypatch.setattr(
        engines, "sample_surface", lambda vertices, faces, _, stream: sample_surface(vertices, faces, count, stream)
    )
