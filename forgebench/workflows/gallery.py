"""The pictures of `forge report` and `forge show --png`, drawn by the evaluator from the jobs that it scored."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from forgebench.errors import InputError
from forgebench.jobs import Failed, ScoreJob
from forgebench.protocol import INPUT_TAGS
from forgebench.registry.catalog import unknown
from forgebench.registry.cells import CellState
from forgebench.registry.database import Registry
from forgebench.registry.history import score_jobs
from forgebench.registry.results import view_results
from forgebench.report.columns import METRIC_TITLES, spell
from forgebench.report.site import PICTURES_FOLDER, claim_folder, read_sections, write_site
from forgebench.report.site_data import DISTANCE_RANGE, ERROR_RANGE, Pictures, Section, Tile
from forgebench.report.table import signature_line
from forgebench.workflows.gallery_images import comparison_strip, contact_sheet, distance_map, error_map

if TYPE_CHECKING:
    from forgebench.evaluator import pictures
    from forgebench.evaluator.scoring import Evaluator

_TILE_SIDE = 224
# Views share files, which keeps a full report to thousands of files, but only so many, so that pages load lazily.
_VIEWS_PER_FILE = 8
_OPPOSITE_SIDES = (0, 3)


def write_report(
    registry: Registry,
    out: Path,
    dataset: str | None = None,
    settings: Sequence[str] = (),
    *,
    partial: bool = False,
    pictures: int | None = 12,
    gpu: int | None = None,
    cpu: bool = False,
    say: Callable[[str], None] = lambda note: None,
) -> list[CellState]:
    """Draw the `pictures` worst objects of each table (None for all), write the site, and return its cells."""
    sections = read_sections(registry, dataset, settings, partial)
    claim_folder(out)
    painter = _Painter(out / PICTURES_FOLDER, gpu, cpu)
    try:
        for section in sections:
            painter.illustrate(registry, section, pictures, say)
    except OSError as error:
        raise InputError(f"cannot write pictures in {out}: {error.strerror or error}; choose another --out") from None
    write_site(registry, sections, out, settings)
    return [state for section in sections for state in section.states]


def write_strip(
    registry: Registry, states: Sequence[CellState], name: str, tag: str | None, path: Path, gpu: int | None, cpu: bool
) -> None:
    """One view of one object under each method that has it scored; by default its first novel view."""
    states = [state for state in states if state.objects[name].state == "scored"]
    if not states:
        raise InputError(f"{name} is not scored, so there is nothing to draw; `forge status` says why")
    jobs = [score_jobs(registry, state, [name])[name] for state in states]
    views = {view.tag: view for view in jobs[0].views}
    if not views:
        raise InputError(f"{name} has no scored view under {states[0].protocol.signature}; --png needs one")
    tag = tag or next((tag for tag in views if tag not in INPUT_TAGS["4v"]), next(iter(views)))
    if tag not in views:
        raise unknown("scored view", tag, views, "choose one with --view", name)
    methods = []
    drawn = _evaluator(gpu, cpu).pictures([replace(job, views=(views[tag],), geometry=False) for job in jobs])
    for state, found in zip(states, drawn, strict=True):
        if isinstance(found, Failed):
            raise InputError(f"cannot draw {name} of {state.cell.method}: {found.cause}")
        scores = view_results(registry, state, [name])[name]
        values = list((scores["iv"] | scores["nv"])[tag].items())[:3]
        caption = "   ".join(f"{METRIC_TITLES[metric]} {spell(metric, value)}" for metric, value in values)
        pred, ref = found.pairs[tag]
        methods.append((" ".join(state.cell.label.split()), caption, pred))
    about = PngInfo()
    about.add_text("Description", f"{name} {tag}. {signature_line(states[0])}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        comparison_strip(f"reference ({tag})", ref, methods).save(path, "PNG", pnginfo=about)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another --png") from None


def _evaluator(gpu: int | None, cpu: bool) -> "Evaluator":
    """Imported late: a report whose pictures exist, or cannot be drawn here, never waits for torch."""
    from forgebench.evaluator.device import pick_device
    from forgebench.evaluator.scoring import Evaluator

    return Evaluator(pick_device(gpu, cpu))


class _Painter:
    """Files are named by a hash of all that they show, so an earlier report's are reused and never go stale."""

    def __init__(self, folder: Path, gpu: int | None, cpu: bool) -> None:
        self.folder, self.gpu, self.cpu = folder, gpu, cpu
        self.saved = {path.name for path in folder.glob("*.webp")}

    @cached_property
    def evaluator(self) -> "Evaluator":
        return _evaluator(self.gpu, self.cpu)

    def illustrate(self, registry: Registry, section: Section, count: int | None, say: Callable[[str], None]) -> None:
        wanted = [*section.objects, *section.excluded][:count]
        jobs: dict[str, dict[str, ScoreJob]] = {}
        for state in section.shown:
            names = [
                name for name in (state.objects if self.saved else wanted) if state.objects[name].state == "scored"
            ]
            for name, job in score_jobs(registry, state, names).items():
                jobs.setdefault(name, {})[state.cell.method] = job
        for name, methods in jobs.items():
            planned = {method: _plan(job) for method, job in methods.items()}
            if done := {method: plan for method, plan in planned.items() if plan.files <= self.saved}:
                section.pictures[name] = done
        with ThreadPoolExecutor() as encoders:
            saving: list[Future[None]] = []
            for number, name in enumerate(wanted, 1):
                todo = {
                    key: job for key, job in jobs.get(name, {}).items() if key not in section.pictures.get(name, {})
                }
                if any(Path(job.prediction.source.path).exists() for job in todo.values()):
                    say(f"drawing {section.dataset} {section.setting} {number}/{len(wanted)}")
                drawn = self._draw(todo)
                # One object is encoded while the next is drawn, and no more, which bounds the memory.
                for future in saving:
                    future.result()
                saving = []
                for method, found in drawn.items():
                    plan = Pictures(failure=found.cause) if isinstance(found, Failed) else _plan(todo[method])
                    section.pictures.setdefault(name, {})[method] = plan
                    if not isinstance(found, Failed):
                        saving += [encoders.submit(self._save, file, plan, found) for file in plan.files - self.saved]
                        self.saved |= plan.files
            for future in saving:
                future.result()
        if failures := [plan.failure for plans in section.pictures.values() for plan in plans.values() if plan.failure]:
            say(f"{section.dataset} {section.setting}: no pictures of {len(failures)} predictions, as {failures[0]}")

    def _draw(self, jobs: dict[str, ScoreJob]) -> dict[str, "pictures.Pictures | Failed"]:
        drawn: dict[str, pictures.Pictures | Failed] = {
            method: Failed(f"{job.prediction.source.path} is not on this machine")
            for method, job in jobs.items()
            if not Path(job.prediction.source.path).exists()
        }
        if present := {method: job for method, job in jobs.items() if method not in drawn}:
            drawn.update(zip(present, self.evaluator.pictures(list(present.values())), strict=True))
        return drawn

    def _save(self, file: str, plan: Pictures, found: "pictures.Pictures") -> None:
        rows = [[Image.fromarray(found.pairs[tag][1])] for tag, tile in plan.references.items() if tile.file == file]
        for tag, tile in plan.views.items():
            if tile.file == file:
                rows.append([Image.fromarray(found.pairs[tag][0]), error_map(*found.pairs[tag])])
        for tile, sides in zip(plan.geometry, (found.pred_to_gt, found.gt_to_pred), strict=False):
            if tile.file == file and sides is not None:
                rows.append([distance_map(sides[side]) for side in _OPPOSITE_SIDES])
        self.folder.mkdir(parents=True, exist_ok=True)
        # Renamed when whole, since a file that exists is trusted.
        draft = self.folder / f"draft-{file}"
        contact_sheet(rows, _TILE_SIDE).save(draft, quality=88, method=2)
        draft.replace(self.folder / file)


def _plan(job: ScoreJob) -> Pictures:
    tags = [view.tag for view in job.views]
    reference = _digest(job.protocol.key, job.gt, job.views, _TILE_SIDE, ERROR_RANGE, DISTANCE_RANGE)
    own = _digest(reference, job.prediction)
    geometry = [Tile(f"{own}-geometry.webp", index, 2) for index in range(2)] if job.geometry else []
    return Pictures(_tiles(reference, tags), _tiles(own, tags), geometry)


def _tiles(stem: str, tags: Sequence[str]) -> dict[str, Tile]:
    tiles: dict[str, Tile] = {}
    for start in range(0, len(tags), _VIEWS_PER_FILE):
        chunk = tags[start : start + _VIEWS_PER_FILE]
        tiles |= {tag: Tile(f"{stem}-{start}.webp", index, len(chunk)) for index, tag in enumerate(chunk)}
    return tiles


def _digest(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]
