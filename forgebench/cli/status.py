"""`forge status`."""

from forgebench.cli.cells import AnyDataset
from forgebench.cli.common import Db, Json, Overrides, app, db_suffix, open_db, print_json, put_off_collection


@app.command()
def status(
    dataset: AnyDataset = None,
    json: Json = False,
    overrides: Overrides = None,
    db: Db = None,
) -> None:
    """Show how far each cell has come, and the command that moves it forward.

    \b
    Example: forge status fb150
    """
    put_off_collection()
    from forgebench.registry.catalog import list_datasets
    from forgebench.registry.state.cells import cell_states
    from forgebench.report.status import print_status, status_json

    with open_db(db) as registry:
        states = cell_states(registry, dataset, overrides=overrides or ())
        datasets = [each for each in list_datasets(registry) if dataset in (None, each.name)]
    if json:
        print_json(status_json(states, overrides or (), db_suffix()))
    else:
        print_status(states, overrides or (), datasets, db_suffix())
