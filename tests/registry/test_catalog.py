"""Catalogue rows go through SQLModel, on the connection and in the transactions of the bulk SQL."""

import ast
import sqlite3
from collections import Counter
from pathlib import Path

import pytest

import forgebench
from forgebench.errors import InputError
from forgebench.registry.catalog import find_cell, get_cell, list_cells, save_run
from forgebench.registry.db import orm
from forgebench.registry.db.schema.catalogue import StoredMethod
from forgebench.registry.ingest.runs import add_meshes, declare_cell, describe_method
from tests.support.registry_kit import query, registry_fixture  # noqa: F401


def test_models_and_sql_see_each_other_and_roll_back_together(registry):
    with pytest.raises(KeyError), registry.writing() as db:
        db.execute("UPDATE method SET label = 'by SQL'")
        assert get_cell(registry, "fb", "4v", "a").label == "by SQL"
        declare_cell(registry, "fb", "1v", "b", config={"seed": 1})
        assert db.execute("SELECT config FROM cell WHERE setting = '1v'").fetchall() == [('{"seed": 1}',)]
        raise KeyError
    assert [(cell.method, cell.label) for cell in list_cells(registry)] == [("a", "a")]


def test_a_model_raises_what_sqlite_raised(registry, tmp_path):
    with pytest.raises(sqlite3.IntegrityError), registry.writing() as db:
        orm.add(db, StoredMethod, name="a")
    with pytest.raises(InputError, match="not UTF-8"):
        add_meshes(registry, "fb", "4v", "a", tmp_path / "a", note="caf\udce9")


def test_a_run_and_its_cell_compare_by_value(registry):
    before = get_cell(registry, "fb", "4v", "a")
    assert before == get_cell(registry, "fb", "4v", "a")
    changed = before.run.but(folders=("/one", "/two"), note="again")
    with registry.writing() as db:
        save_run(db, changed)
    assert get_cell(registry, "fb", "4v", "a").run == changed != before.run
    assert query(registry, "SELECT folders FROM run") == [('["/one", "/two"]',)]
    with pytest.raises(ValueError, match="misspelt"):
        changed.but(misspelt=1)


def test_a_cell_that_was_never_declared_has_its_methods_keys(registry):
    describe_method(registry, "b", "B", 0, {"seed": 1})
    known, unknown = (find_cell(registry, "fb", "4v", method) for method in "bc")
    assert (known.id, known.config, known.stored_method.config, known.run) == (0, {}, {"seed": 1}, None)
    assert (unknown.id, unknown.label, unknown.stored_method.config) == (0, "c", {})


def test_no_class_name_is_defined_twice():
    trees = [ast.parse(path.read_bytes()) for path in Path(forgebench.__file__).parent.rglob("*.py")]
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
