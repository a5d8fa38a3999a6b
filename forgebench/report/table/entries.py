"""What a table gives a row to: one cell, or the cells of a method that differ only by seed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from forgebench.errors import InputError
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.means import Means, means, without_sets
from forgebench.registry.tags import TaggedName, matching
from forgebench.registry.wording import unknown
from forgebench.report.table.columns import Column

Shown = Mapping[str, Mapping[str, Means]]  # a cell's method → object → means


@dataclass(frozen=True, eq=False)
class Entry:
    method: str  # without the tags that are averaged over
    label: str
    states: tuple[CellState, ...]

    @property
    def final(self) -> bool:
        return all(state.final for state in self.states)

    @property
    def is_ceiling(self) -> bool:
        return all(state.cell.is_ceiling for state in self.states)

    @property
    def source(self) -> str:
        return joined_sources(state.cell.source for state in self.states)

    @cached_property
    def scored(self) -> list[str]:
        """List the objects that all the cells have scored."""
        everywhere = set.intersection(*(set(state.scored) for state in self.states))
        return [name for name in self.states[0].scored if name in everywhere]

    @property
    def failures(self) -> list[str]:
        """List the objects of the declared failures, once for each cell that has one."""
        return [name for state in self.states for name in state.failures]

    def why_not(self, name: str, column: Column) -> str | None:
        """Say why the column does not apply to an object in one of the cells, if it does not."""
        return next(filter(None, (state.why_not(name, column.declaration, column.part) for state in self.states)), None)

    def object_means(self, shown: Shown) -> Mapping[str, Means]:
        """Average each object over the cells."""
        cells = {state.cell.method: shown[state.cell.method] for state in self.states}
        if len(cells) == 1:
            return shown[self.states[0].cell.method]
        return {
            name: means({cell: without_sets(values[name]) for cell, values in cells.items()}, cells)
            for name in self.scored
        }


def joined_sources(sources: Iterable[str]) -> str:
    return " / ".join(dict.fromkeys(filter(None, sources)))


def entries_of(states: Iterable[CellState], over: Sequence[str] = (), labels: Mapping[str, str] = {}) -> list[Entry]:
    """Join the cells that differ only by the tags `over`. `labels` are those that a study gives to tagged names."""
    # A cell that lacks the tag is never joined with those that have it: it may be a copy of one of them.
    groups: dict[tuple[str, tuple[str, ...]], list[CellState]] = {}
    for state in states:
        keys = tuple(key for key in over if key in state.cell.name.tags)
        groups.setdefault((str(state.cell.name.without(keys)) if keys else state.cell.method, keys), []).append(state)
    names, entries = [name for name, _ in groups], []
    for (name, keys), cells in groups.items():
        cell = cells[0].cell
        if not keys:
            entries.append(Entry(name, cell.label, (*cells,)))
            continue
        joint = cell.name.without(keys)
        if names.count(name) > 1:
            joint = replace(joint, tags={**joint.tags, **dict.fromkeys(keys, "*")})
        entries.append(Entry(str(joint), labels.get(str(joint)) or joint.labelled(cell.base_label), (*cells,)))
    return entries


def read_over(option: str | None, states: Iterable[CellState]) -> tuple[str, ...]:
    """Read `--over`, whose tags some cell must have."""
    known = sorted({key for state in states for key in state.cell.name.tags})
    keys = () if option is None else tuple(dict.fromkeys(key.strip() for key in option.split(",")))
    for key in keys:
        if key not in known:
            raise unknown("tag", key, known, "`forge add meshes --tag` gives a cell one")
    return keys


def split_methods(option: str) -> list[str]:
    """Split `--methods` at its commas, but not at those between a method's tags: ours:a=1,b=2,base."""
    names: list[str] = []
    for word in filter(None, map(str.strip, option.split(","))):
        if names and TaggedName.parse(names[-1]).tags and re.fullmatch(r"\w+=[^:]+", word):
            names[-1] += f",{word}"
        else:
            names.append(word)
    if not names:
        raise InputError("--methods: name at least one method")
    return names


def pick_methods(option: str, names: Iterable[str]) -> list[str]:
    """Find the rows that `--methods` names, in its order. A name that leaves out tags picks all that have the rest."""
    known, picked = list(dict.fromkeys(names)), []
    for wanted in split_methods(option):
        if not (found := matching(wanted, known)):
            raise unknown("method", wanted, known, "--methods takes the names of rows")
        picked += found
    return list(dict.fromkeys(picked))
