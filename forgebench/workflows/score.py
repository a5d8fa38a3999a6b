"""Score two files, with no registry."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
import torch

from forgebench.errors import InputError
from forgebench.evaluator.device import pick_device
from forgebench.evaluator.scoring import Evaluator
from forgebench.formats.dataset.rig import rig_views
from forgebench.formats.mesh.kinds import kind_of
from forgebench.jobs import Failed, Job, Placed, PlaceJob, Prediction, ScoreJob, Scores, Source
from forgebench.metrics.applies import Kinds, why_not
from forgebench.metrics.means import finite_mean
from forgebench.protocols.loading import DEFAULT
from forgebench.protocols.placements import FITS, with_mirror
from forgebench.protocols.protocol import Protocol

if TYPE_CHECKING:
    import trimesh

Points: TypeAlias = np.ndarray | torch.Tensor
Shape: TypeAlias = "str | os.PathLike[str] | trimesh.Trimesh | trimesh.Scene | trimesh.PointCloud | Points"
Result = TypeVar("Result", Scores, Placed)


@dataclass(frozen=True)
class PairScore:
    nv: dict[str, float]  # means over the rig's views
    geometry: dict[str, float]  # empty for splats
    views: dict[str, dict[str, float]]
    flags: dict[str, str]
    signature: str
    placement: Placed | None = None
    failures: dict[str, str] = field(default_factory=dict)  # the cause, for each metric that has no value
    not_applicable: dict[str, str] = field(default_factory=dict)  # why such files have no value of a metric


class Scorer:
    """Scores a prediction against its GT mesh from the protocol's cameras. The networks are loaded once, here.

    `protocol` is a shipped name or a .toml file, and `settings` varies it with `KEY=VALUE` strings. Without
    `preload`, a network is loaded only once a pair of files needs it.
    """

    def __init__(
        self,
        settings: Iterable[str] = (),
        *,
        protocol: str | os.PathLike[str] = DEFAULT,
        gpu: int | None = None,
        cpu: bool = False,
        preload: bool = True,
    ) -> None:
        self.protocol = Protocol.named(protocol, ["nv_set=orbit"]).with_settings(settings)
        if self.protocol.has_scenes:
            raise InputError(f"{self.protocol.name} is for photographed scenes; register one with `forge add dataset`")
        if self.protocol.nv_set != "orbit":
            raise InputError("two files have no photos, so nv_set must be orbit; for photos, use `forge add dataset`")
        self._evaluator = Evaluator(pick_device(gpu, cpu))
        if preload:
            self._evaluator.require(self.protocol)

    def score(self, pred: Shape, gt: Shape, place: str = "none", mirror: bool = False) -> PairScore:
        """Score `pred` against `gt`. Each is a file, a trimesh object or (N, 3) points. `pred` may be a 3DGS .ply.

        `place` is "none", "fit" or "align". With `mirror`, the fit places the prediction's mirror image.
        """
        place = with_mirror(place) if mirror else place
        with TemporaryDirectory() as folder:
            files = _as_file(pred, Path(folder, "prediction.glb")), _as_file(gt, Path(folder, "gt.glb"))
            return self._score_files(*files, place)

    def _score_files(self, pred: str, gt: str, place: str) -> PairScore:
        protocol, name, truth = self.protocol, Path(pred).stem, Source(gt)
        kinds = Kinds(kind_of(Path(pred)), kind_of(Path(gt)))
        prediction = Prediction(Source(pred), "splats" if kinds.prediction == "splats" else "mesh")
        chosen = [metric for metric in map(protocol.metric, protocol.metrics) if not metric.needs_photo]
        asked = {metric.name: why_not(metric, kinds, by_gt_render=True, points=protocol.points) for metric in chosen}
        reasons = {name: reason for name, reason in asked.items() if reason}
        protocol = replace(protocol, metrics=tuple(metric.name for metric in chosen if metric.name not in reasons))
        if not protocol.metrics:
            causes = "".join(f" ({reason})" for reason in dict.fromkeys(reasons.values()))
            raise InputError(
                f"{pred}: none of the chosen metrics applies to it{causes}; change the protocol, or --set metrics"
            )
        placement = None
        if place != "none":
            placement = place_pair(self._evaluator, protocol, prediction.source, truth, place)
            prediction = replace(prediction, transform=placement.transform)
        views = rig_views(protocol.preset.rig) if protocol.view_metrics else ()
        job = ScoreJob(name, protocol, prediction, truth, views, bool(protocol.geometry_metrics))
        scores = _run(self._evaluator, job, Scores)
        metrics = [metric for metric in protocol.view_metrics if metric not in scores.failures]
        means = {metric: finite_mean([view[metric] for view in scores.views.values()]).value for metric in metrics}
        flags = scores.flags | (placement.flags if placement else {})
        return PairScore(
            means,
            scores.geometry or {},
            scores.views,
            flags,
            self.protocol.signature,
            placement,
            scores.failures,
            reasons,
        )


def place_pair(evaluator: Evaluator, protocol: Protocol, pred: Source, gt: Source, place: str) -> Placed:
    """Find the transform that lays one file on another."""
    if place not in ("none", "align", *FITS):
        raise InputError(f"--place {place}: two files have no cameras, so choose none, fit or align")
    return _run(evaluator, PlaceJob(Path(pred.path).stem, protocol, place, pred, gt, ()), Placed)


def _run(evaluator: Evaluator, job: Job, kind: type[Result]) -> Result:
    (outcome,) = evaluator.evaluate([job])
    if isinstance(outcome, Failed):
        raise InputError(outcome.cause)
    assert isinstance(outcome, kind)
    return outcome


def _as_file(shape: Shape, scratch: Path) -> str:
    """A shape in memory goes through a file, so that it scores exactly as it will once it is saved."""
    if isinstance(shape, str | os.PathLike):
        return os.fspath(shape)
    if isinstance(shape, np.ndarray | torch.Tensor):
        points = shape if isinstance(shape, np.ndarray) else shape.detach().cpu().double().numpy()
        np.save(scratch := scratch.with_suffix(".npy"), points)
        return str(scratch)
    import trimesh

    if isinstance(shape, trimesh.PointCloud):
        scratch = scratch.with_suffix(".ply")
    if shape.is_empty:
        raise InputError(f"the {scratch.stem} mesh is empty, so it cannot be scored")
    shape.export(scratch)
    return str(scratch)
