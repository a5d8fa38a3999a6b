"""Flags, presets and the signature, as plain data."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from forgebench.errors import InputError

# Raised by any change that moves a number; rows of an older revision show as "pending rescore".
REVISION = 1

INPUT_TAGS = {"4v": ("front", "side", "back", "oside"), "1v": ("front",)}
SAVED_TAGS = ("top", "top2", "bottom", "bottom2")
ORBIT_TAGS = tuple(f"orbit{index:02d}" for index in range(24))

VIEW_METRICS = ("lpips", "ssim", "psnr", "clip", "coverage")
SURFACE_METRICS = ("cd_l1", "f01", "f02", "f05", "normal_consistency", "cd_l1_rel", "f01_rel")
GEOMETRY_METRICS = ("cd_l1", "f01", "f02", "f05", "normal_consistency", "vol_iou", "cd_l1_rel", "f01_rel")
METRICS = VIEW_METRICS + GEOMETRY_METRICS
LOWER_IS_BETTER = frozenset({"lpips", "cd_l1", "cd_l1_rel"})
METRIC_GROUPS = {"all": METRICS, "appearance": VIEW_METRICS, "geometry": GEOMETRY_METRICS}

PLACEMENTS = ("none", "align", "cammap", "cammap-recenter")

CHOICES = {
    "nv_set": ("saved", "heldout", "all", "orbit"),
    "split": ("train", "val", "test"),
    "align_tiebreak": ("silhouette", "colour"),
    "engine": ("default", "reference"),
    "ref": ("photo", "gtrender"),
    "alpha": ("masked", "premultiplied", "premultiplied_bytes", "straight"),
    "ref_background": ("white", "black"),
    "pred_background": ("white", "black"),
    "quantise": ("none", "round", "truncate"),
    "ref_quantise": ("none", "truncate32", "truncate64"),
    "psnr_pool": ("image", "channel"),
    "ssim_border": ("valid", "zero", "mirror"),
    "lpips_net": ("alex", "vgg"),
    "lpips_range": ("signed", "unit"),
    "clip_weights": ("openai", "laion400m_e32", "laion2b_s34b_b79k"),
}
# These choose which rows a cell is made of, so changing one needs no new render.
SELECTION_FLAGS = ("nv_set", "min_vis", "min_px", "split")
# These change a placement's transform, and reach a score only through it.
PLACEMENT_FLAGS = ("align_tiebreak",)
_NAMES = ("name", "convention")


@dataclass(frozen=True)
class Protocol:
    """Every choice behind a score. Build one with `Protocol.named`; docs/protocol.md explains each flag."""

    name: str = "fb150"
    convention: str = "forge3d"

    nv_set: str = "heldout"
    min_vis: float = 0.0
    min_px: int = 0
    split: str = "test"

    align_tiebreak: str = "silhouette"

    metrics: tuple[str, ...] = METRICS
    engine: str = "default"
    antialias: bool = True
    ref: str = "photo"
    alpha: str = "masked"
    ref_background: str = "white"
    pred_background: str = "white"
    clamp: bool = True
    quantise: str = "none"
    ref_quantise: str = "none"
    psnr_pool: str = "image"
    psnr_cap: float = math.inf
    ssim_border: str = "valid"
    lpips_net: str = "alex"
    lpips_range: str = "signed"
    clip_weights: str = "openai"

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
        changes = dict(_parse_setting(setting) for setting in settings)
        base = self._under(changes.pop("convention")) if "convention" in changes else self
        return replace(base, **changes)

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

    @property
    def signature(self) -> str:
        """The line under every table: all that is needed to ask for the same numbers again."""
        departures = [setting for setting in self.settings if not setting.startswith("convention=")]
        return " ".join([self.name, f"rev={REVISION}", f"convention={self.convention}", *departures])

    @property
    def flags(self) -> dict[str, Any]:
        """Every flag's value, as valid JSON data."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"metrics": list(self.metrics), "psnr_cap": _spell(self.psnr_cap)}

    @property
    def masked(self) -> bool:
        return self.alpha == "masked"

    @property
    def view_metrics(self) -> tuple[str, ...]:
        return tuple(metric for metric in VIEW_METRICS if metric in self.metrics)

    @property
    def geometry_metrics(self) -> tuple[str, ...]:
        return tuple(metric for metric in GEOMETRY_METRICS if metric in self.metrics)

    @property
    def samples_surfaces(self) -> bool:
        return any(metric in self.metrics for metric in SURFACE_METRICS)

    def _departures(self, base: "Protocol", flags: Iterable[str]) -> list[str]:
        return [f"{flag}={_spell(getattr(self, flag))}" for flag in flags if getattr(self, flag) != getattr(base, flag)]


