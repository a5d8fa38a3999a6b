"""The pictures of `forge report` and `forge show --png`, drawn by the evaluator from the jobs that it scored."""

import hashlib
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, lru_cache
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from forgebench.errors import InputError
from forgebench.formats.outputs import OutputFile, drafting
from forgebench.jobs import Failed, ScoreJob, Source, View
from forgebench.metrics.applies import CLOUDS
from forgebench.registry.catalog import unknown
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.history import object_jobs
from forgebench.registry.state.results import view_results
from forgebench.report.site.build import PICTURES_FOLDER, claim_folder, read_sections, write_site
from forgebench.report.site.data import GALLERY_SIZE, Section
from forgebench.report.site.pictures import DISTANCE_RANGE, ERROR_RANGE, ObjectPictures, Thumbnail
from forgebench.report.table.build import signature_line
from forgebench.workflows.gallery.images import comparison_strip, contact_sheet, distance_map, error_map

if TYPE_CHECKING:
    from forgebench.evaluator import pictures
    from forgebench.evaluator.scoring import Evaluator

# A full report draws every view again, which takes hours on a CPU at the size of a paper.
DRAWING_SECONDS = 180
_PROGRESS_SECONDS = 5
_TILE_SIDE = 224
# Views share files, which keeps a full report to thousands of files, but only so many, so that pages load lazily.
_VIEWS_PER_FILE = 8
_OPPOSITE_SIDES = (0, -1)


def write_report(
    registry: Registry,
    out: Path,
    dataset: str | None = None,
    settings: Sequence[str] = (),
    *,
    partial: bool = False,
    show_paths: bool = False,
    pictures: float | None = None,
    gpu: int | None = None,
    cpu: bool = False,
    force: bool = False,
    say: Callable[[str], None] = lambda note: None,
) -> list[CellState]:
    """Write the site, and return its cells.

    `pictures` is how many of each table's worst objects to draw. By default that is all that time allows.
    """
    sections = read_sections(registry, dataset, settings, partial)
    claim_folder(out, force)
    deadline = time.monotonic() + DRAWING_SECONDS

    def wanted(rank: int) -> bool:
        return rank < pictures if pictures is not None else rank < GALLERY_SIZE or time.monotonic() < deadline

    _Painter(registry, out / PICTURES_FOLDER, gpu, cpu, say).illustrate(sections, wanted)
    write_site(registry, sections, out, settings, force, show_paths)
    for section in sections:
        if failures := [plan.failure for plans in section.pictures.values() for plan in plans.values() if plan.failure]:
            say(f"{section.dataset} {section.setting}: no pictures of {len(failures)} predictions, as {failures[0]}")
    left = [not section.is_tried(name) for section in sections for name in section.pages]
    if pictures is None and any(left):
        say(f"{sum(left):,} of {len(left):,} objects not drawn yet; run this again to go on, or add --pictures all")
    return [state for section in sections for state in section.states]


def write_strip(
    registry: Registry,
    states: Sequence[CellState],
    name: str,
    tag: str | None,
    path: Path,
    gpu: int | None,
    cpu: bool,
    force: bool,
    say: Callable[[str], None],
) -> None:
    """Draw one view of one object under each method that has it scored; by default its first novel view."""
    file = OutputFile(path, force, _is_strip)
    file.check()
    states = [state for state in states if state.objects[name].state == "scored"]
    if not states:
        raise InputError(f"{name} is not scored, so there is nothing to draw; `forge status` says why")
    jobs = object_jobs(registry, states, name)
    if not any(job.views for job in jobs):
        raise InputError(f"{name} has no scored view under {states[0].protocol.signature}; --png needs one")
    # A point cloud has no views.
    states = [state for state, job in zip(states, jobs, strict=True) if job.views]
    jobs = [job for job in jobs if job.views]
    views = {view.tag: view for view in jobs[0].views}
    tag = tag or next((tag for tag in views if tag not in states[0].protocol.preset.input_tags), next(iter(views)))
    if tag not in views:
        raise unknown("scored view", tag, views, "choose one with --view", name)
    methods = []
    drawn = make_evaluator(gpu, cpu, say).pictures([replace(job, views=(views[tag],), geometry=False) for job in jobs])
    for state, found in zip(states, drawn, strict=True):
        if isinstance(found, Failed):
            raise InputError(f"cannot draw {name} of {state.cell.method}: {found.cause}")
        scores = view_results(registry, state, [name])[name]
        values = [(state.protocol.metric(key), value) for key, value in (scores["iv"] | scores["nv"])[tag].items()]
        caption = "   ".join(f"{metric.heading} {metric.spell(value)}" for metric, value in values[:3])
        pred, ref = found.pairs[tag]
        methods.append((" ".join(state.cell.label.split()), caption, pred))
    about = PngInfo()
    about.add_text("Description", f"{name} {tag}. {signature_line(states[0])}")
    comparison_strip(f"reference ({tag})", ref, methods).save(png := BytesIO(), "PNG", pnginfo=about)
    file.write(png.getvalue())


def _is_strip(path: Path) -> bool:
    with Image.open(path) as image:
        return bool(re.search(r"\. Protocol: .*; dataset .*, fingerprint ", image.info["Description"]))


def make_evaluator(gpu: int | None, cpu: bool, say: Callable[[str], None]) -> "Evaluator":
    """Imported late: a report whose pictures exist, or cannot be drawn here, never waits for torch."""
    from forgebench.evaluator.device import pick_device
    from forgebench.evaluator.scoring import Evaluator

    return Evaluator(pick_device(gpu, cpu, say))


