import csv
import html
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from forgebench.errors import InputError
from forgebench.formats.csv_rows import without_formula_guard
from forgebench.report.output.markup import csv_text, markdown_text
from forgebench.report.table.blocks import update_block

awkward = st.text("ab1é_*`[]()<>&|\\~$!#=+-@;,\"'", min_size=1)


@given(awkward)
def test_text_survives_a_markdown_table(text):
    page = MarkdownIt("gfm-like", {"linkify": False}).render(f"| h | i |\n|---|---|\n| {markdown_text(text)} | z |\n")
    first, second = re.findall("<td>(.*?)</td>", page)
    assert "<" not in first
    assert (html.unescape(first), second) == (text, "z")


@given(awkward.filter(lambda text: not text.startswith("'")), st.floats(allow_nan=False))
def test_csv_holds_no_formula_and_every_digit(text, number):
    (row,) = csv.DictReader(io.StringIO(csv_text([{"name": text, "value": number}])))
    assert row["name"][0] not in "=+-@"
    assert (without_formula_guard(row["name"]), float(row["value"])) == (text, number)


def test_only_the_named_block_changes_and_line_endings_stay(tmp_path):
    before = "\ufeff% forge table a 4v\r\n{}% /forge table\r\ncafé\r\n% forge table a 1v\r\nkeep\r\n%/forge table"
    paper, link = tmp_path / "real.tex", tmp_path / "paper.tex"
    paper.write_bytes(before.format("old\r\n").encode())
    link.symlink_to(paper)
    assert not update_block(link, "a 4v", "\\new\n", check=True)
    assert b"old" in paper.read_bytes()
    assert not update_block(link, "a 4v", "\\new\n")
    assert paper.read_bytes() == before.format("\\new\r\n").encode()
    assert update_block(link, "a 4v", "\\new\n", check=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prose\n", "<!-- forge table a 4v -->"),
        ("<!-- forge table a 4v -->\nprose\n", "line 1: the block is not closed"),
        ("<!-- forge table a 4v -->\nprose\n<!-- forge table a 1v -->\n<!-- /forge table -->\n", "not closed"),
    ],
)
def test_a_file_without_a_whole_block_is_left_alone(tmp_path, text, message):
    readme = tmp_path / "README.md"
    readme.write_text(text)
    with pytest.raises(InputError, match=message):
        update_block(readme, "a 4v", "table\n")
    assert readme.read_text() == text
