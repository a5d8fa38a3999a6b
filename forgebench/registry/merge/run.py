"""Taking in another registry. Scores stay keyed by their inputs' hashes and their protocol, so none can be mixed up."""

from collections import defaultdict
from dataclasses import dataclass

from forgebench.errors import InputError
from forgebench.registry.catalog import Cell, Dataset, Run, object_ids, read_cells, read_datasets, save_run
from forgebench.registry.db.connection import IN_LIST, Db, Registry, as_list, put
from forgebench.registry.files.reruns import follow_from, run_files
from forgebench.registry.files.stamps import written_at
from forgebench.registry.ingest.artifacts import adopt_scores, artifact_hashes, drop_superseded_failures, follow_gt
from forgebench.registry.ingest.runs import insert_run
from forgebench.registry.merge.link import RegistryPair, Row, read_files, rows_of
from forgebench.registry.merge.scores import CellMerge
from forgebench.registry.merge.shards import Shard, why_apart
from forgebench.registry.queue.planning import plan
from forgebench.registry.state.cells import current_cells
from forgebench.registry.state.history import cell_conflicts
from forgebench.registry.state.holds import Fate
from forgebench.registry.state.values import MetricKey
from forgebench.registry.state.views import select_views, summarise
from forgebench.registry.user_metrics import merge_user_metrics
from forgebench.registry.wording import listing

_OBJECTS_AT_ONCE = 500  # bounds the memory that their views take


@dataclass(frozen=True)
class Merged:
    n_scores: int
    conflicts: list[str]
    notes: list[str]


def merge_registry(ours: Registry, theirs: Registry) -> Merged:
    """All or nothing, and a second time changes nothing."""
    if ours.path == theirs.path:
        raise InputError(f"{ours.path} is the registry in use; name another one to merge into it")
    current_cells(ours)
    with ours.writing() as db, theirs.reading() as source:
        link = RegistryPair(db, source, theirs.path.name)
        for row in rows_of(source, "protocol"):
            link.match("protocol", row | {"standing": False}, "name", "settings", "revision")
        for row in rows_of(source, "provenance"):
            link.match("provenance", row, "record")
        for row in rows_of(source, "metric"):
            link.match("metric", row, *MetricKey._fields)
        for row in rows_of(source, "method"):
            link.match("method", row, "name")
        link.notes += merge_user_metrics(db, source, link.name)
        for dataset in read_datasets(source):
            _merge_dataset(link, dataset)
        link.notes += _twin_notes(db, [dataset.name for dataset in read_datasets(source)])
        merges = [_merge_cell(link, cell) for cell in read_cells(source)]
        _merge_imported(link)
        for cell in read_cells(db):
            if cell.is_ceiling:
                follow_gt(db, cell)
        plan(db, read_cells(db))
        conflicts = [
            f"{cell.words} {conflict['object']}: {conflict['detail']}"
            for cell in read_cells(db, [merge.cell_id for merge in merges])
            for conflict in cell_conflicts(ours, cell)
        ]
    return Merged(sum(merge.n_scores for merge in merges), conflicts, link.notes)


def _merge_dataset(link: RegistryPair, theirs: Dataset) -> None:
    ours = next((dataset for dataset in read_datasets(link.db) if dataset.name == theirs.name), theirs)
    if ours.has_scenes != theirs.has_scenes:
        raise InputError(f"{theirs.name} is another kind of dataset in {link.name}, so nothing was merged")
    if ours.protocol.signature != theirs.protocol.signature:
        link.notes.append(
            f"{theirs.name} is `{ours.protocol.signature}` here and `{theirs.protocol.signature}` in {link.name}; "
            "rows of different protocols are kept apart"
        )
    if _view_sources(ours) != _view_sources(theirs):
        new = sorted(object_ids(link.source, theirs).keys() - object_ids(link.db, ours).keys())
        if new:
            raise InputError(
                f"{theirs.name} has other cameras or photos in {link.name}, so its objects {listing(new)} cannot join "
                "ours, and nothing was merged; add them to the dataset here first"
            )
    dataset_id = link.match("dataset", rows_of(link.source, "dataset", id=theirs.id)[0], "name")
    _merge_objects(link, theirs, dataset_id)


