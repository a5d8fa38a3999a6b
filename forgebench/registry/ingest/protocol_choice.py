"""Which protocol a dataset is registered under, and whether it can be."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.mesh.kinds import read_if_cloud
from forgebench.formats.mesh.read import read_shape
from forgebench.metrics.user import UserMetric
from forgebench.protocols.gt_frame import expected_extent, gt_misfit
from forgebench.protocols.loading import DEFAULTS, SHIPPED
from forgebench.protocols.protocol import Protocol, metric_words
from forgebench.registry.catalog import Cell, Dataset

_GTS_SAMPLED = 5


def choose_protocol(
    name: str,
    exp: str | None,
    asked: str | Protocol | None,
    old: Dataset | None,
    remember: bool,
    user_metrics: tuple[UserMetric, ...],
) -> Protocol:
    """Take the one asked for, else the dataset's present one, else the one it is named after, else its layout's."""
    from forgebench.formats.dataset.nerf import scene_folders

    if asked:
        chosen = asked if isinstance(asked, Protocol) else Protocol.named(asked)
    elif old:
        chosen = Protocol.restore(old.protocol.name, (), old.protocol.definition)
    elif name in SHIPPED:
        chosen = Protocol.named(name)
    else:
        chosen = Protocol.named(DEFAULTS["scenes" if exp and scene_folders(Path(exp)) else "objects"])
    chosen = replace(chosen, user_metrics=user_metrics)
    if old and old.protocol.has_scenes != chosen.has_scenes:
        raise InputError(f"{name} is registered under {old.protocol.name}, in another layout; choose a new name")
    if (
        old
        and remember
        and (old.protocol.preset.name, old.protocol.preset.shipped) == (chosen.preset.name, chosen.preset.shipped)
    ):
        return chosen.with_overrides(old.protocol.overrides)
    return chosen


def with_own_metrics(protocol: Protocol, names: Iterable[str], overrides: Iterable[str]) -> Protocol:
    """Add a study's own metrics, except those that `overrides` subtract. Scenes have no surfaces to compare."""
    subtracted = {word[1:] for word in metric_words(overrides) if word.startswith("-")}
    added = [name for name in names if protocol.metric(name).per_view or not protocol.has_scenes]
    return protocol.with_overrides([f"metrics=+{name}" for name in added if name not in subtracted])


def check_change(new: Dataset, cells: Iterable[Cell]) -> list[str]:
    """Refuse a protocol that lacks a setting in use, and note each setting whose input views it changes."""
    notes = []
    for cell in cells:
        if new.settings and cell.setting not in new.settings:
            raise InputError(
                f"{new.protocol.name} has no setting {cell.setting}, which `{cell.words}` uses; define it in the "
                "protocol's file, `forge remove` that cell, or choose a new name for the dataset"
            )
        if (before := cell.dataset.input_tags(cell.setting)) and before != (now := new.input_tags(cell.setting)):
            notes.append(
                f"{cell.setting} was {', '.join(before)} and is now {', '.join(now) or 'no view'}; "
                "replace any predictions that were made from the earlier views"
            )
    return list(dict.fromkeys(notes))


def refuse_misfit_gts(protocol: Protocol, paths: Sequence[str]) -> None:
    """Refuse at once a dataset whose sampled GTs are all of another size or place. A stray one fails when scored."""
    if expected_extent(protocol) is None:
        return
    misfits = []
    for path in paths[:: max(1, len(paths) // _GTS_SAMPLED)][:_GTS_SAMPLED]:
        with suppress(InputError):  # An unreadable GT is its own object's problem.
            vertices, _ = (read_if_cloud(path) or read_shape(path)).geometry()
            if not (misfit := gt_misfit(protocol, vertices.min(axis=0), vertices.max(axis=0))):
                return
            misfits.append(f"{path}: {misfit}")
    if misfits:
        raise InputError(misfits[0])
