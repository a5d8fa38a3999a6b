"""OBJ material libraries: the diffuse colour, emission and opacity."""

import os
import re
from dataclasses import dataclass, field

_LIBRARY = re.compile(rb"mtllib[ \t]+([^\r\n]*)")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_MAP_OPTION = re.compile(
    rf"-(?:(o|s|t|mm)((?:\s+{_NUMBER}(?=\s)){{1,3}})|(blendu|blendv|bm|boost|cc|clamp|imfchan|texres|type|colorspace)"
    r"\s+(\S+))\s+"
)


@dataclass(frozen=True)
class TextureMap:
    name: str
    options: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Material:
    """As written. Values are checked only if a face uses the material."""

    kd: list[str] | None = None
    map: TextureMap | None = None
    ke: list[str] | None = None
    emission_map: TextureMap | None = None
    # `Tr` is not read, since exporters disagree on whether `Tr 1` is opaque or invisible.
    opacity: list[str] | None = None
    opacity_map: TextureMap | None = None

    @property
    def maps(self) -> list[TextureMap]:
        return [each for each in (self.map, self.opacity_map, self.emission_map) if each]


def statement_text(raw: bytes) -> str:
    """A name as the file system would spell it, without quotes or a trailing comment."""
    return re.split(r"\s#(?:\s|$)", os.fsdecode(raw), maxsplit=1)[0].strip().strip('"')


def library_names(obj: bytes) -> list[str]:
    """The text after each `mtllib` in an OBJ file."""
    names = []
    for match in _LIBRARY.finditer(obj):
        before = re.split(rb"[\r\n]", obj[max(0, match.start() - 256) : match.start()])[-1]
        if not before.strip(b" \t\xef\xbb\xbf"):
            names.append(statement_text(match[1]))
    return [name for name in dict.fromkeys(names) if name]


def parse_mtl(data: bytes) -> dict[str, Material]:
    materials: dict[str, Material] = {}
    current = Material()
    for line in data.removeprefix(b"\xef\xbb\xbf").splitlines():
        keyword, rest = [*line.split(maxsplit=1), b"", b""][:2]
        match keyword.lower():
            case b"newmtl":
                current = materials[statement_text(rest)] = Material()
            case b"kd":
                current.kd = _words(rest)
            case b"ke":
                current.ke = _words(rest)
            case b"d":
                current.opacity = _words(rest)
            case b"map_kd" if text := statement_text(rest):
                current.map = _texture_map(text)
            case b"map_ke" if text := statement_text(rest):
                current.emission_map = _texture_map(text)
            case b"map_d" if text := statement_text(rest):
                current.opacity_map = _texture_map(text)
    return materials


def _words(raw: bytes) -> list[str]:
    return os.fsdecode(raw).partition("#")[0].split()


def _texture_map(text: str) -> TextureMap:
    options = {}
    while option := _MAP_OPTION.match(text):
        options[option[1] or option[3]] = (option[2] or option[4]).split()
        text = text[option.end() :]
    return TextureMap(text.strip('"'), options)
