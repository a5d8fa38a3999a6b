"""An audit, printed in a terminal."""

from forgebench.metrics.catalogue import find_metric
from forgebench.metrics.psnr import PSNR
from forgebench.report.audit.findings import Audit, Choices, Gap, difference
from forgebench.report.audit.waterfall import waterfall_lines
from forgebench.report.output.grids import print_grid, print_lines, text_grid
from forgebench.report.output.text import console


def print_audit(audit: Audit) -> None:
    if audit.gap:
        _print_presets(audit.gap)
        _print_gap(audit.gap)
    if audit.choices:
        _print_choices(audit.choices)
    print_lines(*audit.notes)


def _print_table(names: list[str], numbers: list[str], rows: list[list[str]]) -> None:
    print_grid(text_grid(names + numbers, rows, range(len(names), len(names + numbers)), len(names)))
    print_lines("")


def _spelled(values: dict[str, float], metrics: list[str], sign: str = "") -> list[str]:
    return [find_metric(metric).spell(values[metric], sign) if metric in values else "n/a" for metric in metrics]


def _print_presets(gap: Gap) -> None:
    metrics = list(gap.start.values)
    names = ["preset", *(name for name in ("split", "prediction") if len({getattr(r, name) for r in gap.presets}) > 1)]
    rows = [[getattr(row, name) for name in names] + _spelled(row.values, metrics) for row in gap.presets]
    _print_table(names, [find_metric(metric).heading for metric in metrics], rows)


def _print_gap(gap: Gap) -> None:
    for word, side in (("From", gap.start), ("To", gap.end)):
        scores = ", ".join(
            f"{find_metric(metric).heading} {find_metric(metric).spell(value)}" for metric, value in side.values.items()
        )
        print_lines(
            f"{word + ':':5} {scores} for {side.prediction} on {side.n_views:,} views ({side.protocol.signature})"
        )
    print_lines("")
    if not gap.axes:
        print_lines("The two sides do not differ. Name the conventions to compare with --from and --to.", "")
        return
    metrics = list(gap.start.values)
    headings = ["Shapley dB", *(f"{find_metric(metric).heading} alone" for metric in metrics)]
    rows = [
        [axis.name, axis.before, axis.after, PSNR.spell(axis.shapley, "+"), *_spelled(axis.alone, metrics, "+")]
        for axis in gap.axes
    ]
    rows.append(["gap", "", "", PSNR.spell(gap.total, "+"), *[""] * len(metrics)])
    _print_table(["axis", "from", "to"], headings, rows)
    terminal = console()
    for line in waterfall_lines(gap, terminal.width):
        terminal.print(line, soft_wrap=True)
    print_lines("")
    if gap.real:
        total, convention, real, first, second = (
            PSNR.spell(value, "+") for value in (gap.total, gap.convention, gap.axes[-1].shapley, *gap.real)
        )
        print_lines(
            f"Of the reported gap of {total} dB, {convention} is convention and {real} is real difference.",
            f"Scored alike, {gap.end.prediction} against {gap.start.prediction} is {first} dB under {gap.start.label} "
            f"and {second} dB under {gap.end.label}.",
        )
        if gap.real[0] * gap.real[1] < 0:
            print_lines("The convention decides which is better, so that real difference is only the mean of the two.")
        print_lines("")


def _print_choices(choices: Choices) -> None:
    columns, rows = choices.columns, []
    for method, values in choices.baseline.items():
        rows.append([method, "as scored", *(column.spell(values[column]) for column in columns)])
        for choice, varied in choices.varied.items():
            changes = (column.spell(difference(varied[method][column], values[column]), "+") for column in columns)
            rows.append(["", choice, *changes])
    _print_table(["method", "choice changed"], [column.title() for column in columns], rows)
    for choice, settings in choices.changes.items():
        reordered = choices.reordered(choice)
        verdict = "CHANGES the ranking" if reordered else "changes no ranking"
        if choice == "ssim_border" and all(column.metric != "ssim" for column in columns):
            verdict = "not tested, since SSIM is left out"
        print_lines(f"{choice} ({settings})" + (f": {verdict}" if len(choices.ranked) > 1 else ""))
        for column in reordered:
            before, after = (", ".join(choices.ranking(column, state)) for state in (None, choice))
            print_lines(f"  {column.title()}: {before} becomes {after}")
    if len(choices.ranked) < 2:
        print_lines("There is no ranking to change: that takes two methods with every object in place.")
    print_lines("")
