"""The predictions that an audit scores, from files or from the registry. Each is complete, or it is not scored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from forgebench.errors import ForgeError, InputError
from forgebench.formats.dataset.nerf import SPLITS, Scene, read_scene
from forgebench.formats.mesh.splats import is_splat_ply
from forgebench.jobs import Prediction, ScoreJob, Source, View
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import get_cell
from forgebench.registry.db.connection import Registry
from forgebench.registry.ingest.folders import read_folder
from forgebench.registry.ingest.runs import ALPHAS
from forgebench.registry.queue.states import Step
from forgebench.registry.state.cells import CellState, cell_states
from forgebench.registry.state.history import score_jobs
from forgebench.registry.wording import excluded_note, listing
from forgebench.report.holds import hold_reason
from forgebench.report.output.text import command, set_options
from forgebench.workflows.audit.plan import Plan


class Incomplete(ForgeError):
    exit_code = 1


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    jobs: dict[str, list[ScoreJob]]  # by split, a job for each object
    input_tags: tuple[str, ...] = ()
    ranked: bool = True
    peer: bool = False  # scored only to rank the methods

    @property
    def whole_jobs(self) -> list[ScoreJob]:
        return [job for jobs in self.jobs.values() for job in jobs]


@dataclass(frozen=True)
class Subjects:
    audited: list[Subject]  # none, one or two
    peers: list[Subject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    placement: str = "none"  # that their files still need


@dataclass(frozen=True)
class Needs:
    """What an audit asks of a dataset's cells."""

    base: Protocol
    overrides: Sequence[str]
    splits: Sequence[str]
    metric: str  # A cell is ready once this could be scored on every object.
    peers: bool  # whether the other methods are ranked
    method: bool  # whether one must be named


def file_subjects(protocol: Protocol, predictions: Sequence[str], gt: str, placement: str) -> Subjects:
    """One or two predictions are audited. More are only ranked."""
    if absent := [path for path in (*predictions, gt) if not Path(path).exists()]:
        raise InputError(f"{absent[0]}: no such file")
    subjects, only_ranked = [], len(predictions) > 2
    paths = list(dict.fromkeys(predictions) if only_ranked else predictions)
    for name, path in zip(_distinct(paths), paths, strict=True):
        job = ScoreJob(Path(gt).stem, protocol, Prediction(Source(path)), Source(gt), (), True)
        subjects.append(Subject(name, {protocol.split: [job]}, peer=only_ranked))
    return Subjects([], subjects, [], placement) if only_ranked else Subjects(subjects, [], [], placement)


def scene_subjects(plan: Plan, folder: Path, predictions: Sequence[Path], alpha: str | None) -> Subjects:
    if alpha not in (None, *ALPHAS):
        raise InputError(f"--alpha {alpha}: choose from {', '.join(ALPHAS)}")
    scene = read_scene(folder)
    views = {
        split: tuple(View(view.tag, view.camera, Source(str(view.photo))) for view in scene.split(split))
        for split in plan.splits
    }
    subjects = []
    for name, path in zip(_distinct(list(map(str, predictions))), predictions, strict=True):
        prediction = _prediction(scene, path, plan.splits, alpha)
        jobs = {split: [ScoreJob(scene.name, plan.base, prediction, None, views[split], False)] for split in views}
        subjects.append(Subject(name, jobs))
    return Subjects(subjects)


