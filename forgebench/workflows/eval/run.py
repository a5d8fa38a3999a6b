"""Registering the GT and each method, and scoring what is new."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.layout import DatasetFiles, find_gt_dataset
from forgebench.formats.dataset.patterns import root_of
from forgebench.formats.dataset.predictions import no_prediction_found
from forgebench.formats.files import PathLike
from forgebench.generators.definitions import method_label
from forgebench.protocols.loading import DEFAULT
from forgebench.protocols.placements import PLACEMENTS
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Cell, list_cells, list_datasets, object_ids
from forgebench.registry.db.connection import Registry, open_registry
from forgebench.registry.db.home import as_given
from forgebench.registry.db.location import usual_path
from forgebench.registry.files.stamps import is_due, known_files, stamp_of
from forgebench.registry.ingest.datasets import AddedDataset, add_dataset
from forgebench.registry.ingest.folders import FolderContents, ViewNames, read_folder
from forgebench.registry.ingest.runs import AddedMeshes, add_meshes, check_name, count_supplied
from forgebench.registry.ingest.views import folder_records
from forgebench.registry.state.gate import read_artifacts
from forgebench.registry.state.holds import HoldCause, stored_hold
from forgebench.registry.tags import TaggedName
from forgebench.report import added
from forgebench.report.records import Record, Results
from forgebench.workers.scheduler import Progress
from forgebench.workflows.claim import claim
from forgebench.workflows.eval.methods import filled_sources
from forgebench.workflows.eval.naming import SETTING, dataset_name


@dataclass(frozen=True)
class Evaluation:
    """`dataset` and `setting` name the table in every other command and call."""

    dataset: str
    setting: str
    rows: list[Record]  # those of `Results.table`
    progress: Progress  # what this call placed and scored

    @property
    def final(self) -> bool:
        return all(row["status"] == "final" for row in self.rows)


def evaluate(
    gt: PathLike,
    methods: Mapping[str, PathLike],
    *,
    protocol: PathLike = DEFAULT,
    settings: Sequence[str] = (),
    objects: PathLike | None = None,
    place: str | None = None,
    name: str | None = None,
    db: PathLike | None = None,
    gpu: str | int | None = None,
    cpu: bool = False,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    say: Callable[[str], None] = lambda note: None,
) -> Evaluation:
    """Register, place and score each method's predictions. A second call does only what is new.

    `gt` and each value of `methods` is a folder, or a path with `{obj}` for the object's name. `objects` is a file
    that lists the objects to use. `place` replaces the protocol's placement, and `name` the dataset's own name.
    `db` is the registry: by default `$FORGE_DB`, or else ./forge.db.
    """
    path = Path(db or usual_path())
    name = register(path, gt, methods, Protocol.named(protocol, settings), objects, place, name, say, settings)
    progress = claim(path, dataset=name, setting=SETTING, gpu=gpu, cpu=cpu, on_progress=on_progress, say=say)
    with Results(open_registry(path, "read")) as results:
        return Evaluation(name, SETTING, results.table(name, SETTING), progress)


def register(
    db: Path,
    gt: PathLike,
    methods: Mapping[str, PathLike],
    protocol: Protocol,
    objects: PathLike | None,
    place: str | None,
    name: str | None,
    say: Callable[[str], None],
    overrides: Sequence[str] = (),
) -> str:
    """Do the first half of `evaluate`, and return the dataset's name. `overrides` are those that gave `protocol`."""
    listing = Path(objects).expanduser().resolve() if objects else None
    layout = find_gt_dataset(str(gt), listing)
    sources = filled_sources(methods)
    if not sources:
        raise InputError("name a method and its meshes, such as ours='out/{obj}/mesh.obj'")
    unchanged = _unchanged_cells(db, layout, listing, protocol, name, sources, place)
    # A mistyped pattern must leave nothing half registered.
    contents = _check_request(protocol, layout, {key: sources[key] for key in sources if key not in unchanged}, place)
    if layout.of_views or any(each.has_only_images for each in contents):
        protocol = protocol.for_view_folders().with_overrides(overrides)
    with open_registry(db, "create") as registry:
        name = dataset_name(registry, layout, listing, protocol, name)
        own = _own_metrics(registry, name)
        dataset = add_dataset(
            registry,
            name,
            None,
            protocol,
            overrides if layout.of_views else (),
            str(layout.gt),
            listing,
            remember=False,
            own_metrics=own,
        )
        cells = [
            count_supplied(registry, unchanged[method])
            if method in unchanged and unchanged[method].dataset.name == name
            else add_meshes(
                registry,
                name,
                SETTING,
                method,
                source,
                place,
                label=method_label(TaggedName.parse(method).base),
                default_placement="none" if layout.of_views else _placement_of(protocol),
            )
            for method, source in sources.items()
        ]
    _say_what_was_added(dataset, cells, say)
    return name


