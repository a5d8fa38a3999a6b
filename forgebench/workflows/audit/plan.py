"""The two protocols that an audit compares, and the axes on which they differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from forgebench.errors import InputError
from forgebench.metrics.catalogue import shipped_metrics
from forgebench.metrics.declaration import IMAGE_OPTIONS, Input
from forgebench.metrics.psnr import PSNR
from forgebench.metrics.ssim import SSIM
from forgebench.protocols.conventions import CONVENTION_OPTIONS, CONVENTIONS
from forgebench.protocols.options import CHOICES
from forgebench.protocols.protocol import Protocol

AXES = ("split", "antialias", *CONVENTION_OPTIONS)
# The metrics that have an option of their own among those that conventions set.
_METRICS = tuple(
    metric.name
    for metric in reversed(shipped_metrics().values())
    if metric.on is Input.IMAGES and set(metric.options).difference(IMAGE_OPTIONS).intersection(CONVENTION_OPTIONS)
)


@dataclass(frozen=True)
class Request:
    """`start` and `end` are each a preset, options or both, such as `inria,pred_background=white`."""

    start: str | None = None
    end: str | None = None
    start_split: str | None = None
    end_split: str | None = None
    overrides: Sequence[str] = ()


@dataclass(frozen=True)
class Plan:
    overrides: Sequence[str]
    base: Protocol  # the dataset's, under `overrides`
    start: Protocol
    end: Protocol
    labels: tuple[str, str]
    axes: dict[str, tuple[str, ...]]  # the options that each switches
    choices: dict[str, list[str]]  # on a mesh dataset: the overrides that undo each of our own choices
    metrics: tuple[str, ...]

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys([self.start.split, self.end.split]))

    @property
    def choice_metrics(self) -> tuple[str, ...]:
        """A ranking is about the table's columns, so LPIPS is in unless it is left out."""
        return tuple(metric for metric in reversed(_METRICS) if metric in (*self.base.metrics, PSNR.name))

    def switched(self, axes: Iterable[str]) -> Protocol:
        """`start`, with these axes as they are in `end`."""
        return replace(self.start, **{option: getattr(self.end, option) for axis in axes for option in self.axes[axis]})

    def spelled(self, axis: str) -> tuple[str, str]:
        """The axis's value on each side."""
        option = self.axes[axis][0]
        before, after = (
            {True: "on", False: "off"}.get(side.option_values[option], side.option_values[option])
            for side in (self.start, self.end)
        )
        return before, after


def make_plan(dataset_protocol: Protocol, request: Request) -> Plan:
    base = dataset_protocol.with_overrides(request.overrides)
    named = any(override.partition("=")[0].strip() == "metrics" for override in request.overrides)
    metrics = tuple(
        metric for metric in _METRICS if metric in (base.metrics if named else [SSIM.name]) or metric == PSNR.name
    )
    choices = {} if base.has_scenes else _our_choices(base)
    if choices and (request.start_split or request.end_split):
        raise InputError(f"{base.name} datasets have no splits; choose their views with --set nv_set=...")
    if choices and request.start is None and request.end is None:
        end = base.with_overrides([override for overrides in choices.values() for override in overrides])
        axes = {
            name: tuple(override.partition("=")[0] for override in overrides) for name, overrides in choices.items()
        }
        return Plan(request.overrides, base, base, end, (base.convention, "all four changed"), axes, choices, metrics)
    start = _side(dataset_protocol, request.overrides, "--from", request.start, request.start_split)
    end = _side(dataset_protocol, request.overrides, "--to", request.end, request.end_split)
    axes = {option: (option,) for option in AXES if getattr(start, option) != getattr(end, option)}
    labels = [text or base.convention for text in (request.start, request.end)]
    if "split" in axes:
        labels = [f"{label} on {side.split}" for label, side in zip(labels, (start, end), strict=True)]
    return Plan(request.overrides, base, start, end, (labels[0], labels[1]), axes, choices, metrics)


def _side(protocol: Protocol, overrides: Sequence[str], option: str, text: str | None, split: str | None) -> Protocol:
    if split not in (None, *CHOICES["split"]):
        raise InputError(f"no split {split!r}; choose from {', '.join(CHOICES['split'])}")
    own = []
    for word in [] if text is None else map(str.strip, text.split(",")):
        key, equals, _ = word.partition("=")
        if key not in (AXES[1:] if equals else CONVENTIONS):
            raise InputError(
                f"{option} {text}: expected a preset ({', '.join(CONVENTIONS)}), and after it any ,FLAG=VALUE with a "
                f"FLAG from {', '.join(AXES[1:])}"
            )
        own.append(word if equals else f"convention={word}")
    if sum(each.startswith("convention=") for each in own) > 1:
        raise InputError(f"{option} {text}: names two presets; give one")
    return protocol.with_overrides([*overrides, *own, *([f"split={split}"] if split else [])])


def _our_choices(base: Protocol) -> dict[str, list[str]]:
    """The overrides that make each choice the other way."""
    background = "black" if base.ref_background == "white" else "white"
    return {
        "antialias": [f"antialias={'off' if base.antialias else 'on'}"],
        "masking": [f"alpha={'premultiplied' if base.masked else 'masked'}"],
        "background": [f"ref_background={background}", f"pred_background={background}"],
        "ssim_border": [f"ssim_border={'zero' if base.ssim_border == 'valid' else 'valid'}"],
    }
