"""Numbers that stay on the device until a whole batch is read back, and the outcome that they become."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator.inputs.cache import Cache, CacheEntry
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.evaluator.placement.pending import PendingPlacement
from forgebench.jobs import F_CURVE_THRESHOLDS, Failed, Job, Outcome, ScoreJob, Scores
from forgebench.metrics.sets import Features, pack_features

_NEAR_ZERO_COVERAGE, _SEVERAL_TIMES = 0.05, 3.0


@dataclass(frozen=True, eq=False)
class AtlasValues:
    tiles: dict[str, int]  # the job's views on this atlas: tag → tile number
    values: dict[str, Tensor]  # metric → a value for each tile, or for a set metric its features
    covered_share: Tensor | None  # of each photo's mask


@dataclass(eq=False)
class PendingScores:
    job: ScoreJob
    flags: dict[str, str]
    failures: dict[str, str]  # metric → cause
    atlases: list[AtlasValues] = field(default_factory=list)
    geometry: dict[str, Tensor] = field(default_factory=dict)
    f_curve: Tensor | None = None

    def tensors(self) -> list[Tensor]:
        tensors = [tensor for atlas in self.atlases for tensor in (*atlas.values.values(), atlas.covered_share)]
        return [tensor for tensor in (*tensors, *self.geometry.values(), self.f_curve) if tensor is not None]

    def outcome(self, numbers: Mapping[Tensor, list[float]]) -> Scores | Failed:
        """Build the job's outcome, given the values of each of its `tensors()`."""
        views: dict[str, dict[str, float]] = {view.tag: {} for view in self.job.views}
        covered = []
        for atlas in self.atlases:
            values = {name: numbers[each] for name, each in atlas.values.items() if not self._is_set_metric(name)}
            for tag, tile in atlas.tiles.items():
                views[tag] |= {metric: by_tile[tile] for metric, by_tile in values.items()}
                if atlas.covered_share is not None and not math.isnan(share := numbers[atlas.covered_share][tile]):
                    covered.append(share)
        is_empty = self.job.prediction.kind == "empty"
        if covered and not is_empty and fmean(covered) < _NEAR_ZERO_COVERAGE:
            self.flags.setdefault("other_frame", f"covers {fmean(covered):.1%} of the photos' masks")
        geometry = {metric: numbers[tensor][0] for metric, tensor in self.geometry.items()}
        for metric, value in settled_values(self.job).items():
            for row in views.values() if self.job.protocol.metric(metric).per_view else [geometry]:
                row[metric] = value
        for place, row in [*views.items(), ("the geometry", geometry)]:
            self._check(place, row)
        views, geometry = {tag: self._sound(row) for tag, row in views.items()}, self._sound(geometry)
        features = self._features(numbers)
        causes = set(self.failures.values())
        if len(causes) == 1 and not geometry and not features and not any(views.values()):
            return Failed(causes.pop())
        curve = None if self.f_curve is None else tuple(numbers[self.f_curve])
        if is_empty and self.job.geometry and self.job.protocol.samples_surfaces:
            curve = (0.0,) * len(F_CURVE_THRESHOLDS)
        return Scores(views, geometry if self.job.geometry else None, curve, self.flags, self.failures, features)

    def _is_set_metric(self, name: str) -> bool:
        return self.job.protocol.metric(name).over_set is not None

    def _features(self, numbers: Mapping[Tensor, list[float]]) -> dict[str, Features]:
        found = {}
        for atlas in self.atlases:
            names = [name for name in atlas.values if self._is_set_metric(name) and name not in self.failures]
            for tag, tile in atlas.tiles.items() if names else ():
                size = math.prod((tensor := atlas.values[names[0]]).shape[1:])
                if (packed := pack_features(numbers[tensor][tile * size : (tile + 1) * size])) is None:
                    cause = f"{self.job.prediction.source.path}: the features of {tag} are not finite; check its values"
                    self.failures |= dict.fromkeys(names, cause)
                    return {}
                found[tag] = packed
        return found if len(found) == len(self.job.views) else {}

    def _check(self, place: str, row: dict[str, float]) -> None:
        for metric, value in row.items():
            if not (declared := self.job.protocol.metric(metric)).admits(value):
                reason = declared.undefined_when or "check its values"
                cause = f"{self.job.prediction.source.path}: {metric} of {place} is {value}; {reason}"
                self.failures.setdefault(metric, cause)

    def _sound(self, row: dict[str, float]) -> dict[str, float]:
        """Keep the metrics that have not failed, in the protocol's order."""
        return {name: row[name] for name in self.job.protocol.metrics if name in row and name not in self.failures}


Pending: TypeAlias = PendingScores | PendingPlacement


class ForCache(NamedTuple):
    cache: Cache
    embeddings: Mapping[str, Tensor]  # by key

    def save(self, numbers: Mapping[Tensor, list[float]]) -> None:
        for key, tensor in self.embeddings.items():
            if np.isfinite(values := np.array(numbers[tensor], np.float32)).all():
                self.cache.put(key, CacheEntry(values.reshape(tensor.shape)))


def read_back(pending: Sequence[Pending], for_cache: ForCache | None = None) -> dict[Job, Outcome]:
    """Fetch every value in one copy. This is the batch's one wait for the device."""
    tensors = [tensor for scores in pending for tensor in scores.tensors()]
    tensors += for_cache.embeddings.values() if for_cache else ()
    flat = iter(torch.cat([tensor.flatten().double() for tensor in tensors]).tolist() if tensors else [])
    numbers = {tensor: list(islice(flat, tensor.numel())) for tensor in tensors}
    if for_cache:
        for_cache.save(numbers)
    return {scores.job: scores.outcome(numbers) for scores in pending}


def settled_values(job: ScoreJob) -> dict[str, float]:
    """Give the values that a declared failure has without any computing."""
    if job.prediction.kind != "empty":
        return {}
    names = job.protocol.metrics if job.geometry else job.protocol.view_metrics
    return {name: value for name in names if (value := job.protocol.metric(name).empty_value) is not None}


def frame_flags(pred: DeviceMesh, gt: DeviceMesh) -> dict[str, str]:
    """Remark on a prediction that is plainly not in the GT's frame."""
    ratio = pred.extent / gt.extent
    if not 1 / _SEVERAL_TIMES < ratio < _SEVERAL_TIMES:
        return {"other_frame": f"is {ratio:.3g} times the GT's size"}
    gap = np.maximum(pred.bounds[0] - gt.bounds[1], gt.bounds[0] - pred.bounds[1]).max() / gt.extent
    return {"other_frame": f"lies {gap:.3g} GT sizes away from the GT"} if gap > 0.25 else {}
