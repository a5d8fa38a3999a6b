import numpy as np
from PIL import Image

from forgebench.evaluator import scoring
from forgebench.evaluator.render.atlas import GPU_ATLAS_HEIGHT
from forgebench.report.site import pages as site
from forgebench.workflows.gallery import run as gallery
from tests.support.registry_kit import make_meshes
from tests.support.site_kit import column, site_text


def masked_over_white(path, photo):
    """protocol.md's masked rule, in plain NumPy."""
    rgba, mask = np.asarray(Image.open(path)) / 255, np.asarray(Image.open(photo))[..., 3:] > 127
    alpha = mask * (1 if path == photo else rgba[..., 3:])
    return Image.fromarray(((rgba[..., :3] * alpha + 1 - alpha) * 255).round().astype(np.uint8))


def distance(first, second):
    first, second = (image.convert("RGB").resize((48, 48), Image.Resampling.BOX) for image in (first, second))
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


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
