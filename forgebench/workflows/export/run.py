"""Writing one cell or many into a folder."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from forgebench.errors import InputError
from forgebench.formats.outputs import MARK, OutputFile, write_together
from forgebench.jobs import ScoreJob
from forgebench.registry.catalog import get_dataset, list_datasets
from forgebench.registry.db.connection import Registry
from forgebench.registry.files.refresh import notice_changes
from forgebench.registry.lock_file import dataset_lock
from forgebench.registry.state.cells import CellState, cell_state, cell_states
from forgebench.registry.state.history import score_jobs
from forgebench.registry.wording import counted
from forgebench.report.export import cell_files
from forgebench.report.output.markup import json_text
from forgebench.workflows.export.manifest import MANIFEST, ExportFolder, file_name
from forgebench.workflows.progress import now_and_then

if TYPE_CHECKING:
    from forgebench.workflows.export.renders import RawRender

_MESHES_AT_ONCE = 4  # Each holds its textures in memory.
_UNMOVED_SPLATS = "splats are not rewritten; apply the transform in placements.json to the method's own file"


@dataclass(frozen=True)
class ExportOptions:
    partial: bool = False
    meshes: bool = False
    renders: bool = False
    force: bool = False
    gpu: int | None = None
    cpu: bool = False


@dataclass(frozen=True)
class Exported:
    states: list[CellState]
    n_files: int | None  # in the manifest, if there is one


def export(
    registry: Registry,
    dataset: str | None,
    setting: str | None,
    method: str | None,
    out: Path,
    options: ExportOptions,
    overrides: Sequence[str] = (),
    say: Callable[[str], None] = lambda note: None,
) -> Exported:
    """Write one named cell straight into `out`, or else each cell into a folder of its own, with lock files."""
    files: dict[OutputFile, str | bytes] = {}
    if dataset and setting and method:
        states = [cell_state(registry, dataset, setting, method, overrides)]
        places, scopes = {states[0]: out}, []
        if not (options.meshes or options.renders or (out / "placements.json").exists()):
            write_together(cell_files(registry, states[0], out, partial=options.partial, force=options.force))
            return Exported(states, None)
        folder = ExportFolder(out, options.force)
    else:
        states = cell_states(registry, dataset, setting, overrides=overrides)
        datasets = [get_dataset(registry, dataset)] if dataset else list_datasets(registry)
        if not datasets:
            raise InputError("the registry has no dataset yet; see `forge add dataset`")
        places = {state: _cell_folder(out, state) for state in states}
        scopes = [out.joinpath(*map(file_name, filter(None, [each.name, setting]))) for each in datasets]
        folder = ExportFolder(out, options.force)
        for each in datasets:
            notice_changes(registry, each, [], None)
            with registry.reading() as db:
                lock = dataset_lock(db, each, each.variant(overrides))
            files[folder.file(out / f"{file_name(each.name)}.lock.json")] = lock.model_dump_json(indent=2) + "\n"

    for state, place in places.items():
        files.update(cell_files(registry, state, place, partial=options.partial, force=options.force))
    with_jobs = states if options.meshes or options.renders else []
    jobs = {state: score_jobs(registry, state) for state in with_jobs}
    for state in with_jobs:
        files[folder.file(places[state] / "placements.json")] = _placements(jobs[state])
    folder.write(files)
    if options.meshes:
        _write_meshes(folder, places, jobs, say)
    if options.renders:
        _write_renders(folder, places, jobs, options, say)

    def is_outdated(path: Path) -> bool:
        """Meshes and renders that were not asked for again stay, for as long as their cell's scores do."""
        place = next((parent for parent in path.parents if parent / "summary.json" in folder.written), None)
        kind = path.relative_to(place).parts[0] if place else None
        if place is None or kind not in ("meshes", "renders", "placements.json"):
            return any(map(path.is_relative_to, scopes))
        is_rewritten = {"meshes": options.meshes, "renders": options.renders}.get(kind, False)
        compared = ["summary.json", "results.json", *["placements.json"] * bool(with_jobs)]
        return is_rewritten or not all(folder.is_unchanged(place / name) for name in compared)

    if deleted := folder.finish(is_outdated):
        what = f"{counted(len(deleted), 'file')} of an earlier export that were out of date, such as {deleted[0]}"
        say(f"note: deleted {what}; meshes and renders are written only with --meshes and --renders")
    return Exported(states, len((out / MANIFEST).read_bytes().splitlines()))


