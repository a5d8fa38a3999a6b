"""What the reader of each format is given beside the file's bytes."""

from dataclasses import dataclass

from forgebench.formats.mesh.parts import TextureImages
from forgebench.formats.mesh.side_files import SideFiles


@dataclass
class ReadContext:
    side_files: SideFiles
    images: TextureImages
    authored: bool  # whether `materials=authored` applies
    colour_error: str | None = None  # set by a reader that can give the shape, but cannot know the colour
