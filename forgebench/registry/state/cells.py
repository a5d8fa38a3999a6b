"""Where each cell stands. A cell is final only if every expected object is scored, under one protocol."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from forgebench.metrics.applies import why_not
from forgebench.metrics.declaration import Metric
from forgebench.metrics.remarks import WHOLE_MESH, judges_colour
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Cell, get_cell, list_cells, read_cells
from forgebench.registry.db.connection import Registry
from forgebench.registry.files.lists import notice_edited_lists
from forgebench.registry.files.refresh import notice_changes, notice_edited_metrics
from forgebench.registry.queue.recovery import live_workers
from forgebench.registry.state.failures import failed_note
from forgebench.registry.state.gate import Gate, ObjectState
from forgebench.registry.state.holds import Hold, find_holds, withhold
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.registry.state.views import DatasetSummary, summarise
from forgebench.registry.user_metrics import read_user_metrics
from forgebench.registry.wording import excluded_note


@dataclass(frozen=True, eq=False)
class CellState:
    """The lists of names leave the excluded objects out; `objects` has them all."""

    cell: Cell
    protocol: Protocol
    dataset_summary: DatasetSummary
    objects: dict[str, ObjectState]
    metric_ids: dict[str, int]
    signature: str
    holds: Sequence[Hold] = ()

    def showing(self, metrics: Iterable[str]) -> "CellState":
        """Judge the cell on some of its metrics alone, as a table of those columns does."""
        shown = set(metrics)
        objects = {
            name: replace(each, state=ObjectStatus.SCORED, detail=None, step=None)
            if each.state is not ObjectStatus.SCORED and each.lacking is not None and shown.isdisjoint(each.lacking)
            else each
            for name, each in self.objects.items()
        }
        protocol = replace(self.protocol, metrics=tuple(name for name in self.protocol.metrics if name in shown))
        return replace(
            self, protocol=protocol, objects=withhold(objects, self.holds), signature=self.protocol.signature_of(shown)
        )

    def why_not(self, name: str, metric: Metric, part: str) -> str | None:
        """Say why the metric does not apply to an object in this part (iv, nv or geometry), if it does not."""
        each = self.objects[name]
        has_rig = part == "nv" and not all(view.has_photo for view in each.row.novel)
        if self.is_colourless and judges_colour(metric):
            return "its meshes have no colour"
        return why_not(metric, each.kinds, has_rig or self.protocol.ref == "gtrender", points=self.protocol.points)

    @cached_property
    def is_colourless(self) -> bool:
        """Tell whether none of the method's meshes has a colour. If only some lack one, they are scored in grey."""
        made = [each for each in self.objects.values() if each.result_ids and not each.failure and not each.exclusion]
        return bool(made) and all(each.flags.get("no_colour", "").startswith(WHOLE_MESH) for each in made)

    def is_held_by(self, hold: Hold) -> bool:
        """Tell whether a hold bears on the cell's means, and not on excluded objects alone."""
        return any(map(hold.covers, self.expected))

    @cached_property
    def by_state(self) -> dict[ObjectStatus, list[str]]:
        names: dict[ObjectStatus, list[str]] = {state: [] for state in ObjectStatus}
        for name, each in self.objects.items():
            if each.row.exclusion is None:
                names[each.state].append(name)
        return names

    scored = property(lambda self: self.by_state[ObjectStatus.SCORED])
    missing = property(lambda self: self.by_state[ObjectStatus.MISSING])
    pending = property(lambda self: self.by_state[ObjectStatus.PENDING])
    running = property(lambda self: self.by_state[ObjectStatus.RUNNING])
    failed = property(lambda self: self.by_state[ObjectStatus.FAILED])
    stale = property(lambda self: self.by_state[ObjectStatus.STALE])
    held = property(lambda self: self.by_state[ObjectStatus.HELD])

    @cached_property
    def expected(self) -> list[str]:
        return [name for name, each in self.objects.items() if each.row.exclusion is None]

    @cached_property
    def excluded(self) -> dict[str, str]:
        return {name: each.row.exclusion for name, each in self.objects.items() if each.row.exclusion is not None}

    @cached_property
    def failures(self) -> dict[str, str]:
        """The reasons for the method's declared failures. `failed` lists the jobs that could not be done."""
        return {name: each.failure for name, each in self.objects.items() if each.failure and each.exclusion is None}

    @property
    def final(self) -> bool:
        return bool(self.expected) and self.scored == self.expected

    @property
    def final_including_excluded(self) -> bool:
        return all(each.state is ObjectStatus.SCORED for each in self.objects.values())

    @property
    def causes(self) -> dict[str, str]:
        return {name: self.objects[name].detail or "" for name in self.failed}

    @property
    def flags(self) -> dict[str, list[str]]:
        flagged = defaultdict(list)
        for name, each in self.objects.items():
            for code in each.flags if each.row.exclusion is None else ():
                flagged[code].append(name)
        return dict(flagged)

    @property
    def count(self) -> str:
        """What a table prints for n."""
        count = str(len(self.expected)) if self.final else f"pending {len(self.scored)}/{len(self.expected)}"
        return count + failed_note(len(self.failures)) + excluded_note(len(self.excluded))


