"""The file itself: migrations, backups, read-only copies and file systems whose locks cannot be trusted."""

import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from forgebench import migrations
from forgebench.errors import ForgeError, InputError, WorkerStopped
from forgebench.registry.db import hosts, snapshot
from forgebench.registry.db.connection import open_registry
from forgebench.registry.db.schema import whole as tables
from forgebench.registry.ingest.exclusions import exclude_objects
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.state.cells import cell_states
from forgebench.registry.state.results import view_results
from tests.support.registry_kit import (
    drain,
    make_meshes,
    query,
    registry_fixture,  # noqa: F401
    set_revisions,
    start_worker,
    state_of,
)

OLD_REGISTRIES = Path(__file__).with_name("released")


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


@pytest.fixture
def next_revision(tmp_path, monkeypatch):
    """Ship one more revision, with the given body."""

    def ship(*body):
        scripts = shutil.copytree(migrations.SCRIPTS, tmp_path / "100% scripts")
        header = ["import sqlalchemy as sa", "from alembic import op", "revision = '9000'"]
        lines = [*header, f"down_revision = {migrations.revisions()[-1]!r}", "def upgrade():"]
        (scripts / "versions/9000_next.py").write_text("\n".join(lines + [f"    {line}" for line in body]))
        monkeypatch.setattr(migrations, "SCRIPTS", scripts)

    return ship


def mount(monkeypatch, fstype, options, at="/"):
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4", opts="rw")]
    mounts.append(SimpleNamespace(mountpoint=str(at), fstype=fstype, opts=options))
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)


def test_the_migrations_build_the_declared_tables(registry):
    engine = create_engine(f"sqlite:///{registry.path}")
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    engine.dispose()
    assert query(registry, "PRAGMA journal_mode") == [("delete",)]
    assert query(registry, "PRAGMA foreign_keys") == [(1,)]


@pytest.mark.parametrize("revision", [path.stem for path in sorted(OLD_REGISTRIES.glob("0???.db"))])
def test_a_real_registry_of_every_schema_still_opens(revision, tmp_path, monkeypatch):
    monkeypatch.setattr("forgebench.protocols.protocol.REVISION", 1)
    set_revisions(monkeypatch)
    with open_registry(shutil.copy(OLD_REGISTRIES / f"{revision}.db", tmp_path), "write") as old:
        counts = {state.cell.words: state.count for state in cell_states(old)}
        assert counts == {
            "fb 4v aligned": "2 (+1 excluded)",
            "fb 1v short": "pending 1/2 (+1 excluded)",
            "fb 4v gt": "2 (+1 excluded)",
            "chair test renders": "1",
        }
        assert query(old, "SELECT count(*) FROM view_results") == [(3 * 6 + 1 * 3 + 3 * 6 + 3,)]
        assert query(old, "PRAGMA foreign_key_check") == []


def test_a_migration_backs_up_first_and_a_rebuilt_table_cascades_nothing(registry, tmp_path, next_revision):
    with registry.writing() as db:
        db.execute("INSERT INTO artifact_image VALUES (1, 'tag', 1)")
    before = dump(registry.path)
    next_revision(
        "with op.batch_alter_table('artifact', recreate='always') as batch:",
        "    batch.add_column(sa.Column('extra', sa.Integer()))",
    )
    with open_registry(registry.path) as reader:
        assert query(reader, "SELECT count(extra) FROM artifact") == [(0,)]
    assert dump(registry.path) == before  # a reader upgrades a private copy
    with open_registry(registry.path, "write") as upgraded:
        assert query(upgraded, "SELECT count(*) FROM artifact_image") == [(1,)]
        assert query(upgraded, "SELECT version_num FROM alembic_version") == [("9000",)]
    assert [dump(path) for path in tmp_path.glob("forge.schema-*.db")] == [before]


@pytest.mark.parametrize("fault", ["raise RuntimeError", "op.execute('DELETE FROM object')"])
def test_a_migration_that_fails_changes_nothing(registry, next_revision, fault):
    before = dump(registry.path)
    next_revision("op.create_table('extra', sa.Column('id', sa.Integer()))", "op.drop_table('job')", fault)
    with pytest.raises((RuntimeError, ForgeError)):
        open_registry(registry.path, "write")
    assert dump(registry.path) == before