def _twin_notes(db: Db, merged: list[str]) -> list[str]:
    """Point out datasets that are one benchmark under two names, since their cells never meet in a table."""
    datasets, names = read_datasets(db), defaultdict(list)
    for dataset in datasets if len(datasets) > 1 else ():
        rows = select_views(db, dataset, dataset.protocol).values()
        names[summarise(dataset, dataset.protocol, rows).fingerprint].append(dataset.name)
    return [
        f"datasets {' and '.join(twins)} have the same fingerprint, {fingerprint}, but stay apart, since datasets are "
        "matched by name; for one table, give them one name in both registries"
        for fingerprint, twins in names.items()
        if len(twins) > 1 and not set(twins).isdisjoint(merged)
    ]


def _view_sources(dataset: Dataset) -> tuple[object, ...]:
    preset = dataset.protocol.preset
    return dataset.has_photos, preset.rig, preset.input_tags, preset.photos.saved


def _merge_objects(link: RegistryPair, theirs: Dataset, dataset_id: int) -> None:
    """Objects that we lack are added. For the rest, our GT, views and exclusions stand."""
    known = {row["name"]: row for row in rows_of(link.db, "object", dataset_id=dataset_id)}
    objects = rows_of(link.source, "object", dataset_id=theirs.id)
    new = [row for row in objects if row["name"] not in known]
    shared = [(known[row["name"]], row) for row in objects if row["name"] in known]
    link.copy("object", link.with_files(dataset_id, new, "gt_id"))
    link.ids["object"] |= {row["id"]: own["id"] for own, row in shared}
    other_views = _merge_views(link, dataset_id, [row["id"] for row in objects], {row["id"] for row in new})
    our_gt, their_gt = _gt_hashes(link.db, list(known.values())), _gt_hashes(link.source, objects)
    found = {
        "are new here": new if known else [],
        "have other files": [
            row for own, row in shared if row["id"] in other_views or our_gt[own["id"]] != their_gt[row["id"]]
        ],
        "are excluded on one side only": [
            row for own, row in shared if (own["exclusion"] is None) != (row["exclusion"] is None)
        ],
    }
    for finding, rows in found.items():
        if rows:
            names = listing([row["name"] for row in rows])
            stands = "" if finding == "are new here" else "; this registry's version stands"
            link.notes.append(f"objects of {theirs.name} in {link.name} that {finding}: {names}{stands}")


def _gt_hashes(db: Db, objects: list[Row]) -> dict[int, str | None]:
    files = read_files(db, [row["gt_id"] for row in objects])
    return {row["id"]: files[row["gt_id"]].sha256 if row["gt_id"] else None for row in objects}


def _merge_views(link: RegistryPair, dataset_id: int, their_objects: list[int], new_objects: set[int]) -> set[int]:
    """Returns those of their objects with a current view that is not current here."""
    query = f"SELECT object_id, digest, id, is_current FROM object_view WHERE object_id {IN_LIST}"
    objects, differing = link.ids["object"], set()
    for start in range(0, len(their_objects), _OBJECTS_AT_ONCE):
        some = their_objects[start : start + _OBJECTS_AT_ONCE]
        known = {row[:2]: row[2:] for row in link.db.execute(query, (as_list(objects[key] for key in some),))}
        views = []
        for row in rows_of(link.source, "object_view", object_id=some):
            view_id, is_current = known.get((objects[row["object_id"]], row["digest"]), (None, False))
            if row["is_current"] and not is_current:
                differing.add(row["object_id"])
            if view_id:
                link.ids["object_view"][row["id"]] = view_id
            elif row["is_current"] and row["object_id"] in new_objects:
                views.append(row)
            else:
                views.append(row | {"is_current": False, "photo_id": None, "camera_id": None})
        link.copy("object_view", link.with_files(dataset_id, views, "photo_id", "camera_id"))
    return differing


