"""The note that says why a table has `n/a` where it does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from forgebench.registry.wording import counted
from forgebench.report.table.columns import Column
from forgebench.report.table.entries import Entry


def not_applicable_notes(entry: Entry, names: Sequence[str], columns: Sequence[Column]) -> Iterator[str]:
    """Explain why a mean over the objects `names` has no value in these columns."""
    titles = defaultdict(list)
    for column in columns:
        reasons = [reason for name in names if (reason := entry.why_not(name, column))]
        reason = "; ".join(dict.fromkeys(reasons)) or "there is no view to score it on"
        if 0 < len(reasons) < len(names):
            reason += f" ({len(reasons):,} of {counted(len(names), 'object')}; the others alone are not averaged)"
        titles[reason].append(column.title())
    for reason, lacking in titles.items():
        yield f"n/a: not applicable. {entry.label} has no {', '.join(lacking)}: {reason}."