def test_a_newer_registry_is_refused_by_name(registry, forge):
    with registry.writing() as db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "forge.db was written by a newer forgebench" in forge("status", code=2).err


def test_what_is_not_a_registry_is_refused_and_left_alone(forge, tmp_path):
    assert "no registry at" in forge("status", code=2).err
    assert "no registry at" in forge("retry", code=2).err
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "notes.db").write_text("my notes, which are long enough to be taken for a header" * 5)
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE theirs (id)")
    for name in ("notes.db", "other.db"):
        before = (tmp_path / name).read_bytes()
        assert name in forge("add", "dataset", "fb150", "--exp", tmp_path, "--db", name, code=2).err
        assert (tmp_path / name).read_bytes() == before


def test_a_reader_that_cannot_write_still_notices_changed_files(registry, tmp_path):
    drain(registry)
    make_meshes(tmp_path / "a", ["mug"], "newer")
    before = registry.path.read_bytes()
    with open_registry(registry.path) as reader:
        query(reader, "PRAGMA query_only = ON")  # file modes would not stop a test that runs as root
        assert state_of(reader).stale == ["mug"]
    assert registry.path.read_bytes() == before


def test_a_stopped_writer_does_not_block_a_reader(registry, tmp_path):
    drain(registry)
    make_meshes(tmp_path / "a", ["mug"], "newer")
    with registry.writing(), open_registry(registry.path) as reader:
        assert state_of(reader).stale == ["mug"]


def test_a_backup_holds_only_what_was_committed_and_replaces_nothing(registry, forge):
    drain(registry)
    with registry.writing() as db:
        db.execute("DELETE FROM result_value")
        target = Path(forge("backup").out.strip())
        db.rollback()
    with open_registry(target) as copy:
        assert state_of(copy).final and query(copy, "PRAGMA integrity_check") == [("ok",)]
    assert "exists" in forge("backup", target, code=2).err
    assert "exists" in forge("backup", "forge.db", code=2).err


def test_a_full_disk_stops_the_worker_and_blames_no_mesh(registry, tmp_path):
    for index in range(20):
        add_meshes(registry, "fb", "4v", f"m{index}", tmp_path / "a")
    query(registry, "PRAGMA max_page_count = 1")
    with pytest.raises(WorkerStopped, match="full"):
        drain(registry)
    assert not any(state.failed for state in cell_states(registry))


@pytest.mark.parametrize(
    ("fstype", "options", "trusted"),
    [
        ("nfs4", "rw,hard,local_lock=none", True),
        ("nfs", "rw,local_lock=flock", True),
        ("nfs", "rw,nolock,local_lock=all", False),
        ("nfs4", "rw,local_lock=posix", False),
        ("lustre", "rw,flock", True),
        ("lustre", "rw,localflock", False),
        ("lustre", "rw", False),
        ("cifs", "rw,nobrl", False),
        ("fuse.sshfs", "rw", False),
    ],
)
def test_locks_are_judged_by_the_mount_that_holds_the_file(monkeypatch, fstype, options, trusted):
    mount(monkeypatch, fstype, options, "/home")
    assert hosts.locks_reach_other_hosts(Path("/home/lab/forge.db")) == trusted
    assert hosts.locks_reach_other_hosts(Path("/homework/forge.db"))


@pytest.mark.parametrize("second_mount", ["nolock", "local_lock=none"])
def test_without_trusted_locks_a_second_host_may_read_but_not_write(registry, tmp_path, monkeypatch, second_mount):
    drain(registry)
    mount(monkeypatch, "nfs", "nolock")
    monkeypatch.setattr(socket, "gethostname", lambda: "node1")
    with open_registry(registry.path, "write"), open_registry(registry.path, "write"):
        mount(monkeypatch, "nfs", second_mount)
        monkeypatch.setattr(socket, "gethostname", lambda: "node2")
        with pytest.raises(InputError, match=r"in use on node1.*--ray"):
            open_registry(registry.path, "write")
        with pytest.raises(InputError, match="in use on node1"):
            exclude_objects(registry, "fb", {"mug": "opened before node1 began"})
        make_meshes(tmp_path / "a", ["mug"], "newer")
        before = registry.path.read_bytes()
        with open_registry(registry.path) as reader:
            assert state_of(reader).stale == ["mug"]
        assert registry.path.read_bytes() == before
    open_registry(registry.path, "write").close()


