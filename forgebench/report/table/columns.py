"""The metric columns of tables, comparisons and exports, and how their numbers are written."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from forgebench.errors import InputError
from forgebench.metrics.catalogue import find_metric
from forgebench.metrics.costs import COSTS
from forgebench.metrics.declaration import Metric
from forgebench.metrics.means import finite_mean
from forgebench.protocols.conventions import CONVENTION_OPTIONS, CONVENTIONS
from forgebench.protocols.protocol import Protocol, metric_words
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.means import Means

VIEW_PARTS = ("iv", "nv")
COST_PART = "cost"


@dataclass(frozen=True)
class Column:
    part: str  # iv, nv, geometry or cost
    declaration: Metric

    @property
    def metric(self) -> str:
        return self.declaration.name

    @property
    def key(self) -> str:
        return f"{self.part}_{self.metric}" if self.part in VIEW_PARTS else self.metric

    @property
    def lower_is_better(self) -> bool:
        return self.declaration.lower_is_better

    @property
    def arrow(self) -> str:
        return ("↓" if self.lower_is_better else "↑") * self.declaration.is_ranked

    def of(self, means: Means) -> float | None:
        return means.part(self.part).values.get(self.metric)

    def title(self, convention: str = "") -> str:
        if self.part not in VIEW_PARTS:
            return self.declaration.heading
        return f"{self.part.upper()} {self.declaration.heading}" + (f" ({convention})" if convention else "")

    def headed(self, convention: str = "") -> str:
        """Give the title, with an arrow if one direction is better."""
        return f"{self.title(convention)} {self.arrow}".rstrip()

    def spell(self, value: float, sign: str = "") -> str:
        return self.declaration.spell(value, sign)


def columns_of(metrics: Collection[Metric]) -> list[Column]:
    return [
        *(Column(part, metric) for part in VIEW_PARTS for metric in metrics if metric.per_view),
        *(Column("geometry", metric) for metric in metrics if not metric.per_view),
    ]


def convention_label(protocol: Protocol) -> str:
    """The name on the appearance columns. A mesh benchmark under its own rules needs none."""
    named = protocol.with_overrides([f"convention={protocol.convention}"])
    # A file may itself depart from the trainer's convention that it names.
    departs = protocol.convention != "forge3d" and any(
        getattr(protocol, option) != value for option, value in CONVENTIONS[protocol.convention].items()
    )
    if departs or any(getattr(protocol, option) != getattr(named, option) for option in CONVENTION_OPTIONS):
        return f"{protocol.convention} varied"
    return "" if protocol.convention == "forge3d" and not protocol.has_scenes else protocol.convention


def cell_columns(state: CellState) -> list[Column]:
    """List the columns that can have values. A dataset may have no input views, and an orbit view has no photo."""
    protocol = state.protocol
    has_inputs = not protocol.has_scenes and bool(state.cell.dataset.input_tags(state.cell.setting))
    return [
        column
        for column in columns_of([protocol.metric(name) for name in protocol.metrics])
        if (column.part != "iv" or has_inputs)
        and not (column.part == "nv" and column.declaration.needs_photo and protocol.nv_set == "orbit")
    ]


def column_values(per_object: Mapping[str, Means], names: Iterable[str], column: Column) -> dict[str, float]:
    """Those of `names` that have a value: an object may have no novel view."""
    return {name: value for name in names if (value := column.of(per_object[name])) is not None}


def headline_columns(state: CellState, overrides: Iterable[str] = ()) -> list[Column]:
    """Choose the default table's columns: the protocol's own, and any metric that the user has added or named."""
    available, protocol, preset = cell_columns(state), state.protocol, state.protocol.preset
    named = {_canonical(word.lstrip("+")) for word in metric_words([*protocol.overrides, *overrides])}
    shown = {*map(_canonical, preset.columns), *named, *set(protocol.metrics).difference(preset.metrics)}
    chosen = [column for column in available if shown & {column.key, _canonical(column.metric)}]
    return chosen if chosen and preset.columns else available


def choose_columns(available: Collection[Column], wanted: str) -> list[Column]:
    """Find the columns that `--metrics` names, in its order."""
    chosen: list[Column] = []
    for word in map(_canonical, wanted.lower().replace(",", " ").split() or [""]):
        named = [
            column
            for column in available
            if word in (column.key, _canonical(column.metric), column.part, "all")
            or (word == "appearance" and column.declaration.per_view)
        ]
        if not named and word in (COST_PART, *(cost.name for cost in COSTS)):
            raise InputError(f"--metrics: no {word} is recorded here; give it with `forge add meshes --times FILE`")
        if not named:
            keys = ", ".join(column.key for column in available)
            raise InputError(f"--metrics: {word!r} is not scored here; choose a metric, iv, nv, all, or one of {keys}")
        chosen += named
    return list(dict.fromkeys(chosen))


def _canonical(word: str) -> str:
    """Turn any spelling of a shipped metric, such as f@0.10, into its name. Other words stay."""
    with suppress(InputError):
        return find_metric(word).name
    return word


def by_part(values: Mapping[str, Any], columns: Iterable[Column]) -> dict[str, dict[str, Any]]:
    """Values keyed by column, nested as summary.json nests them: {iv: {lpips: ...}, nv: ..., geometry: ...}."""
    nested: dict[str, dict[str, Any]] = {}
    for column in columns:
        nested.setdefault(column.part, {})[column.metric] = values.get(column.key)
    return nested


def mean(values: Collection[float]) -> float:
    return finite_mean(values).value
