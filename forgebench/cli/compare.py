"""`forge compare`."""

from typing import Annotated

import typer

from forgebench.cli.cells import Dataset, Setting, complete_cell, fail_if_unfinished
from forgebench.cli.common import Db, Json, Metrics, Overrides, app, open_db, print_json


@app.command()
def compare(
    dataset: Dataset,
    setting: Setting,
    a: Annotated[str, typer.Argument(metavar="A", help="A method.", autocompletion=complete_cell)],
    b: Annotated[str, typer.Argument(metavar="B", help="The method to compare it with.", autocompletion=complete_cell)],
    json: Json = False,
    metrics: Metrics = None,
    common: Annotated[
        bool, typer.Option("--common", "--partial", help="Compare unfinished cells on the objects that both have.")
    ] = False,
    over: Annotated[
        str | None,
        typer.Option("--over", metavar="TAG", help="Average each object over this tag first.  [default: seed]"),
    ] = None,
    overrides: Overrides = None,
    db: Db = None,
) -> None:
    """Test whether two methods differ, object by object. Either may be imported rows, as METHOD@EVALUATOR.

    \b
    Example: forge compare fb150 4v forge3d pixal3d
    """
    from forgebench.report.compare.build import compare_methods
    from forgebench.report.compare.formats import comparison_data, print_comparison

    with open_db(db) as registry:
        result = compare_methods(
            registry, dataset, setting, a, b, overrides or (), metrics=metrics, common=common, over=over
        )
    if json:
        print_json(comparison_data(result))
    else:
        print_comparison(result)
    fail_if_unfinished([*result.a.states, *result.b.states], overrides)
    raise typer.Exit(0 if result.status == "final" else 1)
