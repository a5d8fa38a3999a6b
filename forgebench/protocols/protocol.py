"""A protocol: its options, its metrics and its signature."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from forgebench.errors import InputError
from forgebench.metrics.catalogue import STANDARD, find_metric, in_order
from forgebench.metrics.declaration import Input, Metric
from forgebench.protocols.conventions import CONVENTION_FLAGS, CONVENTIONS
from forgebench.protocols.options import OPTIONS, PLACEMENT_FLAGS, SELECTION_FLAGS, Options, choose, parse_option, spell
from forgebench.protocols.placements import PLACEMENTS as PLACEMENTS

# Raise this for a change that moves every metric, as in the mesh readers. Each metric also has a revision of its own.
REVISION = 1

INPUT_TAGS = {"4v": ("front", "side", "back", "oside"), "1v": ("front",)}
SAVED_TAGS = ("top", "top2", "bottom", "bottom2")
ORBIT_TAGS = tuple(f"orbit{index:02d}" for index in range(24))

VIEW_METRICS = ("lpips", "ssim", "psnr", "clip", "coverage")
GEOMETRY_METRICS = ("cd_l1", "f01", "f02", "f05", "normal_consistency", "vol_iou", "cd_l1_rel", "f01_rel")
METRICS = VIEW_METRICS + GEOMETRY_METRICS
LOWER_IS_BETTER = frozenset({"lpips", "cd_l1", "cd_l1_rel"})
METRIC_GROUPS = {"all": METRICS, "appearance": VIEW_METRICS, "geometry": GEOMETRY_METRICS}


@dataclass(frozen=True)
class Protocol(Options):
    """Every choice behind a score. Build one with `Protocol.named`; docs/protocol.md explains each flag."""

    name: str = "fb150"
    convention: str = "forge3d"
    metrics: tuple[str, ...] = STANDARD

    @staticmethod
    def named(name: str, settings: Iterable[str] = ()) -> "Protocol":
        """One of `PROTOCOLS`, varied by `KEY=VALUE` settings."""
        if name not in PROTOCOLS:
            raise InputError(f"unknown protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
        return PROTOCOLS[name].with_settings(settings)

    def with_settings(self, settings: Iterable[str]) -> "Protocol":
        """Apply `KEY=VALUE` settings. A convention goes first, so single flags refine it in any order."""
        if isinstance(settings, str) and settings:
            raise InputError(f"settings must be a list, such as [{settings!r}]")
        changes: dict[str, Any] = {}
        metric_words: list[str] = []
        for setting in settings:
            key, equals, text = (part.strip() for part in setting.partition("="))
            if not equals or key not in ("convention", *FLAGS):
                raise InputError(f"--set {setting}: expected KEY=VALUE with a KEY from convention, {', '.join(FLAGS)}")
            if key == "metrics":
                metric_words += text.lower().replace(",", " ").split() or [""]
            elif key == "convention":
                changes[key] = choose(key, text, {name: name for name in CONVENTIONS})
            else:
                changes[key] = parse_option(key, text)
        if metric_words:
            changes["metrics"] = self._choose_metrics(metric_words)
        base = self._under(changes.pop("convention")) if "convention" in changes else self
        return replace(base, **changes)

    def metric(self, name: str) -> Metric:
        return find_metric(name)

    def metric_group(self, word: str) -> tuple[str, ...] | None:
        """List the metrics that `all`, `appearance` or `geometry` stands for. Any other word gives None."""
        own = PROTOCOLS[self.name].metrics
        names = STANDARD if set(own) <= set(STANDARD) else own
        if word in ("appearance", "geometry"):
            return tuple(name for name in names if self.metric(name).per_view == (word == "appearance"))
        return names if word == "all" else None

    def _choose_metrics(self, words: list[str]) -> tuple[str, ...]:
        """Keep the metrics that `words` names. A list that starts with `-clip` or `+clip` edits the present one."""
        chosen = set(self.metrics if words[0].startswith(("-", "+")) else ())
        for word in words:
            name = word.lstrip("-+")
            try:
                named = self.metric_group(name)
                named = (self.metric(name).name,) if named is None else named
            except InputError as error:
                raise InputError(f"--set metrics: {error}, all, appearance, geometry") from None
            chosen = chosen.difference(named) if word.startswith("-") else chosen.union(named)
        if not chosen:
            raise InputError(
                "--set metrics leaves nothing to score; for example, metrics=-clip or metrics=psnr,geometry"
            )
        return in_order(chosen)

    def _spell_metrics(self, base: "Protocol") -> str:
        """Write the shortest list that turns the metrics of `base` into ours."""
        everything = self.metric_group("all") or ()
        edits = [f"-{name}" for name in everything if name not in self.metrics]
        edits += [f"+{name}" for name in self.metrics if name not in everything]
        edits = edits if base.metrics == everything else ["all", *edits]
        return ",".join(self.metrics if len(self.metrics) <= len(edits) else edits)

    def _under(self, convention: str) -> "Protocol":
        forge3d = {flag: getattr(_FORGE3D[self.name], flag) for flag in CONVENTION_FLAGS}
        return replace(self, convention=convention, **forge3d | CONVENTIONS[convention])

    @property
    def settings(self) -> list[str]:
        """The shortest settings for which `Protocol.named(self.name, settings) == self`."""
        return self.settings_from(PROTOCOLS[self.name])

    def settings_from(self, base: "Protocol") -> list[str]:
        """The shortest settings that turn `base`, a protocol of the same name, into this one."""
        convention = [] if self.convention == base.convention else [f"convention={self.convention}"]
        return convention + self._departures(base.with_settings(convention), FLAGS)

    @property
    def key(self) -> str:
        """What score rows are keyed by: equal keys mean that a view or a geometry gets the same value."""
        return "|".join([f"rev={REVISION}", *self._departures(Protocol(), VALUE_FLAGS)])

    def value_options(self, metric: str) -> str:
        """Spell the options that change `metric`. With its name, revision and inputs, they identify a stored value."""
        return "|".join(sorted(self._departures(Protocol(), self.metric(metric).options)))

    @property
    def signature(self) -> str:
        return self.signature_of(self.metrics)

    def signature_of(self, shown: Iterable[str]) -> str:
        """Write the line under a table of the metrics `shown`: all that is needed to ask for the same numbers again."""
        revised = [metric for metric in map(self.metric, in_order(shown)) if metric.revision > 1]
        revision = ",".join([str(REVISION), *(f"{metric.name}:{metric.revision}" for metric in revised)])
        departures = [setting for setting in self.settings if not setting.startswith("convention=")]
        return " ".join([self.name, f"rev={revision}", f"convention={self.convention}", *departures])

    @property
    def flags(self) -> dict[str, Any]:
        """Every flag's value, as valid JSON data."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"metrics": list(self.metrics), "psnr_cap": spell(self.psnr_cap)}

    @property
    def masked(self) -> bool:
        return self.alpha == "masked"

    @cached_property
    def view_metrics(self) -> tuple[str, ...]:
        return tuple(name for name in self.metrics if self.metric(name).per_view)

    @cached_property
    def geometry_metrics(self) -> tuple[str, ...]:
        return tuple(name for name in self.metrics if not self.metric(name).per_view)

    @property
    def samples_surfaces(self) -> bool:
        return any(self.metric(name).on is Input.SURFACES for name in self.metrics)

    def _departures(self, base: "Protocol", flags: Iterable[str]) -> list[str]:
        changed = [flag for flag in flags if getattr(self, flag) != getattr(base, flag)]
        return [
            f"{flag}={self._spell_metrics(base) if flag == 'metrics' else spell(getattr(self, flag))}"
            for flag in changed
        ]


