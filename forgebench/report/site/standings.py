"""A section's tables, each pair of its methods compared, and which leads the tests bear out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState
from forgebench.report.compare.build import Comparison, Side, compare_many
from forgebench.report.site.data import Section, file_name
from forgebench.report.table.build import Table, TableOptions, tables_of
from forgebench.report.table.columns import Column, cell_columns
from forgebench.report.table.costs import cost_columns
from forgebench.report.table.rows import Row

SEED = "seed"
TOO_FEW = "With so few objects, not even a win on each of them would be a clear lead."
# Up to this many methods, the leads and the pairs' pages share their tests. A sweep has too many pairs to keep.
_FEW_METHODS = 8


@dataclass(frozen=True)
class Lead:
    """The row with the best mean in a column, and the rows that the test cannot tell from it."""

    best: Row
    rivals: list[tuple[Row, float]]  # each with its corrected p
    has_too_few_objects: bool

    def standing(self, row: Row) -> str:
        """Give `won` for a clear lead, `level` for the best and its rivals, and nothing for the others."""
        if row is self.best:
            return "level" if self.rivals else "won"
        return "level" * any(row is rival for rival, _ in self.rivals)

    def __str__(self) -> str:
        if not self.rivals:
            return f"{self.best.entry.label} is ahead of every other finished method."
        if self.has_too_few_objects:
            return f"{self.best.entry.label} has the best mean. {TOO_FEW}"
        rivals = ", ".join(f"{row.entry.label} (corrected p = {p:.3f})" for row, p in self.rivals)
        return f"{self.best.entry.label} has the best mean, but cannot be told from {rivals}."


class Standings:
    """The seeds of a method count as one method here, as they do in `forge table --over seed` and `forge compare`."""

    def __init__(self, registry: Registry, section: Section) -> None:
        self.section, self._registry = section, registry
        self.has_seeds = _has_seeds(section.all_states)
        self.table = self._tabulate(section.all_states) if self.has_seeds else section.table
        shown = {state.cell.method: state for state in section.shown}
        self.sides: dict[str, Side] = {}
        self.labels: dict[str, str] = {}
        self._challenges: dict[str, dict[str, Comparison]] = {}  # a leading method → each other method → the two
        for row in self.table.rows:
            if row.status != "pending":
                entry = replace(row.entry, states=tuple(shown[state.cell.method] for state in row.entry.states))
                self.sides[entry.method] = Side(entry.method, entry.object_means(section.means), entry)
                self.labels[entry.method] = entry.label + " †" * (row.status == "partial")
        self.columns = [column for column in section.all_columns if column in section.columns]

    @cached_property
    def further_table(self) -> Table | None:
        """Tabulate the metrics that the protocol's own table leaves out, and any recorded costs."""
        cells = {state.cell.method for side in self.sides.values() for state in side.states}
        states = [state for state in self.section.all_states if state.cell.method in cells]
        scored = [each for each in self.section.all_columns if each in self.columns or each.declaration.over_set]
        keys = [each.key for each in (*scored, *cost_columns(self._registry, states)) if each not in self.table.columns]
        return self._tabulate(states, ",".join(keys)) if states and keys else None

    @property
    def has_pairs(self) -> bool:
        return len(self.sides) > 1 and bool(self.columns)

    def comparisons(self) -> Iterator[Comparison]:
        """Compare each pair of methods, both ways round."""
        for result in self._kept or self._compare_all():
            yield from (result, result.swapped())

    def lead(self, table: Table, column: Column) -> Lead | None:
        """A column has no lead if it is not ranked, or has no value for each object to test."""
        rows = [row for row in table.rows if row.status == "final" and not row.entry.is_ceiling]
        rows = [row for row in rows if column.key in row.values]
        if len(rows) < 2 or not column.declaration.is_ranked:
            return None
        best = (min if column.lower_is_better else max)(rows, key=lambda row: row.values[column.key])
        rivals, too_few = [], True
        for row in (row for row in rows if row is not best):
            result = self._against(best.entry.method)[row.entry.method]
            if result.status != "final" or column not in result.differences:
                return None
            if result.better(column) != best.entry.method:
                rivals.append((row, result.differences[column].p_holm))
            too_few &= result.has_too_few_objects
        return Lead(best, rivals, too_few)

    def verdicts(self, result: Comparison) -> dict[str | None, list[str]]:
        """List the titles of the metrics that each side wins, and under None those that neither does."""
        titles: dict[str | None, list[str]] = {result.a.name: [], result.b.name: [], None: []}
        for column in result.differences:
            if column.declaration.is_ranked:
                titles[result.better(column)].append(column.title())
        return titles

    def closest_pair(self) -> tuple[str, str]:
        """Choose the two methods that a comparison opens with: the best two by the section's first metric."""
        key = self.section.columns[0].key
        ranks = {row.entry.method: row.ranks.get(key, 3) + row.entry.is_ceiling for row in self.table.rows}
        first, second, *_ = sorted(self.sides, key=ranks.__getitem__)
        return first, second

    def command_words(self, result: Comparison) -> list[str]:
        """Give the arguments of the `forge compare` that prints the same figures."""
        section = self.section
        words = ["compare", section.dataset, section.setting, result.a.name, result.b.name]
        if section.all_columns != cell_columns(section.all_states[0]):
            words += ["--metrics", ",".join(column.key for column in self.columns)]
        return words + ["--common"] * (result.status == "partial")

    @cached_property
    def _kept(self) -> list[Comparison]:
        return list(self._compare_all()) if len(self.sides) <= _FEW_METHODS else []

    def _against(self, method: str) -> dict[str, Comparison]:
        """Compare a method with each of the others. It may be either side of a comparison."""
        if method not in self._challenges:
            pairs = ((self.sides[method], other) for other in self.sides.values() if other.name != method)
            results = [each for each in self._kept if method in (each.a.name, each.b.name)] or self._compare(pairs)
            self._challenges[method] = {each.b.name if each.a.name == method else each.a.name: each for each in results}
        return self._challenges[method]

    def _compare_all(self) -> Iterator[Comparison]:
        return self._compare(combinations(self.sides.values(), 2))

    def _compare(self, pairs: Iterable[tuple[Side, Side]]) -> Iterator[Comparison]:
        return compare_many(pairs, self.section.shown[0], self.columns, self.section.partial)

    def _tabulate(self, states: list[CellState], metrics: str | None = None) -> Table:
        over = SEED if _has_seeds(states) else None
        options = TableOptions(metrics, over=over, partial=self.section.partial, ci=True)
        return tables_of(self._registry, [states], self.section.overrides, options)[0]


def comparison_page(a: str, b: str) -> str:
    """Name the page of a pair. The script that chooses a pair joins the two names in the same way."""
    return f"{file_name(a)}--{file_name(b)}.html"


def _has_seeds(states: Sequence[CellState]) -> bool:
    return any(SEED in state.cell.name.tags for state in states)
