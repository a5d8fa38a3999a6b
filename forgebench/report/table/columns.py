"""The metric columns of tables, comparisons and exports, and how their numbers are written."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from forgebench.errors import InputError
from forgebench.metrics.means import finite_mean
from forgebench.protocols.conventions import CONVENTION_FLAGS
from forgebench.protocols.protocol import GEOMETRY_METRICS, LOWER_IS_BETTER, METRIC_GROUPS, VIEW_METRICS, Protocol
from forgebench.registry.state.means import Means

VIEW_PARTS = ("iv", "nv")
METRIC_TITLES = {
    "lpips": "LPIPS", "ssim": "SSIM", "psnr": "PSNR", "clip": "CLIP", "coverage": "coverage",
    "cd_l1": "CD-L1", "f01": "F@0.01", "f02": "F@0.02", "f05": "F@0.05", "normal_consistency": "NC",
    "vol_iou": "IoU", "cd_l1_rel": "CD-L1 rel", "f01_rel": "F@0.01 rel",
}  # fmt: skip
_HEADLINE_METRICS = ("lpips", "ssim", "psnr", "cd_l1", "f01", "normal_consistency")


@dataclass(frozen=True)
class Column:
    part: str  # iv, nv or geometry
    metric: str

    @property
    def key(self) -> str:
        return self.metric if self.part == "geometry" else f"{self.part}_{self.metric}"

    @property
    def lower_is_better(self) -> bool:
        return self.metric in LOWER_IS_BETTER

    @property
    def arrow(self) -> str:
        return "↓" if self.lower_is_better else "↑"

    def of(self, means: Means) -> float | None:
        return means.part(self.part).values.get(self.metric)

    def title(self, convention: str = "") -> str:
        name = METRIC_TITLES[self.metric]
        if self.part == "geometry":
            return name
        return f"{self.part.upper()} {name}" + (f" ({convention})" if convention else "")

    def spell(self, value: float, sign: str = "") -> str:
        return spell(self.metric, value, sign)


COLUMNS = (
    *(Column(part, metric) for part in VIEW_PARTS for metric in VIEW_METRICS),
    *(Column("geometry", metric) for metric in GEOMETRY_METRICS),
)
COLUMN_BY_KEY = {column.key: column for column in COLUMNS}


def number_format(metric: str) -> str:
    """The precision of the published tables."""
    return "z.2f" if metric == "psnr" else "z.4f"


def spell(metric: str, value: float, sign: str = "") -> str:
    return format(value, sign + number_format(metric))


def convention_label(protocol: Protocol) -> str:
    """The name on the appearance columns. A mesh benchmark under its own rules needs none."""
    named = protocol.with_settings([f"convention={protocol.convention}"])
    if any(getattr(protocol, flag) != getattr(named, flag) for flag in CONVENTION_FLAGS):
        return f"{protocol.convention} varied"
    return "" if protocol.convention == "forge3d" and protocol.name != "nerf" else protocol.convention


def scored_columns(protocol: Protocol) -> list[Column]:
    """A NeRF-style dataset has no input views, and an orbit view has no mask to cover."""
    return [
        column
        for column in COLUMNS
        if column.metric in protocol.metrics
        and (column.part, protocol.name) != ("iv", "nerf")
        and (column.key, protocol.nv_set) != ("nv_coverage", "orbit")
    ]


def column_values(per_object: Mapping[str, Means], names: Iterable[str], column: Column) -> dict[str, float]:
    """Those of `names` that have a value: an object may have no novel view."""
    return {name: value for name in names if (value := column.of(per_object[name])) is not None}


def choose_columns(available: Collection[Column], wanted: str | None = None) -> list[Column]:
    """The columns that `--metrics` names, in its order; without it, those of the published table."""
    if wanted is None:
        return [column for column in available if column.metric in _HEADLINE_METRICS] or list(available)
    chosen: list[Column] = []
    for word in wanted.lower().replace(",", " ").split() or [""]:
        named = [
            column
            for column in available
            if word in (column.key, column.metric, column.part) or column.metric in METRIC_GROUPS.get(word, ())
        ]
        if not named:
            keys = ", ".join(column.key for column in available)
            raise InputError(f"--metrics: {word!r} is not scored here; choose a metric, iv, nv, all, or one of {keys}")
        chosen += named
    return list(dict.fromkeys(chosen))


def by_part(values: Mapping[str, Any], columns: Iterable[Column]) -> dict[str, dict[str, Any]]:
    """Values keyed by column, nested as summary.json nests them: {iv: {lpips: ...}, nv: ..., geometry: ...}."""
    nested: dict[str, dict[str, Any]] = {}
    for column in columns:
        nested.setdefault(column.part, {})[column.metric] = values.get(column.key)
    return nested


def mean(values: Collection[float]) -> float:
    return finite_mean(values).value
