"""Seven papers' presets give the values of their authors' code, for two files and in a registry."""

import json
import tomllib
from operator import attrgetter
from pathlib import Path

import pytest
import trimesh

from forgebench import Scorer
from tests.end_to_end.test_general import save

PRESETS = ("syncdreamer", "eschernet", "convonet", "partcrafter", "dso", "zeroshape", "meshrcnn")
PAIRS = ("backpack", "chicken")
GEOMETRY = ("--set", "metrics=geometry")
OUTSIDE = ("chicken", "convonet", "chamfer")  # It has tests of its own, below.


@pytest.fixture(scope="module")
def expected(shared):
    """Give each pair's, preset's and metric's value, and the standard deviation of one run of the authors' code."""
    given = json.loads((shared / "field/expected.json").read_text())
    more = tomllib.loads(Path(__file__).with_name("published_values.toml").read_text())
    return {pair: {preset: (given[pair] | more[pair])[preset] for preset in PRESETS} for pair in PAIRS}


def tolerance(metric, value, sd):
    return max(4 * sd, 0.005 * value if metric.startswith("chamfer") else 0.002)


@pytest.mark.parametrize("preset", PRESETS)
def test_the_authors_values(forge, shared, expected, preset):
    scored = {}
    for pair in PAIRS:
        files = shared / f"field/{pair}/pred.ply", shared / f"field/{pair}/gt.ply"
        scored[pair] = json.loads(forge("score", *files, "--protocol", preset, *GEOMETRY, "--json").out)["geometry"]
        assert scored[pair].keys() == expected[pair][preset].keys()
        for metric, theirs in expected[pair][preset].items():
            if (pair, preset, metric) != OUTSIDE:
                assert scored[pair][metric] == pytest.approx(theirs["value"], abs=tolerance(metric, **theirs)), metric

    gt, predictions = shared / "field/{obj}/gt.ply", shared / "field/{obj}/pred.ply"
    table = json.loads(forge("eval", "--gt", gt, f"method={predictions}", "--protocol", preset, "--cpu", "--json").out)
    means = {metric: sum(values[metric] for values in scored.values()) / 2 for metric in scored[PAIRS[0]]}
    assert table["rows"][0]["means"]["geometry"] == pytest.approx(means)


@pytest.fixture(scope="module")
def chicken_chamfer(shared):
    files = shared / "field/chicken/pred.ply", shared / "field/chicken/gt.ply"
    return Scorer(["metrics=chamfer"], protocol="convonet", cpu=True).score(*files).geometry["chamfer"]


@pytest.mark.xfail(strict=True, reason="0.58% from expected.json, where 0.5% is allowed; that value is a high draw")
def test_convonets_chamfer_of_the_chicken_is_the_expected_one(chicken_chamfer, expected):
    theirs = expected["chicken"]["convonet"]["chamfer"]
    assert chicken_chamfer == pytest.approx(theirs["value"], abs=tolerance("chamfer", **theirs))


def test_convonets_chamfer_of_the_chicken_is_the_authors_average(chicken_chamfer):
    """24 runs of their `eval_mesh` average 0.007030, with an sd of 0.000029 for one run."""
    assert chicken_chamfer == pytest.approx(0.007030, rel=0.005)


def test_eval_holds_a_method_that_faces_another_way_until_it_is_placed(forge, tmp_path):
    save(tmp_path / "gt/box.ply", "box")
    turned = trimesh.load(save(tmp_path / "ours/box.ply", "box"))
    turned.apply_transform(trimesh.transformations.rotation_matrix(1.5, (0, 1, 0))).export("ours/box.ply")
    evaluate = ("eval", "--gt", "gt", "ours=ours", "--protocol", "dso", "--cpu")
    assert "--place fit" in "".join(attrgetter("out", "err")(forge(*evaluate, code=1)))
    (row,) = json.loads(forge(*evaluate, "--place", "fit", "--json").out)["rows"]
    assert row["source"] == "fit" and row["means"]["geometry"]["f@0.05"] == 1


def test_partcrafter_remarks_on_a_gt_in_other_units(forge, tmp_path):
    def score(size, *options):
        files = (save(tmp_path / f"{size}/{shape}.ply", shape, size) for shape in ("ball", "box"))
        return forge("score", *files, "--protocol", "partcrafter", *options)

    theirs, in_metres = score(2), score(0.1)
    assert "note" not in theirs.err and "its GT is 0.1 units across" in in_metres.err
    mended = score(0.1, *in_metres.err.rpartition(" use ")[2].split())
    assert "note" not in mended.err and mended.out.split()[:4] == theirs.out.split()[:4]


def test_a_score_of_geometry_says_nothing_of_colour_and_keeps_a_squares_digits(forge, shared):
    files = shared / "field/backpack/pred.ply", shared / "field/backpack/gt.ply"
    result = forge("score", *files, "--protocol", "convonet", "--set", "metrics=chamfer_sq")
    assert "colour" not in result.err and result.out.split()[1].startswith("0.00122")


def test_two_open_sheets_have_no_iou_and_the_message_says_why(forge):
    trimesh.Trimesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]]).export("sheet.ply")
    result = forge("score", "sheet.ply", "sheet.ply", "--protocol", "eschernet", code=1)
    assert "chamfer" in result.out and "no test point lies inside either mesh" in result.err


def test_syncdreamer_takes_the_turned_gts_that_prepare_makes(forge, tmp_path):
    save(tmp_path / "scans/box.ply", "box", 0.1, 0.3)
    assert "forge prepare" in forge("add", "dataset", "d", "--gt", "scans", "--protocol", "syncdreamer", code=2).err
    Path("turns.json").write_text('{"box": 90}')
    forge("prepare", "scans", "--out", "gso", "--turns", "turns.json", "--res", "32", "--cpu")
    Path("ours").mkdir()
    trimesh.creation.box((0.6, 0.999, 0.3)).export("ours/box.ply")
    forge("add", "dataset", "d", "--exp", "gso/exp", "--protocol", "syncdreamer", "--set", "metrics=iou")
    forge("add", "meshes", "d", "1v", "ours", "ours", "--place", "none")
    forge("claim", "--cpu")
    assert json.loads(forge("table", "d", "1v", "--json").out)["rows"][0]["means"]["geometry"]["iou"] > 0.9
