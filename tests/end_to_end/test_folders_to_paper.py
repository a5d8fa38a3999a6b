"""From GT folders as downloaded and generators' outputs as written, to a paper's table, plot and figure."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.output_trees import GT, METHODS, write_trees

# `general`, with fewer and smaller views.
QUICK = """
base = "general"
metrics = ["psnr", "cd_l1", "f02"]
columns = ["psnr", "cd_l1", "f02"]
rig = { size = 96, elevations = [20], azimuths = [30, 200] }
"""
# From the best to the worst. Two are checkpoints of one method, which gives the plot its axis.
TREES = {"ours:step=2000": METHODS["sharp"], "base": METHODS["grey"], "ours:step=1000": METHODS["rough"]}


def test_three_output_trees_come_out_in_their_true_order(forge, shared, tmp_path):
    write_trees(tmp_path, shared / "scans", ["spot", "power_drill", "mustard_bottle"], failed="spot")
    Path("quick.toml").write_text(QUICK)
    evaluating = ["eval", "--gt", GT, *map("=".join, TREES.items()), "--protocol", "quick.toml", "--cpu"]
    first = forge(*evaluating, code=1)
    assert "pending 2/3" in first.out
    forge(*shlex.split(re.search(r"forge fail .*", first.err)[0])[1:])

    rows = {row["method"]: row["means"] for row in json.loads(forge(*evaluating, "--json").out)["rows"]}
    sharp, grey, rough = (rows[method] for method in TREES)
    # The noise moves no point of `sharp` by more than 0.004 √3, so only a wrong placement could cost it F-score.
    assert sharp["geometry"]["f02"] > 0.99
    assert sharp["geometry"]["f02"] > grey["geometry"]["f02"] > rough["geometry"]["f02"]
    assert sharp["geometry"]["cd_l1"] < grey["geometry"]["cd_l1"] < rough["geometry"]["cd_l1"]
    assert sharp["nv"]["psnr"] > rough["nv"]["psnr"] + 3

    latex = forge("table", "gso", "default", "--latex").out
    lines = {name: re.search(rf"^.*{name}.* & .*", latex, re.MULTILINE)[0] for name in ("2000", "base", "1000")}
    assert [line.count(r"\textbf") for line in lines.values()] == [3, 0, 0]
    assert "3 (1 failed)" in lines["1000"] and "n/a" in lines["base"]

    forge("plot", "gso", "default", "--x", "step", "--metrics", "nv_psnr,cd_l1", "--out", "curve.svg")
    assert "CD-L1" in Path("curve.svg").read_text()
    caption = forge("figure", "gso", "default", "--objects", "spot,power_drill", "--out", "grid.png", "--cpu").out
    pixels = np.asarray(Image.open("grid.png").convert("RGB"), dtype=int)
    assert "quick@" in caption and (np.ptp(pixels, axis=-1) > 40).mean() > 0.005, "the textures are drawn"
