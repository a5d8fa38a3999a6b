"""One site with failed, stale, held, excluded and flagged objects, as a reader uses it in Chromium."""

import csv
import io
import json
import re
import subprocess
import sys
from itertools import pairwise
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from PIL import Image

from forgebench.registry.db.connection import open_registry
from forgebench.report.compare.build import compare_methods
from forgebench.report.compare.formats import comparison_data, comparison_grid
from forgebench.report.table.build import build_table
from forgebench.report.table.formats import as_csv, as_latex
from forgebench.workflows.gallery.run import write_report
from tests.support.site_kit import column, make_messy_study, site_text


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("messy")
    make_messy_study(root)
    with open_registry(root / "forge.db", "write") as registry:
        write_report(registry, root / "site", pictures=0)
    return root


@pytest.fixture
def registry(root):
    with open_registry(root / "forge.db", "write") as opened:
        yield opened


def visit(page, root, pattern="index.html"):
    page.goto(next((root / "site").glob(f"*/*/{pattern}")).as_uri())


def saved(page, selector):
    with page.expect_download() as download:
        page.locator(selector).first.click()
    return download.value.path()


def test_only_a_lead_that_forge_compare_bears_out_is_green(page, root, registry):
    visit(page, root)
    assert column(page, ".results") == ["ours", "close", "poor", "broken", "mixed"]
    headings = [text.replace("\xa0", " ") for text in page.locator(".results th").all_inner_texts()]

    def standings(heading):
        cells = page.locator(f".results td:nth-child({headings.index(heading) + 1})").all()[:3]
        return ["".join({"won", "level"}.intersection(cell.get_attribute("class").split())) for cell in cells]

    tested = comparison_data(compare_methods(registry, "d", "4v", "ours", "close"))["metrics"]
    assert (tested["nv_lpips"]["better"], tested["cd_l1"]["better"]) == (None, "ours")
    assert standings("NV LPIPS ↓") == ["level", "level", ""]
    assert standings("CD-L1 ↓") == ["won", "", ""]
    assert standings("Pieces") == standings("NV FD-DINOv2 ↓") == ["", "", ""]
    assert f"= {tested['nv_lpips']['p_holm']:.3f})" in page.inner_text(".means:has-text('NV LPIPS')")


def test_two_methods_are_set_against_each_other_either_way_round(page, root, registry):
    visit(page, root)
    page.select_option("[name=a]", label="poor")
    page.select_option("[name=b]", label="ours")
    page.click("button:text('Compare')")
    page.wait_for_selector(".scatter svg")
    result = compare_methods(registry, "d", "4v", "poor", "ours")
    shown = [row.locator("td").all_inner_texts() for row in page.locator(".comparison tbody tr").all()]
    assert shown == [[field.text for field in row] for row in comparison_grid(result).rows]

    page.select_option("#metric", "cd_l1")
    pairs = {name: both["cd_l1"] for name, both in comparison_data(result)["objects"].items()}
    worst_first = sorted(pairs, key=lambda name: pairs[name][1] - pairs[name][0])
    assert column(page, "#objects") == worst_first
    assert column(page, "#objects", 2) == [f"{pairs[name][0] - pairs[name][1]:+.4f}" for name in worst_first]
    assert (set(column(page, "#objects", 5)), page.locator(".scatter circle").count()) == ({"ours"}, 16)
    assert "failed" in page.inner_text("#objects tr:has-text('Power_Drill_000')")
    page.click("#objects tbody a >> nth=2")
    page.click(".pager [rel=next]")
    assert page.title().startswith(worst_first[3])
    page.click(".pager .position")
    page.click("text=swap")
    page.wait_for_selector(".scatter svg")
    assert (page.title().split(",")[0], column(page, "#objects")) == ("ours against poor", worst_first[::-1])


def test_choices_survive_and_the_pager_follows_them(page, root):
    visit(page, root)
    page.fill("#search", "no such thing")
    assert page.inner_text("#found") == page.inner_text("#matches") == "No object matches “no such thing”."
    page.fill("#search", "  THEIERE ")
    assert len(column(page, "#objects")) == 4
    page.fill("#search", "power drill")
    page.click("#objects th:has-text('close')")
    page.select_option("#metric", "nv_psnr")
    names, values = column(page, "#objects"), column(page, "#objects", 5)
    assert (len(names), values) == (4, sorted(values, key=float))

    page.click("#objects tbody a >> nth=0")
    places = []
    for index, name in enumerate(names):
        page.wait_for_selector(f".pager b:text-is('{index + 1} of 4')")
        assert page.title().startswith(name)
        places.append(page.locator(".pager [rel=next]").bounding_box())
        page.click(".pager [rel=next]")
    assert places == places[:1] * 4
    for _ in names:
        page.go_back()
    page.wait_for_selector("#objects td")
    assert (column(page, "#objects"), column(page, "#objects", 5)) == (names, values)
    assert (page.input_value("#metric"), page.input_value("#filter")) == ("nv_psnr", "power drill")


