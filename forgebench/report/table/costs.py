"""The time and memory columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from forgebench.metrics.costs import COSTS
from forgebench.registry.costs import Costs, read_costs
from forgebench.registry.db.connection import IN_LIST, Registry, as_list
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.means import Means, PartMeans
from forgebench.registry.wording import counted, listing
from forgebench.report.table.columns import COST_PART, Column


def cost_columns(registry: Registry, states: Sequence[CellState]) -> list[Column]:
    """List the costs that any of these cells has recorded."""
    with registry.reading() as db:
        query = f"SELECT DISTINCT name FROM cost WHERE cell_id {IN_LIST}"
        recorded = {name for (name,) in db.execute(query, (as_list(state.cell.id for state in states),))}
    return [Column(COST_PART, cost) for cost in COSTS if cost.name in recorded]


def cell_costs(registry: Registry, state: CellState) -> dict[str, Costs]:
    """Read the costs of each expected prediction. A declared failure has none, and is left out."""
    made = {name: each for name in state.expected if (each := state.objects[name]).artifact and not each.failure}
    hashes = {each.row.id: each.artifact and each.artifact.sha256 for each in made.values()}
    with registry.reading() as db:
        costs = read_costs(db, state.cell.id, hashes)
    return {name: costs.get(each.row.id, {}) for name, each in made.items()}


def add_costs(per_object: Mapping[str, Means], costs: Mapping[str, Costs]) -> None:
    for name in per_object.keys() & costs.keys():
        per_object[name].cost = PartMeans({key: cost.value for key, cost in costs[name].items()}, n_objects=1)


def measured_alike(cells: Iterable[Mapping[str, Costs]], column: Column) -> bool:
    """Tell whether a column's values can be ranked. A time that includes loading is not one that leaves it out."""
    return len({costs[column.metric].basis for cell in cells for costs in cell.values() if column.metric in costs}) < 2


def cost_notes(label: str, costs: Sequence[Costs], columns: Sequence[Column]) -> Iterator[str]:
    """Say how a method's costs were measured, or why it has no mean of them."""
    for column in columns:
        bases = [each[column.metric].basis for each in costs if column.metric in each]
        if bases and len(bases) == len(costs):
            yield f"{column.title()} of {label}: {listing(sorted(set(bases)), 3)}."
        elif bases:
            yield f"n/a: {label}'s {column.metric} is recorded for {len(bases):,} of {counted(len(costs), 'object')}."
        else:
            yield f"n/a: {label} has no recorded {column.metric}."
