"""Another evaluator's results. They keep their own identity, and never count towards a cell."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from forgebench.registry.db.connection import Registry, put


@dataclass(frozen=True)
class Imported:
    method: str
    evaluator: str
    rows: dict[str, Any]  # by object name


def store_imported(
    registry: Registry,
    dataset: str,
    setting: str,
    method: str,
    evaluator: str,
    rows: Mapping[str, Any],
    sources: Sequence[str],
    conflicts: Sequence[str] = (),
) -> None:
    """Replaces any earlier import under the same four names."""
    names = {"dataset": dataset, "setting": setting, "method": method, "evaluator": evaluator}
    contents = {"results": json.dumps(rows), "sources": json.dumps(sources), "conflicts": json.dumps(conflicts)}
    with registry.writing() as db:
        put(db, "imported", [{**names, **contents, "created": time.time()}])


def load_imported(
    registry: Registry,
    dataset: str | None = None,
    setting: str | None = None,
    method: str | None = None,
    evaluator: str | None = None,
) -> list[Imported]:
    with registry.reading() as db:
        rows = db.execute(
            """SELECT method, evaluator, results FROM imported
               WHERE dataset = coalesce(?, dataset) AND setting = coalesce(?, setting)
                 AND method = coalesce(?, method) AND evaluator = coalesce(?, evaluator) ORDER BY created""",
            (dataset, setting, method, evaluator),
        )
        return [Imported(name, source, json.loads(results)) for name, source, results in rows]
