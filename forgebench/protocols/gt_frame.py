"""Refusing, or remarking on, a GT that a protocol's fixed cameras and thresholds were not made for."""

from collections.abc import Sequence

from forgebench.protocols.loading import DEFAULT
from forgebench.protocols.protocol import Protocol

# Both are loose, since real scans are a few hundredths off. `forge check` reports the finer faults.
_SIZE_FACTOR, _OFFSET_SHARE = 1.5, 0.25


def expected_extent(protocol: Protocol) -> float | None:
    """Give the size that a GT must have, if any. Every frame but `stored` takes its scale from the meshes."""
    return protocol.preset.gt.extent if protocol.frame == "stored" else None


def gt_misfit(protocol: Protocol, low: Sequence[float], high: Sequence[float]) -> str | None:
    """Say why a GT with this bounding box cannot be scored under the protocol, if it plainly cannot."""
    if (expected := expected_extent(protocol)) is None:
        return None
    extent = max(end - start for start, end in zip(low, high, strict=True))
    offset = max(abs(start + end) / 2 for start, end in zip(low, high, strict=True))
    if not 1 / _SIZE_FACTOR <= extent / expected <= _SIZE_FACTOR:
        fault = f"is {extent:.3g} units across"
    elif offset > _OFFSET_SHARE * expected:
        fault = f"has its centre {offset:.3g} units from the origin"
    else:
        return None
    scaled = "; `forge prepare` centres and scales GTs, and `--turns` turns them" if expected == 1 else ""
    return (
        f"{fault}, and {protocol.name} is for a GT that is {expected:g} across and centred on the origin; "
        f"use --protocol {DEFAULT}, which takes a GT of any size and place{scaled}"
    )


def gt_size_flags(protocol: Protocol, extent: float) -> dict[str, str]:
    """Remark on a GT that is scored in its own units, where those are not the published tables'."""
    usual = protocol.preset.gt.usual_extent
    if usual is None or (protocol.frame, protocol.points_frame) != ("stored", "same"):
        return {}
    if 1 / _SIZE_FACTOR <= extent * protocol.points_scale / usual <= _SIZE_FACTOR:
        return {}
    return {
        "gt_size": f"its GT is {extent * protocol.points_scale:.3g} units across, and {protocol.name}'s published "
        f"numbers are for about {usual:g}; to compare with them, use --set frame=gt_box --set points_scale={usual:g}"
    }
