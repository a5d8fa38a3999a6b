"""NumPy's .npy format, read without unpickling and without trusting the size in its header."""

import math
from functools import lru_cache
from io import BytesIO
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from forgebench.errors import InputError
from forgebench.formats.limits import within_limit

_LONGEST_HEADER = 2**16


def read_npy(stream: IO[bytes], max_values: int) -> np.ndarray:
    try:
        length = stream.read(2 if npy.read_magic(stream) == (1, 0) else 4)
        size = min(int.from_bytes(length, "little"), _LONGEST_HEADER)
        shape, fortran_order, dtype = _parse_header(length, stream.read(size))
        if dtype.kind not in "iuf":
            kind = "pickled objects, which are never loaded" if dtype.hasobject else f"{dtype} values"
            raise InputError(f"holds {kind}; save plain numbers")
        count = within_limit(math.prod(shape), max_values, "values")
        values = np.frombuffer(stream.read(count * dtype.itemsize), dtype)
        return values.reshape(shape, order="F" if fortran_order else "C")
    except (ValueError, SyntaxError, TokenError) as error:
        raise InputError(f"is truncated, or is not a NumPy array ({error})") from None


@lru_cache(maxsize=64)
def _parse_header(length: bytes, text: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """NumPy compiles each header as Python, and a dataset's thousands of cameras have the same few."""
    read_header = npy.read_array_header_1_0 if len(length) == 2 else npy.read_array_header_2_0
    return read_header(BytesIO(length + text))
