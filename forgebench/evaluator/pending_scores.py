"""Numbers that stay on the device until a whole batch is read back, and the outcome that they become."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.jobs import Failed, ScoreJob, Scores

_NEAR_ZERO_COVERAGE, _SEVERAL_TIMES = 0.05, 3.0


@dataclass(eq=False)
class PendingScores:
    job: ScoreJob
    views: list[tuple[dict[str, int], dict[str, Tensor]]] = field(default_factory=list)  # tiles by tag, metrics by tile
    geometry: dict[str, Tensor] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)

    def tensors(self) -> Iterator[Tensor]:
        for _, metrics in self.views:
            yield from metrics.values()
        yield from self.geometry.values()

    def outcome(self, numbers: Iterator[float]) -> Scores | Failed:
        """`numbers` yields the values of `tensors()`, in order."""
        views: dict[str, dict[str, float]] = defaultdict(dict)
        for tiles, metrics in self.views:
            for metric, tensor in metrics.items():
                values = list(islice(numbers, len(tensor)))
                for tag, tile in tiles.items():
                    views[tag][metric] = values[tile]
        lists = {metric: tuple(islice(numbers, tensor.numel())) for metric, tensor in self.geometry.items()}
        geometry = {metric: lists[metric][0] for metric in self.job.protocol.geometry_metrics if metric in lists}
        coverages = [row["coverage"] for row in views.values() if not math.isnan(row.get("coverage", math.nan))]
        wanted = self.job.protocol.view_metrics
        views = {view.tag: {m: value for m, value in views[view.tag].items() if m in wanted} for view in self.job.views}
        for place, row in [*views.items(), ("the geometry", geometry)]:
            for metric, value in row.items():
                if not math.isfinite(value) and (metric, value) != ("psnr", math.inf):
                    return Failed(
                        f"{self.job.prediction.source.path}: {metric} of {place} is {value}; check its values"
                    )
        if coverages and fmean(coverages) < _NEAR_ZERO_COVERAGE:
            self.flags.setdefault("other_frame", f"covers {fmean(coverages):.1%} of the photos' masks")
        return Scores(views, geometry if self.job.geometry else None, lists.get("f_curve"), self.flags)


def read_back(pending: Sequence[PendingScores]) -> dict[ScoreJob, Scores | Failed]:
    """The batch's one wait for the device."""
    tensors = [tensor.flatten().double() for scores in pending for tensor in scores.tensors()]
    numbers = iter(torch.cat(tensors).tolist() if tensors else [])
    return {scores.job: scores.outcome(numbers) for scores in pending}


def frame_flags(pred: DeviceMesh, gt: DeviceMesh) -> dict[str, str]:
    """Remark on a prediction that is plainly not in the GT's frame."""
    ratio = pred.extent / gt.extent
    if not 1 / _SEVERAL_TIMES < ratio < _SEVERAL_TIMES:
        return {"other_frame": f"is {ratio:.3g} times the GT's size"}
    gap = np.maximum(pred.bounds[0] - gt.bounds[1], gt.bounds[0] - pred.bounds[1]).max() / gt.extent
    return {"other_frame": f"lies {gap:.3g} GT sizes away from the GT"} if gap > 0.25 else {}
