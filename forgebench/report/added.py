"""What `forge add` says it did."""

from typing import TYPE_CHECKING

from forgebench.registry.wording import counted, excluded_note
from forgebench.report.output.text import command, plain

if TYPE_CHECKING:
    from forgebench.registry.ingest.datasets import AddedDataset
    from forgebench.registry.ingest.runs import AddedMeshes

_PROBLEMS_SHOWN = 20


def dataset_line(added: "AddedDataset") -> str:
    summary, dataset = added.summary, added.dataset
    excluded = excluded_note(summary.n_excluded)
    return (
        f"{dataset.name}: {counted(summary.n_objects - summary.n_excluded, 'object')}{excluded}, "
        f"{counted(summary.n_nv_views, 'NV view')}; {dataset.protocol.signature}; fingerprint {summary.fingerprint}"
    )


def cell_line(added: "AddedMeshes") -> str:
    cell, objects = added.cell, counted(added.n_objects, "object")
    supplied = f"{cell.dataset.name} {cell.setting} {cell.method}: {added.n_supplied:,} of {objects}"
    return f"{supplied}, {added.n_changed:,} new or changed; placement: {cell.source}" if cell.run else supplied


def warning(added: "AddedDataset") -> str:
    name, problems = added.dataset.name, list(added.problems.items())
    lines = [f"  {plain(f'{obj}: {cause}')}" for obj, cause in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"  and {len(problems) - _PROBLEMS_SHOWN:,} more; `{command('check', name)}` lists them all")
    return "\n".join(
        [
            f"{name} is registered, but {len(problems):,} of its objects cannot be scored, so no cell can be final:",
            *lines,
            f"Mend the files, or run `{command('exclude', name, problems[0][0])} --reason TEXT`.",
        ]
    )
