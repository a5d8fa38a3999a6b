"""The data that the site's scripts read. It is written as scripts, since a page on disk may not fetch a file."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from forgebench.formats.outputs import MARK
from forgebench.registry.state.cells import CellState
from forgebench.report.output.markup import csv_text, latex_text
from forgebench.report.site.data import Section, file_name
from forgebench.report.site.standings import Standings
from forgebench.report.table.build import signature_line
from forgebench.report.table.columns import column_values


def scores_script(standings: Standings, redact: Callable[[Any], Any]) -> str:
    """Write each object's value by each method and metric, in the order of `section.objects`."""
    section, methods = standings.section, {}
    names, labels = section.objects, redact(section.labels | standings.labels)
    owners = {state.cell.method: (section.means[state.cell.method], [state]) for state in section.shown}
    owners |= {method: (side.per_object, list(side.states)) for method, side in standings.sides.items()}
    for method, (per_object, states) in owners.items():
        values = {column.key: column_values(per_object, per_object, column) for column in section.columns}
        methods[file_name(method)] = {
            "label": labels[redact(method)],
            "values": {key: [own.get(name) for name in names] for key, own in values.items()},
            "remarks": [_remark(states, name) for name in names],
        }
    columns = [
        {
            "key": column.key,
            "title": column.headed(section.table.convention),
            "better": column.declaration.better,
            "digits": column.declaration.digits,
            "means": [section.object_means[column].get(name) for name in names],
        }
        for column in section.columns
    ]
    signature = redact(signature_line(section.shown[0] if section.shown else section.states[0]))
    signature += "; † partial, not final" * any(not state.final for state in section.shown)
    texts = [*names, *labels.values(), *(column["title"] for column in columns), signature, "A − B"]
    return _script(
        "scores",
        {
            "title": section.table.title,
            "signature": signature,
            "objects": _pages(names),
            "excluded": _pages(section.excluded),
            "cells": list(map(file_name, section.labels)),
            "columns": columns,
            "methods": methods,
            "escaped": {"tex": _escapes(texts, latex_text), "csv": _escapes(texts, _csv_field)},
        },
    )


def search_script(sections: Sequence[Section]) -> str:
    return _script("catalogue", [[each.table.title, each.folder, _pages(each.pages)] for each in sections])


def _remark(states: Sequence[CellState], name: str) -> str:
    if any(name in state.failures for state in states):
        return "failed"
    return "flagged" * any(state.objects[name].flags for state in states)


def _pages(names: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, f"{file_name(name)}.html") for name in names]


def _escapes(texts: Iterable[Any], escape: Callable[[str], str]) -> list[tuple[str, str]]:
    """Escape users' texts here, so that the scripts need no second copy of the rules."""
    return [(text, escaped) for text in texts if (escaped := escape(text)) != text]


def _csv_field(text: str) -> str:
    return csv_text([{"heading": text}]).partition("\n")[2].removesuffix("\n")


def _script(name: str, data: Mapping[str, Any] | Sequence[Any]) -> str:
    # Python writes an infinite PSNR as Infinity, which is not JSON but is JavaScript.
    return f"/* {MARK} */\nwindow.{name} = {json.dumps(data, separators=(',', ':'))};\n"
