"""The pictures of `forge report` and `forge show --png`, drawn by the evaluator from the jobs that it scored."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from forgebench.errors import InputError
from forgebench.formats.outputs import OutputFile
from forgebench.jobs import Failed
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.history import object_jobs
from forgebench.registry.state.results import view_results
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.registry.wording import unknown
from forgebench.report.site.build import PICTURES_FOLDER, claim_folder, read_sections, write_site
from forgebench.report.site.data import GALLERY_SIZE
from forgebench.report.table.build import signature_line
from forgebench.workflows.gallery.illustrator import Illustrator
from forgebench.workflows.gallery.images import comparison_strip
from forgebench.workflows.gallery.plan import compares_images

if TYPE_CHECKING:
    from forgebench.evaluator.scoring import Evaluator

# A full report draws every view again, which takes hours on a CPU at the size of a paper.
DRAWING_SECONDS = 180


def write_report(
    registry: Registry,
    out: Path,
    dataset: str | None = None,
    overrides: Sequence[str] = (),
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
    sections = read_sections(registry, dataset, overrides, partial)
    claim_folder(out, force)
    deadline = time.monotonic() + DRAWING_SECONDS

    def wanted(rank: int) -> bool:
        return rank < pictures if pictures is not None else rank < GALLERY_SIZE or time.monotonic() < deadline

    Illustrator(registry, out / PICTURES_FOLDER, lambda: make_evaluator(gpu, cpu, say), say).draw(sections, wanted)
    write_site(registry, sections, out, overrides, force, show_paths)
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
    states = [state for state in states if state.objects[name].state is ObjectStatus.SCORED]
    if not states:
        raise InputError(f"{name} is not scored, so there is nothing to draw; `forge status` says why")
    jobs = object_jobs(registry, states, name)
    if not any(map(compares_images, jobs)):
        raise InputError(f"{name} has no scored image under {states[0].protocol.signature}; --png needs one")
    # A point cloud has no views.
    states = [state for state, job in zip(states, jobs, strict=True) if compares_images(job)]
    jobs = [job for job in jobs if compares_images(job)]
    views = {view.tag: view for view in jobs[0].views}
    tag = tag or next((tag for tag in views if tag not in states[0].protocol.preset.input_tags), next(iter(views)))
    if tag not in views:
        raise unknown("scored view", tag, views, "choose one with --view", name)
    methods = []
    jobs = [replace(job, views=(views[tag],), geometry=False) for job in jobs]
    evaluator = make_evaluator(gpu, cpu, say)
    drawn = evaluator.pictures(*evaluator.prefetch(jobs).objects)
    for state, job in zip(states, jobs, strict=True):
        if isinstance(found := drawn[job], Failed):
            raise InputError(f"cannot draw {name} of {state.cell.method}: {found.cause}")
        scores = view_results(registry, state, [name])[name]
        values = [(state.protocol.metric(key), value) for key, value in (scores["iv"] | scores["nv"])[tag].items()]
        caption = "   ".join(f"{metric.heading} {metric.spell(value)}" for metric, value in values[:3])
        pred, ref = found[tag]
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
