"""How splat trainers prepare images and compute their metrics, as sets of options."""

from typing import Any

CONVENTION_OPTIONS = (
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