FLAGS = tuple(field.name for field in fields(Protocol) if field.name not in _NAMES)
VALUE_FLAGS = tuple(flag for flag in FLAGS if flag not in SELECTION_FLAGS + PLACEMENT_FLAGS)
CONVENTION_FLAGS = (
    "alpha", "ref_background", "pred_background", "clamp", "quantise", "ref_quantise",
    "psnr_pool", "psnr_cap", "ssim_border", "lpips_net", "lpips_range",
)  # fmt: skip

_BLACK = {"ref_background": "black", "pred_background": "black"}
_BRUSH = _BLACK | {"clamp": False, "quantise": "round", "ssim_border": "zero"}
# How each tool departs from forge3d. Where a tool reports no such metric, forge3d's rule stands.
CONVENTIONS: dict[str, dict[str, Any]] = {
    "forge3d": {},
    "brush": _BRUSH | {"alpha": "premultiplied_bytes"},
    "brush_masked": _BRUSH | {"alpha": "straight"},
    "legacy_splat": {"alpha": "premultiplied", "pred_background": "black", "clamp": False, "psnr_cap": 100.0},
    "inria": _BLACK
    | {"alpha": "premultiplied", "quantise": "round", "ref_quantise": "truncate64", "ssim_border": "zero"}
    | {"lpips_net": "vgg", "lpips_range": "unit"},
    "gsplat": _BLACK | {"alpha": "straight", "ssim_border": "mirror"},
    "nerfbaselines": {"alpha": "premultiplied", "quantise": "truncate", "ref_quantise": "truncate32"},
}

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

_SWITCHES = {"on": True, "true": True, "yes": True, "1": True, "off": False, "false": False, "no": False, "0": False}
_RANGES = {"min_vis": (0, 1), "min_px": (0, math.inf), "psnr_cap": (1, math.inf)}


def _spell(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        left_out = [f"-{metric}" for metric in METRICS if metric not in value]
        return ",".join(value if len(value) <= len(left_out) else left_out or ["all"])
    return "none" if value == math.inf else str(value)


def _parse_setting(setting: str) -> tuple[str, Any]:
    flag, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or flag not in ("convention", *FLAGS):
        raise InputError(f"--set {setting}: expected KEY=VALUE with a KEY from convention, {', '.join(FLAGS)}")
    if flag == "metrics":
        return flag, _parse_metrics(text)
    if flag in _RANGES:
        return flag, _parse_number(flag, text)
    options: Mapping[str, Any] = _SWITCHES
    if not isinstance(getattr(Protocol, flag), bool):
        options = {choice: choice for choice in CHOICES.get(flag, CONVENTIONS)}
    if text.lower() not in options:
        raise InputError(f"--set {setting}: {flag} is one of {', '.join(options)}")
    return flag, options[text.lower()]


def _parse_number(flag: str, text: str) -> float:
    low, high = _RANGES[flag]
    try:
        number = math.inf if (flag, text) == ("psnr_cap", "none") else type(getattr(Protocol, flag))(text)
    except ValueError:
        number = math.nan
    if not low <= number <= high:
        raise InputError(f"--set {flag}={text}: expected a number from {low} to {high}")
    return number


def _parse_metrics(text: str) -> tuple[str, ...]:
    """`lpips,psnr,geometry` names the metrics to keep; `-clip` names one to leave out of them all."""
    words = text.lower().replace(",", " ").split()
    chosen = set(METRICS if words and words[0].startswith("-") else ())
    for word in words:
        name = word.removeprefix("-")
        if name not in METRICS and name not in METRIC_GROUPS:
            raise InputError(f"--set metrics: no metric {name!r}; choose from {', '.join([*METRICS, *METRIC_GROUPS])}")
        named = set(METRIC_GROUPS.get(name, [name]))
        chosen = chosen - named if word.startswith("-") else chosen | named
    if not chosen:
        raise InputError("--set metrics leaves nothing to score; for example, metrics=-clip or metrics=psnr,geometry")
    return tuple(metric for metric in METRICS if metric in chosen)
