"""A protocol: its options, its metrics and its signature."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from forgebench.errors import InputError
from forgebench.metrics.catalogue import STANDARD, as_reported, in_order
from forgebench.metrics.declaration import Input, Metric
from forgebench.metrics.user import UserMetric, declare
from forgebench.protocols.conventions import CONVENTION_OPTIONS, CONVENTIONS
from forgebench.protocols.loading import SHIPPED, kept_preset, load_preset
from forgebench.protocols.options import (
    OPTIONS,
    PLACEMENT_OPTIONS,
    SELECTION_OPTIONS,
    Options,
    choose,
    parse_option,
    spell,
)
from forgebench.protocols.preset import Preset

# Raise this for a change that moves every metric, as in the mesh readers. Each metric also has a revision of its own.
REVISION = 1
# In a value's options, the hash of a user's function follows this.
FUNCTION_MARK = "#"

_BLANK = Preset(name="default", shipped=True)


@dataclass(frozen=True)
class Protocol(Options):
    """Every choice behind a score. Build one with `Protocol.named`; docs/reference/options.md lists them."""

    preset: Preset = _BLANK
    convention: str = "forge3d"
    metrics: tuple[str, ...] = STANDARD
    user_metrics: tuple[UserMetric, ...] = ()  # further metrics that `metrics` may name

    @staticmethod
    def named(name: str | os.PathLike[str], overrides: Iterable[str] = ()) -> "Protocol":
        """Load a shipped protocol or a .toml file, and vary it by `KEY=VALUE` overrides."""
        return _as_defined(load_preset(name)).with_overrides(overrides)

    @staticmethod
    def restore(
        name: str, overrides: Iterable[str], definition: str | None, user_metrics: tuple[UserMetric, ...] = ()
    ) -> "Protocol":
        """Rebuild a protocol from what a registry keeps of it. No user's file is read."""
        if definition is None and name not in SHIPPED:
            raise InputError(f"this registry's protocol {name!r} is unknown here; upgrade forgebench")
        base = _as_defined(kept_preset(definition) if definition else load_preset(name))
        return replace(base, user_metrics=user_metrics).with_overrides(overrides)

    @property
    def name(self) -> str:
        """Give a shipped name, or `NAME@HASH` for a user's file."""
        return self.preset.label

    @property
    def definition(self) -> str | None:
        """Give the text that a registry keeps of a user's file. A shipped protocol needs none."""
        return None if self.preset.shipped else self.preset.definition

    @property
    def has_scenes(self) -> bool:
        """Tell a dataset of photographed scenes, which have splits and no GT mesh, from one of objects."""
        return self.preset.layout == "scenes"

    def with_overrides(self, overrides: Iterable[str]) -> "Protocol":
        """Apply `KEY=VALUE` overrides. A convention goes first, so single options refine it in any order."""
        if isinstance(overrides, str) and overrides:
            raise InputError(f"settings must be a list, such as [{overrides!r}]")
        changes: dict[str, Any] = {}
        overrides = list(overrides)
        for override in overrides:
            key, equals, text = (part.strip() for part in override.partition("="))
            if not equals or key not in ("convention", *KEYS):
                raise InputError(f"--set {override}: expected KEY=VALUE with a KEY from convention, {', '.join(KEYS)}")
            if key == "convention":
                changes[key] = choose(key, text, {name: name for name in CONVENTIONS})
            elif key != "metrics":
                changes[key] = parse_option(key, text)
        if words := metric_words(overrides):
            changes["metrics"] = self._choose_metrics(words)
        base = self._under(changes.pop("convention")) if "convention" in changes else self
        return replace(base, **changes)

    def for_view_folders(self) -> "Protocol":
        """Add the metrics that the preset keeps for folders of views, unless views are scored already."""
        added = () if self.view_metrics else self.preset.view_folders.metrics
        return self.with_overrides([f"metrics=+{name}" for name in added])

    def metric(self, name: str) -> Metric:
        own = next((metric for metric in self.user_metrics if metric.name == name), None)
        return declare(own) if own else as_reported(name, self.preset.forge3d_names, self.f_unit == "percent")

    def metric_group(self, word: str, also: Iterable[str] = ()) -> tuple[str, ...] | None:
        """List the metrics that `all`, `appearance` or `geometry` stands for. Any other word gives None."""
        own = self.preset.metrics
        of_folders = self.preset.view_folders.metrics if word == "appearance" else ()
        names = in_order([*(STANDARD if set(own) <= set(STANDARD) else own), *of_folders, *also])
        if word in ("appearance", "geometry"):
            return tuple(name for name in names if self.metric(name).per_view == (word == "appearance"))
        return names if word == "all" else None

    def _choose_metrics(self, words: list[str]) -> tuple[str, ...]:
        """Keep the metrics that `words` names. A list that starts with `-clip` or `+clip` edits the present one."""
        chosen = set(self.metrics if words[0].startswith(("-", "+")) else ())
        for word in words:
            name = word.lstrip("-+")
            try:
                named = self.metric_group(name, chosen if word.startswith("-") else ())
                named = (self.metric(name).name,) if named is None else named
            except InputError as error:
                others = ["all", "appearance", "geometry", *(metric.name for metric in self.user_metrics)]
                raise InputError(f"--set metrics: {error}; or one of {', '.join(others)}") from None
            chosen = chosen.difference(named) if word.startswith("-") else chosen.union(named)
        if not chosen:
            raise InputError(
                "--set metrics leaves nothing to score; for example, metrics=-clip or metrics=psnr,geometry"
            )
        return in_order(chosen)

    def _spell_metrics(self, base: "Protocol") -> str:
        """Write the shortest list that turns the metrics of `base` into ours."""
        everything = self.metric_group("all") or ()
        edits = [f"-{name}" for name in everything if name not in self.metrics]
        edits += [f"+{name}" for name in self.metrics if name not in everything]
        edits = edits if base.metrics == everything else ["all", *edits]
        return ",".join(self.metrics if len(self.metrics) <= len(edits) else edits)

    def _under(self, convention: str) -> "Protocol":
        own = _as_defined(self.preset)
        options = {option: getattr(own, option) for option in CONVENTION_OPTIONS}
        if convention != own.convention:
            # What the preset took from its own convention goes, and what it set itself stays.
            options |= {option: getattr(Options, option) for option in options if option not in self.preset.options}
            options |= CONVENTIONS[convention]
        return replace(self, convention=convention, **options)

    @property
    def overrides(self) -> list[str]:
        """The shortest overrides for which `Protocol.restore(self.name, overrides, self.definition) == self`."""
        return self.overrides_from(_as_defined(self.preset))

    def overrides_from(self, base: "Protocol") -> list[str]:
        """The shortest overrides that turn `base`, a protocol of the same name, into this one."""
        convention = [] if self.convention == base.convention else [f"convention={self.convention}"]
        return convention + self._departures(base.with_overrides(convention), KEYS)

    @property
    def revision(self) -> int:
        return REVISION

    @property
    def value_flags(self) -> str:
        """Spell the metrics and every option that changes one of them. The SQL views name a variant by this."""
        options = [option for option in KEYS if option not in _CHOOSING]
        return "|".join(self._departures(Protocol(), options))

    def value_options(self, metric: str) -> str:
        """Spell the options that change `metric`. With its name, revision and inputs, they identify a stored value."""
        declared = self.metric(metric)
        options = "|".join(sorted(self._departures(Protocol(), declared.options)))
        return options + (f"{FUNCTION_MARK}{declared.function_sha256}" if declared.function_sha256 else "")

    @property
    def signature(self) -> str:
        return self.signature_of(self.metrics)

    def signature_of(self, shown: Iterable[str]) -> str:
        """Write the line under a table of the metrics `shown`: all that is needed to ask for the same numbers again."""
        revised = [metric for metric in map(self.metric, in_order(shown)) if metric.version != "1"]
        revision = ",".join([str(REVISION), *(f"{metric.name}:{metric.version}" for metric in revised)])
        departures = [each for each in self.overrides if not each.startswith("convention=")]
        return " ".join([self.name, f"rev={revision}", f"convention={self.convention}", *departures])

    @property
    def option_values(self) -> dict[str, Any]:
        """Every option's value, as valid JSON data."""
        values = {name: getattr(self, name) for name in ("name", "convention", *OPTIONS)}
        return values | {"metrics": list(self.metrics), "psnr_cap": spell(self.psnr_cap)}

    @property
    def masked(self) -> bool:
        return self.alpha == "masked"

    @cached_property
    def view_metrics(self) -> tuple[str, ...]:
        return tuple(name for name in self.metrics if self.metric(name).per_view)

    @cached_property
    def geometry_metrics(self) -> tuple[str, ...]:
        return tuple(name for name in self.metrics if not self.metric(name).per_view)

    @property
    def samples_surfaces(self) -> bool:
        return any(self.metric(name).on is Input.SURFACES for name in self.metrics)

    def _departures(self, base: "Protocol", options: Iterable[str]) -> list[str]:
        changed = [option for option in options if getattr(self, option) != getattr(base, option)]
        return [
            f"{option}={self._spell_metrics(base) if option == 'metrics' else spell(getattr(self, option))}"
            for option in changed
        ]


_CHOOSING = (*SELECTION_OPTIONS, *PLACEMENT_OPTIONS)
# What an override may name besides `convention`, in the order of a signature.
KEYS = (*_CHOOSING, "metrics", *(option for option in OPTIONS if option not in _CHOOSING))


@cache
def _as_defined(preset: Preset) -> Protocol:
    options = {option: parse_option(option, text) for option, text in preset.options.items()}
    return Protocol(preset, preset.convention, preset.metrics, **CONVENTIONS[preset.convention] | options)


def metric_words(overrides: Iterable[str]) -> list[str]:
    """Gather the words of every `metrics=` override."""
    lists = [text for key, _, text in (override.partition("=") for override in overrides) if key.strip() == "metrics"]
    return [word for text in lists for word in text.lower().replace(",", " ").split() or [""]]
