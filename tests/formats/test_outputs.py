"""The writer of outputs, and each command's use of it."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from forgebench.errors import InputError
from forgebench.formats.outputs import MARK, OutputFile, write_together
from tests.support.report_kit import make_study

EXPORT = ("export", "d", "4v", "good", "--out", "out")


def test_a_marked_file_is_replaced_through_a_link_and_keeps_its_mode(tmp_path):
    (real := tmp_path / "real").write_text(f"% {MARK}")
    real.chmod(0o640)
    (tmp_path / "link").symlink_to(real)
    OutputFile(tmp_path / "link").write(b"\xff new")
    assert (real.read_bytes(), real.stat().st_mode & 0o777, (tmp_path / "link").is_symlink()) == (
        b"\xff new",
        0o640,
        True,
    )


def test_if_one_file_cannot_be_written_none_is_changed(tmp_path):
    (tmp_path / "a").write_text(MARK)
    with pytest.raises(InputError, match="cannot write"):
        write_together({OutputFile(tmp_path / "a"): "new", OutputFile(tmp_path / "a/b"): "new"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": MARK}


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:  # noqa: PTH123
        OutputFile(pipe).write("text")
        assert reader.read() == b"text" and pipe.is_fifo()


def test_looking_at_a_database_keeps_this_process_s_lock_on_it(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a.db")) as db:
        db.executescript("CREATE TABLE t (x); BEGIN IMMEDIATE")
        with pytest.raises(InputError, match="database"):
            OutputFile(path, force=True).write("text")
        script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
        assert b"locked" in subprocess.run([sys.executable, "-c", script, path], capture_output=True).stderr


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((EXPORT, f"out/{name}") for name in ("results.json", "results.csv", "summary.json")),
        *((("todo", "--out", "out"), f"out/{name}") for name in ("SUMMARY.json", "missing_half_d_4v.txt")),
        *(
            (("report", "--out", "out", "--pictures", 0), f"out/{name}")
            for name in ("index.html", "forge-report/site.js")
        ),
    ],
)
def test_a_command_replaces_its_own_files_and_others_only_by_force(forge, tmp_path, command, name):
    make_study(tmp_path, ["good", "half"])
    forge(*command)
    forge("exclude", "d", "cup_1", "--reason", "so that the files change")
    forge(*command)
    (tmp_path / name).write_text('{"mine": 1}')
    assert "--force" in forge(*command, code=2).err
    assert (tmp_path / name).read_text() == '{"mine": 1}'
    forge(*command, "--force")
    assert (tmp_path / name).read_text() != '{"mine": 1}'


def test_another_evaluators_results_are_told_from_ours_by_their_numbers(forge, tmp_path):
    make_study(tmp_path, ["good", "gt"])
    forge("export", "d", "4v", "gt", "--out", "out")
    forge(*EXPORT)
    results = json.loads((path := tmp_path / "out/results.json").read_text())
    results["mug"]["iv"]["front"]["ssim"] += 0.001
    path.write_text(json.dumps(results, indent=2) + "\n")
    assert "results.json" in forge(*EXPORT, code=2).err


@pytest.mark.parametrize(
    "command",
    [
        ("check", "d", "--force", "--out", "forge.db"),
        ("check", "d", "--force", "--out", "forge.db-wal"),
        ("backup", "--force", "forge.db"),
        ("table", "d", "4v", "--into", "forge.db"),
        ("show", "d", "4v", "mug", "--force", "--png", "link.png"),
        ("audit", "d", "4v", "good", "--force", "--svg", "link.svg"),
    ],
)
def test_nothing_replaces_a_registry(forge, tmp_path, command):
    make_study(tmp_path, ["good"])
    for name in ("link.png", "link.svg"):
        (tmp_path / name).symlink_to("forge.db")
    assert "never replaced" in forge(*command, code=2).err
    forge("table", "d", "4v")


def test_tidying_up_deletes_no_file_of_a_users(forge, tmp_path):
    make_study(tmp_path, ["good"])
    names = ("missing_good_d_4v.txt", "missing_good_d_4v.json", "forge-report/a/b.html", "forge-report/pictures/c.webp")
    for name in names:
        OutputFile(tmp_path / name).write("mine")
    forge("todo", "--out", ".", "--force")
    forge("report", "--out", ".", "--pictures", 0, "--force")
    assert {(tmp_path / name).read_text() for name in names} == {"mine"}


def test_a_killed_backup_leaves_no_file(tmp_path):
    make_study(tmp_path, ["good"])
    script = """if True:
        import os, signal, forgebench.cli, forgebench.registry.db.connection as db
        db.Registry.copy_into = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        forgebench.cli.main()"""
    command = [sys.executable, "-c", script, "--db", tmp_path / "forge.db", "backup", tmp_path / "copy.db"]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert not (tmp_path / "copy.db").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", [("status",), ("table", "d", "4v", "--json")])
def test_a_full_disk_on_stdout_is_one_line_and_a_failure(tmp_path, command):
    make_study(tmp_path, ["good"])
    with Path("/dev/full").open("w") as full:
        words = [sys.executable, "-m", "forgebench", "--db", tmp_path / "forge.db", *command]
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: cannot write the output: No space left on device\n")
