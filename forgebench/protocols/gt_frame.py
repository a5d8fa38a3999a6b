"""Refusing a GT that a protocol's fixed cameras and thresholds were not made for."""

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
    return (
        f"{fault}, and {protocol.name} is for a GT that is {expected:g} across and centred on the origin; "
        f"use --protocol {DEFAULT}, which takes a GT of any size and place"
    )
