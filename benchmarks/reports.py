"""Time the reports on a registry of the FORGE3D paper's size: 7,200 object scorings.

    python benchmarks/reports.py [--scale 1]

The meshes are not real, so `report` draws no pictures here.
"""

import argparse
import tempfile
from pathlib import Path

from registry_scale import seconds, synthetic_registry


def measure(root, scale):
    forge, cell = ("-m", "forgebench", "--db", synthetic_registry(root, scale)), ("toys300", "4v")
    baseline = seconds("-c", "import sqlmodel, typer, rich.table", repeats=5)
    print(f"{'import baseline':24} {baseline:6.2f} s")
    commands = {
        "table": ("table", *cell),
        "table --ci": ("table", *cell, "--ci"),
        "export": ("export", *cell, "cupid", "--out", root / "export"),
        "show": ("show", *cell, "toys300_00000"),
        "compare": ("compare", *cell, "cupid", "pixal3d"),
        "report, five tables": ("report", "--out", root / "site", "--pictures", 0),
    }
    for label, command in commands.items():
        took = seconds(*forge, *command, repeats=1 if command[0] == "report" else 5)
        print(f"{label:24} {took:6.2f} s  {took / baseline:5.1f}× the baseline")
    sizes = [path.stat().st_size for path in (root / "site").rglob("*.html")]
    print(f"{len(sizes):,} pages, {sum(sizes) / 1e6:.0f} MB in all, the largest {max(sizes) / 1e3:.0f} kB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1)
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), parser.parse_args().scale)