def _merge_cell(link: RegistryPair, theirs: Cell) -> CellMerge:
    row = rows_of(link.source, "cell", id=theirs.id)[0]
    (cell,) = read_cells(link.db, [link.match("cell", row, "dataset_id", "setting", "method_id")])
    if rows_of(link.db, "cell", id=cell.id)[0]["removed"]:
        link.notes.append(f"{cell.words} was removed here, and stays out of the tables until it is added again")
    merge = CellMerge(link, theirs.id, cell.id)
    merge.copy_rows()
    for cost in map(link.translate, rows_of(link.source, "cost", cell_id=theirs.id)):
        if not rows_of(link.db, "cost", **{key: cost[key] for key in cost.keys() - {"value", "basis"}}):
            put(link.db, "cost", [cost])
    if theirs.run:
        _merge_run(merge, cell, theirs.run)
        adopt_scores(link.db, read_cells(link.db, [cell.id])[0])
    return merge


def _merge_run(merge: CellMerge, cell: Cell, run: Run) -> None:
    """Shards of one run are joined. Of two different runs, one stands whole: they never complete each other."""
    link, ours = merge.link, cell.run
    their_hashes = {link.ids["object"][key]: sha256 for key, sha256 in artifact_hashes(link.source, run).items()}
    if ours is None or _supersedes(link.source, merge.their_cell_id, ours):
        return _take_run(link, cell, run)
    if _supersedes(link.db, cell.id, run):
        return None
    our_hashes = artifact_hashes(link.db, ours)
    shared = our_hashes.keys() & their_hashes.keys()
    alike, apart = _nature(ours) == _nature(run), None
    differing = {key for key in shared if not alike or our_hashes[key] != their_hashes[key]}
    if alike and not differing and our_hashes and their_hashes.keys() - shared and not run.pred_is_gt:
        apart = why_apart(Shard(link.db, cell.id, ours), Shard(link.source, merge.their_cell_id, run), bool(shared))
    if alike and not our_hashes and ours.note != run.note and not ours.driver and not run.pred_is_gt:
        return _take_run(link, cell, run)
    if alike and not apart and (run.pred_is_gt or not differing):
        # A mesh that was scored here and is no longer in the cell was dropped on purpose.
        extra = {key for key in their_hashes.keys() - shared if (key, their_hashes[key]) not in merge.scored_here}
        return _copy_artifacts(link, run, cell, extra if not run.pred_is_gt else set(), joining=True)
    if not our_hashes and not ours.driver:
        return _take_run(link, cell, run)
    judged = differing or our_hashes.keys() | their_hashes.keys()
    their_time = max([merge.scored_there.get((key, their_hashes.get(key)), 0) for key in judged], default=0)
    # A mesh that is not scored yet counts from when it came, or an older score would undo an overwrite.
    query = "SELECT object_id, stamp FROM artifact JOIN file ON file.id = file_id WHERE run_id = ?"
    came = {key: max(ours.created, written_at(stamp)) for key, stamp in link.db.execute(query, (ours.id,))}
    our_times = [merge.scored_here.get((key, our_hashes.get(key)), came.get(key, ours.created)) for key in judged]
    our_time = max(our_times, default=0)
    winner = link.name if their_time > our_time else "this registry"
    for key in differing if their_time else ():
        merge.conflict(
            key, f"{link.name} holds another prediction or placement; kept the run of {winner}, which is later"
        )
    since = f", since {apart}" if apart else ""
    link.notes.append(f"{cell.words} is a different run in {link.name}{since}; the run of {winner} stands, whole")
    return _take_run(link, cell, run) if their_time > our_time else None


