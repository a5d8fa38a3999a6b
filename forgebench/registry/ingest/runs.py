"""A cell is one run with one placement. Another folder replaces the whole set; topping up is asked for by name."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.dataset.patterns import root_of
from forgebench.formats.dataset.predictions import expected_path
from forgebench.protocols.placements import PLACEMENTS
from forgebench.registry.catalog import (
    Cell,
    Dataset,
    Run,
    add_run,
    counted,
    find_cell,
    get_dataset,
    object_ids,
    read_cells,
    save_run,
    stored_name,
)
from forgebench.registry.db import orm
from forgebench.registry.db.connection import Db, Registry
from forgebench.registry.db.schema.catalogue import StoredCell, StoredMethod
from forgebench.registry.files.stamps import FileRecord
from forgebench.registry.ingest.artifacts import (
    adopt_scores,
    artifact_hashes,
    drop_absent,
    examine_supplied,
    follow_gt,
    hand_over_failures,
    hand_over_merged,
    has_moved,
    shared_side_files,
    store_artifacts,
)
from forgebench.registry.ingest.folders import FolderContents, Supplied, read_folder, scene_photos
from forgebench.registry.queue import job_table
from forgebench.registry.queue.planning import plan
from forgebench.registry.tags import TaggedName

ALPHAS = ("straight", "premultiplied")


@dataclass(frozen=True)
class AddedMeshes:
    cell: Cell
    n_objects: int
    n_supplied: int
    n_changed: int  # new to the cell, or with other bytes than before
    notes: list[str]


def check_name(what: str, name: str) -> None:
    if not name.strip() or name.startswith("-") or not name.isprintable():
        raise InputError(f"{name!r} cannot name a {what}: it must be printable text that does not start with a dash")


def declare_method(db: Db, name: str, label: str | None = None) -> int:
    """`label` is a default: it never replaces one that a study gave."""
    check_name("method", name)
    name = stored_name(db, name)
    if (tagged := TaggedName.parse(name)).tags:
        declare_method(db, tagged.base, label)
        label = None  # It is the untagged method's, followed by the tags.
    known = orm.find(db, StoredMethod, name=name)
    if known and (known.label is not None or label is None):
        return known.id
    return orm.save(db, StoredMethod, {"name": name}, label=label)


def describe_method(registry: Registry, name: str, label: str, position: int, config: Mapping[str, Any] | None) -> None:
    """With no `config`, the method keeps any label and keys that it has. `label` is the default, without tags."""
    default = None if TaggedName.parse(name).tags else label
    keys = {} if config is None else {"label": config.get("label", default), "config": config}
    with registry.writing() as db:
        orm.change(db, StoredMethod, declare_method(db, name, label), position=position, **keys)


def declare_cell(
    registry: Registry,
    dataset: str,
    setting: str,
    method: str,
    label: str | None = None,
    config: Mapping[str, Any] | None = None,
) -> Cell:
    """A cell with no meshes is in every table, as `pending 0/N`."""
    with registry.writing() as db:
        chosen = get_dataset(registry, dataset)
        check_setting(chosen, setting)
        key = {"dataset_id": chosen.id, "setting": setting, "method_id": declare_method(db, method, label)}
        cell_id = orm.save(db, StoredCell, key, removed=None, **({} if config is None else {"config": config}))
        return read_cells(db, [cell_id])[0]


def remove_cell(registry: Registry, cell: Cell) -> None:
    """Take a cell out of the tables and the queue. Its rows stay, and count again if it is added again."""
    with registry.writing() as db:
        orm.change(db, StoredCell, cell.id, removed=time.time())
        job_table.drop_cell(db, cell.id)


def start_run(
    registry: Registry, cell: Cell, folder: Path, placement: str, driver: str | None, note: str | None = None
) -> Cell:
    """Begin an empty run, in which every object is missing."""
    folders = (str(Path(folder).resolve()),)
    run = Run(id=0, folders=folders, placement=placement, note=note or None, driver=driver, created=time.time())
    _check_run(cell.dataset, run)
    with registry.writing() as db:
        cell = insert_run(db, cell.id, run)
        plan(db, [cell])
    return cell


def add_meshes(
    registry: Registry,
    dataset: str,
    setting: str,
    method: str,
    folder: Path | None,
    placement: str | None = None,
    placed_by: str | None = None,
    note: str | None = None,
    alpha: str | None = None,
    top_up: bool = False,
    settings: Sequence[str] = (),
    label: str | None = None,
    default_placement: str = "none",
    awaited: bool = False,
) -> AddedMeshes:
    """Register a folder of predictions, or with no folder the GT itself, and queue its work under `settings`.

    An `awaited` folder need not exist yet. The same bytes in another folder are the same run, moved.
    """
    cell = find_cell(registry, dataset, setting, method)
    chosen, old = cell.dataset, cell.run
    check_setting(chosen, setting)
    split = chosen.variant(settings).split if chosen.has_scenes else None
    folders = (str(Path(folder).expanduser().resolve()),) if folder else ()
    if folders and not awaited and not root_of(folders[0]).exists():
        raise InputError(f"{root_of(folders[0])}: no such folder; give the one that holds a mesh for each object")
    if top_up and (old is None or old.pred_is_gt or not folders):
        raise InputError("--top-up adds a folder to a cell that has one already; register the first without it")
    if placement and placed_by:
        raise InputError("--placed-by is for meshes that are placed already; give it or --place, not both")

    def with_options(run: Run) -> Run:
        if placement or placed_by:
            run = run.but(placement=placement or "none", placed_by=placed_by)
        if any(setting.partition("=")[0].strip() == "split" for setting in settings):
            run = run.but(split=split)
        run = run.but(alpha=alpha or run.alpha, note=run.note if note is None else note or None)
        _check_run(chosen, run)
        return run

    run = Run(
        id=0, folders=folders, placement=default_placement if folders else "none", split=split, created=time.time()
    )
    if old and (top_up or folders == old.folders[:1]):
        run = old.but(folders=tuple(dict.fromkeys(old.folders + folders)))
    run = with_options(run)
    if top_up and old and run.treatment != old.treatment:
        raise InputError("--top-up keeps the run's placement, alpha and split; leave those options out")
    contents = _read_run(registry, chosen, run)
    if contents.refusals:
        raise InputError("\n".join(contents.refusals))
    files = examine_supplied(registry, chosen, contents.supplied)
    with registry.writing() as db:
        cell = declare_cell(registry, dataset, setting, method, label)
        before = artifact_hashes(db, cell.run)
        supplied = _by_id(db, chosen, contents.supplied)
        if old and not run.id and has_moved(db, old, supplied, files):
            run = with_options(old.but(id=0, folders=folders, split=split))
        if old and run.treatment != old.treatment:
            run = run.but(id=0, created=time.time())
        cell = _store_run(db, cell, run, supplied, files)
        after = artifact_hashes(db, cell.run)
        plan(db, [cell], settings)
    contents.notes += shared_side_files(registry, cell)
    if dropped := len(before.keys() - after.keys()):
        contents.notes.append(f"now missing: {counted(dropped, 'object')} that the cell had, and this folder lacks")
    return replace(count_supplied(registry, cell, *contents.notes), n_changed=len(after.items() - before.items()))


def count_supplied(registry: Registry, cell: Cell, *notes: str) -> AddedMeshes:
    with registry.reading() as db:
        return AddedMeshes(cell, len(object_ids(db, cell.dataset)), len(artifact_hashes(db, cell.run)), 0, [*notes])


def scan_folders(registry: Registry, cell: Cell) -> None:
    """Pick up files that have appeared since. A generator's folder holds unfinished files, so it registers its own."""
    run = cell.run
    if run is None or run.pred_is_gt or run.driver or not root_of(run.folders[0]).exists():
        return
    try:
        contents = _read_run(registry, cell.dataset, run)
    except InputError:
        return  # one folder that cannot be listed now must not end a night's watch; `forge add` gives the cause
    with registry.reading() as db:
        known = {path for (path,) in db.execute(_RUN_FILES, {"run": run.id})}
    if any(not supplied.kinds.keys() <= known for supplied in contents.supplied.values()):
        files = examine_supplied(registry, cell.dataset, contents.supplied)
        with registry.writing() as db:
            if read_cells(db, [cell.id])[0].run == run:
                _store_run(db, cell, run, _by_id(db, cell.dataset, contents.supplied), files)


