"""The Python API's view of a registry: the reports of the CLI, as plain records."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeAlias

from forgebench.errors import ForgeError
from forgebench.registry.db import connection as database
from forgebench.registry.db.location import usual_path
from forgebench.registry.state.cells import CellState, cell_state, cell_states
from forgebench.registry.state.gate import ObjectState
from forgebench.registry.state.means import Means, means
from forgebench.registry.state.results import object_means, view_results
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.registry.state.views import job_views
from forgebench.registry.tags import as_number
from forgebench.report.export import cell_status, cell_summary, object_records
from forgebench.report.table.build import build_table
from forgebench.report.table.columns import VIEW_PARTS, cell_columns
from forgebench.report.table.formats import table_records

Record: TypeAlias = dict[str, Any]


class IncompleteCell(ForgeError):
    """Rows of a cell that is not final were asked for without `partial=True`."""

    exit_code = 1


class Results:
    """An open registry. Each call looks at it afresh; `settings` are the `KEY=VALUE` strings of `--set`."""

    def __init__(self, registry: database.Registry) -> None:
        self._registry = registry

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._registry.close()

    def status(self, dataset: str | None = None, *, settings: Sequence[str] = ()) -> list[Record]:
        """A record for each cell: whether it is final, and how many objects are in each state."""
        return [
            _names(state)
            | {"final": state.final, "n_expected": len(state.expected), "n_excluded": len(state.excluded)}
            | {f"n_{word}": len(state.by_state[word]) for word in ObjectStatus}
            for state in cell_states(self._registry, dataset, overrides=settings)
        ]

    def table(
        self,
        dataset: str,
        setting: str,
        *,
        metrics: str | Sequence[str] = "all",
        partial: bool = False,
        common: bool = False,
        ci: bool = False,
        by: str | Path | None = None,
        methods: str | Sequence[str] | None = None,
        over: str | Sequence[str] | None = None,
        include_excluded: bool = False,
        settings: Sequence[str] = (),
    ) -> list[Record]:
        """The rows of `forge table --csv`. A pending row's numbers are None."""
        table = build_table(
            self._registry, dataset, setting, settings,
            metrics=_joined(metrics), partial=partial, common=common, ci=ci, by=by, include_excluded=include_excluded,
            methods=_joined(methods) if methods else None, over=_joined(over) if over else None,
        )  # fmt: skip
        return table_records(table)

    def cell(
        self, dataset: str, setting: str, method: str, *, partial: bool = False, settings: Sequence[str] = ()
    ) -> Record:
        """What `forge export` writes to summary.json. `means` is None unless the cell is final, or `partial`."""
        state = cell_state(self._registry, dataset, setting, method, settings)
        return cell_summary(self._registry, state, object_means(self._registry, state), partial=partial)

    def cells(
        self,
        dataset: str | None = None,
        setting: str | None = None,
        method: str | None = None,
        *,
        partial: bool = False,
        settings: Sequence[str] = (),
    ) -> list[Record]:
        """A record of means for each cell that matches. They are None unless the cell is final, or `partial`."""
        records = []
        for state in cell_states(self._registry, dataset, setting, method, settings):
            status = cell_status(state, partial)
            averages = Means() if status == "pending" else means(object_means(self._registry, state), state.scored)
            counts = {"n_scored": len(state.scored), "n_expected": len(state.expected)}
            values = {column.key: column.of(averages) for column in cell_columns(state)}
            marks = {"n_declared_failures": len(state.failures)} | _marks(state)
            records.append(_names(state) | {"status": status} | counts | values | marks)
        return records

    def objects(
        self,
        dataset: str | None = None,
        setting: str | None = None,
        method: str | None = None,
        *,
        partial: bool = False,
        settings: Sequence[str] = (),
    ) -> list[Record]:
        """A record for each expected object of each cell that matches: its means, geometry, files and transform."""
        return [
            _names(state) | record | _files(state, state.objects[record["object"]])
            for state in self._gated(dataset, setting, method, partial, settings)
            for record in object_records(state, object_means(self._registry, state))
            if not record["excluded"]
        ]

    def views(
        self,
        dataset: str | None = None,
        setting: str | None = None,
        method: str | None = None,
        *,
        partial: bool = False,
        settings: Sequence[str] = (),
    ) -> list[Record]:
        """A record for each scored view of each expected object, in each cell that matches."""
        states = self._gated(dataset, setting, method, partial, settings)
        with self._registry.reading() as db:
            ids = {view.id for state in states for each in state.objects.values() for view in each.views}
            photos = {key: view.photo.path for key, view in job_views(db, ids).items() if view.photo}
        records = []
        for state in states:
            names, marks = _names(state), _marks(state)
            for name, results in view_results(self._registry, state, state.scored).items():
                paths = {view.tag: photos.get(view.id) for view in state.objects[name].views}
                records += [
                    {
                        **names,
                        "object": name,
                        "part": part,
                        "view": tag,
                        **values,
                        **marks,
                        "photo_path": paths.get(tag),
                    }
                    for part in VIEW_PARTS
                    for tag, values in results[part].items()
                ]
        return records

    def compare(
        self,
        dataset: str,
        setting: str,
        a: str,
        b: str,
        *,
        metrics: str | Sequence[str] = "all",
        common: bool = False,
        over: str | Sequence[str] | None = None,
        settings: Sequence[str] = (),
    ) -> Record:
        """What `forge compare --json` prints. `metrics` is None unless both sides are complete, or `common`."""
        # scipy takes a second to load.
        from forgebench.report.compare.build import compare_methods
        from forgebench.report.compare.formats import comparison_data

        result = compare_methods(
            self._registry, dataset, setting, a, b, settings,
            metrics=_joined(metrics), common=common, over=_joined(over) if over else None,
        )  # fmt: skip
        return comparison_data(result)

    def _gated(
        self, dataset: str | None, setting: str | None, method: str | None, partial: bool, settings: Sequence[str]
    ) -> list[CellState]:
        states = cell_states(self._registry, dataset, setting, method, settings)
        for state in states:
            if not (state.final or partial):
                raise IncompleteCell(f"{state.cell.words} is {state.count}; finish it, or pass partial=True")
        return states


