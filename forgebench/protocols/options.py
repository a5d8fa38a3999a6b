"""The options that `--set` varies: their defaults, their values, and how each is spelt."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from forgebench.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Options:
    """Stored values are keyed by their departures from these defaults, so a default must never change."""

    nv_set: str = "heldout"
    min_vis: float = 0.0
    min_px: int = 0
    split: str = "test"

    align_tiebreak: str = "silhouette"

    frame: str = "stored"
    materials: str = "stored"
    engine: str = "default"
    antialias: bool = True
    image_size: int = 0
    pred_alpha: str = "blend"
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
    ssim_window: str = "gaussian"
    ssim_range: str = "unit"
    lpips_net: str = "alex"
    lpips_range: str = "signed"
    clip_weights: str = "openai"
    dinov2_model: str = "large"

    points: str = "samples"
    samples: int = 100_000
    sample_draws: str = "shared"
    depth_views: int = 16
    depth_elevation: float = 30.0
    depth_distance: float = 1.5
    depth_focal: float = 280.0
    depth_size: int = 256
    depth_voxel: float = 0.01
    points_frame: str = "same"
    points_alignment: str = "none"
    icp_radius: float = 0.02
    icp_steps: int = 50
    points_scale: float = 1.0
    chamfer_distances: str = "plain"
    chamfer_sides: str = "mean"
    threshold_test: str = "below"
    f_unit: str = "share"
    iou_points: str = "grid"
    inside_test: str = "before_x"


OPTIONS = tuple(field.name for field in fields(Options))
CHOICES = {
    "nv_set": ("saved", "heldout", "all", "orbit"),
    "split": ("train", "val", "test"),
    "align_tiebreak": ("silhouette", "colour"),
    "frame": ("stored", "gt_box", "own_box"),
    "materials": ("stored", "authored"),
    "engine": ("default", "reference"),
    "pred_alpha": ("blend", "ignore"),
    "ref": ("photo", "gtrender"),
    "alpha": ("masked", "premultiplied", "premultiplied_bytes", "straight", "cutout"),
    "ref_background": ("white", "black"),
    "pred_background": ("white", "black"),
    "quantise": ("none", "round", "truncate"),
    "ref_quantise": ("none", "truncate32", "truncate64"),
    "psnr_pool": ("image", "channel"),
    "ssim_border": ("valid", "zero", "mirror"),
    "ssim_window": ("gaussian", "uniform"),
    "ssim_range": ("unit", "data"),
    "lpips_net": ("alex", "vgg"),
    "lpips_range": ("signed", "unit"),
    "clip_weights": ("openai", "laion400m_e32", "laion2b_s34b_b79k"),
    "dinov2_model": ("large", "base", "small"),
    "points": ("samples", "vertices", "depth"),
    "sample_draws": ("shared", "independent", "plain"),
    "points_frame": ("same", "mean_xy"),
    "points_alignment": ("none", "icp", "rotations"),
    "chamfer_distances": ("plain", "squared"),
    "chamfer_sides": ("mean", "sum"),
    "threshold_test": ("below", "up_to"),
    "f_unit": ("share", "percent"),
    "iou_points": ("grid", "random"),
    "inside_test": ("before_x", "both_z"),
}
# These choose which rows a cell is made of, so changing one needs no new render.
SELECTION_OPTIONS = ("nv_set", "min_vis", "min_px", "split")
# These change a placement's transform, and reach a score only through it.
PLACEMENT_OPTIONS = ("align_tiebreak",)

_SWITCHES = {"on": True, "true": True, "yes": True, "1": True, "off": False, "false": False, "no": False, "0": False}
_RANGES = {
    "min_vis": (0, 1),
    "min_px": (0, math.inf),
    "image_size": (0, 4096),
    "psnr_cap": (1, math.inf),
    "samples": (1, 10_000_000),
    "depth_views": (1, 100),
    "depth_elevation": (-90, 90),
    "depth_distance": (0.1, 100),
    "depth_focal": (1, 100_000),
    "depth_size": (16, 1024),
    "depth_voxel": (0.0001, 1),
    "icp_radius": (1e-6, 1e6),
    "icp_steps": (1, 1000),
    "points_scale": (1e-6, 1e6),
}


def spell(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "none" if value == math.inf else str(value)


def parse_option(option: str, text: str) -> Any:
    if option in _RANGES:
        return _parse_number(option, text)
    is_switch = isinstance(getattr(Options, option), bool)
    return choose(option, text, _SWITCHES if is_switch else {choice: choice for choice in CHOICES[option]})


def choose(option: str, text: str, choices: Mapping[str, Any]) -> Any:
    if text.lower() not in choices:
        raise InputError(f"--set {option}={text}: {option} is one of {', '.join(choices)}")
    return choices[text.lower()]


def _parse_number(option: str, text: str) -> float:
    low, high = _RANGES[option]
    try:
        number = math.inf if (option, text) == ("psnr_cap", "none") else type(getattr(Options, option))(text)
    except ValueError:
        number = math.nan
    if not low <= number <= high:
        raise InputError(f"--set {option}={text}: expected a number from {low} to {high}")
    return number
