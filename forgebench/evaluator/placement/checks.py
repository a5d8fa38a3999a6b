"""Trying a fit on predictions that were given no placement. It runs on the CPU, beside the device's own work."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from forgebench.errors import InputError
from forgebench.evaluator.inputs.reading import MeshReader, checked
from forgebench.evaluator.placement.fit.misplaced import is_misplaced
from forgebench.evaluator.placement.samples import Samples
from forgebench.formats.mesh.splats import read_splats
from forgebench.jobs import Job, Outcome, ScoreJob, Scores


class PlacementChecks:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "forge-check-placement")

    def start(self, jobs: Sequence[Job]) -> dict[Job, Future[bool | None]]:
        wanted = (job for job in jobs if isinstance(job, ScoreJob) and job.checks_placement)
        return {job: self._thread.submit(_needs_placement, job) for job in wanted}


def with_verdicts(
    jobs: Sequence[Job], outcomes: Sequence[Outcome], checks: Mapping[Job, Future[bool | None]]
) -> list[Outcome]:
    """Wait for the checks, and add each verdict to its job's scores."""
    return [
        replace(outcome, misplaced=checks[job].result())
        if checks and job in checks and isinstance(outcome, Scores)
        else outcome
        for job, outcome in zip(jobs, outcomes, strict=True)
    ]


def _needs_placement(job: ScoreJob) -> bool | None:
    """Give no verdict on a file that cannot be fitted. Scoring it reports any fault."""
    assert job.gt
    read, source = MeshReader(job.protocol.materials, with_textures=False), job.prediction.source
    try:
        if job.prediction.kind == "splats":
            prediction = Samples.of_splats(checked(source, read_splats))
        else:
            prediction = Samples.of_mesh(checked(source, read), coloured=False)
        gt = Samples.of_mesh(checked(job.gt, read), coloured=False)
        if job.protocol.frame == "own_box" or job.protocol.points_frame != "same":
            # The protocol takes away position and size by itself, so only a rotation is left to find.
            prediction, gt = _in_unit_box(prediction), _in_unit_box(gt)
        return is_misplaced(prediction, gt)
    except (InputError, ValueError, RuntimeError):  # The last two come from the linear algebra of a degenerate shape.
        return None


def _in_unit_box(samples: Samples) -> Samples:
    low, high = samples.points.min(1, keepdims=True), samples.points.max(1, keepdims=True)
    return replace(samples, points=(samples.points - (low + high) / 2) / ((high - low).max() or 1))
