"""What keeps a cell from being final, or casts doubt on it, and the command that helps."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from forgebench.errors import InputError
from forgebench.formats.dataset.patterns import root_of
from forgebench.formats.dataset.predictions import expected_path, match_predictions
from forgebench.generators.command import require_defined
from forgebench.generators.definitions import definition_of
from forgebench.metrics.remarks import REMARKS
from forgebench.protocols.placements import FITS
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.gate import ObjectState
from forgebench.registry.wording import listing
from forgebench.report.holds import hold_reason, hold_remedies
from forgebench.report.output.text import command, set_options

RESCORE = "pending rescore"

_NAMES_SHOWN, _DETAILS_SHOWN = 5, 5
# A command names at most this many objects. More suggest an unfinished run or a wrong folder, not single failures.
_NAMES_IN_A_COMMAND = 20
_ROUTINE_FLAGS = ("grey_factor_ignored",)  # most exporters cause it, so it is left to --json
# A dead worker, an unforeseen exception or an error of the file system does not show that the file is bad.
_PASSING_CAUSE = re.compile(r"\wError\b|(?i:its worker|no such file|input.output|stale file|out of memory)")
_FITTING_PLACEMENT = re.compile(r"with --place ([\w-]+)$")


class Advice(NamedTuple):
    text: str
    remedy: str = ""  # a command that helps as things stand
    details: Sequence[str] = ()


class _Fault(Enum):
    """What a failed object is waiting for."""

    ANOTHER_TRY = auto()
    MORE_TIME = auto()
    PLACEMENT = auto()
    PREDICTION = auto()
    ANOTHER_KIND = auto()
    SOME_METRICS = auto()
    DATASET = auto()


def next_steps(state: CellState, overrides: Sequence[str] = ()) -> list[str]:
    """List the commands that would make the cell final."""
    return list(dict.fromkeys(each.remedy for each in obstacles(state, overrides) if each.remedy))


def obstacles(state: CellState, overrides: Sequence[str]) -> Iterator[Advice]:
    """Say why the cell is not final."""
    claim = command("claim", *set_options(overrides))
    if not state.expected:
        undo = command("exclude", state.cell.dataset.name, *_as_words(list(state.excluded)), "--undo")
        yield Advice("every object is excluded", undo)
    for hold in filter(state.is_held_by, state.holds):
        for index, (remedy, purpose) in enumerate(hold_remedies(state.cell, hold).items()):
            yield Advice(purpose if index else f"held: {hold_reason(hold)}; {purpose}", remedy)
    if state.missing:
        yield _missing(state)
    if state.pending:
        yield Advice(f"{len(state.pending)} pending", claim)
    if state.running:
        yield Advice(_named(state.running, "running"))
    reasons, faults = defaultdict(list), defaultdict(list)
    for name in state.stale:
        reasons[state.objects[name].detail or ""].append(name)
    for reason, names in reasons.items():
        yield Advice(_named(names, reason if reason.startswith(RESCORE) else f"stale ({reason})"), claim)
    for name in state.failed:
        faults[_fault_of(state.objects[name])].append(name)
    for fault, names in faults.items():
        yield _failed(state, overrides, fault, names)


def doubts(state: CellState, overrides: Sequence[str]) -> Iterator[Advice]:
    """Explain the flags on the cell's scores."""
    run = state.cell.run
    placement = run.placement if run else None
    can_be_placed = run and not run.pred_is_gt and not state.cell.dataset.has_scenes
    for folder in state.cell.absent_folders:
        yield Advice(f"{folder} is gone or empty; the scores of its files stand")
    for code, names in state.flags.items():
        if code in _ROUTINE_FLAGS:
            continue
        meaning = f" ({REMARKS[code].meaning})" if code in REMARKS else ""
        remedy, details = "", []
        if (code == "other_frame" and can_be_placed and placement not in ("align", *FITS)) or (
            code == "poor_fit" and placement == "align"
        ):
            remedy = f"{_adding(state)} --place fit"
        elif code == "mirrored":
            remedy = f"{_adding(state)} --place fit" + " --mirror" * (placement == "fit")
            if len(names) < len(state.expected):
                details = [f"this turns all {len(state.expected)} over, so it is for a method whose frame is mirrored:"]
        elif code == "ambiguous_pose" and placement == "align" and state.protocol.align_tiebreak != "colour":
            variant = set_options([*overrides, "align_tiebreak=colour"])
            showing = command("table", *_cell_names(state)[:2], *variant)
            remedy = command("claim", *variant)
            details = [f"colour may settle it, in a variant that `{showing}` shows after:"]
        yield Advice(f"{len(names)} flagged {code}{meaning}: {listing(names, _NAMES_SHOWN)}", remedy, details)


def _missing(state: CellState) -> Advice:
    cell, names = state.cell, state.missing
    text = _named(names, "missing")
    if _is_generated(state):
        note = "any that the method has failed on wait for `forge retry`, or for `forge fail` to count them as empty"
        return Advice(text, command("generate", *_cell_names(state)), [note] if cell.run else [])
    if cell.run is None or cell.run.pred_is_gt:
        return Advice(text, _adding(state))
    source = Path(cell.run.folders[0])
    details = _shown([f"{name}: {hint}" for name, hint in _where_expected(state, source).items()])
    if len(names) == len(state.expected):
        absent = [] if root_of(source).exists() else [f"{root_of(source)} does not exist"]
        elsewhere = "they are picked up once they are there; if they lie elsewhere, name that folder or pattern:"
        adding = command("add", "meshes", *_cell_names(state), "DIR")
        return Advice(text, adding, [*(absent or details), elsewhere])
    choice = "each is picked up once it is there; or, if the method made nothing, count that against it:"
    return Advice(text, _failing(state, names, "made no output"), [*details, choice])