def test_a_reader_without_trusted_locks_keeps_this_processs_locks(registry, monkeypatch):
    mount(monkeypatch, "beegfs", "rw")
    rival = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    with registry.writing():
        open_registry(registry.path).close()
        tried = subprocess.run([sys.executable, "-c", rival, registry.path], capture_output=True, text=True)
    assert "database is locked" in tried.stderr


def test_a_reader_without_trusted_locks_never_rolls_back_another_hosts_write(registry, tmp_path, monkeypatch):
    with registry.writing() as db:
        db.execute("PRAGMA cache_size = 1")  # so that half of the write reaches the file
        db.execute("CREATE TABLE filler AS SELECT zeroblob(500000)")
        seen = {
            Path(shutil.copy(path, tmp_path / path.name.replace("forge", "elsewhere"))): path.read_bytes()
            for path in tmp_path.glob("forge.db*")
        }
    mount(monkeypatch, "fuse.sshfs", "rw")
    monkeypatch.setattr(snapshot, "_PATIENCE_SECONDS", 0)
    with pytest.raises(ForgeError, match="mid-write"):
        open_registry(tmp_path / "elsewhere.db")
    assert len(seen) == 2 and all(path.read_bytes() == content for path, content in seen.items())


def test_a_copy_without_locks_is_made_again_after_a_commit_that_overlapped_it(registry, monkeypatch):
    labels, connect = ["second", "first"], snapshot._connect

    class Overtaken:
        def __init__(self, path):
            self.db = connect(path)
            self.execute, self.close = self.db.execute, self.db.close

        def backup(self, target):
            self.db.backup(target)
            if labels:
                with registry.writing() as db:
                    db.execute("UPDATE method SET label = ?", (labels.pop(),))

    mount(monkeypatch, "beegfs", "rw")
    monkeypatch.setattr(snapshot, "_connect", Overtaken)
    monkeypatch.setattr(snapshot, "_PAUSE_SECONDS", 0)
    with open_registry(registry.path) as reader:
        assert query(reader, "SELECT label FROM method") == [("second",)]


@pytest.mark.parametrize("content", [b"", b"some notes " * 100])
def test_without_trusted_locks_another_kind_of_file_is_named_as_such(tmp_path, monkeypatch, content):
    mount(monkeypatch, "beegfs", "rw")
    monkeypatch.setattr(snapshot, "_PAUSE_SECONDS", 0)
    (tmp_path / "notes.db").write_bytes(content)
    with pytest.raises(InputError, match=r"not a (forgebench registry|database)"):
        open_registry(tmp_path / "notes.db")


def test_a_host_without_locks_is_refused_while_a_host_with_them_has_workers(registry, monkeypatch):
    with start_worker(registry):
        mount(monkeypatch, "lustre", "localflock")
        monkeypatch.setattr(socket, "gethostname", lambda: "node2")
        with pytest.raises(InputError, match="--ray"):
            open_registry(registry.path, "write")


def test_status_loads_no_heavy_library(registry):
    script = (
        "import sys; from forgebench.cli import app; app(['status', '--db', sys.argv[1]], standalone_mode=False);"
        "assert not {'torch', 'numpy', 'scipy', 'PIL', 'alembic'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, registry.path], check=True, capture_output=True)


def test_help_and_the_bare_package_load_no_orm():
    script = (
        "import sys, forgebench; from forgebench.cli import app; app(['--help'], standalone_mode=False);"
        "assert not {'sqlmodel', 'sqlalchemy', 'pydantic'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_sql_views_show_the_current_rows_alone(registry, tmp_path):
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a", "align")
    drain(registry)
    make_meshes(tmp_path / "a", ["mug"], "newer")
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a", top_up=True)
    (tmp_path / "exp/gt/cup_1/canon.glb").write_text("newer")
    drain(registry)
    results = view_results(registry, state_of(registry))
    ours = [
        (name, tag, row["psnr"])
        for name in results
        for group in ("iv", "nv")
        for tag, row in results[name][group].items()
    ]
    assert query(registry, "SELECT object, tag, psnr FROM view_results ORDER BY 1, 2") == sorted(ours)
    assert query(registry, "SELECT object, f01 FROM geometry_results ORDER BY 1") == [
        (name, groups["geometry"]["f01"]) for name, groups in results.items()
    ]
    assert query(registry, "SELECT count(*) FROM attempts") == [(10,)]