def open_registry(path: str | os.PathLike[str] | None = None) -> Results:
    """Open an existing registry: `path`, else `$FORGE_DB`, else ./forge.db."""
    return Results(database.open_registry(Path(path or usual_path()), "read"))


def _joined(words: str | Sequence[str]) -> str:
    return words if isinstance(words, str) else ",".join(words)


def _names(state: CellState) -> Record:
    cell = state.cell
    tags = {f"tag_{key}": _typed(value) for key, value in cell.name.tags.items()}
    names = {"dataset": cell.dataset.name, "setting": cell.setting, "method": cell.method}
    return names | {"base_method": cell.name.base} | tags


def _typed(value: str) -> int | float | str:
    """Give a tag that is a number as one, so that steps sort and plot in order."""
    with suppress(ValueError):
        return int(value)
    return value if (number := as_number(value)) is None else number


def _marks(state: CellState) -> Record:
    return {"cell_final": state.final, "signature": state.protocol.signature}


def _files(state: CellState, each: ObjectState) -> Record:
    """The transform takes the prediction into the frame of the GT's file. It is None until that is known."""
    artifact, run = None if each.failure else each.artifact, state.cell.run
    transform = json.loads(each.transform) if each.transform else None
    if artifact and artifact.kind != "images" and run and run.placement == "none":
        transform = [[float(row == column) for column in range(4)] for row in range(4)]
    return {
        "prediction_path": artifact and artifact.path,
        "prediction_sha256": artifact and artifact.sha256,
        "gt_path": each.row.gt_path,
        "gt_sha256": each.row.gt_sha256,
        "placement": run and run.placement,
        "transform": transform,
    }