def _cell_folder(out: Path, state: CellState) -> Path:
    cell = state.cell
    tags = cell.method.removeprefix(cell.name.base).removeprefix(":")
    return out.joinpath(*map(file_name, filter(None, [cell.dataset.name, cell.setting, cell.name.base, tags])))


def _placements(jobs: Mapping[str, ScoreJob]) -> str:
    objects = {
        name: {"prediction_sha256": job.prediction.source.sha256, "transform": job.prediction.transform}
        for name, job in jobs.items()
        if job.prediction.kind in ("mesh", "splats")
    }
    return json_text({"about": MARK, "objects": objects})


def _write_meshes(
    folder: ExportFolder,
    places: Mapping[CellState, Path],
    jobs: Mapping[CellState, Mapping[str, ScoreJob]],
    say: Callable[[str], None],
) -> None:
    from forgebench.workflows.export.meshes import placed_file

    def write(place: Path, job: ScoreJob) -> str:
        if not (placed := placed_file(job)):
            return _UNMOVED_SPLATS if job.prediction.kind == "splats" else ""
        folder.write({folder.file(place / "meshes" / (file_name(job.object_name) + placed.suffix)): placed.data})
        return placed.caveat

    wanted = [(places[state], job) for state, each in jobs.items() for job in each.values()]
    report = now_and_then(say)
    caveats: dict[Path, list[str]] = defaultdict(list)
    with ThreadPoolExecutor(_MESHES_AT_ONCE) as threads:
        for index, caveat in enumerate(threads.map(lambda arguments: write(*arguments), wanted)):
            place, job = wanted[index]
            if caveat:
                caveats[place / "meshes/NOTES.txt"].append(f"{job.object_name}: {caveat}\n")
            report(f"{index + 1:,}/{len(wanted):,} placed meshes")
    # The notes travel with the meshes, since whoever receives them has not seen this command's output.
    for path, lines in caveats.items():
        folder.write({folder.file(path): "".join(lines)})
        say(f"note: {lines[0].strip()}; {path} lists {counted(len(lines), 'such object')}")


def _write_renders(
    folder: ExportFolder,
    places: Mapping[CellState, Path],
    jobs: Mapping[CellState, Mapping[str, ScoreJob]],
    options: ExportOptions,
    say: Callable[[str], None],
) -> None:
    from forgebench.workflows.export.renders import raw_renders
    from forgebench.workflows.gallery.run import make_evaluator

    # An object's cells are drawn together, since they share its GT and photos.
    by_object: dict[tuple[int, str], dict[ScoreJob, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for state, each in jobs.items():
        for name, job in each.items():
            if job.views:
                by_object[state.cell.dataset.id, name][job].append(places[state] / "renders" / file_name(name))
    if not by_object:
        say("note: no view is scored here, so there are no renders")
        return
    evaluator, report = make_evaluator(options.gpu, options.cpu, say), now_and_then(say)

    def write(render: "RawRender", folders: Sequence[Path]) -> None:
        folder.write(dict.fromkeys((folder.file(at / f"{file_name(render.tag)}.png") for at in folders), render.png()))

    with ThreadPoolExecutor() as threads:
        for done, alike in enumerate(by_object.values(), 1):
            saving = [threads.submit(write, each, alike[each.job]) for each in raw_renders(evaluator, list(alike))]
            for saved in saving:
                saved.result()
            report(f"{done:,}/{len(by_object):,} objects drawn")
