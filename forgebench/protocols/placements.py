"""The ways of bringing a prediction into the GT frame, by the names that the registry stores."""

from forgebench.errors import InputError

MIRRORED_FIT = "fit-mirror"
FITS = ("fit", MIRRORED_FIT)
PLACEMENTS = ("none", "align", *FITS, "cammap", "cammap-recenter")
# Raised by any change that moves a fitted pose. Rows of other placements stand.
FIT_REVISION = 1


def with_mirror(placement: str | None) -> str:
    """Name the placement that `--mirror` makes of `placement`. With none stated, it is a fit."""
    if placement not in (None, *FITS):
        raise InputError(f"--mirror needs --place fit, and the placement here is {placement}")
    return MIRRORED_FIT


def in_words(placement: str) -> str:
    return "fit, mirrored" if placement == MIRRORED_FIT else placement
