"""Rows of text with a few marks, and how they are printed in a terminal."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from forgebench.report.output.text import console, plain

_RANK_STYLES = {1: "bold", 2: "underline"}
_GAP = 2


@dataclass(frozen=True)
class Field:
    text: str
    rank: int | None = None
    interval: str = ""  # what follows a number in smaller type: its spread, or its bounds


@dataclass(frozen=True)
class Grid:
    headings: list[str]
    numeric: Container[int]
    sections: list[list[list[Field]]]
    n_leading: int = 1  # the columns that name a row
    spans: Sequence[tuple[str, range]] = ()  # a title over each of some runs of columns

    def full_headings(self, separator: str) -> list[str]:
        """Put each span's title before its headings, for a format that has only one row of them."""
        titles = {index: title + separator for title, span in self.spans for index in span}
        return [titles.get(index, "") + heading for index, heading in enumerate(self.headings)]

    @property
    def rows(self) -> list[list[Field]]:
        return [row for section in self.sections for row in section]


def text_grid(headings: list[str], rows: Iterable[Iterable[str]], numeric: Container[int], n_leading: int = 1) -> Grid:
    return Grid(headings, numeric, [[list(map(Field, row)) for row in rows]], n_leading)


def print_grid(grid: Grid) -> None:
    """A narrow terminal gets the columns in several blocks, since a cropped number would be a wrong one."""
    terminal = console()
    for block, indices in enumerate(_blocks(grid, terminal.width)):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, _GAP - 1, 0, 0), pad_edge=False)
        for index in indices:
            justify = "right" if index in grid.numeric else "left"
            heading = Text("\n").join(map(plain, _heading_lines(grid, index)))
            table.add_column(heading, justify=justify, overflow="fold")  # type: ignore[arg-type]
        for section in grid.sections:
            for row in section:
                texts = [plain(row[index].text + row[index].interval) for index in indices]
                for index, text in zip(indices, texts, strict=True):
                    text.stylize(_RANK_STYLES.get(row[index].rank or 0, ""), 0, len(row[index].text))
                table.add_row(*texts)
            table.add_section()
        if block:
            terminal.print()
        terminal.print(table)


def print_lines(*lines: str) -> None:
    terminal = console()
    for line in lines:
        terminal.print(plain(line), soft_wrap=True)


def _heading_lines(grid: Grid, index: int) -> list[str]:
    return [*(title for title, span in grid.spans if index in span), grid.headings[index]]


def _blocks(grid: Grid, width: int) -> Iterator[list[int]]:
    widths = [
        _GAP
        + max(
            map(cell_len, [*_heading_lines(grid, index), *(row[index].text + row[index].interval for row in grid.rows)])
        )
        for index in range(len(grid.headings))
    ]
    block = list(range(grid.n_leading))
    for index in range(grid.n_leading, len(widths)):
        if len(block) > grid.n_leading and sum(widths[shown] for shown in [*block, index]) - _GAP > width:
            yield block
            block = block[: grid.n_leading]
        block.append(index)
    yield block
