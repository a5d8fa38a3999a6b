"""Millions of numbers out of text, with no Python loop over lines."""

import re
from dataclasses import dataclass

import numpy as np

from forgebench.errors import InputError

_NEWLINE, _SPACE = ord("\n"), ord(" ")
_TO_SPACES = bytes.maketrans(b"\t\n\v\f\r/", b"      ")
_WHITESPACE = re.compile(rb"\s")
# NumPy parses with the GIL held, so other threads get their turn between pieces.
_PIECE_BYTES = 2**16


def parse_numbers(text: bytes, dtype: type[np.number]) -> np.ndarray:
    """The numbers in text that separates them by whitespace or slashes."""
    pieces, start = [np.empty(0, dtype)], 0
    while start < len(text):
        gap = _WHITESPACE.search(text, start + _PIECE_BYTES)
        stop = gap.end() if gap else len(text)
        piece = text[start:stop].translate(_TO_SPACES).decode("latin-1")
        try:
            if piece.strip():
                pieces.append(np.loadtxt([piece], dtype, comments=None, ndmin=1))
        except ValueError as error:
            word = re.search(r"'.*'", str(error))
            raise InputError(f"malformed: {word[0][:40] if word else 'text'} stands where a number should") from None
        start = stop
    return np.concatenate(pieces)


@dataclass(frozen=True)
class Statements:
    """The lines that start with one keyword, and the numbers after it."""

    lines: np.ndarray  # (L,) line numbers, from 0
    counts: np.ndarray  # (L,) how many numbers each holds
    values: np.ndarray  # (N,) the numbers, end to end
    slashes: np.ndarray  # (N,) how many slashes, up to 2, stand right before each

    def columns(self, start: int, stop: int, default: float) -> np.ndarray:
        """(L, stop − start): each line's numbers from `start` to `stop`, and `default` past a line's end."""
        if len(self.counts) and self.counts.min() == self.counts.max() >= stop:
            return self.values.reshape(len(self.counts), -1)[:, start:stop]
        offsets = np.arange(start, stop)
        picked = np.append(self.values, 0).take((np.cumsum(self.counts) - self.counts)[:, None] + offsets, mode="clip")
        return np.where(offsets < self.counts[:, None], picked, default)


def number_rows(data: bytes) -> Statements:
    """Read text in which every line is a row of numbers. Blank lines and comments after `#` are skipped."""
    data = b" " + re.sub(rb"#[^\r\n]*", b"", data)
    values, text = parse_numbers(data, np.float64), np.frombuffer(data, np.uint8)
    in_number = text > _SPACE
    starts = np.flatnonzero(in_number[1:] & ~in_number[:-1]) + 1
    if len(values) != len(starts):
        raise InputError("malformed: a line holds something other than numbers")
    line_ends = np.flatnonzero(text == (_NEWLINE if b"\n" in data else ord("\r")))
    counts = np.diff(np.searchsorted(starts, line_ends), prepend=0, append=len(starts))
    lines = np.flatnonzero(counts)
    return Statements(lines, counts[lines], values, np.zeros(len(values), np.int8))


class Lines:
    """Text in which each line is a keyword and its arguments, with any indentation and line ending."""

    def __init__(self, data: bytes) -> None:
        data = data.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\0")
        if b"\0" in data:
            raise InputError("not a mesh in plain text: it has zero bytes; is it binary, UTF-16 or still being copied?")
        # The padding lets a keyword be compared at any line's start.
        self._text = np.concatenate([np.frombuffer(data, np.uint8), np.frombuffer(b"\n" + b" " * 16, np.uint8)])
        is_end = self._text == _NEWLINE
        if b"\r" in data:
            is_end[:-1] |= (self._text[:-1] == ord("\r")) & ~is_end[1:]
        self._ends = np.flatnonzero(is_end)
        self._starts = np.concatenate([[0], self._ends[:-1] + 1])
        self._keywords = self._after_indentation()
        self._initials = self._text[self._keywords] | 0x20

    def _after_indentation(self) -> np.ndarray:
        at = self._starts.copy()
        pending = np.flatnonzero((self._text[at] <= _SPACE) & (at < self._ends))
        # All lines advance together while there are many; the few left over are cheaper one by one.
        while len(pending) > 64:
            at[pending] += 1
            pending = pending[(self._text[at[pending]] <= _SPACE) & (at[pending] < self._ends[pending])]
        for line in pending:
            at[line] += np.argmax(self._text[at[line] : self._ends[line] + 1] > _SPACE)
        return at

    def starting(self, keyword: bytes) -> np.ndarray:
        """The numbers of the lines whose first word is `keyword`, in either case."""
        lines = np.flatnonzero(self._initials == keyword[0])
        for offset, letter in enumerate(keyword[1:], start=1):
            lines = lines[self._text[self._keywords[lines] + offset] | 0x20 == letter]
        return lines[self._text[self._keywords[lines] + len(keyword)] <= _SPACE]

    def argument(self, line: int, keyword: bytes) -> bytes:
        return self._text[self._keywords[line] + len(keyword) : self._ends[line]].tobytes()

    def statements(self, keyword: bytes, dtype: type[np.number]) -> Statements:
        lines = self.starting(keyword)
        if not len(lines):
            return Statements(lines, lines, np.empty(0, dtype), lines)
        text, starts = self._joined(lines)
        for offset in range(len(keyword)):
            text[starts + (self._keywords[lines] - self._starts[lines]) + offset] = _SPACE
        if (text == ord("#")).any():
            blanked = re.sub(rb"#[^\r\n]*", lambda comment: b" " * len(comment[0]), text.tobytes())
            text = np.frombuffer(blanked, np.uint8)
        is_slash = text == ord("/")
        in_number = (text > _SPACE) & ~is_slash
        before_numbers = np.flatnonzero(in_number[1:] & ~in_number[:-1])
        values = parse_numbers(text.tobytes(), dtype)
        if len(values) != len(before_numbers):
            raise InputError(f"malformed: a `{keyword.decode()}` line holds something other than numbers")
        counts = np.diff(np.searchsorted(before_numbers, starts), append=len(values))
        one_slash = is_slash[before_numbers]
        return Statements(lines, counts, values, one_slash.astype(np.int8) + (one_slash & is_slash[before_numbers - 1]))

    def _joined(self, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A copy of the lines, end to end, and where each starts in it."""
        first, last = lines[0], lines[-1]
        lengths = self._ends[first : last + 1] + 1 - self._starts[first : last + 1]
        span = self._text[self._starts[first] : self._ends[last] + 1]
        chosen = np.zeros(len(lengths), bool)
        chosen[lines - first] = True
        text = span.copy() if chosen.all() else span[np.repeat(chosen, lengths)]
        return text, np.cumsum(lengths[chosen]) - lengths[chosen]
