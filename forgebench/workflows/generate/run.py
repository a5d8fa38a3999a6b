"""`forge generate`: make the meshes that cells lack, and queue them for placement and scoring."""

import json
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from forgebench.errors import ForgeError, InputError
from forgebench.generators.command import require_defined, require_installed, require_shareable
from forgebench.generators.definitions import definition_of
from forgebench.generators.hub_caches import absent_from_torch_hub, gated_notes
from forgebench.generators.launch import Generator
from forgebench.generators.origin import recipe
from forgebench.generators.staging import InputFolder, Withheld
from forgebench.registry.catalog import Cell, find_cell, list_cells
from forgebench.registry.db.connection import Registry
from forgebench.registry.ingest.artifacts import shared_side_files
from forgebench.registry.ingest.runs import declare_cell, start_run
from forgebench.registry.queue.generation import generation_states, queue_generation
from forgebench.registry.queue.states import JobState
from forgebench.registry.state.cells import CellState, cell_state
from forgebench.registry.state.inputs import RegisteredObject, dataset_inputs
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.registry.tags import TaggedName, matching
from forgebench.workers.gpus import choose_gpus
from forgebench.workflows.generate.destination import (
    generate_command,
    joining_folder,
    new_folder,
    refusal,
    require_inputs,
)
from forgebench.workflows.generate.gpu_share import GpuShare
from forgebench.workflows.generate.recipes import accept_recipe, notice_recipe

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class GenerateOptions:
    gpus: Sequence[str] = ()  # as CUDA_VISIBLE_DEVICES names them; none for the CPU
    anew: bool = False
    top_up: bool = False
    dry_run: bool = False
    root: Path | None = None  # of new runs' folders; by default `generated` beside the registry
    say: Callable[[str], None] = lambda note: None


@dataclass
class CellReport:
    cell: Cell
    generated: int = 0
    missing: list[str] = field(default_factory=list)  # afterwards, and not in another worker's hands
    failed: dict[str, str | None] = field(default_factory=dict)  # those of `missing` that wait for `forge retry`
    problem: str | None = None  # why the cell was skipped or given up
    commands: list[str] = field(default_factory=list)  # of a dry run


def pick_gpus(wanted: str | None, cpu: bool) -> list[str]:
    """For `--gpu` and `--cpu`. With neither, the first GPU if there is one."""
    if wanted is not None:
        if cpu:
            raise InputError("--gpu and --cpu contradict each other; pass one")
        return list(choose_gpus(wanted).values())
    try:
        return [] if cpu else [choose_gpus("all")[0]]
    except InputError:
        return []


def generate(
    registry: Registry,
    dataset: str | None = None,
    setting: str | None = None,
    method: str | None = None,
    options: GenerateOptions | None = None,
) -> list[CellReport]:
    """Fill the named cell, which need not exist yet, or else every cell that matches and lacks meshes."""
    options = options or GenerateOptions()
    if options.anew and options.top_up:
        raise InputError("--all starts a new run and --top-up adds to the current one; choose one")
    if dataset and setting and method and not _leaves_out_tags(registry, dataset, setting, method):
        return [_fill(registry, _named_cell(registry, dataset, setting, method, options.anew), options)]
    if options.anew or options.top_up:
        raise InputError(
            "--all and --top-up apply to one cell; name it, with any tags: forge generate DATASET SETTING METHOD"
        )
    reports = []
    for cell in list_cells(registry, dataset, setting, method):
        if (missing := _state(registry, cell).missing) or _changed_recipe(registry, cell, options):
            try:
                reports.append(_fill(registry, cell, options))
            except InputError as error:
                reports.append(CellReport(cell, missing=missing, problem=str(error)))
    return reports


def _leaves_out_tags(registry: Registry, dataset: str, setting: str, method: str) -> bool:
    """Tell whether a name stands for cells that have further tags, and not for a cell of its own."""
    names = [cell.method for cell in list_cells(registry, dataset) if cell.setting == setting]
    return any(TaggedName.parse(name) != TaggedName.parse(method) for name in matching(method, names))


