"""One object in one or more cells: every view's numbers, where they came from, and each attempt."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState, cell_state
from forgebench.registry.state.history import object_record, object_views
from forgebench.registry.state.records import ObjectRecord, PhotoRecord
from forgebench.registry.state.results import ObjectJson, view_results
from forgebench.registry.wording import unknown
from forgebench.report.output.grids import print_grid, print_lines, text_grid
from forgebench.report.table.build import signature_line
from forgebench.report.table.columns import VIEW_PARTS, convention_label
from forgebench.report.table.scope import table_states


class ShownObject(ObjectRecord):
    dataset: str
    setting: str
    method: str
    object: str
    signature: str
    scores: ObjectJson | None
    views: dict[str, PhotoRecord]


def object_states(
    registry: Registry, dataset: str, setting: str, methods: Sequence[str], name: str, overrides: Sequence[str] = ()
) -> list[CellState]:
    """The cells of `methods`, or of every method."""
    states = [cell_state(registry, dataset, setting, method, overrides) for method in methods]
    states = states or table_states(registry, dataset, setting, overrides)
    if name not in states[0].objects:
        raise unknown("object", name, states[0].objects, "the object's name comes last", dataset)
    return states


def describe_object(registry: Registry, state: CellState, name: str) -> ShownObject:
    return {
        "dataset": state.cell.dataset.name,
        "setting": state.cell.setting,
        "method": state.cell.method,
        "object": name,
        "signature": state.protocol.signature,
        "scores": view_results(registry, _with_values(state, name), [name]).get(name),
        **object_record(registry, state, name),
        "views": object_views(registry, state, name),
    }


def _with_values(state: CellState, name: str) -> CellState:
    """Leave out the metrics that the object lacks, so that one failure does not hide its other numbers."""
    each = state.objects[name]
    held = [metric for metric in each.owed if metric not in (each.lacking or ())]
    return state.showing(held) if each.lacking and held else state


def print_object(state: CellState, record: ShownObject) -> None:
    print_lines(f"{record['object']} in {state.cell.words}: {state_text(record)}", "")
    scores = record["scores"] or {}
    metrics, convention = _with_values(state, record["object"]).protocol.view_metrics, convention_label(state.protocol)
    declared = {name: state.protocol.metric(name) for name in state.protocol.metrics}
    metrics = tuple(name for name in metrics if not declared[name].over_set)
    if views := [
        [f"{part.upper()} {tag}", *(declared[key].spell(values[key]) if key in values else "n/a" for key in metrics)]
        for part in VIEW_PARTS
        for tag, values in scores.get(part, {}).items()
    ]:
        titles = [declared[metric].heading + (f" ({convention})" if convention else "") for metric in metrics]
        print_grid(text_grid(["view", *titles], views, range(1, len(titles) + 1)))
        print_lines("")
    if geometry := scores.get("geometry"):
        titles = [declared[metric].heading for metric in geometry]
        row = ["geometry", *(declared[metric].spell(value) for metric, value in geometry.items())]
        print_grid(text_grid(["", *titles], [row], range(1, len(row))))
        print_lines("")
    elif scores and record["prediction"] and record["prediction"]["kind"] in ("splats", "images"):
        print_lines(f"geometry: not applicable to {record['prediction']['kind']}", "")
    print_lines(*(f"{label:<12}{text}" for label, text in object_facts(state, record)), signature_line(state), "")


def state_text(record: ObjectRecord) -> str:
    return record["state"] + (f" ({record['detail']})" if record["detail"] else "")


def object_facts(state: CellState, record: ObjectRecord) -> Iterator[tuple[str, str]]:
    """An object's placement, provenance and attempts, as labelled lines."""
    if record["exclusion"] is not None:
        yield "excluded", record["exclusion"]
    if record["failure"]:
        yield "failed", f"{record['failure']}; scored as an empty prediction. The cell has {state.count}"
    for code, text in record["flags"].items():
        yield "flag", f"{code}: {text}"
    for label, source in (("prediction", record["prediction"]), ("GT", record["gt"])):
        if source:
            yield label, f"{source['path']}, sha256 {source['sha256']}"
    if record["prediction"] and (origin := record["prediction"]["origin"]):
        yield "origin", _pairs(origin)
    if record["prediction"]:
        yield "placement", state.cell.source
    if placement := record["placement"]:
        if placement["fit"]:
            yield "fit", _pairs(placement["fit"])
        yield "transform", " | ".join(" ".join(f"{x:z.5f}" for x in row) for row in placement["transform"])
    shown = None
    for attempt in record["attempts"]:
        cause = f": {attempt['cause']}" if attempt["cause"] else ""
        under = f" under {attempt['protocol']}" if attempt["protocol"] else ""
        yield "attempt", f"{attempt['finished']} {attempt['outcome']} on {attempt['host']}{under}{cause}"
        if (provenance := attempt["provenance"]) and provenance != shown:
            shown = provenance
            kernels = ", with Triton kernels" if provenance.get("kernels") else ""
            yield "  evaluator", f"sha256 {provenance['evaluator_sha256']} on {provenance['device']}{kernels}"
            versions = {"  weights": provenance["weights"], "  packages": provenance["packages"]}
            yield from ((label, _pairs(values)) for label, values in versions.items() if values)


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}" for key, value in values.items()
    )
