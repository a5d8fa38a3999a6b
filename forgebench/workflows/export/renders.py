"""The renders that were scored, before any mask or background, as RGBA PNGs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from forgebench.formats.outputs import MARK
from forgebench.jobs import ScoreJob
from forgebench.metrics.psnr import PSNR

if TYPE_CHECKING:
    from forgebench.evaluator.scoring import Evaluator


class RawRender(NamedTuple):
    job: ScoreJob
    tag: str
    pixels: NDArray[np.uint8]  # (H, W, 4), straight alpha

    def png(self) -> bytes:
        about = PngInfo()
        about.add_text("Software", MARK)
        Image.fromarray(self.pixels).save(data := BytesIO(), "PNG", pnginfo=about, compress_level=2)
        return data.getvalue()


def raw_renders(evaluator: "Evaluator", jobs: Sequence[ScoreJob]) -> Iterator[RawRender]:
    """Draw every view of the jobs. Equal jobs are drawn once."""
    # Any metric of colours makes the evaluator draw them.
    asked = {replace(job, protocol=replace(job.protocol, metrics=(PSNR.name,)), geometry=False): job for job in jobs}
    for drawn in evaluator.renders(list(asked)):
        for tag, number in drawn.tiles.items():
            image = drawn.references.atlas.tiles[number].of(drawn.render).clone()
            image[:3] /= image[3].clamp(min=1e-6)
            pixels = image.clamp_(0, 1).mul_(255).round_().byte().permute(1, 2, 0).contiguous().cpu().numpy()
            yield RawRender(asked[drawn.job], tag, pixels)
