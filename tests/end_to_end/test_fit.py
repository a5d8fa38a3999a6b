"""`--place fit` as a user types it, on the files of ../shared/real-cases that need it."""

import json
import shutil

import pytest

from forgebench.errors import InputError
from forgebench.workflows.score import Scorer

SMALL_RIG = 'base = "general"\nmetrics = ["psnr", "f02"]\n[rig]\nelevations = [20]\nazimuths = [30, 150, 270]\n'


@pytest.fixture
def protocol(tmp_path):
    (path := tmp_path / "small.toml").write_text(SMALL_RIG)
    return path


@pytest.fixture
def score(shared, forge, protocol):
    def run(file, gt, *options):
        files = shared / "real-cases" / file, shared / "real-cases" / gt
        return json.loads(forge("score", *files, "--protocol", protocol, "--json", *options).out)

    return run


def test_a_floater_misleads_align_which_says_so_and_not_fit(score):
    fitted, aligned = (score("floater.glb", "floater.ref.glb", "--place", place) for place in ("fit", "align"))
    assert fitted["geometry"]["f02"] > 0.95 and fitted["flags"] == {}
    assert fitted["geometry"]["f02"] < 1  # the speck is still scored
    assert aligned["geometry"]["f02"] < 0.5 and "poor_fit" in aligned["flags"]


def test_a_mirror_image_is_flagged_and_mirror_mends_it(score):
    assert "mirrored" in score("mirrored.obj", "mirrored.ref.glb", "--place", "fit")["flags"]
    mended = score("mirrored.obj", "mirrored.ref.glb", "--place", "fit", "--mirror")
    assert mended["geometry"]["f02"] > 0.95 and mended["nv"]["psnr"] > 30 and mended["flags"] == {}


def test_turned_splats_score_as_their_twin(score):
    twin = score("turned_splat.ref.ply", "turned_splat.gt.glb")["nv"]["psnr"]
    assert score("turned_splat.ply", "turned_splat.gt.glb", "--place", "fit")["nv"]["psnr"] == pytest.approx(
        twin, abs=1
    )


@pytest.mark.parametrize("place", ["none", "align"])
def test_only_a_fit_mirrors(protocol, place):
    with pytest.raises(InputError, match="--mirror needs --place fit"):
        Scorer(protocol=protocol).score("a.glb", "b.glb", place, mirror=True)


def test_a_cell_is_flagged_and_then_mirrored_by_the_command_or_a_study(shared, forge, protocol, tmp_path):
    for folder, file, name in (("gt", "mirrored.ref.glb", "toy.glb"), ("out", "mirrored.obj", "toy.obj")):
        (tmp_path / folder).mkdir()
        shutil.copy(shared / "real-cases" / file, tmp_path / folder / name)
    forge("add", "dataset", "toys", "--gt", tmp_path / "gt/{obj}.glb", "--protocol", protocol)
    forge("add", "meshes", "toys", "1v", "a", tmp_path / "out", "--place", "fit")
    forge("claim")
    status = forge("status").out
    assert "1 flagged mirrored" in status and "--place fit --mirror" in status

    forge("add", "meshes", "toys", "1v", "a", tmp_path / "out", "--place", "fit", "--mirror")
    cell = '[[cells]]\ndataset = "toys"\nsetting = "1v"\nmethod = "b"\nmeshes = "out"\nplace = "fit"\nmirror = true\n'
    (tmp_path / "study.toml").write_text(cell)
    forge("add", "study", tmp_path / "study.toml")
    forge("claim")
    assert "flagged" not in forge("status").out
    table = forge("table", "toys", "1v").out
    assert table.count("fit, mirrored") == 2 and table.count("1.0000") == 2
