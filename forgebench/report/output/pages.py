"""Saving a matplotlib page as PNG, PDF or SVG."""

from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forgebench.errors import InputError
from forgebench.formats.outputs import MARK

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def figure_format(path: Path) -> str:
    if (kind := path.suffix.lower()[1:]) not in ("png", "pdf", "svg"):
        raise InputError(f"--out {path}: give a name that ends in .png, .pdf or .svg")
    return kind


def page_bytes(draw: Callable[[], "Figure"], kind: str, dpi: int, caption: str) -> bytes:
    """Draw a page in a fixed style. The caption is in the file's metadata, whether or not it is drawn."""
    import matplotlib.style

    # Publishers refuse Type 3 fonts. Fixed ids and no date make the same figure the same bytes.
    style = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": MARK, "text.parse_math": False}
    style["text.hinting"] = "no_hinting"  # Hinted text is wider than it measures.
    metadata: dict[str, dict[str, Any]] = {
        "png": {"Software": MARK, "Description": caption},
        "pdf": {"Creator": MARK, "Subject": caption, "CreationDate": None},
        "svg": {"Creator": MARK, "Description": one_line(caption), "Date": None},
    }
    with matplotlib.style.context(["default", style]):
        draw().savefig(data := BytesIO(), format=kind, dpi=dpi, metadata=metadata[kind])
    return data.getvalue()


def one_line(text: str) -> str:
    """Drop line breaks and control characters, which SVG cannot hold."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
