"""`forge import`: keep another evaluator's results beside ours, under its own name."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from forgebench.errors import InputError
from forgebench.metrics.means import finite_mean
from forgebench.registry.catalog import get_dataset, list_cells, object_ids
from forgebench.registry.db.connection import Registry
from forgebench.registry.ingest.imported import load_imported, store_imported
from forgebench.registry.ingest.runs import check_name, check_setting
from forgebench.report.imports.headings import Headings
from forgebench.report.imports.results import ForeignResults, ImportedRow, read_results, set_metrics_note
from forgebench.report.output.text import command
from forgebench.report.table.columns import Column, by_part


def import_results(
    registry: Registry,
    dataset: str,
    setting: str,
    method: str,
    paths: Sequence[Path],
    evaluator: str,
    mapping: Sequence[str] = (),
) -> list[str]:
    """Replace what was imported under these names before. Returns an account of what was read."""
    registered = get_dataset(registry, dataset)
    check_setting(registered, setting)
    check_name("method", method)
    check_name("source of results", evaluator)
    with registry.reading() as db:
        objects = object_ids(db, registered)
    known = Headings(registered.protocol, mapping)
    results = read_results(paths, known, objects)
    rows = {name: _stored(row, known.columns) for name, row in results.rows.items()}
    if not results.rows:
        raise InputError(f"{paths[0]}: no row is complete, as in {results.incomplete[0]}; --map THEIRS= drops a column")
    lost = {name for old in load_imported(registry, dataset, setting, method, evaluator) for name in old.rows} - {*rows}
    store_imported(registry, dataset, setting, method, evaluator, rows, list(map(str, paths)), results.conflicts)
    name = f"{method}@{evaluator}"
    is_ours = any((cell.setting, cell.method) == (setting, method) for cell in list_cells(registry, dataset))
    return [
        f"imported {len(rows)} of {len(objects)} objects as {name}",
        *_account(results),
        *([f"replaced an earlier import that had {len(lost)} other objects; give all shards at once"] if lost else []),
        *([] if is_ours else [f"{dataset} {setting} has no method {method} of its own"]),
        f"next: {command('compare', dataset, setting, method if is_ours else 'METHOD', name)}",
    ]


def _stored(row: ImportedRow, columns: Mapping[str, Column]) -> dict[str, dict]:
    tags = {columns[key].part: sorted(views) for key, views in row.views.items()}
    infinite = {key: count for key, views in row.views.items() if (count := finite_mean(views.values()).n_left_out)}
    extras: dict[str, dict] = {"tags": tags, "n_infinite": by_part(infinite, [columns[key] for key in infinite])}
    return by_part(row.means, [columns[key] for key in row.means]) | extras


def _account(results: ForeignResults) -> Iterator[str]:
    yield "columns: " + ", ".join(
        key if key == theirs else f"{theirs} → {key}" for theirs, key in results.matched.items()
    )
    if results.ignored:
        yield f"not read (--map THEIRS=OURS reads one): {', '.join(results.ignored)}"
    if results.of_sets:
        yield set_metrics_note(results.of_sets)
    if results.strangers:
        yield f"not objects of this dataset: {', '.join(results.strangers)}"
    yield from (f"incomplete, skipped: {text}" for text in results.incomplete)
    yield from (f"conflict, last wins: {text}" for text in results.conflicts)
