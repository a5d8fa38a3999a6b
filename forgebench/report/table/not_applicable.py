"""The note that says why a table has `n/a` where it does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from forgebench.registry.catalog import counted
from forgebench.registry.state.cells import CellState
from forgebench.report.table.columns import Column


def not_applicable_notes(state: CellState, names: Sequence[str], columns: Sequence[Column]) -> Iterator[str]:
    """Explain why a mean over the objects `names` has no value in these columns."""
    titles = defaultdict(list)
    for column in columns:
        reasons = [reason for name in names if (reason := state.why_not(name, column.declaration, column.part))]
        reason = "; ".join(dict.fromkeys(reasons)) or "there is no view to score it on"
        if 0 < len(reasons) < len(names):
            reason += f" ({len(reasons):,} of {counted(len(names), 'object')}; the others alone are not averaged)"
        titles[reason].append(column.title())
    for reason, lacking in titles.items():
        yield f"n/a: not applicable. {state.cell.label} has no {', '.join(lacking)}: {reason}."
