import csv
import io
import json
import shutil
import subprocess
import sys

import pytest

from forgebench.report.output.markup import latex_text
from tests.conftest import unavailable
from tests.support.registry_kit import NAMES, make_meshes
from tests.support.report_kit import make_study, score_study

FORMATS = [(), ("--md",), ("--latex",), ("--csv",), ("--json",)]
AWKWARD = {"good": "[bold]x", "fair": "a|b", "poor": "=1+1", "twin": '*50% & <i>$#_{~^}\\ "é" 模型'}


def rows(forge, *options, code=0):
    table = json.loads(forge("table", "d", "4v", "--json", *options, code=code).out)
    return {(row["group"], row["method"]) if "group" in row else row["method"]: row for row in table["rows"]}


def test_markdown_has_the_published_columns_with_ranks_after_rounding(forge, tmp_path):
    make_study(tmp_path, ["gt", "poor", "good", "twin", "fair"], labels={"good": "Good (ours)"})
    lines = forge("table", "d", "4v", "--md").out.splitlines()
    assert lines[0] == (
        "| method | n | IV LPIPS ↓ | IV SSIM ↑ | IV PSNR ↑ | NV LPIPS ↓ | NV SSIM ↑ | NV PSNR ↑ "
        "| CD-L1 ↓ | F@0.01 ↑ | NC ↑ | placement / source |"
    )
    best = "**0.1300** | **0.8700** | **17.00** | **0.1500** | **0.8500** | **15.00** | **0.1300** | **0.8700**"
    assert lines[2].startswith("| poor | 3 | 0.3300 | 0.6700 | -3.00 | 0.3500 |")
    assert lines[3].startswith(f"| Good (ours) | 3 | {best}")
    assert lines[4].startswith(f"| twin | 3 | {best}")
    assert lines[5].startswith("| fair | 3 | _0.2300_ | _0.7700_ | _7.00_ |")
    assert "| 3 | 0.0300 | 0.9700 | inf | 0.0500 |" in lines[6]  # the ceiling: last, and unranked


@pytest.mark.parametrize("style", FORMATS)
def test_every_format_withholds_an_incomplete_cell_and_carries_the_signature(forge, tmp_path, style):
    make_study(tmp_path, ["good", "half"])
    result = forge("table", "d", "4v", "--ci", "--metrics", "psnr", *style, code=1)
    assert "pending 2/3" in result.out
    assert "28.2" not in result.out
    assert "26.2" not in result.out
    assert "fb150 rev=" in result.out
    assert "d 4v half" in result.err
    partial = forge("table", "d", "4v", "--partial", "--metrics", "psnr", *style, code=1).out
    assert "partial 2/3" in partial
    assert "28.2" in partial


def test_partial_rows_are_never_ranked(forge, tmp_path):
    make_study(tmp_path, ["good", "fair", "half"])
    table = rows(forge, "--partial", code=1)
    assert table["half"]["means"]["iv"]["lpips"] == pytest.approx(0.0227)
    assert [row["ranks"]["iv"]["lpips"] for row in table.values()] == [1, 2, None]


def test_common_restricts_every_row_to_the_shared_objects(forge, tmp_path):
    make_study(tmp_path, ["good", "half"])
    good = rows(forge, "--common", code=1)["good"]
    assert (good["status"], good["n"], good["ranks"]["iv"]["lpips"]) == ("partial", 2, None)
    assert good["means"]["iv"]["lpips"] == pytest.approx(0.115)


def test_an_overwritten_mesh_withholds_the_numbers(forge, tmp_path):
    make_study(tmp_path, ["good"])
    make_meshes(tmp_path / "good", NAMES[:1], version="another try")
    assert rows(forge, code=1)["good"]["means"] is None


def test_exclusions_are_shown_and_left_out(forge, tmp_path):
    make_study(tmp_path, ["good", "half"])
    forge("exclude", "d", NAMES[-1], "--reason", "bad frame")
    good = rows(forge)["good"]
    assert (good["count"], good["means"]["geometry"]["cd_l1"]) == ("2 (+1 excluded)", pytest.approx(0.115))


def test_intervals_of_three_objects_span_their_values(forge, tmp_path):
    # Each extreme is drawn three times over in 1 resample of 27, which is more than 2.5%.
    make_study(tmp_path, ["good"])
    assert "0.1300 [0.1000, 0.1600]" in forge("table", "d", "4v", "--ci", "--md").out
    (row,) = csv.DictReader(io.StringIO(forge("table", "d", "4v", "--ci", "--csv").out))
    assert [float(row[f"cd_l1{end}"]) for end in ("_low", "", "_high")] == pytest.approx([0.1, 0.13, 0.16])


