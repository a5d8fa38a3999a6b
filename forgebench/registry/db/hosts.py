"""Which processes are alive, and which host may write where file locks do not reach other hosts."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import psutil

from forgebench.errors import InputError

# Mount options under which fcntl locks, the kind SQLite takes, stay on this host.
_LOCAL_LOCK_OPTIONS = {"nolock", "nolocks", "locallocks", "local_lock=all", "local_lock=posix", "localflock", "nobrl"}
_LOCAL_LOCK_SYSTEMS = ("fuse", "9p", "vboxsf", "virtiofs", "beegfs", "afs")
# The kernel reports start times relative to boot, so they shift a little when the clock is adjusted.
_START_TIME_SLACK = 2.0


class Process(NamedTuple):
    host: str
    pid_space: str  # containers may share a host name and still not see each other's processes
    pid: int
    started: float

    @staticmethod
    def current() -> "Process":
        return Process(socket.gethostname(), _pid_space(), os.getpid(), psutil.Process().create_time())

    def is_alive(self) -> bool | None:
        """None where this machine cannot tell."""
        if (self.host, self.pid_space) != (socket.gethostname(), _pid_space()):
            return None
        try:
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.started) < _START_TIME_SLACK
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            return None


def _pid_space() -> str:
    try:
        return str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        return ""


class Mount(NamedTuple):
    fstype: str
    opts: str


def mount_of(path: Path) -> Mount | None:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    if not mounts:
        return None
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))  # the last mount on a folder hides the rest
    return Mount(mount.fstype, mount.opts)


def locks_reach_other_hosts(path: Path) -> bool:
    if (mount := mount_of(path)) is None:
        return True
    options = set(mount.opts.split(","))
    if mount.fstype == "lustre":
        return "flock" in options
    return not (options & _LOCAL_LOCK_OPTIONS or mount.fstype.startswith(_LOCAL_LOCK_SYSTEMS))


def mark_writer(path: Path, handle: int) -> Path:
    """Announce beside the registry that this process writes to it without trustworthy locks.

    Each writer makes its mark before it looks for others', so of two that start together at least one is refused.
    """
    folder = _marks_folder(path)
    folder.mkdir(exist_ok=True)
    host = quote(socket.gethostname(), safe="")
    for old in folder.iterdir():
        old_host, _, process = old.name.partition("@")
        pid = process.partition("-")[0]
        if old_host == host and pid.isdigit() and not psutil.pid_exists(int(pid)):
            old.unlink(missing_ok=True)
    mark = folder / f"{host}@{os.getpid()}-{handle}"
    mark.touch()
    return mark


def refuse_if_another_host_writes(path: Path) -> None:
    with suppress(FileNotFoundError):
        for mark in _marks_folder(path).iterdir():
            host = unquote(mark.name.partition("@")[0])
            if "@" in mark.name and host != socket.gethostname():
                raise second_host_error(path, host, f" If nothing runs on {host} any more, delete {mark}.")


def second_host_error(path: Path, host: str, remedy: str = "") -> InputError:
    return InputError(
        f"{path} is in use on {host}, and file locks on this mount do not reach between hosts, so writing from here "
        f"could corrupt it. Run the command on {host}; to score on many machines, use `forge claim --ray ADDRESS`."
        + remedy
    )


def _marks_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}-writers")
