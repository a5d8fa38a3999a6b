"""The two protocols that an audit compares, and the axes on which they differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from forgebench.errors import InputError
from forgebench.metrics.catalogue import shipped_metrics
from forgebench.metrics.declaration import IMAGE_OPTIONS, Input
from forgebench.metrics.psnr import PSNR
from forgebench.metrics.ssim import SSIM
from forgebench.protocols.conventions import CONVENTION_FLAGS, CONVENTIONS
from forgebench.protocols.options import CHOICES
from forgebench.protocols.protocol import Protocol

AXES = ("split", "antialias", *CONVENTION_FLAGS)
# The metrics that have an option of their own among those that conventions set.
_METRICS = tuple(
    metric.name
    for metric in reversed(shipped_metrics().values())
    if metric.on is Input.IMAGES and set(metric.options).difference(IMAGE_OPTIONS).intersection(CONVENTION_FLAGS)
)


@dataclass(frozen=True)
class Request:
    """`start` and `end` are each a preset, flags or both, such as `inria,pred_background=white`."""

    start: str | None = None
    end: str | None = None
    start_split: str | None = None
    end_split: str | None = None
    settings: Sequence[str] = ()


@dataclass(frozen=True)
class Plan:
    settings: Sequence[str]
    base: Protocol  # the dataset's, under `settings`
    start: Protocol
    end: Protocol
    labels: tuple[str, str]
    axes: dict[str, tuple[str, ...]]  # the flags that each switches
    choices: dict[str, list[str]]  # on a mesh dataset: the settings that undo each of our own choices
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
        return replace(self.start, **{flag: getattr(self.end, flag) for axis in axes for flag in self.axes[axis]})

    def spelled(self, axis: str) -> tuple[str, str]:
        """The axis's value on each side."""
        flag = self.axes[axis][0]
        before, after = (
            {True: "on", False: "off"}.get(side.flags[flag], side.flags[flag]) for side in (self.start, self.end)
        )
        return before, after


def make_plan(dataset_protocol: Protocol, request: Request) -> Plan:
    base = dataset_protocol.with_settings(request.settings)
    named = any(setting.partition("=")[0].strip() == "metrics" for setting in request.settings)
    metrics = tuple(
        metric for metric in _METRICS if metric in (base.metrics if named else [SSIM.name]) or metric == PSNR.name
    )
    choices = {} if base.has_scenes else _our_choices(base)
    if choices and (request.start_split or request.end_split):
        raise InputError(f"{base.name} datasets have no splits; choose their views with --set nv_set=...")
    if choices and request.start is None and request.end is None:
        end = base.with_settings([setting for settings in choices.values() for setting in settings])
        axes = {name: tuple(setting.partition("=")[0] for setting in settings) for name, settings in choices.items()}
        return Plan(request.settings, base, base, end, (base.convention, "all four changed"), axes, choices, metrics)
    start = _side(dataset_protocol, request.settings, "--from", request.start, request.start_split)
    end = _side(dataset_protocol, request.settings, "--to", request.end, request.end_split)
    axes = {flag: (flag,) for flag in AXES if getattr(start, flag) != getattr(end, flag)}
    labels = [text or base.convention for text in (request.start, request.end)]
    if "split" in axes:
        labels = [f"{label} on {side.split}" for label, side in zip(labels, (start, end), strict=True)]
    return Plan(request.settings, base, start, end, (labels[0], labels[1]), axes, choices, metrics)


def _side(protocol: Protocol, settings: Sequence[str], option: str, text: str | None, split: str | None) -> Protocol:
    if split not in (None, *CHOICES["split"]):
        raise InputError(f"no split {split!r}; choose from {', '.join(CHOICES['split'])}")
    own = []
    for word in [] if text is None else map(str.strip, text.split(",")):
        flag, equals, _ = word.partition("=")
        if flag not in (AXES[1:] if equals else CONVENTIONS):
            raise InputError(
                f"{option} {text}: expected a preset ({', '.join(CONVENTIONS)}), and after it any ,FLAG=VALUE with a "
                f"FLAG from {', '.join(AXES[1:])}"
            )
        own.append(word if equals else f"convention={word}")
    if sum(setting.startswith("convention=") for setting in own) > 1:
        raise InputError(f"{option} {text}: names two presets; give one")
    return protocol.with_settings([*settings, *own, *([f"split={split}"] if split else [])])


def _our_choices(base: Protocol) -> dict[str, list[str]]:
    """The settings that make each choice the other way."""
    background = "black" if base.ref_background == "white" else "white"
    return {
        "antialias": [f"antialias={'off' if base.antialias else 'on'}"],
        "masking": [f"alpha={'premultiplied' if base.masked else 'masked'}"],
        "background": [f"ref_background={background}", f"pred_background={background}"],
        "ssim_border": [f"ssim_border={'zero' if base.ssim_border == 'valid' else 'valid'}"],
    }
