"""Tags tell apart the cells of one method, such as its seeds or training steps.

They are part of the method's name, as in `ours:seed=0,step=100`. So whatever takes, stores or prints a method's name
does the same for a tagged cell.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from forgebench.errors import InputError

_KEY, _VALUE = r"[A-Za-z_][A-Za-z0-9_]*", r"[^\s,=:@{}]+"
_TAGGED = re.compile(rf"(.+):({_KEY}={_VALUE}(?:,{_KEY}={_VALUE})*)")
_RESERVED = ("obj", "dataset", "setting", "method")  # patterns use these names already


@dataclass(frozen=True)
class TaggedName:
    base: str
    tags: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, name: str) -> "TaggedName":
        if match := _TAGGED.fullmatch(name):
            pairs = [pair.split("=") for pair in match[2].split(",")]
            if len(tags := dict(sorted(pairs))) == len(pairs):
                return cls(match[1], tags)
        return cls(name)

    def __str__(self) -> str:
        return f"{self.base}:{self._listed(',')}" if self.tags else self.base

    def labelled(self, label: str) -> str:
        """Put the tags after a method's label."""
        return f"{label} ({self._listed(', ')})" if self.tags else label

    def covers(self, other: "TaggedName") -> bool:
        """Tell whether `other` is this method with these tags, and perhaps with more."""
        return self.base == other.base and self.tags.items() <= other.tags.items()

    def without(self, keys: Collection[str]) -> "TaggedName":
        return TaggedName(self.base, {key: value for key, value in self.tags.items() if key not in keys})

    def each_with(self, choices: Mapping[str, Sequence[str]]) -> list["TaggedName"]:
        """Multiply out lists of further tags."""
        for key, values in choices.items():
            _check_tag(key, values)
            if key in self.tags:
                raise InputError(f"{self} has the tag {key} already; give it once")
        combinations = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
        return [TaggedName(self.base, dict(sorted({**self.tags, **more}.items()))) for more in combinations]

    def fill(self, text: str) -> str:
        """Replace each {KEY} by that tag's value. `${KEY}` belongs to a shell, and stays."""
        return re.sub(rf"(?<!\$)\{{({_KEY})\}}", lambda match: self.tags.get(match[1], match[0]), text)

    @property
    def order(self) -> list[tuple[str, float, str]]:
        return [(key, *value_order(value)) for key, value in sorted(self.tags.items())]

    def _listed(self, separator: str) -> str:
        return separator.join(f"{key}={value}" for key, value in sorted(self.tags.items()))


def as_number(value: str) -> float | None:
    try:
        return number if math.isfinite(number := float(value)) else None
    except ValueError:
        return None


def value_order(value: str) -> tuple[float, str]:
    """Give a key that sorts numbers by size, and then texts with 5k before 10k."""
    number = as_number(value)
    return math.inf if number is None else number, re.sub(r"\d+", lambda digits: digits[0].zfill(20), value)


def read_tag_options(options: Iterable[str]) -> dict[str, list[str]]:
    """Read `--tag` options, such as seed=0, seed=0,1,2 or seed=0,step=100."""
    choices: dict[str, list[str]] = {}
    for option in options:
        for part in re.split(r",(?=[^,]*=)", option):
            key, equals, values = (word.strip() for word in part.partition("="))
            if not equals:
                raise InputError(f"--tag {option}: expected KEY=VALUE, such as seed=0")
            choices.setdefault(key, []).extend(value.strip() for value in values.split(","))
    return choices


def with_tags(method: str, options: Iterable[str] | None) -> str:
    """Name the one cell that a METHOD and its `--tag` options describe."""
    if not options:
        return method
    first, *others = TaggedName.parse(method).each_with(read_tag_options(options))
    if others:
        raise InputError("this command takes one cell; give each --tag one value")
    return str(first)


def matching(wanted: str, names: Collection[str]) -> list[str]:
    """Find the cell that is called `wanted`, or else all that have its method and tags."""
    if wanted in names:
        return [wanted]
    asked = TaggedName.parse(wanted)
    found = [name for name in names if asked.covers(TaggedName.parse(name))]
    return [name for name in found if TaggedName.parse(name) == asked] or found


def ambiguous(wanted: str, names: Iterable[str], remedy: str = "") -> InputError:
    return InputError(f"{wanted!r} names several cells; choose one of {' '.join(names)}{remedy}")


def _check_tag(key: str, values: Sequence[str]) -> None:
    if not re.fullmatch(_KEY, key) or key in _RESERVED:
        raise InputError(f"{key!r} cannot name a tag; use a word such as seed or step, but not {', '.join(_RESERVED)}")
    if not values or len(set(values)) < len(values):
        raise InputError(f"the tag {key} needs at least one value, and each value once")
    for value in values:
        if not re.fullmatch(_VALUE, value) or not value.isprintable():
            raise InputError(
                f"{key}={value!r}: a tag's value is a number or a word, with no space and none of ,=:@{{}}"
            )
