"""A cell's files: summary.json, results.json and results.csv."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forgebench.formats.outputs import OutputFile
from forgebench.protocols.protocol import REVISION
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.history import cell_conflicts, cell_provenance
from forgebench.registry.state.means import Means, means
from forgebench.registry.state.results import object_means, view_results
from forgebench.report.output.markup import csv_text, json_by_line, json_text
from forgebench.report.own_exports import is_own_csv, is_own_results, is_own_summary
from forgebench.report.table.columns import VIEW_PARTS, cell_columns


def cell_files(
    registry: Registry, state: CellState, out: Path, *, partial: bool = False, force: bool = False
) -> dict[OutputFile, str]:
    """Give each object's own scores always, and the means over objects only if they may be shown."""
    per_object = object_means(registry, state)
    summary = cell_summary(registry, state, per_object, partial=partial)
    return {
        OutputFile(out / "results.json", force, is_own_results): json_by_line(view_results(registry, state)),
        OutputFile(out / "results.csv", force, is_own_csv): csv_text(object_records(state, per_object)),
        OutputFile(out / "summary.json", force, is_own_summary): json_text(summary),
    }


def cell_status(state: CellState, partial: bool) -> str:
    return "final" if state.final else "partial" if partial and state.scored else "pending"


def cell_summary(
    registry: Registry, state: CellState, per_object: Mapping[str, Means], *, partial: bool = False
) -> dict[str, Any]:
    cell = state.cell
    status = cell_status(state, partial)
    provenance = cell_provenance(registry, state)
    evaluators = sorted({record["evaluator_sha256"] for record in provenance})
    return {
        "dataset": cell.dataset.name,
        "setting": cell.setting,
        "method": cell.method,
        "label": cell.label,
        "source": cell.source,
        "status": status,
        "final": state.final,
        "partial": status == "partial",
        "means": None if status == "pending" else means(per_object, state.scored).as_json(),
        "means_including_excluded": means(per_object, state.objects).as_json()
        if state.final_including_excluded
        else None,
        "count": state.count,
        "n_scored": len(state.scored),
        "n_expected": len(state.expected),
        "missing_objects": state.missing,
        "pending_objects": sorted(state.pending + state.running),
        "stale_objects": state.stale,
        "held_objects": state.held,
        "failed_objects": state.failed,
        "failure_causes": state.causes,
        "declared_failures": state.failures,
        "excluded_objects": list(state.excluded),
        "exclusion_reasons": state.excluded,
        "flagged_objects": state.flags,
        "duplicate_conflicts_last_wins": cell_conflicts(registry, cell),
        "signature": state.protocol.signature,
        "revision": REVISION,
        "protocol": state.protocol.option_values,
        "dataset_fingerprint": state.dataset_summary.fingerprint,
        "dataset_departures": state.dataset_summary.departures,
        # A change of source that moves no number keeps old rows valid, so a cell may have several.
        "evaluator_sha256": ",".join(evaluators) or None,
        "provenance": provenance,
    }


def object_records(state: CellState, per_object: Mapping[str, Means]) -> list[dict[str, Any]]:
    """A flat record for every object, scored or not, so that no gap is hidden."""
    columns = [column for column in cell_columns(state) if not column.declaration.over_set]
    final, signature = state.final, state.protocol.signature
    unbounded = [
        column
        for column in columns
        if any(each.part(column.part).n_left_out(column.metric) for each in per_object.values())
    ]
    records = []
    for name, item in state.objects.items():
        values = per_object.get(name, Means())
        records.append(
            {"object": name, "status": item.state.value}
            | {column.key: column.of(values) for column in columns}
            | {f"{part}_n_views": values.part(part).n_views if name in per_object else None for part in VIEW_PARTS}
            | {
                f"{column.key}_n_infinite": values.part(column.part).n_infinite.get(column.metric, 0)
                if name in per_object
                else None
                for column in unbounded
            }
            | {"excluded": item.exclusion is not None, "flags": " ".join(item.flags), "detail": item.detail}
            | {"failure": item.failure, "cell_final": final, "signature": signature}
        )
    return records
