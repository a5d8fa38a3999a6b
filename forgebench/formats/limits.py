"""Sizes well above real use. Readers check them before allocating, so a damaged header cannot exhaust memory."""

from forgebench.errors import InputError

FILE_BYTES = 4 * 2**30
FACES = 50_000_000
VERTICES = 3 * FACES
IMAGE_PIXELS = 16_384**2
TEXTURE_PIXELS = 4 * IMAGE_PIXELS  # all of one mesh's textures together
WINDOW_PIXELS = 8_192**2
COORDINATE = 1e9  # further out, rounding loses the area of a triangle that reaches back to the object
POLYGON_CORNERS = 2_000  # of one concave face


def within_limit(count: int, limit: int, unit: str) -> int:
    if count > limit:
        raise InputError(f"too large: {count:,} {unit}, and the limit is {limit:,}; export a smaller one")
    return count
