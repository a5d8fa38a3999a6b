"""Files of weights on torch.hub and Hugging Face: their cached copies, and downloads that give up quickly."""

import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import torch.hub

_ANSWER_SECONDS = 8.0


@dataclass(frozen=True)
class TorchHubFile:
    url: str  # its file name ends with the first digits of its SHA-256

    def cached(self) -> Path | None:
        return self._path if self._path.exists() else None

    def download(self) -> Path:
        def ask() -> None:
            with suppress(HTTPError):  # a refusal is an answer too
                urlopen(Request(self.url, method="HEAD"), timeout=_ANSWER_SECONDS).close()

        _reach(self.url, ask)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(self.url, str(self._path), self._hash_prefix)
        return self._path

    def vouches_for(self, path: Path) -> bool:
        """Say whether the file has the published hash. torch.hub itself checks that only while it downloads."""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest().startswith(self._hash_prefix)

    @property
    def _path(self) -> Path:
        return Path(torch.hub.get_dir(), "checkpoints", self.url.rpartition("/")[2])

    @property
    def _hash_prefix(self) -> str:
        return self._path.stem.rpartition("-")[2]


@dataclass(frozen=True)
class HuggingFaceFile:
    repository: str
    names: tuple[str, ...]  # the same weights in different formats, best first

    def cached(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        found = (try_to_load_from_cache(self.repository, name) for name in self.names)
        return next((Path(path) for path in found if isinstance(path, str)), None)

    def download(self) -> Path:
        from huggingface_hub import get_session, hf_hub_download, hf_hub_url
        from huggingface_hub.utils import EntryNotFoundError

        url = hf_hub_url(self.repository, self.names[0])
        _reach(url, lambda: get_session().head(url, timeout=_ANSWER_SECONDS))
        for name in self.names[:-1]:
            with suppress(EntryNotFoundError):
                return Path(hf_hub_download(self.repository, name))
        return Path(hf_hub_download(self.repository, self.names[-1]))

    def vouches_for(self, path: Path) -> bool:
        """Say no: a repository's files can change, so only our own pin counts."""
        return False


HubFile: TypeAlias = TorchHubFile | HuggingFaceFile


def _reach(url: str, ask: Callable[[], object]) -> None:
    """Raise unless `ask` returns soon. Where packets are dropped, the hubs' own clients wait for many minutes.

    It runs in a thread because a socket's timeout covers neither the name's look-up nor the sum over its addresses.
    """
    answer: Future[object] = Future()

    def run() -> None:
        try:
            answer.set_result(ask())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        answer.result(_ANSWER_SECONDS)
    except TimeoutError:
        raise TimeoutError(f"no answer from {urlsplit(url).hostname} in {_ANSWER_SECONDS:g} s") from None
