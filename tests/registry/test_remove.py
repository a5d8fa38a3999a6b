"""`forge remove`."""

from forgebench.registry.catalog import get_cell
from forgebench.registry.ingest.runs import remove_cell
from tests.support.registry_kit import drain, fake_outcome, make_meshes, query, registry_fixture, start_worker  # noqa: F401


def test_a_removed_cell_leaves_the_table_and_returns_with_its_scores(forge, registry, tmp_path):
    def run(*words, code=0):
        return forge("--db", registry.path, *words, code=code).out

    folder = make_meshes(tmp_path / "typo")
    run("add", "meshes", "fb", "4v", "typo", folder)
    drain(registry)
    before = run("table", "fb", "4v")
    run("remove", "fb", "4v", "typo")
    assert "typo" in before
    assert "typo" not in run("table", "fb", "4v") + run("status")
    assert query(registry, "SELECT count(*) FROM view_results WHERE method = 'typo'") == [(0,)]
    run("remove", "fb", "4v", "typo", code=2)
    run("add", "meshes", "fb", "4v", "typo", folder)
    assert run("table", "fb", "4v") == before


def test_a_worker_holding_a_removed_cell_s_jobs_writes_nothing(registry):
    with start_worker(registry) as worker:
        claims = worker.exchange([], 8)
        remove_cell(registry, get_cell(registry, "fb", "4v", "a"))
        assert worker.exchange([(claim, fake_outcome(claim.job)) for claim in claims], 8) == []
    assert claims
    assert query(registry, "SELECT count(*) FROM score") == [(0,)]


def test_a_removed_cell_returns_with_its_placement_and_note(forge, registry, tmp_path):
    cell, folder = ("fb", "4v", "mine"), make_meshes(tmp_path / "mine")
    forge("--db", registry.path, "add", "meshes", *cell, folder, "--place", "align", "--note", "fp16")
    forge("--db", registry.path, "remove", *cell)
    assert "placement: align; fp16" in forge("--db", registry.path, "add", "meshes", *cell, folder).out
