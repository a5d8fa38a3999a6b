"""The architecture page's examples: a metric is one new file, and a protocol is one TOML file."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trimesh

import forgebench

PACKAGE = Path(forgebench.__file__).parent
PAGE = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")


def test_two_new_files_reach_a_table(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "forgebench")
    examples = re.findall(r"This is `(\S+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) == 2
    for name, text in examples:
        (copy / name).write_text(text)
    for folder, radius in (("gt", 1.0), ("ours", 1.1)):
        (tmp_path / folder).mkdir()
        trimesh.creation.icosphere(4, radius).export(tmp_path / folder / "ball.glb")

    words = ["eval", "--gt", "gt", "ours=ours", "--protocol", "ring4", "--place", "none", "--cpu", "--json"]
    environment = {name: value for name, value in os.environ.items() if name != "FORGE_DB"}
    output = subprocess.check_output([sys.executable, "-m", "forgebench", *words], cwd=tmp_path, env=environment)

    table = json.loads(output)
    assert table["signature"].startswith("ring4 ")
    # In the GT's unit box, the two spheres' radii are 0.5 and 0.55.
    assert table["rows"][0]["means"]["geometry"]["median_distance"] == pytest.approx(0.05, abs=5e-4)


def test_every_path_that_it_names_exists():
    paths = set(re.findall(r"`([\w/]+(?:/|\.py|\.toml))`", PAGE)) - set(re.findall(r"This is `(\S+)`", PAGE))
    assert len(paths) > 20
    assert [path for path in paths if not (PACKAGE / path).exists() and not (PACKAGE.parent / path).exists()] == []
