"""Giving a site's objects their pictures: those that an earlier report left, and new ones as time allows."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from forgebench.errors import InputError
from forgebench.formats.outputs import drafting
from forgebench.jobs import ScoreJob
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.history import object_jobs
from forgebench.report.site.data import Section
from forgebench.report.site.pictures import ObjectPictures, Thumbnail
from forgebench.workflows.gallery.images import contact_sheet
from forgebench.workflows.gallery.plan import PICTURE_SIDE, plan_pictures

if TYPE_CHECKING:
    from forgebench.evaluator.scoring import Evaluator
    from forgebench.workflows.gallery.drawing import Drawings

_PROGRESS_SECONDS = 5
_SMALLEST_SIDE = 256  # WebP would smear the pixels of a smaller picture.


class Illustrator:
    def __init__(
        self, registry: Registry, folder: Path, make_evaluator: "Callable[[], Evaluator]", say: Callable[[str], None]
    ) -> None:
        self._registry, self._folder, self._evaluator, self._say = registry, folder, cache(make_evaluator), say
        self._saved = {path.name for path in folder.glob("*.webp")}
        self._reported = -math.inf

    def draw(self, sections: Sequence[Section], wanted: Callable[[int], bool]) -> None:
        """Go worst first, and the tables in turn. An object whose rank is not `wanted` keeps the pictures it has."""
        turns = [(rank, section, name) for section in sections for rank, name in enumerate(section.pages)]
        has_earlier = bool(self._saved)
        with ThreadPoolExecutor() as encoders:
            saving: Iterator[None] = iter(())
            for done, (rank, section, name) in enumerate(sorted(turns, key=lambda turn: turn[0])):
                if not (drawing := wanted(rank)) and not has_earlier:
                    break
                todo, place = self._reuse(section, name), f"{done + 1:,}/{len(turns):,}"
                drawings = self._draw(todo, section.pictures[name], place) if drawing else {}
                # One object is encoded while the next is drawn, and no more, which bounds the memory.
                list(saving)
                files = {tile.file: tile.rows for tile in drawings}
                saving = encoders.map(self._save, files, files.values(), [drawings] * len(files))
            list(saving)

    def _reuse(self, section: Section, name: str) -> dict[str, tuple[ScoreJob, ObjectPictures]]:
        """Give the object the pictures that exist, and return the job and plan of each other method."""
        pictures, todo, states = section.pictures.setdefault(name, {}), {}, section.scored_in(name)
        for state, job in zip(states, object_jobs(self._registry, states, name), strict=True):
            if (plan := plan_pictures(state, job)).files <= self._saved:
                pictures[state.cell.method] = plan
            else:
                todo[state.cell.method] = job, plan
        return todo

    def _draw(
        self, todo: dict[str, tuple[ScoreJob, ObjectPictures]], pictures: dict[str, ObjectPictures], place: str
    ) -> "Drawings":
        """Add each method to `pictures`, and return what has to be saved."""
        present = {}
        for method, (job, plan) in todo.items():
            # A declared failure has no file, but needs the reference's.
            source = job.gt if job.prediction.kind == "empty" else job.prediction.source
            if source and not Path(source.path).exists():
                pictures[method] = ObjectPictures(failure=f"{source.path} is not on this machine")
            else:
                present[method] = job, plan
        if not present:
            return {}
        if time.monotonic() - self._reported > _PROGRESS_SECONDS:
            self._reported = time.monotonic()
            self._say(f"drawing object {place}")
        from forgebench.workflows.gallery.drawing import ObjectDrawer

        drawer = ObjectDrawer(self._evaluator(), dict(present.values()))
        drawings: Drawings = {}
        for method, (job, plan) in present.items():
            try:
                drawings |= drawer.draw(job, plan.files - self._saved)
            except InputError as error:
                pictures[method] = ObjectPictures(failure=str(error))
            else:
                pictures[method] = plan
                self._saved |= plan.files
        return drawings

    def _save(self, file: str, rows: int, drawings: "Drawings") -> None:
        images = [drawings[Thumbnail(file, row, rows)]() for row in range(rows)]
        side = min(PICTURE_SIDE, max(_SMALLEST_SIDE, *(max(image.size) for image in images)))
        with drafting(self._folder / file) as draft:
            contact_sheet([[image] for image in images], side).save(draft, "WEBP", quality=75, method=2)
