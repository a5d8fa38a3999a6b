"""Telling from a command's words which audit is meant, before anything heavy is loaded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.nerf import is_scene
from forgebench.formats.mesh.kinds import SHAPE_SUFFIXES
from forgebench.metrics.psnr import PSNR
from forgebench.protocols.loading import DEFAULT, DEFAULTS
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import get_dataset, list_cells
from forgebench.registry.db.connection import Registry, open_registry
from forgebench.report.audit.findings import Audit
from forgebench.workflows.audit.geometry.plan import GeometryPlan, asks_for_geometry, make_geometry_plan
from forgebench.workflows.audit.plan import Plan, Request, make_plan
from forgebench.workflows.audit.subjects import Needs, Subjects, cell_subjects, file_subjects, scene_subjects

_USAGE = "give PRED [PRED2] GT, SCENE_DIR PRED [PRED2], or DATASET SETTING [METHOD [METHOD2]]"


@dataclass(frozen=True)
class ChosenAudit:
    plan: Plan | GeometryPlan
    subjects: Subjects

    def run(self, device: str, say: Callable[[str], None] = lambda note: None) -> Audit:
        from forgebench.workflows.audit.geometry.run import audit_geometry
        from forgebench.workflows.audit.run import audit

        if isinstance(self.plan, GeometryPlan):
            return audit_geometry(self.plan, self.subjects, device, say)
        return audit(self.plan, self.subjects, device, say)


def choose_audit(
    words: Sequence[str], request: Request, registry_file: Path, alpha: str | None = None, place: str | None = None
) -> ChosenAudit:
    """`words` are PRED [PRED2] GT, SCENE_DIR PRED [PRED2], or DATASET SETTING [METHOD [METHOD2]]."""
    folder, *paths = map(Path, words)
    if paths and all(path.suffix.lower() in SHAPE_SUFFIXES and not path.is_dir() for path in (folder, *paths)):
        if alpha:
            raise InputError("--alpha is for folders of images; leave it out")
        plan = make_geometry_plan(Protocol.named(DEFAULT), request)
        return ChosenAudit(plan, file_subjects(plan.base, words[:-1], words[-1], place or "none"))
    if not 2 <= len(words) <= 4:
        raise InputError(_USAGE)
    if place:
        raise InputError("--place is for PRED GT; a cell's placement is declared by `forge add meshes`")
    # A dataset is often named after its folder, so a registered cell goes first.
    if len(words) > 2 or not (is_scene(folder) and paths[0].exists()):
        if registry_file.is_file():
            with open_registry(registry_file, "read") as registry:
                cells = {(cell.dataset.name, cell.setting) for cell in list_cells(registry)}
                if (words[0], words[1]) in cells or not (is_scene(folder) or (folder.is_dir() and paths[0].exists())):
                    if alpha:
                        raise InputError("--alpha of a registered cell is declared by `forge add meshes`; leave it out")
                    return _of_cells(registry, words[0], words[1], words[2:], request)
        if not is_scene(folder):
            absent = f"{registry_file} has no such cell" if registry_file.is_file() else f"there is no {registry_file}"
            raise InputError(f"{folder}: holds no transforms_*.json, and {absent}; {_USAGE}")
    if len(paths) > 2:
        raise InputError(_USAGE)
    of_images = make_plan(Protocol.named(DEFAULTS["scenes"]), request)
    return ChosenAudit(of_images, scene_subjects(of_images, folder, paths, alpha))


def _of_cells(registry: Registry, dataset: str, setting: str, methods: Sequence[str], request: Request) -> ChosenAudit:
    protocol = get_dataset(registry, dataset).protocol
    plan: Plan | GeometryPlan
    if not protocol.has_scenes and asks_for_geometry(request, protocol):
        plan = make_geometry_plan(protocol, request)
        needs = Needs(protocol, (), [protocol.split], plan.metric.name, peers=True, method=False)
    else:
        plan = make_plan(protocol, request)
        only_ours = bool(plan.choices) and plan.axes.keys() == plan.choices.keys()
        # With PSNR as the metric, the gate selects views even for a dataset that scores geometry alone.
        needs = Needs(plan.base, plan.overrides, plan.splits, PSNR.name, bool(plan.choices), method=not only_ours)
    return ChosenAudit(plan, cell_subjects(needs, registry, dataset, setting, methods))