def _nature(run: Run) -> tuple[object, ...]:
    return (*run.treatment, run.pred_is_gt)


def _supersedes(db: Db, cell_id: int, run: Run) -> bool:
    """Whether the cell there once held `run`, and has moved on. A run is known by the moment it began."""
    runs = [row["created"] for row in rows_of(db, "run", cell_id=cell_id)]
    return run.created in runs[:-1] and run.created != runs[-1]


def _take_run(link: RegistryPair, cell: Cell, run: Run) -> None:
    taken = insert_run(link.db, cell.id, run)
    if run.pred_is_gt:
        return
    assert taken.run
    _copy_artifacts(link, run, taken, set(link.ids["object"].values()), joining=False)
    objects, files = link.ids["object"], run_files(link.db, taken.run)
    theirs = {
        slot._replace(object_id=objects[slot.object_id]): file for slot, file in run_files(link.source, run).items()
    }
    if any(file.path != theirs[slot].path for slot, file in files.items()):
        # The same path names another folder on this machine, whose files must not replace this run's.
        save_run(link.db, taken.run.but(folders=tuple(f"{link.name}@:{folder}" for folder in run.folders)))
    else:
        follow_from(link.db, taken, theirs)


def _copy_artifacts(link: RegistryPair, theirs: Run, cell: Cell, object_ids: set[int], joining: bool) -> None:
    assert cell.run
    rows = [
        row | {"run_id": cell.run.id}
        for row in rows_of(link.source, "artifact", run_id=theirs.id)
        if link.ids["object"][row["object_id"]] in object_ids
    ]
    link.copy("artifact", link.with_files(cell.dataset.id, rows, "file_id", "cams_id", elsewhere=joining))
    images = rows_of(link.source, "artifact_image", artifact_id=[row["id"] for row in rows])
    images = link.with_files(cell.dataset.id, images, "file_id", elsewhere=joining)
    put(link.db, "artifact_image", [link.translate(image) for image in images])
    failures = rows_of(link.source, "failure", run_id=theirs.id)
    put(link.db, "failure", [link.translate(row) | {"run_id": cell.run.id} for row in failures])
    drop_superseded_failures(link.db, cell.run)
    if object_ids:
        _copy_holds(link, theirs, cell.run, object_ids, joining)


def _copy_holds(link: RegistryPair, theirs: Run, ours: Run, object_ids: set[int], joining: bool) -> None:
    """Keep whatever held their predictions there, or a merge would make them final."""
    # An object that a rerun here left behind is up to date again once its shard brings other bytes.
    query = "DELETE FROM earlier_file WHERE run_id = ? AND object_id = ? AND tag = ? AND fate = ? AND sha256 != ?"
    joined = [(slot, file) for slot, file in run_files(link.db, ours).items() if slot.object_id in object_ids]
    link.db.executemany(query, [(ours.id, *slot, Fate.OUTDATED, file.sha256) for slot, file in joined])
    earlier = map(link.translate, rows_of(link.source, "earlier_file", run_id=theirs.id))
    wanted = [row for row in earlier if row["object_id"] in object_ids]
    put(link.db, "earlier_file", [row | {"run_id": ours.id} for row in wanted])
    put(link.db, "hold", [row | {"run_id": ours.id} for row in rows_of(link.source, "hold", run_id=theirs.id)])
    if joining:
        stated, replaced = ours.placement_stated or theirs.placement_stated, sorted({*ours.replaced, *theirs.replaced})
        save_run(link.db, ours.but(placement_stated=stated, replaced=replaced))


def _merge_imported(link: RegistryPair) -> None:
    for row in rows_of(link.source, "imported"):
        key = {name: row[name] for name in ("dataset", "setting", "method", "evaluator")}
        if all(own["created"] < row["created"] for own in rows_of(link.db, "imported", **key)):
            put(link.db, "imported", [row])
