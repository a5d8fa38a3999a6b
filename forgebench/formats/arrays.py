"""Arrays from .npy data, never unpickled, and from text."""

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


def parse_numbers(text: bytes, dtype: type[np.number]) -> np.ndarray:
    """The numbers in whitespace-separated text. Raises ValueError at anything else."""
    if not text or text.isspace():
        return np.empty(0, dtype)
    # NumPy 1 only warns when it stops early, so a last number shows whether it reached the end.
    values = np.fromstring(text + b" 7777777", dtype, sep=" ")
    if not len(values) or values[-1] != 7777777:
        raise ValueError("not a number")
    return values[:-1]


def positions_in_runs(lengths: np.ndarray) -> np.ndarray:
    """Lengths 2, 3 give 0, 1, 0, 1, 2."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