def _named_cell(registry: Registry, dataset: str, setting: str, method: str, anew: bool) -> Cell:
    """A new or removed cell is declared only once it is known that its method can run: by `_start_run`."""
    cell = find_cell(registry, dataset, setting, method)
    require_inputs(cell)
    is_listed = any(each.id == cell.id for each in list_cells(registry, dataset))
    return cell if is_listed or anew else replace(cell, run=None)


def _state(registry: Registry, cell: Cell) -> CellState:
    return cell_state(registry, cell.dataset.name, cell.setting, cell.method)


def _fill(registry: Registry, cell: Cell, options: GenerateOptions) -> CellReport:
    require_inputs(cell)
    objects = dataset_inputs(registry, cell.dataset.name)
    wanted = [each.name for each in objects] if options.anew or not cell.run else _lacking(registry, cell, options)
    changed = None if options.anew else _changed_recipe(registry, cell, options)
    if changed and not wanted and not options.top_up:
        raise InputError(
            f"{cell.words}: {changed}. To regenerate every object: {generate_command(cell, '--all')}; "
            f"to keep them all the same: {generate_command(cell, '--top-up')}"
        )
    if not wanted:
        if changed and not options.dry_run:
            accept_recipe(registry, cell, recipe(definition_of(cell)))
        return CellReport(cell)
    root = options.root or registry.path.parent / "generated"
    generator = _generator(cell, objects, new_folder(root, cell), options)
    definition = generator.definition
    gpu_lists = [options.gpus] if definition.all_gpus or not options.gpus else [[gpu] for gpu in options.gpus]

    if options.anew or cell.run is None or (len(wanted) == len(objects) and _abandoned(registry, cell, generator)):
        cell = replace(cell, run=None) if options.dry_run else _start_run(registry, cell, generator)
    if cell.run:
        if refused := refusal(cell, cell.run, definition, generator.recipe, options.top_up):
            raise InputError(f"{cell.words}: {refused}")
        generator = replace(generator, out=joining_folder(root, cell, cell.run, generator.recipe))
    if options.dry_run:
        commands = [str(generator.command("LAUNCH", gpus)) for gpus in gpu_lists[: len(wanted)]]
        return CellReport(cell, missing=wanted, commands=commands)
    if changed and options.top_up:
        accept_recipe(registry, cell, generator.recipe)

    share = math.ceil(len(queue_generation(registry, cell)) / len(gpu_lists))
    unusable, stop = _unusable(generator, objects), threading.Event()
    shares = [GpuShare(registry, cell, generator, gpus, unusable, stop, options.say) for gpus in gpu_lists]
    problem = _drain(shares, min(definition.batch, share), stop)
    for note in shared_side_files(registry, cell):
        options.say(f"note: {note}")
    return _report(registry, cell, sum(share.generated for share in shares), problem)


def _changed_recipe(registry: Registry, cell: Cell, options: GenerateOptions) -> str | None:
    """Say how a generated cell's meshes differ from those that its definition would make now, and hold it if so."""
    if not (cell.run and cell.run.driver):
        return None
    return notice_recipe(registry, cell, read_checkpoints=not options.dry_run, record=not options.dry_run)


def _lacking(registry: Registry, cell: Cell, options: GenerateOptions) -> list[str]:
    """Excluded objects are made too, but are no reason to touch a folder that the user registered."""
    state = _state(registry, cell)
    if state.missing or options.top_up or (cell.run and cell.run.driver):
        return [name for name, each in state.objects.items() if each.state is ObjectStatus.MISSING]
    return []