def test_the_index_finds_an_object_and_says_what_is_left_to_do(page, root):
    page.goto((root / "site" / "index.html").as_uri())
    page.click(".status tr:has-text('broken') a")
    left = page.inner_text(".todo[open]")
    assert re.search(r"1 missing\s+toy-dinosaur_002\s+1 failed\s+coffee_can_001\s+1 stale\s+Théière_003", left)
    assert "forge fail d 4v broken toy-dinosaur_002" in left
    page.fill("#search", "powerdrill016")
    page.press("#search", "Enter")
    page.wait_for_selector(".pager b:text-is('1 of 1')")
    assert "its scan is broken" in page.inner_text("main")


def test_tables_save_as_forge_table_writes_them(page, root, registry):
    visit(page, root)
    note = re.compile(r"from .*?ckpt on test-host")
    for label, write, ci in (
        ("LaTeX", as_latex, True),
        ("LaTeX without intervals", as_latex, False),
        ("CSV", as_csv, True),
    ):
        expected = note.sub("from PATH on HOST", write(build_table(registry, "d", "4v", over="seed", ci=ci)))
        assert saved(page, f"a:text-is('{label}')").read_text(encoding="utf-8") == expected

    rows = list(csv.DictReader(io.StringIO(saved(page, "[data-save=csv]").read_text(encoding="utf-8"))))
    assert [(row["object"], f"{float(row['close']):.4f}") for row in rows] == list(
        zip(column(page, "#objects"), column(page, "#objects", 5), strict=True)
    )
    assert r"Power\_Drill\_004 & " in saved(page, "[data-save=tex]").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [("index.html", kind) for kind in ("means", "distribution", "curve")]
    + [("ours*--close*", kind) for kind in ("scatter", "wins")],
)
def test_a_saved_chart_stands_alone(page, root, pattern, kind):
    visit(page, root, pattern)
    image = saved(page, f".{kind} button:text('SVG')").read_text(encoding="utf-8")
    words = " ".join(ElementTree.fromstring(image).itertext())
    assert all(word in words for word in ("d 4v: ", "ours", "close", "Protocol: fb150"))
    assert not re.search(r"var\(|href|NaN|undefined", image)
    assert Image.open(saved(page, f".{kind} button:text('PNG')")).width == 1920


@pytest.mark.parametrize("pattern", ["../../index.html", "index.html", "ours*--close*"])
def test_a_page_fits_a_phone_and_paper(page, root, pattern):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, root, pattern)
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for chart in page.locator(".chart svg").all():
        assert chart.bounding_box()["width"] == int(chart.get_attribute("viewBox").split()[2]) > 320
    table = page.locator(".results, .comparison").first
    table.evaluate("table => (table.parentNode.scrollLeft = 9999)")
    assert 0 < table.locator("td").first.bounding_box()["x"] < 20

    page.set_viewport_size({"width": 700, "height": 1000})  # upright A4
    page.emulate_media(media="print")
    assert max(each.bounding_box()["width"] for each in page.locator("table.named").all()) <= 700


def test_coinciding_curves_each_show_their_markers(page, root):
    visit(page, root)
    lines = {line.get_attribute("points") for line in page.locator(".curve .series polyline").all()}
    places = sorted(marker.bounding_box()["x"] for marker in page.locator(".curve .marker").all()[:9])
    assert len(lines) == 1
    assert min(after - before for before, after in pairwise(places)) > 20


def test_numbers_are_rounded_as_python_rounds_them(page, root):
    visit(page, root)
    cases = [(value, digits) for value in (0.125, 0.375, 2.5, -0.5, -1e-9, 0.00015, 1.005, 1e6) for digits in (0, 2, 4)]
    spelled = page.evaluate(f"{json.dumps(cases)}.map(([value, digits]) => spell(value, digits, true))")
    assert spelled == [f"{value:+z.{digits}f}" for value, digits in cases]


def test_no_file_names_a_path_or_a_host_unless_asked(root):
    secrets = ("Jane", "Doe", "test-host", root.name)
    files = [path for path in (root / "site").rglob("*") if path.is_file()]
    everything = unquote("".join(path.read_text(encoding="utf-8") for path in files))
    assert [secret for secret in secrets if secret in everything] == []
    assert "PATH/coffee_can_001.glb: not a mesh, as read on HOST" in everything
    report = ["report", "--out", "ours", "--pictures", "0", "--show-paths", "--db", "forge.db"]
    subprocess.run([sys.executable, "-m", "forgebench", *report], cwd=root, check=True, capture_output=True)
    assert all(secret in site_text(root / "ours") for secret in secrets)