def _prediction(scene: Scene, path: Path, splits: list[str], alpha: str | None) -> Prediction:
    """A folder is read as `forge add meshes` reads it."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; give a splat .ply, or a folder of rendered images")
    if path.name in SPLITS and [path.name] != splits:
        raise InputError(
            f"{path}: is named after split {path.name}, but {' and '.join(splits)} must be scored; give "
            f"--split {path.name}, or a folder that has a subfolder for each split"
        )
    photos = {split: [(view.tag, view.photo) for view in scene.split(split)] for split in splits}
    # Every split has an r_0.png, so loose images could belong to either of two.
    contents = read_folder(path, [scene.name], {scene.name: photos}, None if splits[1:] else splits[0], alpha)
    if contents.refusals:
        raise InputError("\n".join(contents.refusals))
    supplied = contents.supplied.get(scene.name)
    if supplied and supplied.file:
        return Prediction(Source(supplied.file), "splats" if is_splat_ply(supplied.file) else "mesh")
    images = supplied.images if supplied else {}
    for split, wanted in photos.items():
        if absent := [photo.stem for tag, photo in wanted if tag not in images]:
            raise InputError(
                f"{path}: has no image for {len(absent)} of the {len(wanted)} {split} views ({listing(absent)}); "
                f"render every view, as {path / split / absent[0]}.png or .npy"
            )
    sources = tuple((tag, Source(image)) for tag, image in images.items())
    return Prediction(Source(str(path)), "images", images=sources, premultiplied=alpha == "premultiplied")


def cell_subjects(needs: Needs, registry: Registry, dataset: str, setting: str, methods: Sequence[str]) -> Subjects:
    """On a mesh dataset, every other method is a peer. No score is read: all is computed again."""
    methods = [get_cell(registry, dataset, setting, method).method for method in methods]
    states: dict[str, list[CellState]] = {}
    for split in needs.splits:
        overrides = [*needs.overrides, f"split={split}", f"metrics={needs.metric}"]
        for state in cell_states(registry, dataset, setting, overrides=overrides):
            states.setdefault(state.cell.method, []).append(state)
    if not methods and len(states) == 1:
        methods = list(states)
    if not methods and needs.method:
        raise InputError(f"name the METHOD to audit: {listing(list(states))}")

    names = _distinct(list(methods))
    audited = [_subject(needs, registry, name, states[method]) for name, method in zip(names, methods, strict=True)]
    peers, notes = [], []
    for method, of_method in states.items():
        if needs.peers and method not in methods and not of_method[0].cell.is_ceiling:
            try:
                peers.append(replace(_subject(needs, registry, method, of_method), peer=True))
            except Incomplete as error:
                notes.append(f"Note: left out of the ranking: {error}")
    if not audited and not peers:
        raise Incomplete("\n".join([f"{dataset} {setting} has no method to audit", *notes]))
    first = next(iter(states.values()))[0]
    notes += [f"Note: {text}" for text in first.dataset_summary.departures]
    counts = f"n = {len(first.expected)}" + excluded_note(len(first.excluded))
    footer = (
        f"Protocol: {needs.base.signature}; dataset {dataset} {setting}, {counts}, "
        f"fingerprint {first.dataset_summary.fingerprint}"
    )
    return Subjects(audited, peers, [footer, *notes])


def _subject(needs: Needs, registry: Registry, name: str, states: list[CellState]) -> Subject:
    jobs, cell = {}, states[0].cell
    for state in states:
        if hold := next(filter(state.is_held_by, state.holds), None):
            raise Incomplete(f"{cell.words} is held: {hold_reason(hold)}; run: {command('status', cell.dataset.name)}")
        ready = score_jobs(registry, state, state.expected)
        if absent := [each for each in state.expected if each not in ready]:
            blocker = state.objects[absent[0]]
            cause = "is not placed yet" if blocker.step is Step.PLACE else f"is {blocker.state}"
            look = ["claim"] if blocker.step is Step.PLACE else ["status", cell.dataset.name]
            changed = [
                *needs.overrides,
                *[f"split={state.protocol.split}"] * (state.protocol.split != needs.base.split),
            ]
            raise Incomplete(
                f"{cell.words} has {len(ready)} of {len(state.expected)} objects ready: {absent[0]} {cause}"
                f"{f' ({blocker.detail})' if blocker.detail else ''}; run: {command(*look, *set_options(changed))}"
            )
        if not ready:
            raise InputError(f"every object of {cell.dataset.name} is excluded")
        jobs[state.protocol.split] = list(ready.values())
    input_tags = cell.dataset.input_tags(cell.setting)
    return Subject(name, jobs, input_tags, not cell.is_ceiling)


def _distinct(names: list[str]) -> list[str]:
    return [names[0], f"{names[1]} (again)"] if names[1:] == names[:1] and names else names