class _Painter:
    """Files are named by a hash of all that they show, so an earlier report's are reused and never go stale."""

    def __init__(
        self, registry: Registry, folder: Path, gpu: int | None, cpu: bool, say: Callable[[str], None]
    ) -> None:
        self.registry, self.folder, self.gpu, self.cpu, self.say = registry, folder, gpu, cpu, say
        self.saved = {path.name for path in folder.glob("*.webp")}
        self.reported = -math.inf

    @cached_property
    def evaluator(self) -> "Evaluator":
        return make_evaluator(self.gpu, self.cpu, self.say)

    def illustrate(self, sections: Sequence[Section], wanted: Callable[[int], bool]) -> None:
        """Worst first, and the tables in turn. An object whose rank is not `wanted` keeps the pictures it has."""
        turns = [(rank, section, name) for section in sections for rank, name in enumerate(section.pages)]
        has_earlier = bool(self.saved)
        with ThreadPoolExecutor() as encoders:
            saving: Iterator[None] = iter(())
            for done, (rank, section, name) in enumerate(sorted(turns, key=lambda turn: turn[0])):
                if not (drawing := wanted(rank)) and not has_earlier:
                    break
                todo = self._reuse(section, name)
                files = self._draw(todo, section.pictures[name], f"{done + 1:,}/{len(turns):,}") if drawing else []
                # One object is encoded while the next is drawn, and no more, which bounds the memory.
                list(saving)
                saving = encoders.map(lambda arguments: self._save(*arguments), files)
            list(saving)

    def _reuse(self, section: Section, name: str) -> dict[str, ScoreJob]:
        """Give the object the pictures that exist, and return the jobs of the other methods."""
        plans, todo, states = section.pictures.setdefault(name, {}), {}, section.scored_in(name)
        for state, job in zip(states, object_jobs(self.registry, states, name), strict=True):
            if set(state.objects[name].kinds).intersection(CLOUDS):
                job = replace(job, geometry=False)  # There is no surface to paint the error on.
            if self.saved and (plan := _plan(job)).files <= self.saved:
                plans[state.cell.method] = plan
            else:
                todo[state.cell.method] = job
        return todo

    def _draw(
        self, jobs: dict[str, ScoreJob], plans: dict[str, ObjectPictures], place: str
    ) -> list[tuple[str, ObjectPictures, "pictures.Pictures"]]:
        """Add each method to `plans`, and return what `_save` has to write."""
        present = {method: job for method, job in jobs.items() if Path(job.prediction.source.path).exists()}
        for method in [method for method in jobs if method not in present]:
            plans[method] = ObjectPictures(failure=f"{jobs[method].prediction.source.path} is not on this machine")
        if not present:
            return []
        if time.monotonic() - self.reported > _PROGRESS_SECONDS:
            self.reported = time.monotonic()
            self.say(f"drawing object {place}")
        files = []
        for method, found in zip(present, self.evaluator.pictures(list(present.values())), strict=True):
            if isinstance(found, Failed):
                plans[method] = ObjectPictures(failure=found.cause)
            else:
                plan = plans[method] = _plan(present[method])
                files += [(file, plan, found) for file in plan.files - self.saved]
                self.saved |= plan.files
        return files

    def _save(self, file: str, plan: ObjectPictures, found: "pictures.Pictures") -> None:
        rows = [[Image.fromarray(found.pairs[tag][1])] for tag, tile in plan.references.items() if tile.file == file]
        for tag, tile in plan.views.items():
            if tile.file == file:
                rows.append([Image.fromarray(found.pairs[tag][0]), error_map(*found.pairs[tag])])
        for tile, sides in zip(plan.geometry, (found.pred_to_gt, found.gt_to_pred), strict=False):
            if tile.file == file and sides is not None:
                rows.append([distance_map(sides[side]) for side in _OPPOSITE_SIDES])
        with drafting(self.folder / file) as draft:
            contact_sheet(rows, _TILE_SIDE).save(draft, "WEBP", quality=88, method=2)


def _plan(job: ScoreJob) -> ObjectPictures:
    reference, reference_tiles = _reference(
        f"rev={job.protocol.revision}|{job.protocol.value_flags}", job.gt, job.views
    )
    own = _digest(reference, job.prediction)
    has_surface = job.geometry and job.prediction.kind != "empty"
    geometry = [Thumbnail(f"{own}-geometry.webp", index, 2) for index in range(2)] if has_surface else []
    return ObjectPictures(reference_tiles, _tiles(own, list(reference_tiles)), geometry)


@lru_cache(maxsize=1)  # an object's methods come one after another, and share it
def _reference(protocol_key: str, gt: Source | None, views: tuple[View, ...]) -> tuple[str, dict[str, Thumbnail]]:
    stem = _digest(protocol_key, gt, views, _TILE_SIDE, ERROR_RANGE, DISTANCE_RANGE)
    return stem, _tiles(stem, [view.tag for view in views])


def _tiles(stem: str, tags: Sequence[str]) -> dict[str, Thumbnail]:
    tiles: dict[str, Thumbnail] = {}
    for start in range(0, len(tags), _VIEWS_PER_FILE):
        chunk = tags[start : start + _VIEWS_PER_FILE]
        tiles |= {tag: Thumbnail(f"{stem}-{start}.webp", index, len(chunk)) for index, tag in enumerate(chunk)}
    return tiles


def _digest(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]
