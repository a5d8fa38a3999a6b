"""`forge check`."""

from pathlib import Path
from typing import Annotated

import typer

from forgebench.cli.cells import Dataset
from forgebench.cli.common import Cpu, Db, Force, Gpu, Json, Overrides, app, print_json, registry_path, say


@app.command()
def check(
    dataset: Dataset,
    out: Annotated[Path | None, typer.Option(help="Write the faulty objects here, as an exclusion list.")] = None,
    published: Annotated[
        bool, typer.Option("--published", help="Also score the GT ceiling, and print it beside the published one.")
    ] = False,
    force: Force = False,
    overrides: Overrides = None,
    gpu: Gpu = None,
    cpu: Cpu = False,
    json: Json = False,
    db: Db = None,
) -> None:
    """Find missing files, broken cameras and GT meshes that disagree with the photos.

    Exits 1 if an object that is not excluded has a fault. What it prints is a list that --exclude accepts.

    \b
    Example: forge check omni300 --out bad_frames.txt
    """
    from forgebench.formats.outputs import OutputFile
    from forgebench.report.output.text import command
    from forgebench.workflows.check.run import check_dataset, is_exclusion_list

    if out:
        OutputFile(out, force, is_exclusion_list).check()
    report = check_dataset(registry_path(db), dataset, overrides or (), published, gpu, cpu, say)
    if json:
        print_json(report.as_json())
    else:
        print(report.text().rstrip())
    if out:
        OutputFile(out, force, report.supersedes).write(report.exclusion_list())
    if report.unexcluded:
        where = ["--db", registry_path(db)] if registry_path(db) != Path("forge.db") else []
        save = "" if out else "save this list with `--out faulty.txt`, then "
        exclude = command("exclude", dataset, "--file", out or "faulty.txt", *where)
        say(f"Mend these objects, or {save}leave them out of every method's means with: {exclude}")
    raise typer.Exit(0 if report.passed else 1)