def _where_expected(state: CellState, source: Path) -> dict[str, str]:
    """Say where each missing prediction should be, or name the file that seems to be meant for it."""
    hints = {}
    if not state.cell.dataset.has_scenes:
        hints = {name: f"expected {expected_path(source, name)}" for name in state.missing[: _DETAILS_SHOWN + 1]}
        with suppress(InputError):  # A folder that cannot be listed gives no further hint.
            matches = match_predictions(source, list(state.objects))
            near = {name: path for path, name in matches.unmatched.items() if name in hints}
            hints |= {name: f"{hints[name]}; is it {path}?" for name, path in near.items() if name}
            unread = ((name, path) for name, path in matches.unsupported.items() if name in hints)
            hints |= {name: f"{path} is in a format that is not read; convert it to .glb" for name, path in unread}
    return {name: state.objects[name].detail or hints.get(name) or f"expected in {source}" for name in state.missing}


def _fault_of(failed: ObjectState) -> _Fault:
    cause, artifact = failed.detail or "", failed.artifact
    is_own = bool(artifact and artifact.path and artifact.path in cause)
    is_gts = bool(failed.row.gt_path and failed.row.gt_path in cause)
    # The user's names, such as a folder called "time limit", must not pass for our words.
    for path in filter(None, [artifact and artifact.path, failed.row.gt_path]):
        cause = cause.replace(path, "").replace(str(Path(path).parent) + os.sep, "")
    if not failed.step:  # No job was ever run, since the registry could see the fault for itself.
        if is_own:
            return _Fault.PREDICTION
        return _Fault.ANOTHER_KIND if "metrics applies" in cause else _Fault.DATASET
    if "time limit" in cause:
        return _Fault.MORE_TIME
    if "forge add meshes" in cause:
        return _Fault.PLACEMENT
    if _PASSING_CAUSE.search(cause):
        return _Fault.ANOTHER_TRY
    if is_gts:
        return _Fault.DATASET
    if failed.result_ids:
        return _Fault.SOME_METRICS
    return _Fault.PREDICTION if is_own else _Fault.ANOTHER_TRY


def _failed(state: CellState, overrides: Sequence[str], fault: _Fault, names: list[str]) -> Advice:
    dataset, setting, _ = cell = _cell_names(state)
    chosen = names if len(names) < len(state.failed) and len(names) <= _NAMES_IN_A_COMMAND else []
    note, remedy = "", command("retry", *cell, *chosen)
    mend = "a mended file is scored by the next `forge claim`"
    match fault:
        case _Fault.MORE_TIME:
            note = "after this, give `forge claim` a longer --time-limit:"
        case _Fault.PLACEMENT:
            named = {match and match[1] for match in (_FITTING_PLACEMENT.search(state.causes[name]) for name in names)}
            # Another camera map helps only if it is the right one for every mesh of the cell.
            if len(named) == 1 and None not in named and not state.scored:
                remedy = f"{_adding(state)} --place {named.pop()}"
            else:
                note, remedy = "follow that, or place them by their shape:", f"{_adding(state)} --place fit"
        case _Fault.PREDICTION:
            note = f"{mend}; or, if the method made nothing better, count that against it:"
            remedy = _failing(state, names, "made an unusable output")
        case _Fault.ANOTHER_KIND:
            note = "choose metrics that apply with --set metrics=LIST, or register the method's meshes:"
            remedy = command("add", "meshes", *cell, "DIR")
        case _Fault.SOME_METRICS:
            lacking = {metric for name in names for metric in state.objects[name].lacking or ()}
            others = ",".join(metric for metric in state.protocol.metrics if metric not in lacking)
            note = f"{mend}; until then, the other metrics make a table:"
            remedy = command("table", dataset, setting, "--metrics", others, *set_options(overrides))
        case _Fault.DATASET if len(names) < len(state.expected) and len(names) <= _NAMES_IN_A_COMMAND:
            note = f"{mend}; or leave the object out for every method:"
            remedy = command("exclude", dataset, *names, "--reason", "its GT or views cannot be used")
        case _Fault.DATASET:
            remedy = command("check", dataset, *set_options(overrides))
    causes = _shown([f"{name}: {state.objects[name].detail}" for name in names])
    return Advice(f"{len(names)} failed", remedy, [*causes, *filter(None, [note])])


def _is_generated(state: CellState) -> bool:
    cell = state.cell
    if cell.run and (cell.run.driver or any(each.artifact for each in state.objects.values())):
        return cell.run.driver is not None
    try:
        require_defined(definition_of(cell))
    except InputError:
        return False
    return bool(cell.dataset.settings)  # With no input photos, there is nothing to generate from.


def _adding(state: CellState) -> str:
    run = state.cell.run
    source = "DIR" if run is None else "--pred-is-gt" if run.pred_is_gt else run.folders[0]
    return command("add", "meshes", *_cell_names(state), source)


def _failing(state: CellState, names: Sequence[str], reason: str) -> str:
    return command("fail", *_cell_names(state), *_as_words(names), "--reason", reason)


def _cell_names(state: CellState) -> tuple[str, str, str]:
    return state.cell.dataset.name, state.cell.setting, state.cell.method


def _as_words(names: Sequence[str]) -> Sequence[str]:
    return names if len(names) <= _NAMES_IN_A_COMMAND else ["OBJECT..."]


def _named(names: Sequence[str], what: str) -> str:
    return f"{len(names)} {what}: {listing(names, _NAMES_SHOWN)}"


def _shown(details: list[str]) -> list[str]:
    more = [f"and {len(details) - _DETAILS_SHOWN} more, listed by `forge status --json`"]
    return details[:_DETAILS_SHOWN] + more * (len(details) > _DETAILS_SHOWN)