def _generator(cell: Cell, objects: list[RegisteredObject], out: Path, options: GenerateOptions) -> Generator:
    """Checked before any run is replaced. A dry run may be on a machine that lacks the method."""
    definition = definition_of(cell)
    blanks: dict[str, Any] = {key: key.upper() for key in definition.lacking}
    if options.dry_run and blanks:
        options.say(f"{cell.words}: set {' and '.join(blanks)} under [methods.{cell.name.base}] before a real run")
        definition = replace(definition, **blanks)
    require_defined(definition)
    require_shareable(definition, options.gpus)
    exp = Path(definition.inputs or cell.dataset.sources["exp"])
    tags, names = cell.dataset.input_tags(cell.setting), {each.name for each in objects}
    inputs = InputFolder(exp, tags, names, _withheld(objects, tags), definition.extra_inputs)
    for note in gated_notes(definition):
        options.say(f"note: {note}")
    generator = Generator(definition, cell.dataset.name, cell.setting, inputs, recipe(definition, False), out)
    if options.dry_run:
        return generator
    require_installed(definition, generator.command("LAUNCH", options.gpus))
    if not exp.is_dir():
        raise InputError(f"{exp}: no such folder; if it has moved, run `forge add dataset` with its new --exp")
    if definition.all_gpus and not options.gpus:
        raise InputError(f"method {cell.method} takes a list of GPUs; pass --gpu")
    return replace(generator, recipe=recipe(definition))


def _withheld(objects: list[RegisteredObject], tags: Sequence[str]) -> Withheld:
    views = [view for each in objects for view in each.views if view.view.tag not in tags]
    sources = [*(each.gt for each in objects), *(view.view.photo for view in views)]
    files = [source.path for source in sources if source] + [view.camera_path for view in views if view.camera_path]
    return Withheld({view.view.tag for view in views}, files)


def _unusable(generator: Generator, objects: list[RegisteredObject]) -> dict[str, str]:
    """Objects whose input views cannot be read, with the cause."""
    inputs = generator.inputs
    causes = {each.name: f"{lacking[0]}: no such file" for each in objects if (lacking := inputs.lacking(each.name))}
    if generator.definition.inputs:
        return causes
    views = ((each.name, view) for each in objects for view in each.views if view.view.tag in inputs.tags)
    return causes | {name: view.problem for name, view in views if view.problem}


def _abandoned(registry: Registry, cell: Cell, generator: Generator) -> bool:
    """Whether a run that has no mesh is another recipe's, with nobody at work on it. Replacing it loses nothing."""
    busy = any(job.state is JobState.RUNNING for job in generation_states(registry, cell).values())
    return bool(cell.run and not busy and refusal(cell, cell.run, generator.definition, generator.recipe))


def _start_run(registry: Registry, cell: Cell, generator: Generator) -> Cell:
    """If another worker has started a run since `cell` was read, that one stands."""
    out, definition = generator.out, generator.definition
    with registry.writing():
        current = declare_cell(registry, cell.dataset.name, cell.setting, cell.method, definition.label)
        if current.run != cell.run:
            return current
        try:
            out.mkdir(parents=True)
        except OSError as error:
            raise InputError(f"{out}: cannot be created ({error.strerror}); choose another folder with --out") from None
        made_by = json.dumps(generator.recipe)
        return start_run(
            registry, current, out, definition.placement, made_by, definition.note, definition.states_placement
        )


def _drain(shares: list[GpuShare], batch: int, stop: threading.Event) -> str | None:
    """A share that gives up, as on a full GPU, leaves the others running."""
    problem = None
    with ThreadPoolExecutor(len(shares)) as pool:
        try:
            first, *others = shares
            futures = [pool.submit(first.drain, batch)]
            if others and (absent := absent_from_torch_hub(first.generator.definition)):
                # Processes that unpack one repository at the same time delete each other's files.
                first.say(f"torch.hub has yet to fetch {', '.join(absent)}, so the other GPUs wait for the first mesh")
                while not first.generated and not wait(futures, _POLL_SECONDS).done:
                    pass
            for future in futures + [pool.submit(share.drain, batch) for share in others]:
                try:
                    future.result()
                except (ForgeError, OSError) as error:
                    problem = str(error)
        finally:
            stop.set()
    return problem


def _report(registry: Registry, cell: Cell, generated: int, problem: str | None) -> CellReport:
    jobs = generation_states(registry, cell)
    running = {name for name, job in jobs.items() if job.state is JobState.RUNNING}
    missing = [name for name in _state(registry, cell).missing if name not in running]
    failed = {name: job.cause for name, job in jobs.items() if job.state is JobState.FAILED and name in missing}
    return CellReport(cell, generated, missing, failed, problem)
