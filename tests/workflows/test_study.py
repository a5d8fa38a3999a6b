"""What a study file's methods and cells resolve to."""

from pathlib import Path

from forgebench.registry.catalog import list_cells
from tests.support.registry_kit import make_meshes, registry_fixture  # noqa: F401

METHOD = '[methods.mine]\nlabel = "Mine (ours)"\nplacement = "align"\n'
CELLS = '[[cells]]\ndataset = "fb"\nsetting = ["4v", "1v"]\nmethod = "mine"\nmeshes = "runs/{setting}"\n'


def add(forge, registry, text):
    for setting in ("4v", "1v"):
        make_meshes(f"runs/{setting}")
    Path("study.toml").write_text(text)
    return forge("--db", registry.path, "add", "study", "study.toml")


def rows(registry):
    return {cell.setting: (cell.label, cell.source) for cell in list_cells(registry, "fb", method="mine")}


def test_a_study_of_cells_alone_keeps_their_method_as_it_was_defined(forge, registry):
    add(forge, registry, METHOD)
    add(forge, registry, CELLS)
    assert rows(registry) == {"4v": ("Mine (ours)", "align"), "1v": ("Mine (ours)", "align")}


def test_when_reaches_the_placement_and_note_of_registered_meshes(forge, registry):
    method = METHOD + 'when.4v.note = "all views"\n'
    result = add(forge, registry, method + CELLS + 'place = "align"\nwhen.1v.placement = "none"\n')
    assert rows(registry) == {"4v": ("Mine (ours)", "align; all views"), "1v": ("Mine (ours)", "none")}
    assert "when." not in result.err


def test_a_when_that_names_nothing_is_pointed_out(forge, registry):
    assert "when.1V" in add(forge, registry, METHOD + 'when.fb.when.1V.placement = "none"\n' + CELLS).err
