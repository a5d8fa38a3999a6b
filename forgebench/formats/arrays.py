"""NumPy's .npy format, read without unpickling and without trusting the size in its header."""

import math
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from forgebench.errors import InputError
from forgebench.formats.limits import within_limit


def read_npy(stream: IO[bytes], max_values: int) -> np.ndarray:
    try:
        version = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        if dtype.kind not in "iuf":
            kind = "pickled objects, which are never loaded" if dtype.hasobject else f"{dtype} values"
            raise InputError(f"holds {kind}; save plain numbers")
        count = within_limit(math.prod(shape), max_values, "values")
        values = np.frombuffer(stream.read(count * dtype.itemsize), dtype)
        return values.reshape(shape, order="F" if fortran_order else "C")
    except (ValueError, SyntaxError, TokenError) as error:
        raise InputError(f"is truncated, or is not a NumPy array ({error})") from None
