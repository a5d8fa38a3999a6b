"""The two protocols that a geometry audit compares, the metric that it explains, and the options that differ."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from forgebench.errors import InputError
from forgebench.metrics.catalogue import in_order, shipped_metrics
from forgebench.metrics.chamfer import CHAMFER
from forgebench.metrics.declaration import Metric
from forgebench.protocols.loading import SHIPPED
from forgebench.protocols.options import OPTIONS
from forgebench.protocols.protocol import Protocol, metric_words
from forgebench.workflows.audit.plan import Request

_MOST_AXES = 10
_GEOMETRY_OPTIONS = {
    option for metric in shipped_metrics().values() if not metric.per_view for option in metric.options
}


@dataclass(frozen=True)
class GeometryPlan:
    """Each protocol's `metrics` are those to score under it, and include `metric`."""

    base: Protocol  # the dataset's, which has placed the predictions
    start: Protocol
    end: Protocol
    labels: tuple[str, str]
    presets: dict[str, Protocol]
    metric: Metric

    @property
    def axes(self) -> list[str]:
        """List the metric's options that differ. No other option can move it."""
        differing = [option for option in OPTIONS if getattr(self.start, option) != getattr(self.end, option)]
        return [option for option in differing if option in self.metric.options]

    def switched(self, axes: Iterable[str]) -> Protocol:
        """Give `start` for the one metric, with these options as they are in `end`."""
        return self.narrowed(replace(self.start, **{option: getattr(self.end, option) for option in axes}))

    def narrowed(self, protocol: Protocol) -> Protocol:
        return replace(protocol, metrics=(protocol.metric(self.metric.name).name,))


def asks_for_geometry(request: Request, dataset_protocol: Protocol) -> bool:
    """Tell whether the audit of a cell is about geometry, and not about images."""
    words = [word.strip() for text in (request.start, request.end) if text for word in text.split(",")]
    if words:
        return any(_is_protocol(word) or word.partition("=")[0] in _GEOMETRY_OPTIONS for word in words)
    if metric_words(request.overrides):
        return not dataset_protocol.with_overrides(request.overrides).view_metrics
    return not any(dataset_protocol.metric(name).per_view for name in dataset_protocol.preset.metrics)


def make_geometry_plan(base: Protocol, request: Request) -> GeometryPlan:
    if request.start_split or request.end_split:
        raise InputError("geometry has no splits; leave out --split")
    named = _named_metrics(base, request)

    def with_metrics(protocol: Protocol) -> Protocol:
        # A user's function is run by `forge claim` alone.
        own = set(protocol.geometry_metrics).difference(metric.name for metric in protocol.user_metrics)
        names = named or [CHAMFER.name, *own]
        return replace(protocol, metrics=in_order(protocol.metric(name).name for name in names))

    start, end = (
        with_metrics(_side(base, request, flag, text))
        for flag, text in (("--from", request.start), ("--to", request.end))
    )
    shipped = sorted(map(Protocol.named, SHIPPED), key=lambda protocol: protocol.preset.forge3d_names)
    presets = {each.name: with_metrics(each) for each in shipped if not each.has_scenes}
    metric = start.metric(named[0]) if named else CHAMFER
    plan = GeometryPlan(base, start, end, (_label(start, metric), _label(end, metric)), presets, metric)
    if len(plan.axes) > _MOST_AXES:
        raise InputError(
            f"the two sides differ in {len(plan.axes)} options, and each doubles the work; the limit is {_MOST_AXES}"
        )
    return plan


def _label(side: Protocol, metric: Metric) -> str:
    """Name a side with its changed options, so that it cannot pass for the preset that it started from."""
    return ",".join([side.name, *(each for each in side.overrides if each.partition("=")[0] in metric.options)])


def _is_protocol(word: str) -> bool:
    return word in SHIPPED or word.endswith(".toml")


def _named_metrics(base: Protocol, request: Request) -> list[str]:
    """List the metrics that `--set metrics=` chooses, with the one to explain first."""
    if not (words := metric_words(request.overrides)):
        return []
    chosen = base.with_overrides(request.overrides).geometry_metrics
    chosen = tuple(name for name in chosen if not base.metric(name).function_sha256)
    if not chosen:
        raise InputError(f"--set metrics: name a shipped geometry metric to audit, such as {CHAMFER.name} or f@0.01")
    is_listed = not words[0].startswith(("-", "+")) and base.metric_group(words[0]) is None
    first = base.metric(words[0]).name if is_listed else CHAMFER.name
    return [first, *chosen] if first in chosen or not is_listed else list(chosen)


def _side(base: Protocol, request: Request, flag: str, text: str | None) -> Protocol:
    words = [] if text is None else [word.strip() for word in text.split(",")]
    if words and _is_protocol(words[0]):
        base = Protocol.named(words.pop(0))
    if base.has_scenes or any("=" not in word or word.partition("=")[0] not in _GEOMETRY_OPTIONS for word in words):
        names = ", ".join(name for name in SHIPPED if not Protocol.named(name).has_scenes)
        raise InputError(
            f"{flag} {text}: for geometry, expected a protocol ({names}, or a .toml file), and after it any "
            f",FLAG=VALUE with a FLAG from {', '.join(option for option in OPTIONS if option in _GEOMETRY_OPTIONS)}"
        )
    return base.with_overrides([*(each for each in request.overrides if not metric_words([each])), *words])
