"""The seam between engines: how to draw, how to sample, and how to find neighbours. All else is shared."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from forgebench.errors import InputError
from forgebench.evaluator.device import is_gpu
from forgebench.evaluator.geometry.neighbours import Cloud
from forgebench.evaluator.geometry.sampling import sample_surface
from forgebench.evaluator.render import mesh as render
from forgebench.protocols.protocol import Protocol


@dataclass(frozen=True)
class Engine:
    draw: render.Draw
    sample: Callable[[Tensor, Tensor, int, int | None], tuple[Tensor, Tensor]]
    nearest: Callable[[Cloud, Cloud], tuple[Tensor, Tensor]]


def engine_for(protocol: Protocol, device: torch.device) -> Engine:
    if protocol.engine == "default":
        return Engine(render.draw, sample_surface, Cloud.nearest_in)
    from forgebench.evaluator import reference_engine

    if protocol.view_metrics:
        reference_engine.require("nvdiffrast.torch", "https://github.com/NVlabs/nvdiffrast")
        if not is_gpu(device):
            raise InputError(
                "engine=reference draws with nvdiffrast, which needs CUDA; use --gpu, or --set metrics=geometry"
            )
    if protocol.samples_surfaces:
        reference_engine.require("pytorch3d.ops", "https://github.com/facebookresearch/pytorch3d")
    return Engine(reference_engine.draw, reference_engine.sample, reference_engine.nearest)
