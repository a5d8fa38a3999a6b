"""Which of our columns another evaluator's heading stands for."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

from forgebench.errors import InputError
from forgebench.formats.csv_rows import bare
from forgebench.metrics.catalogue import STANDARD, shipped_metrics
from forgebench.metrics.sets import NO_OBJECT_VALUE
from forgebench.protocols.protocol import Protocol
from forgebench.report.table.columns import Column, columns_of

OBJECT = "object"
_PART_SPELLINGS = {
    "iv": ("iv", "input", "inputs", "inputview", "inputviews"),
    "nv": ("nv", "novel", "novelview", "novelviews", "heldout"),
    "geometry": ("", "geometry", "geo", "geom"),
}
_DECIMAL = re.compile(r"(\d+)(?:[^\w@]|_)(\d+)")
_WHOLE_PARAMETER = re.compile(r"@([1-9]\d*)(?![\dp])")
_PERCENT = re.compile(r"(?<=\d)\s*%")
_MEAN = re.compile("means?|avg|average")


def spelling_of(heading: str) -> str:
    """Drop case and punctuation, but mark numbers: F@0.1 must not read as f01, which is F@0.01, nor F@1 as F1."""
    marked = _DECIMAL.sub(lambda number: f"{number[1]}p{number[2].rstrip('0')}", _PERCENT.sub("percent", heading))
    return bare(_WHOLE_PARAMETER.sub(r"\1p", marked))


class Headings:
    """It knows every shipped metric, the dataset's others, and any that a `THEIRS=OURS` pair names."""

    def __init__(self, protocol: Protocol, pairs: Sequence[str] = ()) -> None:
        self._protocol = protocol
        own = [*protocol.metrics, *(metric.name for metric in protocol.user_metrics)]
        metrics = dict.fromkeys(map(protocol.metric, [*shipped_metrics(), *own]))
        # Rows are of objects, and a set metric has no value for one.
        self.columns = {column.key: column for column in columns_of(metrics) if not column.declaration.over_set}
        self._of_sets = {
            spelling
            for metric in metrics
            if metric.over_set
            for part in ("", *_PART_SPELLINGS["iv"], *_PART_SPELLINGS["nv"])
            for spelling in (part + spelling_of(metric.name), spelling_of(metric.name) + part)
        }
        self._own = {column.key for column in self.columns.values() if column.metric in own}
        self.mapping = dict(map(self._parse, pairs))  # their spelling → a column's key, OBJECT, or "" to leave it out
        ours = self.columns.values()
        names = [(alias, each) for each in ours for alias in (each.declaration.heading, *each.declaration.aliases)]
        names += [(each.metric, each) for each in ours]
        # The last wins: a name over an alias, and the protocol's own over the rest, as "chamfer" may mean either.
        reported = own if not protocol.preset.forge3d_names else [*own, *STANDARD]
        names.sort(key=lambda named: (named[1].metric in own, named[1].metric in reported))
        self._spellings = {
            spelling: column
            for name, column in names
            for part, metric in product(_PART_SPELLINGS[column.part], [spelling_of(name)])
            for spelling in (part + metric, metric + part)
        }

    def column(self, heading: str) -> Column | None:
        spelling = spelling_of(heading)
        if spelling in self.mapping:
            return self.columns.get(self.mapping[spelling])
        exact = self.columns.get(heading) if heading in self._own or spelling not in self._spellings else None
        return exact or self._spellings.get(spelling) or self._spellings.get(_MEAN.sub("", spelling))

    def is_of_a_set(self, heading: str) -> bool:
        return spelling_of(heading) in self._of_sets

    def _parse(self, pair: str) -> tuple[str, str]:
        theirs, equals, ours = (word.strip() for word in pair.rpartition("="))
        if "@" in ours:
            with suppress(InputError):
                (column,) = columns_of([self._protocol.metric(ours)])
                ours, self.columns[column.key] = column.key, column
        if self.is_of_a_set(ours):
            raise InputError(f"--map {pair}: {NO_OBJECT_VALUE}, so it cannot be imported")
        if not equals or ours not in ("", OBJECT, *self.columns):
            raise InputError(f"--map {pair}: expected THEIRS=OURS with OURS from object, {', '.join(self.columns)}")
        return spelling_of(theirs), ours