# In the order of a signature.
_CHOOSING = (*SELECTION_FLAGS, *PLACEMENT_FLAGS)
FLAGS = (*_CHOOSING, "metrics", *(option for option in OPTIONS if option not in _CHOOSING))
VALUE_FLAGS = tuple(flag for flag in FLAGS if flag not in SELECTION_FLAGS + PLACEMENT_FLAGS)
_FORGE3D = {
    "fb150": Protocol("fb150", nv_set="heldout", min_vis=0.2, min_px=400),
    "omni300": Protocol("omni300", nv_set="saved"),
    "toys300": Protocol("toys300", nv_set="orbit", alpha="premultiplied"),
    "nerf": Protocol("nerf", metrics=("lpips", "ssim", "psnr")),
}
PROTOCOLS = _FORGE3D | {"nerf": _FORGE3D["nerf"]._under("brush")}


@dataclass(frozen=True)
class Benchmark:
    """What was published about one of the three FORGE3D benchmarks."""

    objects: int
    excluded: int
    nv_views: int
    gt_extent: float
    settings: tuple[str, ...]


BENCHMARKS = {
    "fb150": Benchmark(objects=150, excluded=0, nv_views=2798, gt_extent=0.9, settings=("4v", "1v")),
    "omni300": Benchmark(objects=300, excluded=14, nv_views=1200, gt_extent=1.0, settings=("4v",)),
    "toys300": Benchmark(objects=300, excluded=0, nv_views=7200, gt_extent=1.0, settings=("4v", "1v")),
}
