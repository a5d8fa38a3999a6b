"""Telling the files of an earlier `forge export` from another evaluator's, which have the same names and keys."""

import csv
import math
from operator import itemgetter
from pathlib import Path
from statistics import fmean

from forgebench.formats.csv_rows import without_formula_guard
from forgebench.formats.files import read_json
from forgebench.registry.state.statuses import ObjectStatus


def is_own_summary(path: Path) -> bool:
    return {"signature", "dataset_fingerprint", "provenance"} <= read_json(path).keys()


def is_own_csv(path: Path) -> bool:
    return {"object", "status", "cell_final", "signature"} <= _rows(path)[0].keys()


def is_own_results(path: Path) -> bool:
    """Say whether results.json gives the means in our results.csv beside it. It has no room for a mark of its own."""
    table = path.with_name("results.csv")
    if not is_own_csv(table):
        return False
    rows = {without_formula_guard(row["object"]): row for row in _rows(table)}
    results = read_json(path)
    if (
        not {name for name, row in rows.items() if row["status"] == ObjectStatus.SCORED}
        <= results.keys()
        <= rows.keys()
    ):
        return False
    for name, groups in results.items():
        for column, cell in filter(itemgetter(1), rows[name].items()):
            part, _, metric = column.partition("_")
            holders, key = (groups[part].values(), metric) if part in ("iv", "nv") else ([groups["geometry"]], column)
            values = [float(holder[key]) for holder in holders if holder.get(key) is not None]
            if values and math.isfinite(mean := fmean(values)) and not math.isclose(mean, float(cell), abs_tol=1e-12):
                return False
    return True


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as lines:
        try:
            return list(csv.DictReader(lines))
        except csv.Error:
            return []
