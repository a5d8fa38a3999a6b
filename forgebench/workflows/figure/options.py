"""The options of `forge figure`, and the checks on them."""

from collections.abc import Sequence
from dataclasses import dataclass

from forgebench.errors import InputError
from forgebench.report.site.pictures import DISTANCE_RANGE
from forgebench.workflows.figure.picking import Rule
from forgebench.workflows.gallery.styles import Style


@dataclass(frozen=True)
class FigureOptions:
    """The options of `forge figure`, which docs/how-to/figures.md describes."""

    objects: Sequence[str] = ()
    pick: str | None = None
    count: int | None = None
    seed: int = 0
    metric: str | None = None
    of: str | None = None
    styles: Sequence[str] = ()
    views: Sequence[str] = ()
    up: str | None = None
    error_max: float | None = None
    width: float = 6.875
    dpi: int = 300
    caption: bool = True


def read_styles(options: FigureOptions) -> list[Style]:
    words = [word for text in options.styles for word in text.lower().replace(",", " ").split()]
    words = [{"color": "colour", "normal": "normals"}.get(word, word) for word in words]
    for word in words:
        if word not in list(Style):
            raise InputError(f"--style {word}: choose from {', '.join(Style)}")
    return list(dict.fromkeys(map(Style, words))) or [Style.COLOUR]


def check_options(options: FigureOptions) -> None:
    if options.pick not in (None, *Rule):
        raise InputError(f"--pick {options.pick}: choose from {', '.join(Rule)}")
    if options.objects and (options.pick or options.count):
        raise InputError("give either --objects, or --pick and --count")
    if options.of and options.pick in (None, Rule.RANDOM):
        raise InputError("--of names the method that --pick best, median or worst ranks by")
    if options.up not in (None, "x", "y", "z"):
        raise InputError(f"--up {options.up}: choose from x, y, z")
    ranges = {"count": (1, 1000), "width": (1, 100), "dpi": (30, 2400), "error_max": (1e-6, 1000)}
    for name, (low, high) in ranges.items():
        if (value := getattr(options, name)) is not None and not low <= value <= high:
            raise InputError(f"--{name.replace('_', '-')} {value}: give a number from {low:g} to {high:g}")


def error_range(options: FigureOptions) -> float:
    return DISTANCE_RANGE if options.error_max is None else options.error_max / 100
