"""What to say of a held cell, and the commands that release it."""

from forgebench.registry.catalog import Cell
from forgebench.registry.state.holds import Hold, HoldCause
from forgebench.registry.wording import counted, listing
from forgebench.report.output.text import command

_NAMES_SHOWN = 5


def hold_reason(hold: Hold) -> str:
    count, names = counted(len(hold.objects), "object"), listing(hold.objects, _NAMES_SHOWN)
    match hold.cause:
        case HoldCause.MIXED:
            return f"mixed: a rerun has overwritten some predictions, but not those of {count} ({names})"
        case HoldCause.IS_GT:
            return f"the prediction is a copy of the GT file for {count} ({names})"
        case HoldCause.NO_PLACEMENT:
            return f"no placement was stated, and a fit is far better on most of the objects tried ({names})"
    return hold.detail or hold.cause


def hold_remedies(cell: Cell, hold: Hold) -> dict[str, str]:
    """Map each command that releases the hold to when it is the right one. The likeliest comes first."""
    assert cell.run
    names = (cell.dataset.name, cell.setting, cell.method)
    adding = command("add", "meshes", *names, *cell.run.folders[:1])
    match hold.cause:
        case HoldCause.MIXED:
            return {f"{adding} --top-up": "finish the rerun, or accept the mix"}
        case HoldCause.IS_GT:
            ceiling = command("add", "meshes", *names, "--pred-is-gt")
            return {ceiling: "replace them with the method's own outputs, or ask for the GT ceiling"}
        case HoldCause.NO_PLACEMENT:
            return {f"{adding} --place fit": "place them", f"{adding} --place none": "or score them where they lie"}
        case HoldCause.OTHER_RECIPE:
            generating = command("generate", *names)
            return {f"{generating} --all": "make them again", f"{generating} --top-up": "or keep them as they are"}
        case HoldCause.EDITED_LIST:
            return {command("add", "dataset", cell.dataset.name): "restore or mend the file, or accept this"}
    return {adding: "mend the folder; this then confirms it"}
