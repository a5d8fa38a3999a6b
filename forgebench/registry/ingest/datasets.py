"""Registering a dataset. Repeating it picks up what is new, changed or moved, and drops nothing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.layout import DatasetFiles, find_dataset, find_gt_dataset
from forgebench.formats.dataset.lists import read_exclusions
from forgebench.formats.dataset.predictions import near_matches
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Dataset, object_ids, read_cells, read_datasets, save_dataset
from forgebench.registry.db.connection import Db, Registry
from forgebench.registry.db.home import as_given
from forgebench.registry.files.stamps import FileRecord, examine, known_files, store_files
from forgebench.registry.ingest.artifacts import follow_gt
from forgebench.registry.ingest.exclusions import exclude_objects
from forgebench.registry.ingest.lists import ListFile, named_lists, save_lists, stored_lists
from forgebench.registry.ingest.protocol_choice import (
    check_change,
    choose_protocol,
    refuse_misfit_gts,
    with_own_metrics,
)
from forgebench.registry.ingest.runs import check_name
from forgebench.registry.ingest.views import (
    ViewRecord,
    folder_records,
    read_views,
    retire_views,
    rig_records,
    stays_behind,
    store_views,
    stored_views,
)
from forgebench.registry.lock_file import read_lock, require_same
from forgebench.registry.protocol_rows import known_protocol_id, read_protocols
from forgebench.registry.queue import job_table
from forgebench.registry.queue.planning import plan
from forgebench.registry.state.views import DatasetSummary, ObjectRow, lack_of_novel_views, select_views, summarise
from forgebench.registry.user_metrics import read_user_metrics
from forgebench.registry.wording import counted, listing


@dataclass(frozen=True)
class AddedDataset:
    dataset: Dataset
    summary: DatasetSummary
    problems: dict[str, str]  # objects that are expected but cannot be scored, each with the cause
    notes: list[str]
    unlisted: Sequence[str] = ()  # those of the notes that name what was kept, though its list no longer has it


@dataclass(frozen=True)
class _Found:
    gts: dict[str, str | None]  # by object name
    views: list[ViewRecord]
    notes: list[str]
    of_views: bool = False  # The GTs are folders of views.


def add_dataset(
    registry: Registry,
    name: str,
    exp: Path | None = None,
    protocol: str | Protocol | None = None,
    overrides: Sequence[str] = (),
    gt: str | None = None,
    objects: Path | None = None,
    heldout_root: Path | None = None,
    heldout_index: Path | None = None,
    exclude: Path | None = None,
    remember: bool = True,
    own_metrics: Sequence[str] = (),
    expect: Path | None = None,
) -> AddedDataset:
    """Register the dataset in `exp`, or with no `exp` the GT meshes alone.

    With `remember`, options and flags that are left out keep the values that an earlier call gave them.
    `own_metrics` names a study's metrics, which are scored beside those that `overrides` choose.
    With `expect`, nothing is registered unless the dataset is the one that this lock file describes.
    """
    check_name("dataset", name)
    lock = read_lock(expect) if expect else None
    with registry.reading() as db:
        old = next((dataset for dataset in read_datasets(db) if dataset.name == name), None)
        before = select_views(db, old, old.protocol).values() if old else ()
        stored, user_metrics = stored_views(db, old.id) if old else {}, read_user_metrics(db)
        earlier_lists = (old and stored_lists(db, old)) or []
        cells = [cell for cell in read_cells(db) if old and cell.dataset.id == old.id]
    paths = {"exp": exp, "objects": objects, "heldout_root": heldout_root, "heldout_index": heldout_index}
    sources = _sources(paths, gt, old, remember, registry.path.parent)
    chosen = choose_protocol(name, sources.get("exp"), protocol, old, remember, user_metrics)
    base, chosen = chosen, with_own_metrics(chosen.with_overrides(overrides), own_metrics, overrides)
    found = _find_scenes(sources) if chosen.has_scenes else _find_objects(sources, chosen, [row.name for row in before])
    if found.of_views:
        chosen = with_own_metrics(base.for_view_folders().with_overrides(overrides), own_metrics, overrides)
        chosen = replace(chosen, metrics=tuple(each for each in chosen.metrics if not chosen.metric(each).needs_photo))
    retired = _retired(stored.values(), found, chosen)
    notes = found.notes + check_change(Dataset(0, name, chosen, sources), cells)
    unlisted = _kept_notes(name, found, [row.name for row in before], stored.keys() - {view[:2] for view in retired})
    exclusions = _exclusions(exclude, {*found.gts, *(row.name for row in before)}, notes) if exclude else {}
    if kept := [row.name for row in before if exclude and row.exclusion is not None and row.name not in exclusions]:
        unlisted.append(
            f"still excluded, though {exclude} does not list them: {listing(kept)}; see `forge exclude --undo`"
        )
    notes += unlisted
    lists = named_lists(sources, [view.camera_path or "" for view in found.views] if chosen.has_scenes else [])
    if exclude:
        lists.append(ListFile(as_given(exclude, registry.path.parent), excludes=True))
    lists = [each.now() for each in lists] + [
        each for each in earlier_lists if each.excludes and remember and not exclude
    ]

    kinds = {path: "plain" for view in found.views for path in view.paths}
    kinds |= {path: "mesh" for path in found.gts.values() if path}
    with registry.reading() as db:
        known = known_files(db, old.id, kinds) if old else {}
    files = examine(kinds, known)
    gts = _gts_to_store(found, files, before, notes)
    if old is None or (old.protocol, old.sources) != (chosen, sources):
        refuse_misfit_gts(chosen, [path for path in gts.values() if path])
    views = read_views(found.views, files, stored)
    if stayed := [" ".join(view[:2]) for view in found.views if stays_behind(view, files, stored)]:
        notes.append(f"no photo or camera at the new place for {listing(stayed)}; the earlier files stay registered")

    with registry.writing() as db:
        dataset = save_dataset(db, name, chosen, sources)
        save_lists(db, dataset, lists)
        file_ids = store_files(db, dataset.id, files)
        db.executemany(
            "INSERT INTO object (dataset_id, name, gt_id) VALUES (?, ?, ?) "
            "ON CONFLICT (dataset_id, name) DO UPDATE SET gt_id = excluded.gt_id",
            [(dataset.id, key, file_ids[path] if path else None) for key, path in gts.items()],
        )
        retire_views(db, object_ids(db, dataset), retired)
        store_views(db, object_ids(db, dataset), file_ids, views)
        exclude_objects(registry, name, exclusions)
        notes += [require_same(db, dataset, lock)] if lock else []
        rows = select_views(db, dataset, chosen).values()
        if problem := lack_of_novel_views(dataset, chosen, rows):
            raise InputError(problem)
        _replan(db, dataset, old)
    selected = {(row.name, view.tag) for row in rows for view in row.novel}
    if lost := [
        f"{row.name} {view.tag}" for row in before for view in row.novel if (row.name, view.tag) not in selected
    ]:
        notes.append(f"{counted(len(lost), 'NV view')} no longer selected: {listing(lost)}")
    summary, problems = summarise(dataset, chosen, rows), _problems(chosen, rows, files, found, notes)
    return AddedDataset(
        dataset, summary, problems, notes + [f"{name}: {each}" for each in summary.departures], unlisted
    )


def _sources(
    paths: Mapping[str, Path | None], gt: str | None, old: Dataset | None, remember: bool, home: Path
) -> dict[str, str]:
    given = {key: as_given(path, home) for key, path in paths.items() if path}
    if "exp" in given and not Path(given["exp"]).is_dir():
        raise InputError(f"{given['exp']}: no such folder; --exp names the folder that holds inputs/ and renders/")
    # What was said of one EXP folder does not hold for another.
    same_exp = old and len({Path(each["exp"]).resolve() for each in (old.sources, given) if "exp" in each}) < 2
    sources = (old.sources if old and remember and same_exp else {}) | given | ({"gt": gt} if gt else {})
    if "exp" not in sources:
        if old and old.has_photos:
            raise InputError(f"{old.name} is registered with photos; give its `exp` too, or choose a new name")
        if "gt" not in sources:
            raise InputError("give --exp DIR for a dataset with photos, or --gt 'FOLDER/{obj}.glb' for meshes alone")
        if sources.keys() & {"heldout_root", "heldout_index"}:
            raise InputError("--heldout-root and --heldout-index add to the photos of --exp; give that too")
    return sources


def _find_objects(sources: dict[str, str], protocol: Protocol, known: Iterable[str]) -> _Found:
    lists = [Path(sources[key]) if key in sources else None for key in ("objects", "heldout_root", "heldout_index")]
    if "exp" in sources:
        layout = find_dataset(Path(sources["exp"]), protocol, sources.get("gt"), *lists)
    else:
        layout = find_gt_dataset(sources["gt"], lists[0])
    if "gt" in sources:
        sources["gt"] = str(layout.gt)  # A later `add` may run from another folder.
    if layout.of_views:
        records = [view for each in layout.objects for view in folder_records(each.name, each.gt, protocol.preset)]
        names = [each.name for each in layout.objects]
        return _Found(dict.fromkeys(names), records, _layout_notes(layout, protocol), of_views=True)
    gts: dict[str, str | None] = {files.name: str(files.gt) for files in layout.objects}
    views = [
        ViewRecord(files.name, view.tag, view.role, position, view.vis, str(view.photo), str(view.camera))
        for files in layout.objects
        for position, view in enumerate(files.views)
    ]
    if shared := {view.tag for view in views}.intersection(protocol.preset.rig.tags):
        raise InputError(f"a photo and a camera of the protocol's rig are both called {min(shared)}; rename one")
    # An object that is no longer listed is still expected, so it follows a change of rig too.
    views += rig_records(sorted({*gts, *known}), protocol.preset.rig)
    return _Found(gts, views, _layout_notes(layout, protocol))


def _layout_notes(layout: DatasetFiles, protocol: Protocol) -> list[str]:
    notes = [f"the held-out index has no views for {listing(layout.unindexed)}"] if layout.unindexed else []
    if layout.passed_over:
        what = "numbered image" if layout.of_views else "mesh"
        notes.append(f"these are not in the dataset, since {layout.gt} gives no {what}: {listing(layout.passed_over)}")
    if protocol.nv_set == "orbit" and any(view.role == "heldout" for each in layout.objects for view in each.views):
        notes.append("the novel views are the orbit's; --set nv_set=heldout scores the held-out photos in its place")
    return notes


def _retired(stored: Iterable[ViewRecord], found: _Found, protocol: Protocol) -> list[ViewRecord]:
    """List the views that came from an earlier protocol, and that this one does not name."""
    preset, listed = protocol.preset, {view[:2] for view in found.views}
    if found.of_views:  # An image that has left its folder stays expected, like a photo that is no longer listed.
        span = preset.view_folders.numbers
        unwanted = (view for view in stored if not view.photo_path or (span and view.object_name in found.gts))
        return [view for view in unwanted if view[:2] not in listed]
    named = {"orbit": preset.rig.tags, "input": preset.input_tags, "saved": preset.photos.saved}
    return [view for view in stored if view[:2] not in listed and view.tag not in named.get(view.kind, [view.tag])]


def _find_scenes(sources: dict[str, str]) -> _Found:
    from forgebench.formats.dataset.lists import read_object_list
    from forgebench.formats.dataset.nerf import read_scenes

    if "exp" not in sources:
        raise InputError("this protocol is for scenes with transforms_*.json; give their folder as --exp")
    if extra := sorted(sources.keys() - {"exp", "objects"}):
        raise InputError(f"--{extra[0].replace('_', '-')} does not apply to a dataset of transforms_*.json; drop it")
    scenes = {scene.name: scene for scene in read_scenes(Path(sources["exp"]))}
    names = read_object_list(sources["objects"], scenes) if "objects" in sources else list(scenes)
    if absent := [name for name in names if name not in scenes]:
        raise InputError(f"{sources['objects']}: lists {listing(absent)}, but {sources['exp']} holds no such scene")
    views = []
    for scene in (scenes[name] for name in names):
        for view in scene.views:
            own = scene.folder / f"transforms_{view.split}.json"
            cameras = own if own.is_file() else scene.folder / "transforms.json"
            views.append(ViewRecord(scene.name, view.tag, view.split, view.index, None, str(view.photo), str(cameras)))
    return _Found(dict.fromkeys(names), views, [])


def _kept_notes(name: str, found: _Found, known: list[str], stored: Collection[tuple[str, str]]) -> list[str]:
    unlisted = [key for key in known if key not in found.gts]
    if known and len(unlisted) == len(known):
        raise InputError(f"none of the objects of {name} (such as {known[0]}) is in this folder; choose a new name")
    listed = {view[:2] for view in found.views}
    views = [f"{key} {tag}" for key, tag in sorted(stored) if key in found.gts and (key, tag) not in listed]
    notes = [f"still expected, though no longer listed: {listing(unlisted)}; see `forge exclude`"] if unlisted else []
    return notes + ([f"views kept, though no longer listed: {listing(views)}"] if views else [])


def _gts_to_store(
    found: _Found, files: Mapping[str, FileRecord], before: Iterable[ObjectRow], notes: list[str]
) -> dict[str, str | None]:
    absent = {name: path for name, path in found.gts.items() if path and not files[path].sha256}
    if len(absent) == len(found.gts):
        raise InputError(f"no GT mesh found, as at {min(absent.values())}; name them with --gt 'FOLDER/{{obj}}.glb'")
    if kept := [row.name for row in before if row.name in absent and row.gt_sha256]:
        notes.append(f"no GT mesh at the new place for {listing(kept)}; the earlier file stays registered")
    return {name: found.gts[name] for name in sorted(found.gts.keys() - kept)}


def _exclusions(path: Path, names: Collection[str], notes: list[str]) -> dict[str, str]:
    reasons = read_exclusions(path, names)
    strangers = [name for name in reasons if name not in names]
    near = near_matches(strangers, sorted(names))
    if strangers:
        hinted = [f"{name} (did you mean {near[name]}?)" if name in near else name for name in strangers]
        notes.append(f"{path} lists objects that are not in the dataset: {listing(hinted)}")
    return {name: reason for name, reason in reasons.items() if name in names}


def _replan(db: Db, dataset: Dataset, old: Dataset | None) -> None:
    cells = [cell for cell in read_cells(db) if cell.dataset.id == dataset.id]
    dropped = [known_protocol_id(db, old.protocol)] if old and old.protocol != dataset.protocol else []
    # No table can ask for a variant of an earlier preset, and its views may be gone.
    dropped += [key for key, variant in read_protocols(db).items() if variant.preset != dataset.protocol.preset]
    for cell in cells:
        for key in dropped:
            job_table.drop_scoring(db, cell.id, key)
        if cell.is_ceiling:
            follow_gt(db, cell)
    plan(db, cells)


def _problems(
    protocol: Protocol, rows: Iterable[ObjectRow], files: Mapping[str, FileRecord], found: _Found, notes: list[str]
) -> dict[str, str]:
    photographed = {view.tag for view in found.views if view.photo_path and files[view.photo_path].sha256}
    if unused := protocol.preset.unused_inputs(photographed):
        usable = " and ".join(protocol.preset.usable_settings(photographed))
        notes.append(f"no object has the input views {', '.join(unused)}, so only {usable} can be scored")
    problems = {}
    for row in rows:
        views = [view for view in (*row.inputs.values(), *row.novel) if view.tag not in unused]
        causes = [cause for cause in (row.gt_problem, *(view.problem for view in views)) if cause]
        if causes and row.exclusion is None:
            problems[row.name] = causes[0] + (f" (and {len(causes) - 1} more)" if causes[1:] else "")
    return problems
