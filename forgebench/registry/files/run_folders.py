"""Keeping each run in step with the files in its folder. If the folder is gone or empty, the scores stand."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from forgebench.formats.dataset.patterns import is_pattern, root_of
from forgebench.formats.dataset.predictions import in_other_formats
from forgebench.formats.files import canonical
from forgebench.formats.mesh.kinds import SHAPE_SUFFIXES
from forgebench.registry.catalog import Cell, Dataset, folder_index, object_ids, read_cells
from forgebench.registry.db.connection import Db, Registry
from forgebench.registry.files.reruns import following_reruns, run_files
from forgebench.registry.files.stamps import modified_at, stamp_of
from forgebench.registry.ingest.artifacts import ArtifactChanges, examine_supplied, find_changes, store_changes
from forgebench.registry.ingest.folders import CAMERAS_SUFFIX, read_run
from forgebench.registry.queue.planning import plan
from forgebench.registry.state.gate import read_artifacts
from forgebench.registry.state.holds import HoldCause, set_hold, stored_hold

_REFUSALS_KEPT = 3


def notice_folders(
    registry: Registry, dataset: Dataset, cells: Sequence[Cell], absent_files: Collection[str]
) -> dict[int, list[str]]:
    """Register the files that came to or left each run's folders. Return the folders that are gone, by cell id."""
    with registry.reading() as db:
        names = object_ids(db, dataset).keys()
        due = [
            cell for cell in cells if cell.run and not cell.is_ceiling and _may_differ(db, cell, names, absent_files)
        ]
    return {cell.id: _notice(registry, cell) for cell in due}


def _may_differ(db: Db, cell: Cell, names: Collection[str], absent_files: Collection[str]) -> bool:
    """Check cheaply: a folder is listed once, and a pattern that has every object is not listed at all."""
    run = cell.run
    assert run
    query = """SELECT file.path, cams.path FROM artifact LEFT JOIN file ON file.id = file_id
               LEFT JOIN file AS cams ON cams.id = cams_id WHERE run_id = ?"""
    rows = db.execute(query, (run.id,)).fetchall()
    known = {path for row in rows for path in row if path}
    has_images = cell.dataset.has_scenes or any(path is None for path, _ in rows)
    if has_images or not known.isdisjoint(absent_files) or stored_hold(db, run.id, HoldCause.UNCLEAR_FILES):
        return True
    for folder in run.folders:
        if is_pattern(folder):
            if len(rows) < len(names) or len(run.folders) > 1 or run.placement.startswith("cammap"):
                return True
        elif any(_names_an_object(path, names) for path in _entries(folder) - known):
            return True
    return False


def _entries(folder: str) -> set[str]:
    try:
        return {f"{folder}/{name}" for name in os.listdir(folder)}  # noqa: PTH208 (a Path for each would cost far more)
    except OSError:
        return set()


def _names_an_object(path: str, names: Collection[str]) -> bool:
    suffix = next((each for each in (CAMERAS_SUFFIX, *SHAPE_SUFFIXES) if path.lower().endswith(each)), None)
    return suffix is not None and canonical(path.rpartition("/")[2][: -len(suffix)]) in names


def _remade_in_another_format(registry: Registry, cell: Cell, emptied: Sequence[str]) -> list[str]:
    """Name the sources whose predictions have given way to later ones that a pattern, or the reader, does not take."""
    if not emptied or not cell.run:
        return []
    with registry.reading() as db:
        names = object_ids(db, cell.dataset)
        latest = max((modified_at(file.stamp) for file in run_files(db, cell.run).values()), default=0)
    problems = []
    for source in map(Path, emptied if latest else ()):
        others = [path for name, path in in_other_formats(source) if name in names]
        # By-products, such as a splat beside each mesh, are no later than the run.
        if others and min(modified_at(stamp_of(path) or "") for path in others) > latest:
            remedy = "add a pattern that matches them" if is_pattern(source) else "convert them to .glb"
            example = others[0].relative_to(root_of(source))
            problems.append(f"its predictions are gone, and later ones such as {example} are there; {remedy}")
    return problems


def _notice(registry: Registry, cell: Cell) -> list[str]:
    run = cell.run
    assert run
    contents = read_run(registry, cell.dataset, run, lenient=True)
    all_absent = len(contents.absent) == len(run.folders)
    with registry.reading() as db:
        artifacts = read_artifacts(db, run)
        changes = ArtifactChanges() if all_absent else find_changes(db, cell, run, contents)
        held = stored_hold(db, run.id, HoldCause.UNCLEAR_FILES)
    if run.driver:
        # A generator's folder holds unfinished files, so `forge generate` alone adds to its run.
        changes.supplied = {key: each for key, each in changes.supplied.items() if key in artifacts}
        contents.refusals = []
    contents.refusals += _remade_in_another_format(registry, cell, contents.absent)
    problem = "; ".join(contents.refusals[:_REFUSALS_KEPT]) or None
    if changes.supplied or changes.gone or problem != held:
        files = examine_supplied(registry, cell.dataset, changes.supplied.values())
        with registry.writing() as db:
            if read_cells(db, [cell.id])[0].run == run:
                with following_reruns(db, cell.dataset, files, cell):
                    store_changes(db, cell, changes, files)
                set_hold(db, run.id, HoldCause.UNCLEAR_FILES, problem)
                plan(db, [cell])
    if not contents.absent or not artifacts or (all_absent and len(run.folders) == 1):
        return contents.absent if artifacts else []
    used = {folder_index(run, each.files[0]) or 0 for each in artifacts.values() if each.files}
    return [folder for index, folder in enumerate(run.folders) if index in used and folder in contents.absent]
