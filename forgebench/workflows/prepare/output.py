"""Writing prepared objects into a dataset's folder, without replacing anything that is a user's."""

import json
import os
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from forgebench.errors import InputError, WorkerStopped, WriteFailed
from forgebench.formats.dataset.layout import UNFINISHED_MARK
from forgebench.formats.files import read_bytes, read_json, read_text
from forgebench.formats.hashing import sha256_bytes
from forgebench.formats.outputs import OutputFile, write_whole
from forgebench.jobs import Camera
from forgebench.protocols.loading import DEFAULTS, load_preset

_SELECTION, _INDEX = "exp/selection.json", "heldout_index.json"
# The hashes of every version of the two lists that was written here. Only those may give way to a longer one.
_OWN_LISTS = ".prepared"
_CROP_MARGIN = 1.16


@dataclass(frozen=True)
class PreparedObject:
    files: dict[str, bytes]  # by path below the dataset's folder
    selection: dict[str, Any]  # its entry in selection.json
    heldout: list[dict[str, Any]] | None = None  # its entry in the held-out index


def crop_box(silhouette: NDArray[np.bool_], frame: tuple[int, int]) -> tuple[int, int, int, int]:
    """A square with a margin around a silhouette that is not empty, cut to the frame: (y0, y1, x0, x1)."""
    spans = np.array([np.flatnonzero(silhouette.any(axis))[[0, -1]] + (0, 1) for axis in (1, 0)])
    side = int(np.ceil(np.ptp(spans, axis=1).max() * _CROP_MARGIN))
    top, left = ((spans.sum(1) - side) // 2).tolist()
    return max(top, 0), min(top + side, frame[0]), max(left, 0), min(left + side, frame[1])


def view_files(root: str, stem: str, camera: Camera, crop: NDArray[np.uint8]) -> dict[str, bytes]:
    """The layout's frames are square, so `res` is the longer side. Pixel coordinates are the same either way."""
    png, npz = BytesIO(), BytesIO()
    Image.fromarray(crop).save(png, "PNG", compress_level=2)
    lens: dict[str, Any] = {"fx": camera.fx, "fy": camera.fy, "cx": camera.cx, "cy": camera.cy}
    np.savez(npz, **lens, c2w_cv=camera.c2w, bbox=camera.bbox, res=max(camera.frame))
    return {f"{root}/inputs/{stem}.png": png.getvalue(), f"{root}/renders/{stem}.npz": npz.getvalue()}


class Output:
    """A dataset's folder. Objects of earlier runs stay listed."""

    def __init__(self, root: Path, from_frames: bool, source: Path, force: bool = False) -> None:
        self.root, self._from_frames, self._force = root, from_frames, force
        self.protocol = DEFAULTS["occluded" if from_frames else "objects"]
        self._source, self._mark = str(source.resolve()), root / "exp" / UNFINISHED_MARK
        self._own_hashes = read_text(root / _OWN_LISTS).split() if (root / _OWN_LISTS).exists() else []
        earlier = self._earlier_list(_SELECTION)
        if "protocol" in earlier and load_preset(earlier["protocol"]).photos.occluded != from_frames:
            raise InputError(
                f"{root}: holds a {earlier['protocol']} dataset, not a {self.protocol} one; choose another --out"
            )
        # With no selection.json the files are the object list, and a new one would hide the objects already there.
        if not self._own_hashes and not force and any((root / "exp/inputs").glob("*")):
            raise InputError(f"{root / 'exp'}: holds views that `forge prepare` did not write; choose another --out")
        self._selections = {entry["object"]: entry for entry in earlier.get("selections", [])}
        self._index = self._earlier_list(_INDEX)

    @property
    def add_flags(self) -> list[str]:
        flags = ["--protocol", self.protocol, "--exp", str(self.root / "exp")]
        if self._from_frames:
            flags += ["--heldout-root", str(self.root / "heldout"), "--heldout-index", str(self.root / _INDEX)]
        return flags

    def add(self, name: str, prepared: PreparedObject) -> None:
        """Write all of an object's files, or none if any is there already with other contents."""
        files = {self.root / path: data for path, data in prepared.files.items()}
        present = {path for path in files if os.path.lexists(path)}
        for path in sorted(present):
            OutputFile(path, force=True).check()
            if read_bytes(path) != files[path]:
                if not self._force:
                    raise InputError(f"{path}: exists with other contents; choose another --out, or add --force")
                present.remove(path)
        if self._source not in (unfinished := self._unfinished_sources()):
            self._write_mark([*unfinished, self._source])
        if not self._own_hashes:
            self._remember(b"")  # marks the folder as ours, should the run be killed before its lists are written
        for path in files.keys() - present:
            _write(path, files[path])
        self._selections[name] = {"object": name, **prepared.selection}
        if prepared.heldout is not None:
            self._index[name] = prepared.heldout

    def write_lists(self) -> None:
        if self._index:
            self._replace_list(_INDEX, dict(sorted(self._index.items())))
        if self._selections:
            selections = [self._selections[name] for name in sorted(self._selections)]
            self._replace_list(_SELECTION, {"protocol": self.protocol, "selections": selections})

    def finish(self) -> None:
        """Let `forge add dataset` take the folder, unless the run on another source was cut short."""
        self._write_mark([source for source in self._unfinished_sources() if source != self._source])

    def _unfinished_sources(self) -> list[str]:
        return read_json(self._mark) if self._mark.exists() else []

    def _write_mark(self, sources: list[str]) -> None:
        if sources:
            _write(self._mark, json.dumps(sources).encode())
        elif self._mark.exists():
            self._mark.unlink()

    def _earlier_list(self, name: str) -> dict[str, Any]:
        path = self.root / name
        if not os.path.lexists(path):
            return {}
        OutputFile(path, force=True).check()
        if sha256_bytes(read_bytes(path)) not in self._own_hashes:
            if self._force:
                return {}
            raise InputError(
                f"{path}: was not written by `forge prepare`, or has been edited since; "
                "move it away, choose another --out, or add --force"
            )
        return read_json(path)

    def _replace_list(self, name: str, content: dict[str, Any]) -> None:
        if content != self._earlier_list(name):
            data = json.dumps(content, indent=1).encode()
            self._remember(data)
            _write(self.root / name, data)

    def _remember(self, data: bytes) -> None:
        self._own_hashes.append(sha256_bytes(data))
        _write(self.root / _OWN_LISTS, "\n".join(self._own_hashes).encode())


def _write(path: Path, data: bytes) -> None:
    try:
        write_whole(path, data)
    except WriteFailed as error:  # not an InputError, which would only skip this object
        raise WorkerStopped(f"{error}; mend that and repeat the command") from None
