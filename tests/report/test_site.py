import re
import shutil
import subprocess
import sys

from tests.support.registry_kit import make_meshes
from tests.support.report_kit import make_study
from tests.support.site_kit import column, site_text

SCRIPT = "<script>window.ran=1</script>"


def test_tables_sort_and_objects_come_worst_first(forge, tmp_path, page):
    names = ["a<b>&#1", "A<b>&#1", "z 50%"]
    make_study(tmp_path, ["fair", "half", "good", "poor"], names, labels={"poor": SCRIPT})
    forge("report", "--out", "a site", "--pictures", "0")
    page.goto((tmp_path / "a site" / "index.html").as_uri())
    assert column(page, ".status", 2)[:2] == ["final 3", "pending 2/3: 1 missing"]
    page.click("th:has-text('NV PSNR')")
    assert column(page, ".results") == ["good", "fair", SCRIPT, "half"]
    page.click("th:has-text('NV PSNR')")
    assert column(page, ".results") == [SCRIPT, "fair", "good", "half"]

    page.click("nav >> text=d 4v")
    assert (page.locator(".distribution svg").count(), page.locator(".curve .series").count()) == (9, 3)
    assert (column(page, "#objects"), column(page, "#objects", 2)) == (names[::-1], ["0.2800", "0.2500", "0.2200"])
    assert "With so few objects" in page.inner_text(".means >> nth=0")
    page.select_option("#metric", label="IV PSNR ↑")
    assert column(page, "#objects", 4) == ["14.00", "17.00", "20.00"]
    page.fill("#filter", "<B>")
    assert column(page, "#objects") == [names[1], names[0]]
    page.click("#objects a >> nth=0")
    assert page.title().startswith(names[1])
    assert page.evaluate("window.ran") is None


def test_an_incomplete_cell_is_nowhere_unless_partial(forge, tmp_path):
    make_study(tmp_path, ["good", "half"])
    numbers = re.compile(r"0\.0[0-9]77|0\.0227|29\.77")
    forge("report", "--out", "site", "--pictures", "0", "--partial")
    assert numbers.search(site_text(tmp_path / "site"))
    assert "half †" in site_text(tmp_path / "site")
    forge("report", "--out", "site", "--pictures", "0")
    assert not numbers.search(site_text(tmp_path / "site"))


def test_pages_of_a_cell_that_went_stale_are_removed(forge, tmp_path):
    make_study(tmp_path, ["good"])
    forge("report", "--out", "site", "--pictures", "0")
    assert "0.1600" in site_text(tmp_path / "site")
    make_meshes(tmp_path / "good", ["mug"], version="another try")
    forge("report", "--out", "site", "--pictures", "0")
    assert "0.1000" not in site_text(tmp_path / "site")


def test_someone_elses_index_is_not_overwritten(forge, tmp_path):
    make_study(tmp_path, ["good"])
    (tmp_path / "index.html").write_text("mine")
    assert "--force" in forge("report", "--out", ".", code=2).err
    assert (tmp_path / "index.html").read_text() == "mine"


def test_the_database_alone_makes_a_site_without_torch(tmp_path):
    make_study(tmp_path, ["good"])
    for folder in ("data", "good"):
        shutil.rmtree(tmp_path / folder)
    command = [sys.executable, "-X", "importtime", "-m", "forgebench", "report", "--out", "site", "--db", "forge.db"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert "is not on this machine" in log
    assert not re.search(r"\| +torch$", log, re.MULTILINE)
    assert "0.1600" in site_text(tmp_path / "site")
    assert "<img" not in site_text(tmp_path / "site")
