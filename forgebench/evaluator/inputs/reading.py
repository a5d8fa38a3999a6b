"""Reading a job's files and checking their hashes. This runs in helper processes too, so it must not load torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from forgebench.errors import InputError
from forgebench.evaluator.inputs.cache import Cache, CacheEntry
from forgebench.formats.files import read_bytes
from forgebench.formats.hashing import bundle_sha256, sha256_bytes, sha256_file
from forgebench.formats.image.photos import Photo, decode_photo
from forgebench.formats.mesh.kinds import read_if_cloud
from forgebench.formats.mesh.model import Mesh
from forgebench.formats.mesh.read import mesh_files, read_mesh, read_shape
from forgebench.formats.mesh.trimesh_vertices import trimesh_vertices
from forgebench.jobs import Source

T = TypeVar("T")


class FileChanged(InputError):
    """Its one argument is the path."""

    def __str__(self) -> str:
        return f"{self.args[0]}: has changed since it was registered"


@dataclass(frozen=True)
class PhotoFacts:
    size: tuple[int, int]
    has_alpha: bool
    has_mask: bool


def checked(source: Source, read: Callable[[str], T], digest: Callable[[Any], str] = lambda value: value.sha256) -> T:
    """Decode `source`. A file that is no longer the registered one is not blamed for what it now holds."""
    try:
        value = read(source.path)
    except InputError:
        if source.sha256 and _present_hash(Path(source.path)) not in (source.sha256, None):
            raise FileChanged(source.path) from None
        raise
    if source.sha256 not in (None, digest(value)):
        raise FileChanged(source.path)
    return value


@dataclass(frozen=True)
class MeshReader:
    """One way to read a mesh or a point cloud. Readers that are equal give the same mesh, so jobs can share it."""

    materials: str
    with_textures: bool
    with_trimesh_vertices: bool = False

    def __call__(self, path: str) -> Mesh:
        if cloud := read_if_cloud(path):
            return cloud
        mesh = self._read(path)
        return replace(mesh, trimesh_vertices=trimesh_vertices(path, mesh)) if self.with_trimesh_vertices else mesh

    def _read(self, path: str) -> Mesh:
        """If only the colours are missing or damaged, give the geometry and the cause."""
        if not self.with_textures:
            return read_shape(path, self.materials)
        try:
            return read_mesh(path, self.materials, require_colour=False)
        except InputError as error:
            return replace(read_shape(path, self.materials), colour_error=str(error))


def read_photos(sources: Sequence[Source], cache: Cache) -> list[tuple[Photo, PhotoFacts] | InputError]:
    """A bad photo gives its error, since it fails only the jobs that use it."""
    results: list[tuple[Photo, PhotoFacts] | InputError] = []
    for source in sources:
        try:
            photo = checked(source, partial(_read_photo, cache))
            results.append((photo, PhotoFacts(photo.pixels.shape[:2], photo.has_alpha, _has_mask(photo))))
        except InputError as error:
            results.append(error)
    return results


def _read_photo(cache: Cache, path: str) -> Photo:
    """The file is read and hashed every time, so the cache cannot hide that it has changed."""
    data = read_bytes(path)
    if kept := cache.get(sha256 := sha256_bytes(data)):
        return Photo(kept.array, kept.facts[0], sha256)
    photo = decode_photo(path, data, sha256)
    cache.put(sha256, CacheEntry(photo.pixels, [photo.has_alpha]))
    return photo


def _has_mask(photo: Photo) -> bool:
    """Do the work of `photo.mask.any()` on whole words, which is several times faster. Alpha is the top byte."""
    return bool(photo.pixels.view("<u4").max() >> 31)


def _present_hash(path: Path) -> str | None:
    try:
        return bundle_sha256([sha256_file(file) for file in mesh_files(path)])
    except (InputError, OSError):
        return None
