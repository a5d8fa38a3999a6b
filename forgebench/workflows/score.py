"""Score two files or folders of views, with no registry."""

import os
from collections.abc import Iterable, Sequence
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
from forgebench.formats.dataset.view_folders import generated_views, lacking_views, numbered_tags, reference_views
from forgebench.formats.mesh.kinds import kind_of
from forgebench.jobs import Failed, Job, Placed, PlaceJob, Prediction, ScoreJob, Scores, Source, View
from forgebench.metrics.applies import Kinds, why_not
from forgebench.metrics.means import finite_mean
from forgebench.metrics.sets import FEWEST_VIEWS, sample_note, set_value
from forgebench.protocols.loading import DEFAULT
from forgebench.protocols.placements import FITS, with_mirror
from forgebench.protocols.protocol import Protocol

if TYPE_CHECKING:
    import trimesh

Points: TypeAlias = np.ndarray | torch.Tensor
ShapeLike: TypeAlias = "str | os.PathLike[str] | trimesh.Trimesh | trimesh.Scene | trimesh.PointCloud | Points"
Result = TypeVar("Result", Scores, Placed)


@dataclass(frozen=True)
class PairScore:
    nv: dict[str, float]  # over the rig's views, or over those of the GT's folder
    geometry: dict[str, float]  # empty for splats and for views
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
        base = Protocol.named(protocol, ["nv_set=orbit"])
        settings = settings if isinstance(settings, str) else list(settings)  # They are read twice.
        self.protocol = base.with_overrides(settings)
        self._for_folders = base.for_view_folders().with_overrides(settings)
        if self.protocol.has_scenes:
            raise InputError(f"{self.protocol.name} is for photographed scenes; register one with `forge add dataset`")
        if self.protocol.nv_set != "orbit":
            raise InputError("two files have no photos, so nv_set must be orbit; for photos, use `forge add dataset`")
        self._evaluator = Evaluator(pick_device(gpu, cpu))
        if preload:
            self._evaluator.require(self.protocol)

    def score(self, pred: ShapeLike, gt: ShapeLike, place: str = "none", mirror: bool = False) -> PairScore:
        """Score `pred` against `gt`. Each is a file, a trimesh object or (N, 3) points. `pred` may be a 3DGS .ply.

        Either may also be a folder of views, such as `000.png` and `001.png`.
        `place` is "none", "fit" or "align". With `mirror`, the fit places the prediction's mirror image.
        """
        place = with_mirror(place) if mirror else place
        with TemporaryDirectory() as folder:
            files = _as_file(pred, Path(folder, "prediction.glb")), _as_file(gt, Path(folder, "gt.glb"))
            return self._score_files(Path(files[0]), Path(files[1]), place)

    def _score_files(self, pred: Path, gt: Path, place: str) -> PairScore:
        whole = self._for_folders if pred.is_dir() or gt.is_dir() else self.protocol
        kinds = Kinds("images" if pred.is_dir() else kind_of(pred), None if gt.is_dir() else kind_of(gt))
        chosen = [metric for metric in map(whole.metric, whole.metrics) if not metric.needs_photo]
        asked = {metric.name: why_not(metric, kinds, by_gt_render=True, points=whole.points) for metric in chosen}
        reasons = {name: reason for name, reason in asked.items() if reason}
        protocol = replace(whole, metrics=tuple(metric.name for metric in chosen if metric.name not in reasons))
        if not protocol.metrics:
            causes = "".join(f" ({reason})" for reason in dict.fromkeys(reasons.values()))
            raise InputError(
                f"{pred}: none of the chosen metrics applies to it{causes}; change the protocol, or --set metrics"
            )
        views = _views(gt, protocol)
        prediction, truth = _prediction(pred, kinds, views, protocol), Source(str(gt)) if kinds.gt else None
        placement = None
        if place != "none":
            if truth is None or kinds.prediction == "images":
                raise InputError("--place lays one shape on another, so it cannot be used with a folder of views")
            placement = place_pair(self._evaluator, protocol, prediction.source, truth, place)
            prediction = replace(prediction, transform=placement.transform)
        job = ScoreJob(pred.stem, protocol, prediction, truth, views, bool(protocol.geometry_metrics))
        scores = _run(self._evaluator, job, Scores)
        means, remarks = _over_views(scores, protocol)
        if truth is None and (lacking := lacking_views(views, protocol.preset)):
            remarks["fewer_views"] = f"scored on {len(views)} of the protocol's views: {gt} lacks {', '.join(lacking)}"
        flags = scores.flags | remarks | (placement.flags if placement else {})
        return PairScore(
            means, scores.geometry or {}, scores.views, flags, whole.signature, placement, scores.failures, reasons
        )


def _views(gt: Path, protocol: Protocol) -> tuple[View, ...]:
    if gt.is_dir():
        return tuple(reference_views(gt, protocol.preset))
    return rig_views(protocol.preset.rig) if protocol.view_metrics else ()


def _prediction(pred: Path, kinds: Kinds, views: Sequence[View], protocol: Protocol) -> Prediction:
    if kinds.prediction != "images":
        return Prediction(Source(str(pred)), "splats" if kinds.prediction == "splats" else "mesh")
    if kinds.gt and not protocol.preset.view_folders.from_rig:
        raise InputError(f"{protocol.name} has no cameras to draw a GT mesh from; give a folder of the GT's views")
    tags = [view.tag for view in views]
    images = generated_views(pred, tags, numbered_tags(protocol.preset) if kinds.gt else None)
    if lacking := [tag for tag in tags if tag not in images]:
        whose = (
            f"{protocol.name}'s {len(tags)} cameras, numbered from 000.png"
            if kinds.gt
            else f"the GT's {len(tags)} views"
        )
        raise InputError(f"{pred}: has no image for {len(lacking)} of {whose}, such as {lacking[0]}")
    return Prediction(Source(str(pred)), "images", images=tuple((tag, Source(str(images[tag]))) for tag in tags))


def _over_views(scores: Scores, protocol: Protocol) -> tuple[dict[str, float], dict[str, str]]:
    """Give each metric's value over the views, and the remarks on the set metrics' samples."""
    values, remarks, features = {}, {}, list(scores.features.values())
    for metric in (protocol.metric(name) for name in protocol.view_metrics if name not in scores.failures):
        if not metric.over_set:
            values[metric.name] = finite_mean([view[metric.name] for view in scores.views.values()]).value
            continue
        if len(features) >= FEWEST_VIEWS:
            values[metric.name] = set_value(metric, features)
        remarks[f"{metric.name}_sample"] = f"{metric.heading} {sample_note(metric, len(features))}"
    return values, remarks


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


def _as_file(shape: ShapeLike, scratch: Path) -> str:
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
