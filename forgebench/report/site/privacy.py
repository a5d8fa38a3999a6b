"""Keeping host names and paths out of a site, which may go to reviewers."""

import re
import socket
from collections.abc import Iterable
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from forgebench.formats.dataset.predictions import UNREAD_3D_SUFFIXES
from forgebench.formats.files import PHOTO_SUFFIXES
from forgebench.formats.mesh.kinds import SHAPE_SUFFIXES
from forgebench.registry.db.connection import Registry
from forgebench.registry.whereabouts import read_whereabouts

# The name of such a file says which object is meant. A folder's name may say whose it is.
_KEPT_NAMES = (*SHAPE_SUFFIXES, *UNREAD_3D_SUFFIXES, *PHOTO_SUFFIXES, ".npz", ".mtl")
_PATH_START = r"""(?x:
    (?<![\w./)\]}%*†-]) (?!(?<=<)/\w+>) (?:[\w.@-]+:/*|~[\w.-]*)? (?=/[^\s/])   # /data, ~/data, host:/data, s3://data
    | \b[A-Za-z]: (?=\\)                                                        # C:\data
    | (?<![\w./-]) (?=[\w.-]+/[\w./-]+\.(?!html|webp)[A-Za-z]\w+)               # runs/best.pt, but not our own links
)"""
# A path goes on past a space if the next word is a further part of it.
_PATH_REST = r"""\S*(?:(?<![,;:]) [^\W\d][\w.-]*[/\\]\S*)*"""
_TRAILING = "”’'\"`.,:;)]>?"
_REMEMBERED = 2**16


class Redactor:
    """Replaces each path in a text by PATH, and each known host by HOST."""

    def __init__(self, hosts: Iterable[str] = (), paths: Iterable[str] = (), names: Iterable[str] = ()) -> None:
        """`paths` tell where a path with spaces ends. `names` are the study's own, and must stay readable."""
        names = [*names, "forge", "forgebench"]
        known = {name.casefold() for host in hosts for name in (host, host.partition(".")[0]) if name}
        words = {word for name in names for word in re.findall(r"[\w-]+", name.casefold())}
        # A host that shares a name, or is very short, is known only by the word before it.
        unclear = {host for host in known if host in words or len(host) < 3 or host.isdigit()}
        anywhere, after_a_cue = (
            rf"(?<![\w-]){_any_of(known - unclear)}",
            rf"(?:(?<=\bon )|(?<=\bhost )){_any_of(unclear)}",
        )
        self._hosts = re.compile(rf"(?:{anywhere}|{after_a_cue})(?![\w-])(?:\.[a-z][\w-]*)*", re.IGNORECASE)
        kept = _any_of(name for name in names if "/" in name and not name.startswith(("/", "~")))
        path = f"{_PATH_START}{_any_of(_with_spaces(paths))}?{_PATH_REST}"
        self._paths = re.compile(rf"(?P<name>{kept}(?![\w/]))|{path}")
        self.text = lru_cache(_REMEMBERED)(self._redact)

    def __call__(self, value: Any) -> Any:
        """Redact a text, or the texts in lists and dictionaries. HTML that is already made is left as it is."""
        if type(value) is str or isinstance(value, PurePath):
            return self.text(str(value))
        if isinstance(value, dict):
            return {self(key): self(each) for key, each in value.items()}
        return [self(each) for each in value] if type(value) in (list, tuple) else value

    def _redact(self, text: str) -> str:
        if "/" in text or "\\" in text:
            text = self._paths.sub(_placeholder, text)
        return self._hosts.sub("HOST", text)


def redactor_of(registry: Registry) -> Redactor:
    found = read_whereabouts(registry)
    return Redactor([*found.hosts, socket.gethostname()], found.paths, found.names)


def _placeholder(match: re.Match[str]) -> str:
    if match["name"]:
        return match[0]
    path = match[0].rstrip(_TRAILING)
    name = re.split(r"[/\\]", path)[-1]
    return "PATH" + f"/{name}" * name.lower().endswith(_KEPT_NAMES) + match[0][len(path) :]


def _with_spaces(paths: Iterable[str]) -> set[str]:
    """Find the files and folders on these paths whose own name holds a space, plain and as a shell quotes them."""
    spaced = {each for path in paths if " " in path for each in (PurePath(path), *PurePath(path).parents)}
    return {str(each).replace("'", quote) for each in spaced if " " in each.name for quote in ("'", "'\"'\"'")}


def _any_of(texts: Iterable[str]) -> str:
    """Write a pattern that prefers the longest of the texts, and never matches if there is none."""
    return f"(?:{'|'.join(map(re.escape, sorted(texts, key=len, reverse=True))) or '(?!)'})"
