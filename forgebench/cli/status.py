"""`forge status`."""

import json
from typing import Annotated

import typer

from forgebench.cli.common import Db, Json, Settings, app, registry_path


@app.command()
def status(
    dataset: Annotated[str | None, typer.Argument(metavar="[DATASET]")] = None,
    as_json: Json = False,
    settings: Settings = None,
    db: Db = None,
) -> None:
    """Show how far each cell has come, and the command that moves it forward.

    Example: forge status fb150
    """
    from forgebench.registry.catalog import list_datasets
    from forgebench.registry.cells import cell_states
    from forgebench.registry.database import open_registry
    from forgebench.report.status import print_status, status_json

    with open_registry(registry_path(db)) as registry:
        states = cell_states(registry, dataset, settings=settings or ())
        datasets = [each for each in list_datasets(registry) if dataset in (None, each.name)]
    if as_json:
        print(json.dumps(status_json(states, settings or ()), indent=1))
    else:
        print_status(states, settings or (), datasets)
