"""Cells of one method that differ by tags: how they are added, named and ordered."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forgebench.errors import InputError
from forgebench.generators.command import require_defined
from forgebench.generators.definitions import definition_of
from forgebench.registry.catalog import get_cell, list_cells
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.merge.run import merge_registry
from forgebench.registry.tags import TaggedName, read_tag_options
from forgebench.workflows.study.file import read_study
from tests.support.registry_kit import drain, fresh_registry, make_meshes, registry_fixture  # noqa: F401

WORDS = st.from_regex(r"[a-z][a-z0-9_]{0,4}", fullmatch=True)


@given(st.sampled_from(["ours", "a:b", "my method", "x=1"]), st.dictionaries(WORDS, WORDS, max_size=3))
def test_a_name_reads_back_as_its_method_and_tags(base, tags):
    assert TaggedName.parse(str(TaggedName(base, tags))) == TaggedName(base, tags)


def test_tag_options_take_lists_and_several_keys():
    assert read_tag_options(["seed=0,1,step=5", "seed=2"]) == {"seed": ["0", "1", "2"], "step": ["5"]}


@pytest.mark.parametrize("tag", ["seed", "seed=", "obj=1", "seed=a b", "seed=0,0", "2x=1", "seed=0,1"])
def test_a_bad_tag_is_refused_and_adds_nothing(forge, registry, tag):
    forge("add", "meshes", "fb", "4v", "ours", "a", "--tag", tag, code=2)
    assert [cell.method for cell in list_cells(registry)] == ["a"]


def test_tagged_cells_are_added_ordered_and_named(forge, registry, tmp_path):
    for step in (20, 100, 3):
        make_meshes(tmp_path / f"s{step}")
    forge("add", "meshes", "fb", "4v", "cupid", "s{step}", "--tag", "step=20,100", "--tag", "seed=0")
    forge("add", "meshes", "fb", "4v", "b", "a")
    forge("add", "meshes", "fb", "4v", "cupid:step=3,seed=0", "s{step}")
    names = [f"cupid:seed=0,step={step}" for step in (3, 20, 100)]
    assert [cell.method for cell in list_cells(registry)] == ["a", *names, "b"]
    cell = get_cell(registry, "fb", "4v", "cupid:step=20")
    assert (cell.label, cell.run.folders) == ("Cupid (seed=0, step=20)", (str(tmp_path / "s20"),))

    drain(registry)
    for command in (["export", "--out", "x"], ["remove"], ["show", "mug"]):
        assert " ".join(names) in forge(command[0], "fb", "4v", "cupid", *command[1:], code=2).err
    forge("export", "fb", "4v", "cupid", "--tag", "step=3", "--out", "x")
    assert json.loads((tmp_path / "x/summary.json").read_text())["method"] == names[0]
    assert "9 objects" in forge("rescore", "fb", "4v", "cupid").out


def test_an_untagged_cell_keeps_its_name_beside_tagged_ones(registry, tmp_path):
    add_meshes(registry, "fb", "4v", "a:seed=1", tmp_path / "a")
    assert get_cell(registry, "fb", "4v", "a").method == "a"


def test_a_merge_keeps_tagged_cells_apart(registry, tmp_path):
    for seed in "01":
        add_meshes(registry, "fb", "4v", f"ours:seed={seed}", make_meshes(tmp_path / seed), label="Ours")
    with fresh_registry(tmp_path / "other.db") as other:
        merge_registry(other, registry)
        assert [cell.label for cell in list_cells(other)] == ["a", "Ours (seed=0)", "Ours (seed=1)"]


def test_a_study_multiplies_tags_out_and_fills_commands(forge, registry, tmp_path):
    (tmp_path / "study.toml").write_text("""
        [methods.ours]
        label = "Ours"
        command = "gen --weights {step}.pt --seed {seed} {exp} {out}"
        [methods."ours:step=9,seed=1"]
        label = "Best"
        [[cells]]
        dataset = "fb"
        setting = "4v"
        method = "ours"
        tags = { seed = [0, 1], step = [10, 9] }
        [[cells]]
        dataset = "fb"
        setting = "1v"
        method = "ours"
    """)
    forge("add", "study", "study.toml")
    labels = [cell.label for cell in list_cells(registry, "fb", "4v", "ours")]
    assert labels == ["Ours (seed=0, step=9)", "Ours (seed=0, step=10)", "Ours (seed=1, step=10)", "Best"]
    commands = forge("generate", "fb", "4v", "ours:seed=1", "--dry-run", "--cpu").out.splitlines()
    assert [line.split("gen ")[1].split()[:4] for line in commands] == [
        ["--weights", f"{step}.pt", "--seed", "1"] for step in (10, 9)
    ]
    with pytest.raises(InputError, match="no such tag"):
        require_defined(definition_of(get_cell(registry, "fb", "1v", "ours")))


def test_a_studys_numbers_fill_a_folder_as_they_are_written(tmp_path):
    cell = 'dataset = "d"\nsetting = "1v"\nmethod = "m"\ntags = { lr = [1e-4, 0.10] }\nmeshes = "lr{lr}"'
    (tmp_path / "s.toml").write_text(f"[[cells]]\n{cell}")
    cells = read_study(tmp_path / "s.toml").cells
    assert [(each.method, each.meshes.name) for each in cells] == [("m:lr=1e-4", "lr1e-4"), ("m:lr=0.10", "lr0.10")]