def insert_run(db: Db, cell_id: int, run: Run) -> Cell:
    add_run(db, cell_id, run)
    job_table.drop_generation(db, cell_id)
    return read_cells(db, [cell_id])[0]


_RUN_FILES = """
    SELECT path FROM artifact JOIN file ON file.id IN (file_id, cams_id) WHERE run_id = :run UNION ALL
    SELECT path FROM artifact JOIN artifact_image ON artifact_id = artifact.id
    JOIN file ON file.id = artifact_image.file_id WHERE run_id = :run"""


def check_setting(dataset: Dataset, setting: str) -> None:
    check_name("setting", setting)
    if dataset.settings and setting not in dataset.settings:
        raise InputError(f"no setting {setting!r}; {dataset.name} is scored under {' or '.join(dataset.settings)}")


def _check_run(dataset: Dataset, run: Run) -> None:
    if run.placement not in PLACEMENTS:
        raise InputError(f"--place {run.placement}: choose from {', '.join(PLACEMENTS)}")
    if run.alpha is not None and (run.alpha not in ALPHAS or not dataset.has_scenes):
        raise InputError(
            f"--alpha is {' or '.join(ALPHAS)}, and describes rendered images of a transforms_*.json scene"
        )
    if dataset.has_scenes and (run.pred_is_gt or run.placement != "none"):
        raise InputError(
            f"{dataset.name} has no GT meshes to score or to place against; give a folder and --place none"
        )
    if run.pred_is_gt and (run.placement != "none" or run.placed_by):
        raise InputError("--pred-is-gt scores the GT where it lies; leave out --place and --placed-by")


