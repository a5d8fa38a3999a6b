"""`forge demo`, with two of its shapes and without the networks, whose weights files are spoilt here."""

import shlex

import pytest

from forgebench.workflows.demo.shapes import OBJECTS, shape


@pytest.fixture
def no_weights(tmp_path, monkeypatch):
    (tmp_path / "weights").mkdir()
    for name in ("alexnet", "clip-openai"):
        (tmp_path / "weights" / f"{name}.safetensors").write_text("not weights")
    monkeypatch.setenv("FORGE_WEIGHTS", str(tmp_path / "weights"))


def test_it_finishes_without_weights_repeats_safely_and_its_advice_works(forge, tmp_path, monkeypatch, no_weights):
    monkeypatch.setattr("forgebench.workflows.demo.run.OBJECTS", OBJECTS[:2])
    (tmp_path / "forge.db").write_text("the user's own")
    monkeypatch.setenv("FORGE_DB", str(tmp_path / "forge.db"))

    first = forge("demo", "my demo")
    assert first.out.count("2/2 final") == 3 and "pending 1/2" in first.out and "Visual hull" in first.out
    assert "left out lpips" in first.out and "left out clip" in first.out and "metrics=-lpips,-clip" in first.out
    assert (tmp_path / "forge.db").read_text() == "the user's own"

    def files():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "my demo").rglob("*.glb")}

    before = files()
    assert forge("demo", "my demo").out == first.out and files() == before

    monkeypatch.setenv("FORGE_DB", str(tmp_path / "my demo" / "forge.db"))
    forge("table", "demo", "4v", code=1)
    advice = [line for line in first.err.splitlines() if line.startswith("  forge ")]
    for command in "&&".join(advice).split("&&"):
        last = forge(*shlex.split(command)[1:])
    assert "unfinished" in last.out and "pending" not in last.out


@pytest.mark.parametrize("name", ["forge.db", "meshes/mine.glb"])
def test_it_refuses_a_folder_where_a_users_files_have_its_names(forge, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    assert "is not the demo's" in forge("demo", ".", code=2).err
    assert sorted(tmp_path.rglob("*")) == before and (tmp_path / name).read_text() == "mine"


def test_a_file_in_the_folders_place_is_named(forge, tmp_path):
    (tmp_path / "taken").write_text("mine")
    assert "cannot write to taken" in forge("demo", "taken", code=2).err


@pytest.mark.parametrize("name", OBJECTS)
def test_shapes_are_centred_with_extent_one(name):
    vertices, _ = shape(name).geometry()
    assert vertices.min(0) + vertices.max(0) == pytest.approx([0, 0, 0], abs=1e-6)
    assert (vertices.max(0) - vertices.min(0)).max() == pytest.approx(1)
