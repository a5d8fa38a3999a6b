"""How long a batch may run before its worker is taken to have hung."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forgebench.jobs import Job, PlaceJob, Source, View

# Any batch may take this long, which covers compiling kernels and a slow disk.
BASE_SECONDS = 300.0
# These are for a CPU, and are meant to be far more than one busy core needs.
_SECONDS_PER_MEGAPIXEL = 20.0
_SECONDS_PER_VIEW_AND_MEGABYTE = 1.0
_GPU_SPEEDUP = 10
# Geometry and placement count as this many views each.
_VIEWS_PER_SURFACE_PASS = 24


def time_limit(jobs: Sequence[Job], on_gpu: bool) -> float:
    """Return the seconds allowed for one batch. They grow with its views, their size and its files' size."""
    return BASE_SECONDS + sum(map(_cpu_seconds, jobs)) / (_GPU_SPEEDUP if on_gpu else 1)


def _cpu_seconds(job: Job) -> float:
    placing = isinstance(job, PlaceJob)
    shape = job.mesh if isinstance(job, PlaceJob) else job.prediction.source
    extra = _VIEWS_PER_SURFACE_PASS * (2 if placing else 1)
    megapixels = sum(map(_megapixels, job.views)) + extra / 4
    megabytes = _megabytes(shape) + _megabytes(job.gt)
    return megapixels * _SECONDS_PER_MEGAPIXEL + (len(job.views) + extra) * megabytes * _SECONDS_PER_VIEW_AND_MEGABYTE


def _megapixels(view: View) -> float:
    if view.camera is None:
        return 1.0
    top, bottom, left, right = view.camera.bbox
    return max(0.25, (bottom - top) * (right - left) / 1e6)


def _megabytes(source: Source | None) -> float:
    with suppress(OSError):
        return Path(source.path).stat().st_size / 1e6 if source else 0.0
    return 0.0