def test_metrics_choose_columns_in_order(forge, tmp_path):
    make_study(tmp_path, ["good"])
    header = forge("table", "d", "4v", "--md", "--metrics", "vol_iou,nv_clip,psnr").out.splitlines()[0]
    assert header == "| method | n | IoU ↑ | NV CLIP ↑ | IV PSNR ↑ | NV PSNR ↑ | placement / source |"
    assert "nv_lpips" in forge("table", "d", "4v", "--metrics", "fid", code=2).err


def test_the_default_table_shows_a_metric_that_was_added_by_name(forge, tmp_path):
    make_study(tmp_path, ["good"])
    header = forge("table", "d", "4v", "--md", "--set", "metrics=+f@0.30,+clip", code=1).out.splitlines()[0]
    assert "| NV PSNR ↑ | NV CLIP ↑ | CD-L1 ↓ | F@0.01 ↑ | NC ↑ | F@0.3 ↑ |" in header
    assert "| n | F@0.02 ↑ | pl" in forge("table", "d", "4v", "--md", "--metrics", "f@0.020").out


def test_groups_drop_no_object_and_keep_the_gate(forge, tmp_path):
    make_study(tmp_path, ["good", "half"])
    (tmp_path / "kinds.csv").write_bytes(b"\xef\xbb\xbfObject;kind;room\r\ncup_1;cup;x\r\ncup_1_b;Cup;y\r\n")
    table = rows(forge, "--by", "kinds.csv:kind", code=1)
    assert table["cup", "good"]["means"]["geometry"]["cd_l1"] == pytest.approx(0.115)
    assert table["(unlisted)", "good"]["means"]["geometry"]["cd_l1"] == pytest.approx(0.16)
    assert table["cup", "half"]["means"] is None
    assert "kind, room" in forge("table", "d", "4v", "--by", "kinds.csv", code=2).err


def test_a_group_with_no_object_to_average_is_not_called_inapplicable(forge, tmp_path):
    make_study(tmp_path, ["good", "half"])
    (tmp_path / "kinds.csv").write_text("object,kind\nmug,mug\n")
    out = forge("table", "d", "4v", "--by", "kinds.csv", "--common", "--md", "--metrics", "f01", code=1).out
    assert "| mug | good | partial 0/1 | – |" in out
    assert "n/a" not in out


def test_each_row_has_its_own_interval(forge, tmp_path):
    make_study(tmp_path, ["good", "half", "poor"], names=["a", "b"])
    out = forge("table", "d", "4v", "--ci", "--partial", "--md", "--metrics", "cd_l1", code=1).out
    # A quarter of the resamples of two objects draw the same one twice, so the interval runs from one to the other.
    assert [line.split(" | ")[2] for line in out.splitlines()[2:5]] == [
        "**0.1150** [0.1000, 0.1300]",
        "0.0077†",
        "_0.3150_ [0.3000, 0.3300]",
    ]


def test_the_cause_of_a_failure_comes_with_the_table(forge, tmp_path):
    make_study(tmp_path, ["good"])
    notes = forge("table", "d", "4v", "--set", "min_vis=0.95", code=1).err
    assert "3 failed\n    cup_1: d has no novel (NV) views" in notes
    assert "forge check d --set min_vis=0.95" in notes


@pytest.mark.parametrize("style", FORMATS)
def test_a_convention_is_named_on_the_columns(forge, tmp_path, style):
    make_study(tmp_path, ["good"])
    score_study(tmp_path, overrides=["convention=brush"])
    out = forge("table", "d", "4v", "--set", "convention=brush", *style).out
    assert ("nv_psnr[brush]" if "--csv" in style else "NV PSNR (brush)") in out
    varied = forge("table", "d", "4v", "--set", "convention=brush", "--set", "clamp=on", *style, code=1).out
    assert "brush varied" in varied


def test_geometry_does_not_apply_to_splats(forge, tmp_path):
    make_study(tmp_path, ["good"])
    fields = "x y z f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
    header = "".join(f"property float {name}\n" for name in fields.split())
    (tmp_path / "fair").mkdir()
    for name in NAMES:
        ply = f"ply\nformat binary_little_endian 1.0\nelement vertex 1\n{header}end_header\n".encode() + bytes(56)
        (tmp_path / "fair" / f"{name}.ply").write_bytes(ply)
    forge("add", "meshes", "d", "4v", "fair", "fair")
    score_study(tmp_path)
    assert "| _5.00_ | n/a | n/a | n/a |" in forge("table", "d", "4v", "--md").out
    assert "not applicable to splats" in forge("show", "d", "4v", "fair", "mug").out