def _read_run(registry: Registry, dataset: Dataset, run: Run) -> FolderContents:
    """A top-up fills gaps, and never replaces what an earlier folder supplies."""
    with registry.reading() as db:
        names, photos = list(object_ids(db, dataset)), scene_photos(db, dataset)
    contents = FolderContents()
    for folder in map(Path, run.folders):
        if not root_of(folder).exists():
            contents.notes.append(f"{root_of(folder)} does not exist; any scores of its files stay valid")
            continue
        found = read_folder(folder, names, photos, run.split, run.alpha)
        contents.supplied = found.supplied | contents.supplied
        contents.refusals += found.refusals
        contents.notes += found.notes
        if not found.supplied and not found.notes:
            example = expected_path(folder, names[0]).relative_to(root_of(folder))
            contents.notes.append(f"{folder} holds no prediction; expected files such as {example}")
    return contents


def _by_id(db: Db, dataset: Dataset, supplied: Mapping[str, Supplied]) -> dict[int, Supplied]:
    return {key: supplied[name] for name, key in object_ids(db, dataset, list(supplied)).items()}


def _store_run(db: Db, cell: Cell, run: Run, supplied: Mapping[int, Supplied], files: Mapping[str, FileRecord]) -> Cell:
    old = cell.run
    if old and old.id == run.id:
        save_run(db, run)
        cell = replace(cell, run=run)
    else:
        cell = insert_run(db, cell.id, run)
    assert cell.run
    if run.pred_is_gt:
        follow_gt(db, cell)
        return cell
    if old and old.id != run.id and old.created == run.created:
        hand_over_merged(db, old, cell.run)
    if old:
        hand_over_failures(db, old, cell.run)
    drop_absent(db, cell.run, keep=supplied)
    store_artifacts(db, cell, supplied, files)
    adopt_scores(db, cell)
    return cell
