"""The Python API's view of a registry: the reports of the CLI, as plain records."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

from forgebench.errors import ForgeError
from forgebench.registry.db import connection as database
from forgebench.registry.state.cells import STATES, CellState, cell_state, cell_states
from forgebench.registry.state.results import object_means, view_results
from forgebench.report.export import cell_summary, object_records
from forgebench.report.table.build import build_table
from forgebench.report.table.columns import VIEW_PARTS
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
            | {f"n_{word}": len(state.by_state[word]) for word in STATES}
            for state in cell_states(self._registry, dataset, settings=settings)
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
        settings: Sequence[str] = (),
    ) -> list[Record]:
        """The rows of `forge table --csv`. A pending row's numbers are None."""
        table = build_table(
            self._registry, dataset, setting, settings,
            metrics=_joined(metrics), partial=partial, common=common, ci=ci, by=by,
        )  # fmt: skip
        return table_records(table)

    def cell(
        self, dataset: str, setting: str, method: str, *, partial: bool = False, settings: Sequence[str] = ()
    ) -> Record:
        """What `forge export` writes to summary.json. `means` is None unless the cell is final, or `partial`."""
        state = cell_state(self._registry, dataset, setting, method, settings)
        return cell_summary(self._registry, state, object_means(self._registry, state), partial=partial)

    def objects(
        self, dataset: str, setting: str, method: str, *, partial: bool = False, settings: Sequence[str] = ()
    ) -> list[Record]:
        """A record for each expected object, with its means over views and its geometry."""
        state = self._gated(dataset, setting, method, partial, settings)
        records = object_records(state, object_means(self._registry, state))
        return [_names(state) | record for record in records if not record["excluded"]]

    def views(
        self, dataset: str, setting: str, method: str, *, partial: bool = False, settings: Sequence[str] = ()
    ) -> list[Record]:
        """A record for each scored view of each expected object."""
        state = self._gated(dataset, setting, method, partial, settings)
        names, marks = _names(state), {"cell_final": state.final, "signature": state.protocol.signature}
        return [
            names | {"object": name, "part": part, "view": tag} | values | marks
            for name, results in view_results(self._registry, state, state.scored).items()
            for part in VIEW_PARTS
            for tag, values in results[part].items()
        ]

    def compare(
        self,
        dataset: str,
        setting: str,
        a: str,
        b: str,
        *,
        metrics: str | Sequence[str] = "all",
        common: bool = False,
        settings: Sequence[str] = (),
    ) -> Record:
        """What `forge compare --json` prints. `metrics` is None unless both sides are complete, or `common`."""
        # scipy takes a second to load.
        from forgebench.report.compare.build import compare_methods
        from forgebench.report.compare.formats import comparison_data

        names = _joined(metrics)
        result = compare_methods(self._registry, dataset, setting, a, b, settings, metrics=names, common=common)
        return comparison_data(result)

    def _gated(self, dataset: str, setting: str, method: str, partial: bool, settings: Sequence[str]) -> CellState:
        state = cell_state(self._registry, dataset, setting, method, settings)
        if not (state.final or partial):
            raise IncompleteCell(f"{state.cell.words} is {state.count}; finish it, or pass partial=True")
        return state


def open_registry(path: str | os.PathLike[str] | None = None) -> Results:
    """Open an existing registry: `path`, else `$FORGE_DB`, else ./forge.db."""
    return Results(database.open_registry(Path(path or os.environ.get("FORGE_DB") or "forge.db"), "read"))


def _joined(metrics: str | Sequence[str]) -> str:
    return metrics if isinstance(metrics, str) else ",".join(metrics)


def _names(state: CellState) -> Record:
    return {"dataset": state.cell.dataset.name, "setting": state.cell.setting, "method": state.cell.method}
