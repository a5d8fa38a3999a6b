"""A cell is one run with one placement. Another folder replaces the whole set; topping up is asked for by name."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.dataset.patterns import root_of
from forgebench.protocols.placements import PLACEMENTS
from forgebench.registry.catalog import (
    Cell,
    Dataset,
    Run,
    add_run,
    find_cell,
    get_dataset,
    object_ids,
    read_cells,
    save_run,
    stored_name,
)
from forgebench.registry.db import orm
from forgebench.registry.db.connection import Db, Registry
from forgebench.registry.db.home import as_given
from forgebench.registry.db.schema.catalogue import StoredCell, StoredMethod
from forgebench.registry.files.reruns import accept_mix, following_reruns, hand_over_rerun
from forgebench.registry.files.stamps import FileRecord
from forgebench.registry.ingest.artifacts import (
    adopt_scores,
    artifact_hashes,
    examine_supplied,
    find_changes,
    follow_gt,
    hand_over_failures,
    hand_over_merged,
    has_moved,
    shared_side_files,
    store_changes,
)
from forgebench.registry.ingest.folders import FolderContents, Supplied, read_run
from forgebench.registry.queue import job_table
from forgebench.registry.queue.planning import plan
from forgebench.registry.state.holds import HoldCause, set_hold, stored_hold
from forgebench.registry.tags import TaggedName
from forgebench.registry.wording import counted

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
    registry: Registry,
    cell: Cell,
    folder: Path,
    placement: str,
    driver: str | None,
    note: str | None = None,
    stated: bool = True,
) -> Cell:
    """Begin an empty run, in which every object is missing."""
    folders = (as_given(folder, registry.path.parent),)
    run = Run(id=0, folders=folders, placement=placement, note=note or None, driver=driver, created=time.time())
    run = run.but(placement_stated=stated)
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
    overrides: Sequence[str] = (),
    label: str | None = None,
    default_placement: str = "none",
    awaited: bool = False,
    stated: bool | None = None,
) -> AddedMeshes:
    """Register a folder of predictions, or with no folder the GT itself, and queue its work under `overrides`.

    An `awaited` folder need not exist yet. The same bytes in another folder are the same run, moved.
    `stated` says whether the user chose the placement; by default, whether one is given.
    """
    cell = find_cell(registry, dataset, setting, method)
    chosen, old = cell.dataset, cell.run
    check_setting(chosen, setting)
    split = chosen.variant(overrides).split if chosen.has_scenes else None
    folders = (as_given(folder, registry.path.parent),) if folder else ()
    if folders and not awaited and not root_of(folders[0]).exists():
        raise InputError(f"{root_of(folders[0])}: no such folder; give the one that holds a mesh for each object")
    if top_up and (old is None or old.pred_is_gt or not folders):
        raise InputError("--top-up adds a folder to a cell that has one already; register the first without it")
    if placement and placed_by:
        raise InputError("--placed-by is for meshes that are placed already; give it or --place, not both")

    says_so = bool(placement or placed_by) if stated is None else stated

    def with_options(run: Run) -> Run:
        if placement or placed_by:
            unchanged = run.placement_stated and (run.placement, run.placed_by) == (placement, placed_by)
            run = run.but(placement=placement or "none", placed_by=placed_by, placement_stated=unchanged or says_so)
        if any(override.partition("=")[0].strip() == "split" for override in overrides):
            run = run.but(split=split)
        run = run.but(alpha=alpha or run.alpha, note=run.note if note is None else note or None)
        _check_run(chosen, run)
        return run

    start = default_placement if folders else "none"
    run = Run(id=0, folders=folders, placement=start, split=split, created=time.time(), placement_stated=says_so)
    continues = False
    if old and (joined := _joined_folders(old, folders, top_up)) is not None:
        respelt = joined[: len(old.folders)] != old.folders
        run, continues = old.but(id=0 if respelt else old.id, folders=joined), True
    run = with_options(run)
    if top_up and old and run.treatment != old.treatment:
        raise InputError("--top-up keeps the run's placement, alpha and split; leave those options out")
    contents = read_run(registry, chosen, run)
    if contents.refusals:
        raise InputError("\n".join(contents.refusals))
    if contents.has_only_images:
        run, placement = run.but(placement="none"), None  # Images cannot be moved.
    files = examine_supplied(registry, chosen, contents.supplied.values())
    with registry.writing() as db:
        cell = declare_cell(registry, dataset, setting, method, label)
        before = artifact_hashes(db, cell.run)
        if old and not continues and has_moved(db, old, _by_id(db, chosen, contents.supplied), files):
            run, continues = with_options(old.but(id=0, folders=folders, split=split)), True
        if old and run.treatment != old.treatment:
            run = run.but(id=0, created=time.time())
        with following_reruns(db, chosen, files, cell if continues else None):
            cell = _store_run(db, cell, run, contents, files, continues)
        if top_up and cell.run:
            accept_mix(db, cell.run)
        (cell,) = read_cells(db, [cell.id])
        after = artifact_hashes(db, cell.run)
        plan(db, [cell], overrides)
    contents.notes += shared_side_files(registry, cell)
    if dropped := len(before.keys() - after.keys()):
        contents.notes.append(f"now missing: {counted(dropped, 'object')} that the cell had, and this folder lacks")
    return replace(count_supplied(registry, cell, *contents.notes), n_changed=len(after.items() - before.items()))


def count_supplied(registry: Registry, cell: Cell, *notes: str) -> AddedMeshes:
    with registry.reading() as db:
        return AddedMeshes(cell, len(object_ids(db, cell.dataset)), len(artifact_hashes(db, cell.run)), 0, [*notes])


def insert_run(db: Db, cell_id: int, run: Run) -> Cell:
    add_run(db, cell_id, run)
    job_table.drop_generation(db, cell_id)
    return read_cells(db, [cell_id])[0]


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


def _joined_folders(old: Run, given: tuple[str, ...], top_up: bool) -> tuple[str, ...] | None:
    """Give the run's folders once `given` is among them, or None if it starts another run.

    A link to one of the folders is that folder under another name.
    """
    if not given or not old.folders:
        return () if given == old.folders else None
    place = os.path.realpath(given[0])
    index = next((index for index, folder in enumerate(old.folders) if os.path.realpath(folder) == place), None)
    if index is None:
        return old.folders + given if top_up else None
    if top_up or (old.driver and index == 0):
        return old.folders
    return given + old.folders[1:] if index == 0 else None


def _by_id(db: Db, dataset: Dataset, supplied: Mapping[str, Supplied]) -> dict[int, Supplied]:
    return {key: supplied[name] for name, key in object_ids(db, dataset, list(supplied)).items()}


def _store_run(
    db: Db, cell: Cell, run: Run, contents: FolderContents, files: Mapping[str, FileRecord], continues: bool
) -> Cell:
    """With `continues`, the run has the predictions of the cell's last one, perhaps moved or placed another way."""
    old = cell.run
    if old and old.id == run.id:
        save_run(db, run)
        cell = replace(cell, run=run)
    else:
        cell = insert_run(db, cell.id, run)
    assert cell.run
    if run.pred_is_gt:
        follow_gt(db, cell)
        if not artifact_hashes(db, cell.run):
            raise InputError(f"{cell.dataset.name} has no GT meshes for --pred-is-gt to score; give a folder")
        return cell
    if old and old.id != run.id and continues:
        hand_over_rerun(db, old, cell.run)
        set_hold(db, cell.run.id, HoldCause.OTHER_RECIPE, stored_hold(db, old.id, HoldCause.OTHER_RECIPE))
        if old.created == run.created:
            hand_over_merged(db, old, cell.run)
    if old:
        hand_over_failures(db, old, cell.run)
    store_changes(db, cell, find_changes(db, cell, cell.run, contents), files)
    set_hold(db, cell.run.id, HoldCause.UNCLEAR_FILES, None)
    adopt_scores(db, cell)
    return cell
