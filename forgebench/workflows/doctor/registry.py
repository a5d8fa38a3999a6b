"""Whether workers could write their scores to the registry. Nothing is made or changed."""

import os
import shutil
import sqlite3
from pathlib import Path

from forgebench.errors import ForgeError, InputError
from forgebench.registry.db import hosts
from forgebench.registry.db.connection import open_registry
from forgebench.workflows.doctor.diagnosis import Diagnosis, Health

_LITTLE_ROOM_BYTES = 100 << 20


def check_registry(db: Path) -> Diagnosis:
    try:
        return _check(db.expanduser().resolve())
    except ForgeError as error:
        return Diagnosis("registry", Health.ERROR, str(error))
    except (OSError, sqlite3.Error) as error:
        return Diagnosis("registry", Health.ERROR, f"{db}: {error}; name another with --db")


def _check(path: Path) -> Diagnosis:
    folder, exists = next(parent for parent in path.parents if parent.exists()), path.exists()
    # SQLite keeps its journal beside the file, so the folder must be writable too.
    if not (folder.is_dir() and all(os.access(each, os.W_OK) for each in [folder, *[path] * exists])):
        raise InputError(f"{path} cannot be written; check its permissions and its folder's, or name another with --db")
    if exists:
        open_registry(path).close()
        hosts.refuse_if_another_host_writes(path)
    mount, free = hosts.mount_of(path), shutil.disk_usage(folder).free
    detail = (
        f"{path}{'' if exists else ' (not made yet)'} on {mount.fstype if mount else 'an unknown file system'}, "
        f"{free / 2**30:.1f} GB free, SQLite {sqlite3.sqlite_version}"
    )
    if free < _LITTLE_ROOM_BYTES:
        health = Health.WARNING if free else Health.ERROR
        return Diagnosis("registry", health, f"{detail}. A full disk stops a run, so free some space")
    if not hosts.locks_reach_other_hosts(path):
        limit = "Locks here do not reach other hosts, so one host writes at a time; for several, use forge claim --ray"
        return Diagnosis("registry", Health.WARNING, f"{detail}. {limit}")
    return Diagnosis("registry", Health.OK, detail)
