"""Score two files, with no registry."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from forgebench.errors import InputError
from forgebench.evaluator.device import pick_device
from forgebench.evaluator.scoring import Evaluator
from forgebench.formats.dataset.rig import rig_views
from forgebench.formats.mesh.splats import is_splat_ply
from forgebench.jobs import Failed, Job, Placed, PlaceJob, Prediction, ScoreJob, Scores, Source
from forgebench.metrics.means import finite_mean
from forgebench.protocols.loading import DEFAULT
from forgebench.protocols.placements import FITS, with_mirror
from forgebench.protocols.protocol import Protocol

if TYPE_CHECKING:
    import trimesh

Shape: TypeAlias = "str | os.PathLike[str] | trimesh.Trimesh | trimesh.Scene"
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


class Scorer:
    """Scores a prediction against its GT mesh from the protocol's cameras. The networks are loaded once, here.

    `protocol` is a shipped name or a .toml file, and `settings` varies it with `KEY=VALUE` strings.
    """

    def __init__(
        self,
        settings: Iterable[str] = (),
        *,
        protocol: str | os.PathLike[str] = DEFAULT,
        gpu: int | None = None,
        cpu: bool = False,
    ) -> None:
        self.protocol = Protocol.named(protocol, ["nv_set=orbit"]).with_settings(settings)
        if self.protocol.has_scenes:
            raise InputError(f"{self.protocol.name} is for photographed scenes; register one with `forge add dataset`")
        if self.protocol.nv_set != "orbit":
            raise InputError("two files have no photos, so nv_set must be orbit; for photos, use `forge add dataset`")
        self._evaluator = Evaluator(pick_device(gpu, cpu))
        self._evaluator.require(self.protocol)

    def score(self, pred: Shape, gt: Shape, place: str = "none", mirror: bool = False) -> PairScore:
        """Score `pred` against `gt`. Each is a mesh file or a trimesh object, and `pred` may be a 3DGS .ply.

        `place` is "none", "fit" or "align". With `mirror`, the fit places the prediction's mirror image.
        """
        place = with_mirror(place) if mirror else place
        with TemporaryDirectory() as folder:
            files = _as_file(pred, Path(folder, "prediction.glb")), _as_file(gt, Path(folder, "gt.glb"))
            return self._score_files(*files, place)

    def _score_files(self, pred: str, gt: str, place: str) -> PairScore:
        protocol, name, truth = self.protocol, Path(pred).stem, Source(gt)
        prediction = Prediction(Source(pred), "splats" if is_splat_ply(Path(pred)) else "mesh")
        if place not in ("none", "align", *FITS):
            raise InputError(f"--place {place}: two files have no cameras, so choose none, fit or align")
        placement = None
        if place != "none":
            placement = self._run(PlaceJob(name, protocol, place, prediction.source, truth, ()), Placed)
            prediction = replace(prediction, transform=placement.transform)
        metrics = [metric for metric in protocol.view_metrics if not protocol.metric(metric).needs_photo]
        views = rig_views(protocol.preset.rig) if metrics else ()
        geometry = prediction.kind == "mesh" and bool(protocol.geometry_metrics)
        if not views and not geometry:
            raise InputError(f"{pred}: none of the chosen metrics applies to it; change --set metrics")
        scores = self._run(ScoreJob(name, protocol, prediction, truth, views, geometry), Scores)
        metrics = [metric for metric in metrics if metric not in scores.failures]
        means = {metric: finite_mean([view[metric] for view in scores.views.values()]).value for metric in metrics}
        flags = scores.flags | (placement.flags if placement else {})
        return PairScore(
            means, scores.geometry or {}, scores.views, flags, protocol.signature, placement, scores.failures
        )

    def _run(self, job: Job, kind: type[Result]) -> Result:
        (outcome,) = self._evaluator.evaluate([job])
        if isinstance(outcome, Failed):
            raise InputError(outcome.cause)
        assert isinstance(outcome, kind)
        return outcome


def _as_file(shape: Shape, scratch: Path) -> str:
    """A mesh in memory goes through a .glb, so that it scores exactly as it will once it is saved."""
    if isinstance(shape, str | os.PathLike):
        return os.fspath(shape)
    if shape.is_empty:
        raise InputError(f"the {scratch.stem} mesh is empty, so it cannot be scored")
    shape.export(scratch)
    return str(scratch)