def _unchanged_cells(
    db: Path,
    layout: DatasetFiles,
    listing: Path | None,
    protocol: Protocol,
    name: str | None,
    sources: Mapping[str, Path],
    place: str | None,
) -> dict[str, Cell]:
    """Find the methods that an earlier run registered with the same files, to save reading their folders."""
    if not db.exists():
        return {}
    names, found = {each.name for each in layout.objects}, {}
    with open_registry(db, "create") as registry:
        name = dataset_name(registry, layout, listing, protocol, name)
        for cell in list_cells(registry):
            if not cell.run or (cell.dataset.name, cell.setting) != (name, SETTING) or cell.method not in sources:
                continue
            is_alike = cell.run.folders == (as_given(sources[cell.method], registry.path.parent),)
            if is_alike and place is None and _has_every_mesh_unchanged(registry, cell, names):
                found[cell.method] = cell
    return found


def _has_every_mesh_unchanged(registry: Registry, cell: Cell, names: Set[str]) -> bool:
    assert cell.run
    with registry.reading() as db:
        ids, artifacts = object_ids(db, cell.dataset), read_artifacts(db, cell.run)
        paths = [artifacts[key].path if key in artifacts else None for key in ids.values()]
        if ids.keys() != names or not all(paths) or stored_hold(db, cell.run.id, HoldCause.UNCLEAR_FILES):
            return False
        known = known_files(db, cell.dataset.id, set(filter(None, paths)))
    return all(file.sha256 and stamp_of(file.path) and not is_due(file) for file in known.values())


def _own_metrics(registry: Registry, name: str) -> list[str]:
    """List the user's metrics that a study file has given the dataset. They outlast a run's other flags."""
    protocols = [each.protocol for each in list_datasets(registry) if each.name == name]
    return [metric.name for each in protocols for metric in each.user_metrics if metric.name in each.metrics]


def _placement_of(protocol: Protocol) -> str:
    """Generators write in frames of their own, so predictions are fitted unless the protocol's file says otherwise."""
    return protocol.preset.placement if "placement" in protocol.preset.model_fields_set else "fit"


def _check_request(
    protocol: Protocol, layout: DatasetFiles, sources: Mapping[str, Path], place: str | None
) -> list[FolderContents]:
    """Read each method's source, and refuse what could not be registered."""
    if protocol.has_scenes or (protocol.view_metrics and protocol.nv_set != "orbit"):
        raise InputError(
            f"{protocol.name} compares with photos, and forge eval takes GT meshes alone; "
            "register the photos with `forge add dataset NAME --exp DIR`, or leave --protocol out"
        )
    if place is not None and place not in PLACEMENTS:
        raise InputError(f"--place {place}: choose from {', '.join(PLACEMENTS)}")
    gts = {each.gt: each.name for each in layout.objects}
    names, tags, found = list(gts.values()), protocol.preset.rig.tags, []
    if layout.of_views:
        tags = tuple({view.tag for gt, name in gts.items() for view in folder_records(name, gt, protocol.preset)})
    for method, source in sources.items():
        check_name("method", method)
        source = source.expanduser()
        if not root_of(source).exists():
            raise InputError(f"{method}: {no_prediction_found(source, names)}")
        found.append(contents := read_folder(source, names, {}, None, None, ViewNames(tags, protocol.preset)))
        if contents.refusals:
            raise InputError("\n".join(contents.refusals))
        if not contents.supplied:
            raise InputError(f"{method}: {no_prediction_found(source, names, contents.notes)}")
        for name, supplied in contents.supplied.items():
            if supplied.file and (other := gts.get(Path(supplied.file).absolute(), name)) != name:
                raise InputError(
                    f"{supplied.file} is {method}'s {name}, but --gt takes it for an object called {other}; "
                    "list the objects in a file for --objects, or keep the GTs in a folder of their own"
                )
    return found


def _say_what_was_added(dataset: AddedDataset, cells: Sequence[AddedMeshes], say: Callable[[str], None]) -> None:
    for line in [added.dataset_line(dataset), *map(added.cell_line, cells)]:
        say(line)
    for note in chain(dataset.notes, *(cell.notes for cell in cells)):
        say(f"note: {note}")
    for line in added.warning(dataset).splitlines() if dataset.problems else ():
        say(line)
    if 2 * max(cell.n_supplied for cell in cells) < dataset.summary.n_objects:
        say("note: most objects have no prediction; to evaluate a subset, list its names in a file for --objects")
