"""Twin of `lpips_net.distance_map`, which reads each feature once."""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

_VALUES_A_PROGRAM = 2048


@triton.jit
def _unit(features: tensor, live: tensor) -> tensor:
    values = tl.load(features, live, 0.0)
    return values / (tl.sqrt(tl.sum(values * values, 1)) + 1e-10)[:, None]


@triton.jit(do_not_specialize=["places"])
def compare_features(
    out: tensor, first: tensor, second: tensor, head: tensor, places: tensor, channels: tensor, PLACES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    place, channel = tl.program_id(0).to(tl.int64) * PLACES + tl.arange(0, PLACES), tl.arange(0, CHANNELS)[None, :]
    at, live = place[:, None] * channels + channel, (place[:, None] < places) & (channel < channels)
    difference = _unit(first + at, live) - _unit(second + at, live)
    weights = tl.load(head + channel, channel < channels, 0.0)
    tl.store(out + place, tl.sum(difference * difference * weights, 1), place < places)


def distance_map(first: Tensor, second: Tensor, head: Tensor) -> Tensor:
    out, channels = first.new_empty(first.shape[1:]), triton.next_power_of_2(len(head))
    places = _VALUES_A_PROGRAM // channels
    # A fused multiply-add would round the two sides differently, and equal features must be exactly 0 apart.
    compare_features[(triton.cdiv(out.numel(), places),)](
        out, *(each.permute(1, 2, 0).contiguous() for each in (first, second)), head.contiguous(), out.numel(),
        len(head), PLACES=places, CHANNELS=channels, enable_fp_fusion=False,
    )  # fmt: skip
    return out
