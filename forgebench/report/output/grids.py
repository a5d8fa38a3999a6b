"""Rows of text with a few marks, and how they are printed in a terminal."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.table import Table

from forgebench.report.output.text import console, plain

_RANK_STYLES = {1: "bold", 2: "underline"}
_GAP = 2


@dataclass(frozen=True)
class Field:
    text: str
    rank: int | None = None
    interval: str = ""


@dataclass(frozen=True)
class Grid:
    headings: list[str]
    numeric: Container[int]
    sections: list[list[list[Field]]]
    n_leading: int = 1  # the columns that name a row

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
            table.add_column(plain(grid.headings[index]), justify=justify, overflow="fold")  # type: ignore[arg-type]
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


def _blocks(grid: Grid, width: int) -> Iterator[list[int]]:
    widths = [
        _GAP + max([cell_len(heading), *(cell_len(row[index].text + row[index].interval) for row in grid.rows)])
        for index, heading in enumerate(grid.headings)
    ]
    block = list(range(grid.n_leading))
    for index in range(grid.n_leading, len(widths)):
        if len(block) > grid.n_leading and sum(widths[shown] for shown in [*block, index]) - _GAP > width:
            yield block
            block = block[: grid.n_leading]
        block.append(index)
    yield block