def test_names_stay_text(forge, tmp_path):
    make_study(tmp_path, list(AWKWARD), labels=AWKWARD)
    terminal = forge("table", "d", "4v").out
    assert all(label in terminal for label in AWKWARD.values())
    assert "| a\\|b |" in forge("table", "d", "4v", "--md").out
    labels = [row["label"] for row in csv.DictReader(io.StringIO(forge("table", "d", "4v", "--csv").out))]
    assert labels == ["[bold]x", "a|b", "'=1+1", AWKWARD["twin"]]


def test_a_narrow_terminal_crops_no_number(forge, tmp_path, monkeypatch):
    make_study(tmp_path, ["good"])
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "60")
    out = forge("table", "d", "4v").out
    assert [out.count(number) for number in ("0.1300", "0.8700", "17.00", "0.1500", "15.00")] == [2, 3, 1, 1, 1]


def test_latex_compiles_inside_a_paper(forge, tmp_path):
    if not shutil.which("pdflatex"):
        unavailable("needs pdflatex, with booktabs")
    make_study(tmp_path, [*AWKWARD, "half", "gt"], labels=AWKWARD | {"gt": "(GT)"})
    (tmp_path / "paper.tex").write_text(
        "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\n% forge table d 4v\n% /forge table\n\n"
        + "\n".join(latex_text(chr(code)) for code in [*range(0x250), 0x2013, 0x2020, 0x1F600])
        + "\\end{document}\n",
        encoding="utf-8",
    )
    forge("table", "d", "4v", "--partial", "--ci", "--into", "paper.tex", code=1)
    assert r"\textbf{0.1300}" in (tmp_path / "paper.tex").read_text(encoding="utf-8")
    run = subprocess.run(["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"], capture_output=True)
    assert run.returncode == 0, run.stdout.decode(errors="replace")[-1500:]


def test_check_fails_until_the_block_is_rewritten(forge, tmp_path):
    make_study(tmp_path, ["good"])
    readme = tmp_path / "README.md"
    readme.write_text("# Title\n<!-- forge table d 4v -->\n<!-- /forge table -->\nThe end.\n")
    into = ("table", "d", "4v", "--into", readme)
    assert "out of date" in forge(*into, "--check", code=1).err
    forge(*into)
    forge(*into, "--check")
    assert forge("table", "d", "4v", "--md").out in readme.read_text(encoding="utf-8")
    readme.write_bytes(readme.read_bytes().replace(b"17.00", b"17.01"))
    forge(*into, "--check", code=1)


def test_table_loads_no_heavy_library(tmp_path):
    make_study(tmp_path, ["good"])
    command = [sys.executable, "-X", "importtime", "-m", "forgebench", "table", "d", "4v", "--db", "forge.db"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "rich.table" in loaded
    assert not loaded & {"numpy", "scipy", "torch", "jinja2", "PIL", "alembic"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ta", ["table"]), ("table ", ["d"]), ("table d ", ["4v"]), ("compare d 4v good f", ["fair"]), ("table x ", [])],
)
def test_the_shell_completes_commands_and_names(forge, tmp_path, monkeypatch, typed, offered):
    make_study(tmp_path, ["good", "fair"])
    monkeypatch.setenv("_FORGE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"forge {typed}")
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ") + 1))
    assert forge().out.split() == offered


def test_a_metric_with_no_better_direction_is_never_ranked(forge, tmp_path):
    make_study(tmp_path, ["good", "poor"])
    chosen = ("--set", "metrics=+pieces,+closedness")
    score_study(tmp_path, overrides=chosen[1:])
    lines = forge("table", "d", "4v", "--md", "--metrics", "pieces,closedness", *chosen).out.splitlines()
    assert "| Pieces | Closed ↑ |" in lines[0]
    assert "| 0.9 | **0.870** |" in lines[2] and "| 0.7 | _0.670_ |" in lines[3]
    pieces = json.loads(forge("compare", "d", "4v", "good", "poor", "--json", *chosen).out)["metrics"]["pieces"]
    assert (pieces["better"], pieces["wins"], pieces["losses"]) == (None, None, None)