def cell_states(
    registry: Registry,
    dataset: str | None = None,
    setting: str | None = None,
    method: str | None = None,
    overrides: Sequence[str] = (),
) -> list[CellState]:
    """In row order, after a look at every file behind them."""
    cells = current_cells(registry, dataset, setting, method, overrides)
    states: dict[int, CellState] = {}
    for group in by_dataset(cells):
        states |= _assess(registry, group, group[0].dataset.variant(overrides))
    return [states[cell.id] for cell in cells]


def _assess(registry: Registry, cells: Sequence[Cell], protocol: Protocol) -> dict[int, CellState]:
    """One dataset's cells, by id."""
    states, absent = {}, {cell.id: cell.absent_folders for cell in cells}
    with registry.reading() as db:
        gate, live = Gate(db, cells[0], protocol), live_workers(db)
        summary = summarise(cells[0].dataset, protocol, gate.objects.values())
        for cell in read_cells(db, [cell.id for cell in cells]):
            objects = gate.assess(cell)
            gate.show_jobs(cell, objects, live)
            holds = find_holds(db, cell, objects)
            by_name = withhold({each.row.name: each for each in objects.values()}, holds)
            seen = replace(cell, absent_folders=absent[cell.id])
            states[cell.id] = CellState(seen, protocol, summary, by_name, gate.keys.ids, protocol.signature, holds)
    return states


def cell_state(registry: Registry, dataset: str, setting: str, method: str, overrides: Sequence[str] = ()) -> CellState:
    return cell_states(registry, dataset, setting, get_cell(registry, dataset, setting, method).method, overrides)[0]


def dataset_faults(registry: Registry, overrides: Sequence[str] = ()) -> dict[str, dict[str, str]]:
    """Dataset → object → cause, for expected objects whose GT or views are at fault. They never become jobs."""
    faults: dict[str, dict[str, str]] = defaultdict(dict)
    for group in by_dataset(list_cells(registry)):
        with registry.reading() as db:
            gate = Gate(db, group[0], group[0].dataset.variant(overrides))
        for row, setting in product(gate.objects.values(), sorted({cell.setting for cell in group})):
            if row.exclusion is None and (problem := gate.wanted_views(row, setting).problem):
                faults[group[0].dataset.name][row.name] = problem
    return faults


def current_cells(
    registry: Registry,
    dataset: str | None = None,
    setting: str | None = None,
    method: str | None = None,
    overrides: Sequence[str] = (),
) -> list[Cell]:
    """The named cells, once any changed files behind them have been registered."""
    registry.catch_up()
    notice_edited_metrics(registry)
    with registry.reading() as db:
        # A mistyped flag is an error even where there is no cell.
        Protocol(user_metrics=read_user_metrics(db)).with_overrides(overrides)
    cells = list_cells(registry, dataset, setting, method)
    if [group for group in by_dataset(cells) if notice_edited_lists(registry, group[0].dataset)]:
        cells = list_cells(registry, dataset, setting, method)
    absent: dict[int, list[str]] = {}
    for group in by_dataset(cells):
        absent |= notice_changes(registry, group[0].dataset, group, group[0].dataset.variant(overrides))
    return [replace(cell, absent_folders=tuple(absent.get(cell.id, ()))) for cell in cells]


def by_dataset(cells: Iterable[Cell]) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.dataset.id].append(cell)
    return [groups[key] for key in sorted(groups)]
