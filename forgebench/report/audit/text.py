"""An audit, printed in a terminal."""

from forgebench.metrics.catalogue import find_metric
from forgebench.metrics.declaration import Metric
from forgebench.metrics.ssim import SSIM
from forgebench.registry.wording import counted
from forgebench.report.audit.findings import Audit, Choices, Gap, difference
from forgebench.report.audit.waterfall import waterfall_lines
from forgebench.report.output.grids import print_grid, print_lines, text_grid
from forgebench.report.output.text import console

_OTHERS_SHOWN = 3
_NO_RANKING = "There is no ranking to change: that takes two methods with every object in place."


def print_audit(audit: Audit) -> None:
    if audit.gap:
        (_print_geometry_presets if audit.of_geometry else _print_presets)(audit.gap)
        _print_gap(audit.gap)
    if audit.choices:
        (_print_order if audit.of_geometry else _print_choices)(audit.choices)
    print_lines(*audit.notes)


def _print_table(names: list[str], numbers: list[str], rows: list[list[str]]) -> None:
    print_grid(text_grid(names + numbers, rows, range(len(names), len(names + numbers)), len(names)))
    print_lines("")


def _spelled(values: dict[str, float], metrics: list[Metric], sign: str = "") -> list[str]:
    return [metric.spell(values[metric.name], sign) if metric.name in values else "n/a" for metric in metrics]


def _shown_metrics(gap: Gap) -> list[Metric]:
    return list(map(find_metric, gap.start.values)) if gap.metric.per_view else [gap.metric]


def _naming_columns(gap: Gap) -> list[str]:
    return ["preset", *(name for name in ("split", "prediction") if len({getattr(r, name) for r in gap.presets}) > 1)]


def _print_presets(gap: Gap) -> None:
    metrics, names = _shown_metrics(gap), _naming_columns(gap)
    rows = [[getattr(row, name) for name in names] + _spelled(row.values, metrics) for row in gap.presets]
    _print_table(names, [metric.heading for metric in metrics], rows)


def _print_geometry_presets(gap: Gap) -> None:
    """Presets share few metrics, so each row names its others. Of a family such as F-scores, it shows one."""
    names, rows = _naming_columns(gap), []
    for row in gap.presets:
        others: dict[str, str] = {}
        for name, value in row.values.items():
            if name != gap.metric.name:
                metric = row.protocol.metric(name)
                text = f"{metric.heading} {metric.spell(value)}" + "%" * (metric.high == 100)
                others.setdefault(metric.heading.partition("@")[0], text)
        listed = ", ".join(list(others.values())[:_OTHERS_SHOWN])
        rows.append([*(getattr(row, name) for name in names), *_spelled(row.values, [gap.metric]), listed])
    headings = [*names, gap.metric.heading, *["among its other metrics"] * any(row[-1] for row in rows)]
    print_grid(text_grid(headings, rows, [len(names)], len(names)))
    print_lines("")


def _times(factor: float | None) -> str:
    return "" if factor is None else f"×{factor:,.0f}" if factor >= 100 else f"×{factor:#.3g}"


def _print_gap(gap: Gap) -> None:
    metrics, spell, unit = _shown_metrics(gap), gap.metric.spell, gap.unit
    for word, side in (("From", gap.start), ("To", gap.end)):
        shown = metrics if not gap.metric.per_view else map(find_metric, side.values)
        scores = ", ".join(f"{metric.heading} {metric.spell(side.values[metric.name])}" for metric in shown)
        count = counted(side.count, "view" if gap.metric.per_view else "object")
        print_lines(f"{word + ':':5} {scores} for {side.prediction} on {count} ({side.protocol.signature})")
    print_lines("")
    if not gap.axes:
        what = "conventions" if gap.metric.per_view else "protocols"
        in_what = "" if gap.metric.per_view else f" in any option of {gap.metric.heading}"
        print_lines(f"The two sides do not differ{in_what}. Name the {what} to compare with --from and --to.", "")
        return
    headings = [f"Shapley{unit}", *(f"{metric.heading} alone" for metric in metrics)]
    rows = [
        [axis.name, axis.before, axis.after, spell(axis.shapley, "+"), *_spelled(axis.alone, metrics, "+")]
        for axis in gap.axes
    ]
    rows.append(["gap", "", "", spell(gap.total, "+"), *[""] * len(metrics)])
    if gap.axes[0].factor is not None:
        headings.append("factor")
        for row, factor in zip(rows, [*(axis.factor for axis in gap.axes), gap.ratio], strict=True):
            row.append(_times(factor))
    _print_table(["axis", "from", "to"], headings, rows)
    terminal = console()
    for line in waterfall_lines(gap, terminal.width):
        terminal.print(line, soft_wrap=True)
    print_lines("")
    if gap.real:
        total, convention, real, first, second = (
            spell(value, "+") for value in (gap.total, gap.convention, gap.axes[-1].shapley, *gap.real)
        )
        print_lines(
            f"Of the reported gap of {total}{unit}, {convention} is convention and {real} is real difference.",
            f"Scored alike, {gap.end.prediction} against {gap.start.prediction} is {first}{unit} under "
            f"{gap.start.label} and {second}{unit} under {gap.end.label}.",
        )
        if gap.real[0] * gap.real[1] < 0:
            print_lines("The convention decides which is better, so that real difference is only the mean of the two.")
        print_lines("")


def _print_order(choices: Choices) -> None:
    """Print each method's mean under every preset, and the presets that put them in another order."""
    (column,), methods = choices.columns, list(choices.baseline)
    means = {choices.baseline_label: choices.baseline, **choices.varied}
    rows = [[label, *(column.spell(row[method][column]) for method in methods)] for label, row in means.items()]
    _print_table([f"{column.headed()} under"], methods, rows)
    if len(choices.ranked) < 2:
        print_lines(_NO_RANKING, "")
        return
    changed = [label for label in choices.varied if choices.reordered(label)]
    verdict = "CHANGES the ranking" if changed else "changes no ranking"
    print_lines(f"The choice of protocol {verdict}. Best first:")
    for label in (None, *changed):
        print_lines(f"  {label or choices.baseline_label}: {', '.join(choices.ranking(column, label))}")
    print_lines("")


def _print_choices(choices: Choices) -> None:
    columns, rows = choices.columns, []
    for method, values in choices.baseline.items():
        rows.append([method, choices.baseline_label, *(column.spell(values[column]) for column in columns)])
        for choice, varied in choices.varied.items():
            changes = (column.spell(difference(varied[method][column], values[column]), "+") for column in columns)
            rows.append(["", choice, *changes])
    _print_table(["method", "choice changed"], [column.title() for column in columns], rows)
    for choice, overrides in choices.changes.items():
        reordered = choices.reordered(choice)
        verdict = "CHANGES the ranking" if reordered else "changes no ranking"
        if choice == "ssim_border" and all(column.metric != SSIM.name for column in columns):
            verdict = "not tested, since SSIM is left out"
        print_lines(f"{choice} ({overrides})" + (f": {verdict}" if len(choices.ranked) > 1 else ""))
        for column in reordered:
            before, after = (", ".join(choices.ranking(column, state)) for state in (None, choice))
            print_lines(f"  {column.title()}: {before} becomes {after}")
    if len(choices.ranked) < 2:
        print_lines(_NO_RANKING)
    print_lines("")
