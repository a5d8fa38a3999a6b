"""`forge doctor`."""

from dataclasses import asdict

import typer

from forgebench.cli.common import Cpu, Db, Gpu, Json, Overrides, app, print_json, registry_path

_INDENT = 19


@app.command()
def doctor(gpu: Gpu = None, cpu: Cpu = False, overrides: Overrides = None, json: Json = False, db: Db = None) -> None:
    """Check that this machine can score: the registry's disk, driver, torch, device, kernels and weights.

    It downloads missing weights, and scores a sample. On a GPU, it compares the scores with the CPU's. Exits 1 if
    scoring would fail.

    \b
    Example: forge doctor --gpu 0
    """
    from forgebench.report.output.text import plain
    from forgebench.workflows.doctor.diagnosis import Health
    from forgebench.workflows.doctor.run import diagnose

    found = []
    for each in diagnose(registry_path(db), overrides or (), gpu, cpu):
        found.append(each)
        if not json:
            print(f"{each.check:<10}{each.health}".ljust(_INDENT), end="")
            print(*map(plain, each.detail.splitlines()), sep="\n" + " " * _INDENT, flush=True)
    ready = all(each.health is not Health.ERROR for each in found)
    if json:
        print_json({"ready": ready, "checks": [asdict(each) for each in found]})
    else:
        print("\nready to score" if ready else "\nscoring would fail: mend the errors above")
    if not ready:
        raise typer.Exit(1)
