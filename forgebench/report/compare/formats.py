"""A comparison as terminal text and JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from forgebench.metrics.sets import NO_OBJECT_VALUE
from forgebench.registry.state.failures import FAILED_MEANING, failed_note
from forgebench.registry.wording import counted, excluded_note
from forgebench.report.compare.build import Comparison
from forgebench.report.compare.differences import Difference
from forgebench.report.footnotes import footnotes
from forgebench.report.output.grids import Grid, print_grid, print_lines, text_grid
from forgebench.report.output.text import command
from forgebench.report.table.build import infinite_note, interval_note, signature_line
from forgebench.report.table.columns import Column, convention_label


def print_comparison(result: Comparison) -> None:
    print_lines(f"A = {result.a.name}, B = {result.b.name}; n = {_count(result)}", "")
    convention = convention_label(result.context.protocol)
    titles = {column: column.headed(convention) for column in result.differences}
    if result.differences:
        print_grid(comparison_grid(result))
        print_lines("")
    if largest := [
        [titles[column], ", ".join(f"{name} {column.spell(delta, '+')}" for name, delta in found.largest.items())]
        for column, found in result.differences.items()
        if found.largest
    ]:
        print_grid(text_grid(["metric", "objects that differ most (A − B)"], largest, ()))
        print_lines("")
    if len(result.variants) > 1:
        rows = [
            [title, *(column.spell(gaps[column]) if column in gaps else "–" for gaps in result.variants.values())]
            for column, title in titles.items()
        ]
        headings = ["mean |A − B| under", *(" ".join(overrides) or "the default" for overrides in result.variants)]
        print_grid(text_grid(headings, rows, range(1, len(headings))))
        print_lines("")
    print_lines(*comparison_notes(result))


def comparison_grid(result: Comparison) -> Grid:
    convention = convention_label(result.context.protocol)
    headings = ["metric", "n", "A", "B", "A − B", "95% interval", "mean |A − B|", "p", "p (Holm)", "win/tie/loss"]
    rows = [
        [column.headed(convention), *_fields(result, column, found)] for column, found in result.differences.items()
    ]
    return text_grid([*headings, "better"], rows, range(1, len(headings)))


def comparison_records(result: Comparison) -> list[dict[str, Any]]:
    """Give a flat row for each metric, at full precision. Each carries the methods, the status and the signature."""
    data = comparison_data(result)
    about = {key: data[key] for key in ("a", "b", "status", "dataset", "setting", "fingerprint", "signature")}
    about["notes"] = " ".join(data["notes"][1:])
    records = []
    for key, figures in (data["metrics"] or {}).items():
        low, high = figures.pop("interval") or (None, None)
        del figures["largest"]
        records.append({"metric": key} | figures | {"difference_low": low, "difference_high": high} | about)
    return records


def comparison_data(result: Comparison) -> dict[str, Any]:
    context, shown = result.context, result.status != "pending"
    objects: dict[str, dict[str, tuple[float, float]]] = {}
    for column, pairs in result.pairs.items():
        for name, both in pairs.items():
            objects.setdefault(name, {})[column.key] = both
    metrics = {
        column.key: asdict(found)
        | {"better": result.better(column)}
        | ({} if column.declaration.is_ranked else dict.fromkeys(["wins", "losses"]))
        for column, found in result.differences.items()
    }
    variants = [
        {"settings": overrides, "mean_abs_difference": {column.key: gap for column, gap in gaps.items()}}
        for overrides, gaps in result.variants.items()
    ]
    return {
        "dataset": context.cell.dataset.name,
        "setting": context.cell.setting,
        "fingerprint": context.dataset_summary.fingerprint,
        "signature": context.signature,
        "a": result.a.name,
        "b": result.b.name,
        "status": result.status,
        "n": result.n,
        "n_expected": len(context.expected),
        "n_excluded": len(context.excluded),
        "n_declared_failures": {"a": len(result.a.failures), "b": len(result.b.failures)},
        "notes": list(comparison_notes(result)),
        "metrics": metrics if shown else None,
        "variants": variants,
        "objects": objects if shown else None,
    }


def _count(result: Comparison) -> str:
    context = result.context
    count = str(result.n) if result.status == "final" else f"{result.status} {result.n}/{len(context.expected)}"
    return count + failed_note(len({*result.a.failures, *result.b.failures})) + excluded_note(len(context.excluded))


def _fields(result: Comparison, column: Column, found: Difference) -> list[str]:
    mark = "†" * (result.status == "partial")
    return [
        str(found.n),
        column.spell(found.mean_a) + mark,
        column.spell(found.mean_b) + mark,
        column.spell(found.difference, "+") + mark,
        f"[{', '.join(column.spell(bound, '+') for bound in found.interval)}]" if found.interval else "–",
        column.spell(found.mean_abs_difference),
        f"{found.p:.4f}",
        f"{found.p_holm:.4f}",
        f"{found.wins}/{found.ties}/{found.losses}" if column.declaration.is_ranked else "",
        result.better(column) or "",
    ]


def comparison_notes(result: Comparison) -> Iterator[str]:
    yield signature_line(result.context)
    yield from (f"Note: {text}" for text in result.context.dataset_summary.departures)
    if result.status == "pending":
        remedy = "--common compares the objects that both have" if result.n else "They have no object in common"
        yield f"Not final: {'; '.join(result.gaps) or 'every object is excluded'}. {remedy}."
        return
    if result.status == "partial":
        yield f"† partial: {'; '.join(result.gaps)}. Only the objects that both have are compared."
    yield interval_note(found.n for found in result.differences.values())
    own = [*result.a.states, *result.b.states]
    if failing := [f"{state.cell.method} has n = {state.count}" for state in own if state.failures]:
        yield from ("; ".join(failing) + ".", FAILED_MEANING)
    yield "p: paired permutation test over objects; Holm's correction is over the metrics shown."
    if result.unpaired:
        titles = ", ".join(column.title() for column in result.unpaired)
        yield f"Left out: {titles}, since {NO_OBJECT_VALUE}; see `forge table`."
    for column, found in result.differences.items():
        if 0 < found.n_infinite < found.n:
            objects = counted(found.n_infinite, "object")
            yield f"The difference in {column.title()} leaves out {objects} where A or B is infinite."
    for side in (result.a, result.b):
        if counts := result.infinite_values(side):
            yield infinite_note(side.name, counts)
        if len(side.states) > 1:
            cells = " ".join(state.cell.method for state in side.states)
            yield f"{side.name}: each object is first averaged over {cells}. Their spread is no part of the test."
        if not side.states:
            yield f"{side.name} comes from another evaluator; the protocol above is ours alone."
    yield from footnotes(own, [column.declaration for column in result.differences])
    if result.other_views:
        yield (
            f"{len(result.other_views)} of the objects, such as {result.other_views[0]}, were scored on other views; "
            "--set min_vis, min_px and nv_set choose ours."
        )
    if result.variants:
        cell = own[0].cell
        tried = {override for overrides in result.variants for override in overrides}
        apart = [column.declaration for column, found in result.differences.items() if found.largest]
        for metric, guess in {metric.heading: metric.likely_variant for metric in apart}.items():
            if guess and guess not in tried and cell.dataset.variant([guess]) != cell.dataset.protocol:
                queue = command("rescore", cell.dataset.name, cell.setting, cell.method, "--set", guess)
                yield f"{metric} differs; try `{queue} && forge claim`, and compare again."
