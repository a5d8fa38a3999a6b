"""What a reader must be told beside a cell's numbers, in whatever table or comparison shows them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from forgebench.metrics.declaration import Metric
from forgebench.metrics.remarks import judges_colour, remark_of
from forgebench.registry.state.cells import CellState
from forgebench.registry.wording import counted
from forgebench.report.holds import hold_reason


def footnotes(states: Collection[CellState], metrics: Collection[Metric]) -> list[str]:
    """List the notes that these cells need when `metrics` are shown. No note appears twice."""
    return list(dict.fromkeys([*_run_notes(states), *_remark_notes(states, metrics)]))


def _run_notes(states: Iterable[CellState]) -> Iterator[str]:
    """Say what has happened to each cell's files. No note names a folder, since tables go into papers."""
    unseen = []
    for state in states:
        label, run = state.cell.label, state.cell.run
        yield from (f"{label} is held: {hold_reason(hold)}." for hold in state.holds if state.is_held_by(hold))
        if run and run.replaced:
            replaced = f"{len(run.replaced):,} of {counted(len(state.objects), 'prediction')} replaced"
            yield f"{label} mixes runs, as accepted with --top-up: {replaced}."
        if run and run.accepted_recipe:
            yield f"{label} keeps meshes of an earlier seed, checkpoint or command, as accepted with --top-up."
        unseen += [label] * bool(state.cell.absent_folders)
    if unseen:
        yield f"Folder gone or empty, so the scores stand as stored, unchecked against the files: {', '.join(unseen)}."


def _remark_notes(states: Iterable[CellState], metrics: Collection[Metric]) -> Iterator[str]:
    """Write one note for each remark, which names the methods that have it."""
    flagged: dict[str, list[str]] = defaultdict(list)
    meanings: dict[str, str] = {}
    for state in states:
        for code, names in state.flags.items():
            remark = remark_of(code, state.objects[names[0]].flags[code])
            if code == "other_frame":
                yield f"Warning: {len(names)} of {state.cell.label}'s predictions seem to be in another frame."
            elif any(map(remark.bears_on, metrics)) and not (state.is_colourless and remark.bears_on is judges_colour):
                meanings.setdefault(code, remark.meaning)
                flagged[code].append(f"{state.cell.label}, {len(names):,} of {counted(len(state.expected), 'object')}")
    for code, methods in flagged.items():
        yield f"Flagged {code} ({meanings[code]}): {'; '.join(methods)}."
