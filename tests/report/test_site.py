import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from forgebench.evaluator import scoring
from forgebench.evaluator.render.atlas import GPU_ATLAS_HEIGHT
from forgebench.report.site import build as site
from forgebench.workflows.gallery import run as gallery
from tests.conftest import unavailable
from tests.support.registry_kit import make_meshes
from tests.support.report_kit import make_study

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SCRIPT = "<script>window.ran=1</script>"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*OFFLINE, "--disable-sync"])


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a missing file or any use of the network."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", faults.append)
    page.on("requestfailed", lambda request: "ABORTED" in request.failure or faults.append(request.url))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def site_text(folder):
    return "".join(path.read_text(encoding="utf-8") for path in folder.rglob("*.html"))


def column(page, table, number=1):
    return page.locator(f"{table} tbody tr:visible td:nth-child({number})").all_inner_texts()


def masked_over_white(path, photo):
    """protocol.md's masked rule, in plain NumPy."""
    rgba, mask = np.asarray(Image.open(path)) / 255, np.asarray(Image.open(photo))[..., 3:] > 127
    alpha = mask * (1 if path == photo else rgba[..., 3:])
    return Image.fromarray(((rgba[..., :3] * alpha + 1 - alpha) * 255).round().astype(np.uint8))


def distance(first, second):
    first, second = (image.convert("RGB").resize((48, 48), Image.Resampling.BOX) for image in (first, second))
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def test_tables_sort_and_objects_come_worst_first(forge, tmp_path, page):
    names = ["a<b>&#1", "A<b>&#1", "z 50%"]
    make_study(tmp_path, ["fair", "half", "good", "poor"], names, labels={"poor": SCRIPT})
    forge("report", "--out", "a site", "--pictures", "0")
    page.goto((tmp_path / "a site" / "index.html").as_uri())
    assert [text.split()[:2] for text in column(page, ".status", 2)[:2]] == [["final", "3"], ["pending", "2/3"]]
    page.click("th:has-text('NV PSNR')")
    assert column(page, ".results") == ["good", "fair", SCRIPT, "half"]
    page.click("th:has-text('NV PSNR')")
    assert column(page, ".results") == [SCRIPT, "fair", "good", "half"]

    page.click("nav >> text=d 4v")
    assert (page.locator("svg.distribution").count(), page.locator("#f-curve polyline").count()) == (9, 3)
    assert (column(page, "#objects"), column(page, "#objects", 2)) == (names[::-1], ["0.2800", "0.2500", "0.2200"])
    page.select_option("#metric", label="IV PSNR ↑")
    assert column(page, "#objects", 4) == ["14.00", "17.00", "20.00"]
    page.fill("#filter", "<B>")
    assert column(page, "#objects") == [names[1], names[0]]
    page.click("#objects a >> nth=1")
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


def test_every_object_is_drawn_as_time_allows_and_a_later_run_goes_on(forge, tmp_path, shared, page, monkeypatch):
    omni = shared / "fixtures" / "omni"
    quick = ("--set", "metrics=psnr", "--set", "antialias=off")
    forge("add", "dataset", "o", "--protocol", "omni300", "--exp", omni / "exp", *quick)
    forge("add", "meshes", "o", "4v", "rough", omni / "pred/rough")
    forge("add", "meshes", "o", "4v", "absent", make_meshes(tmp_path / "absent", ["banana_000"]))
    forge("claim", "--cpu", code=None)
    assert "without absent" in forge("show", "o", "4v", "coffee_can_001", "--png", "strip.png", "--cpu").err
    assert "ends in .png" in forge("show", "o", "4v", "coffee_can_001", "--png", "strip.pdf", code=2).err
    for module in (gallery, site):
        monkeypatch.setattr(module, "GALLERY_SIZE", 1)

    with monkeypatch.context() as hurried:
        hurried.setattr(gallery, "DRAWING_SECONDS", 0)
        assert "1 of 2 objects not drawn yet" in forge("report", "--out", "site", "--cpu").err
    assert site_text(tmp_path / "site").count("Not drawn yet") == 1
    notes = forge("report", "--out", "site", "--cpu").err
    assert "drawing object 2/2" in notes
    assert "drawn yet" not in notes + site_text(tmp_path / "site")
    page.goto(next((tmp_path / "site").glob("*/*/index.html")).as_uri())
    page.click("text=The next 1")
    assert [text.split()[0] for text in column(page, "#gallery") + column(page, "#rest")] == column(page, "#objects")


def test_pictures_show_what_was_scored(forge, tmp_path, shared, page, monkeypatch):
    monkeypatch.setattr(scoring, "atlas_height", lambda device: GPU_ATLAS_HEIGHT)  # views share a sheet, as on a GPU
    fixtures, name = shared / "fixtures", "power_drill_000"
    (tmp_path / "objects.txt").write_text(name)
    forge(
        "add", "dataset", "fb", "--protocol", "fb150", "--exp", fixtures / "fb/exp", "--objects", "objects.txt",
        "--heldout-root", fixtures / "fb/heldout", "--heldout-index", fixtures / "fb/heldout_index.json",
        "--set", "metrics=psnr,f01",
    )  # fmt: skip
    forge("add", "meshes", "fb", "4v", "rough", fixtures / "fb/pred/rough")
    forge("claim", "--cpu")
    photos = {tag: fixtures / f"fb/exp/inputs/{name}_{tag}.png" for tag in ("front", "back")}
    render = fixtures / f"renders/fb/rough/{name}_front.png"
    expected = masked_over_white(render, photos["front"])

    forge("show", "fb", "4v", name, "--png", "strip.png", "--view", "front", "--cpu")
    strip = Image.open(tmp_path / "strip.png")
    assert "fb150 rev=" in strip.text["Description"]
    side, label = expected.width, expected.width // 12
    assert distance(strip.crop((strip.width - side, label, strip.width, label + side)), expected) < 0.5

    assert "drawing" in forge("report", "--out", "site", "--cpu").err
    assert "drawing" not in forge("report", "--out", "site", "--cpu").err
    page.goto((tmp_path / "site" / "index.html").as_uri())
    page.click("nav >> text=fb 4v")
    page.click(f"#gallery >> text={name}")

    def seen(text):
        image = page.locator(f"img[alt='{text}']").first
        image.scroll_into_view_if_needed()
        image.evaluate("image => image.decode()")
        image.screenshot(path=tmp_path / "seen.png")
        return Image.open(tmp_path / "seen.png").convert("RGB")

    for tag, photo in photos.items():
        assert distance(seen(f"reference, {tag}"), masked_over_white(photo, photo)) < 3
    pair = seen("render and error, front")
    assert distance(pair.crop((0, 0, pair.height, pair.height)), expected) < 3
    # Some of this mesh is 0.03 or more from the GT, which the scale paints red.
    red, green, _ = np.asarray(seen("geometry error"), int).transpose(2, 0, 1)
    assert (red - green > 100).mean() > 0.002
