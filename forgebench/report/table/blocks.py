"""A marked block in a Markdown or LaTeX file, which `forge table --into` keeps up to date."""

import re
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.outputs import OutputFile

_COMMENTS = {"md": ("<!--", "-->"), "latex": ("%", "")}


def style_of(path: Path) -> str:
    return "latex" if path.suffix.lower() == ".tex" else "md"


def update_block(path: Path, name: str, content: str, *, check: bool = False) -> bool:
    """Put `content` in each block called `name`, and say whether it was there already. `check` writes nothing."""
    file = OutputFile(path, force=True)  # the markers are the user's consent, and all outside them is kept
    file.check()
    try:
        # Bytes, so that the line endings and any byte order mark stay as they are.
        old = path.read_bytes().decode("utf-8", "surrogateescape")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; --into needs a file that holds\n{_markers(path, name)}") from None
    new = _with_block(old, name, content, path)
    if new != old and not check:
        file.write(new.encode("utf-8", "surrogateescape"))
    return new == old


def _with_block(text: str, name: str, content: str, path: Path) -> str:
    opener, closer = map(re.escape, _COMMENTS[style_of(path)])
    marker = re.compile(rf"^\ufeff?[ \t]*{opener}[ \t]*(/?)forge table\b(.*?){closer}[ \t]*(\r?\n|\Z)", re.MULTILINE)
    markers = list(marker.finditer(text))
    pieces, copied = [], 0
    for start, end in zip(markers, [*markers[1:], None], strict=False):
        if start[1] or start[2].split() != name.split():
            continue
        # An unclosed block must not swallow the prose up to the next block's end.
        if end is None or not end[1]:
            line = text.count("\n", 0, start.start()) + 1
            raise InputError(f"{path}, line {line}: the block is not closed; it should read\n{_markers(path, name)}")
        padded = f"\n{content}\n" if style_of(path) == "md" else content
        pieces += [text[copied : start.end()], padded.replace("\n", start[3])]
        copied = end.start()
    if not pieces:
        raise InputError(f"{path} has no block for this table; add these lines where it goes:\n{_markers(path, name)}")
    return "".join(pieces) + text[copied:]


def _markers(path: Path, name: str) -> str:
    opener, closer = _COMMENTS[style_of(path)]
    return "\n".join(f"{opener} {words} {closer}".rstrip() for words in (f"forge table {name}", "/forge table"))
