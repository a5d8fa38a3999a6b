from io import BytesIO

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from forgebench.evaluator import scoring
from forgebench.evaluator.render.atlas import GPU_ATLAS_HEIGHT
from forgebench.report.site import pages as site
from forgebench.report.site.placement import describe_transform
from forgebench.workflows.gallery import drawing
from forgebench.workflows.gallery import run as gallery
from tests.support.registry_kit import make_meshes
from tests.support.site_kit import column, site_text
from tests.support.splat_cases import columns_of, random_scene, write_ply
from tests.support.tiny_study import add_shapes, add_tiny_dataset, ball, score_all

RED, BLUE = (200, 0, 0), (0, 0, 200)


def masked_over_white(path, photo):
    """Mask the images as the FORGE3D protocols do, in plain NumPy."""
    rgba, mask = np.asarray(Image.open(path)) / 255, np.asarray(Image.open(photo))[..., 3:] > 127
    alpha = mask * (1 if path == photo else rgba[..., 3:])
    return Image.fromarray(((rgba[..., :3] * alpha + 1 - alpha) * 255).round().astype(np.uint8))


def distance(first, second):
    first, second = (image.convert("RGB").resize((48, 48), Image.Resampling.BOX) for image in (first, second))
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def screenshot(locator):
    return Image.open(BytesIO(locator.screenshot())).convert("RGB")


def seen(page, text):
    image = page.locator(f"img[alt='{text}']").first
    image.scroll_into_view_if_needed()
    image.evaluate("image => image.decode()")
    return screenshot(image)


def at(image, share):
    """Give the colour at a share of the width, half way down."""
    return image.getpixel((share * image.width, image.height / 2))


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
    assert page.locator("#gallery h3 a, #rest h3 a").all_inner_texts() == column(page, "#objects")


def test_pictures_show_what_was_scored(forge, tmp_path, shared, page, monkeypatch):
    monkeypatch.setattr(scoring, "atlas_height", lambda *_: GPU_ATLAS_HEIGHT)  # views share an atlas, as on a GPU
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

    for tag, photo in photos.items():
        assert distance(seen(page, f"reference, {tag}"), masked_over_white(photo, photo)) < 3
    assert distance(seen(page, "rough, render, front"), expected) < 3
    # Some of this mesh is 0.03 or more from the GT, which the scale paints red.
    red, green, _ = np.asarray(seen(page, "rough, distance to the GT, from above"), int).transpose(2, 0, 1)
    assert (red - green > 80).mean() > 0.002


@pytest.fixture
def open_object(forge, tmp_path, page, monkeypatch):
    """Write the site with small pictures, and open an object's page."""
    monkeypatch.setattr(drawing, "PICTURE_SIDE", 64)

    def open_page(name, *options):
        forge("report", "--out", "site", "--cpu", *options)
        page.goto(next((tmp_path / "site").glob(f"*/*/{name}-*.html")).as_uri())

    return open_page


def means(page):
    rows = page.locator("#means tbody tr").all_inner_texts()
    return {row.split()[0]: " ".join(row.split()[1:]) for row in rows}


def placement(page, label):
    return page.locator(f".placements figure:has(figcaption:text-is('{label}'))").inner_text()


def test_a_click_opens_a_labelled_wipe_for_mouse_keys_and_touch(forge, tmp_path, page, open_object):
    add_tiny_dataset(forge, tmp_path, {"a": ball(colour=RED)})
    add_shapes(forge, tmp_path, "blue", {"a.glb": ball(colour=BLUE)})
    add_shapes(forge, tmp_path, "green", {"a.glb": ball(colour=(0, 200, 0))}, "--place", "none")
    score_all(tmp_path)
    open_object("a")
    thumbnail, stage = page.locator("img[alt='blue, render, orbit00']"), page.locator(".stage")

    def halves():
        """Name the strongest channel a little left and right of the ball's centre."""
        stage.evaluate("stage => Promise.all([...stage.querySelectorAll('img')].map((image) => image.decode()))")
        image = screenshot(stage)
        return "".join("rgb"[np.argmax(image.getpixel((x * image.width, image.height / 2)))] for x in (0.42, 0.58))

    thumbnail.click()
    box = stage.bounding_box()
    assert box["width"] > 2 * thumbnail.bounding_box()["width"]
    assert page.inner_text(".viewer h2") == "a, novel view orbit00"
    assert stage.locator("figcaption").all_inner_texts() == ["reference", "blue, render"]
    assert "PSNR" in page.inner_text(".viewer .numbers")
    assert halves() == "rb"
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 300)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] + 900, box["y"] + 300)
    page.mouse.up()
    assert halves() == "rr"
    for _ in range(14):
        page.keyboard.press("ArrowLeft")
    assert halves() == "bb"
    page.click(".viewer .methods >> text=green")
    page.keyboard.press("ArrowDown")
    assert (halves(), page.inner_text(".viewer h2")) == ("gg", "a, novel view orbit01")
    page.click("text=Side by side")
    left, right = (image.bounding_box() for image in stage.locator("img").all())
    assert left["x"] + left["width"] <= right["x"]
    page.click("text=Side by side")
    forge(*page.inner_text(".redraw code").split()[1:], "--cpu")
    page.keyboard.press("Escape")
    assert not stage.is_visible()
    page.keyboard.press("Enter")  # The picture has the focus again.
    assert halves() == "rb"
    page.click(".viewer .close")

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.check("text=from below")
    page.click("img[alt='GT, shaded, from below']")
    assert stage.locator("figcaption").all_inner_texts() == ["GT", "blue, from below"]
    box, finger = stage.bounding_box(), page.context.new_cdp_session(page)
    assert box["x"] >= 0 and 350 < box["width"] <= 390 - box["x"] and halves() == "rb"
    for kind, places in (("touchStart", [195]), ("touchMove", [120]), ("touchMove", [60]), ("touchEnd", [])):
        points = [{"x": x, "y": box["y"] + 100} for x in places]
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert halves() == "bb"
    forge(*page.inner_text(".redraw code").split()[1:], "--cpu", "--dpi", 30)
    page.emulate_media(media="print")
    assert stage.is_visible() and not page.is_visible("#means")


def test_each_kind_of_prediction_has_its_means_and_pictures(forge, tmp_path, page, open_object):
    add_tiny_dataset(forge, tmp_path, {"a": ball()})
    add_shapes(forge, tmp_path, "big", {"a.glb": ball(0.6)})
    add_shapes(forge, tmp_path, "bare", {"a.stl": ball(0.52)})
    add_shapes(forge, tmp_path, "cloud", {"a.ply": trimesh.PointCloud(ball().vertices)})
    add_shapes(forge, tmp_path, "far", {"a.glb": ball().apply_translation([1, 1, 0])})
    for folder in ("views/a", "splats"):
        (tmp_path / folder).mkdir(parents=True)
    for tag in ("orbit00", "orbit01"):
        Image.new("RGB", (32, 32), BLUE).save(tmp_path / f"views/a/{tag}.png")
    write_ply(tmp_path / "splats/a.ply", columns_of(random_scene(50, 0)))
    forge("add", "meshes", "d", "1v", "views", "views")
    forge("add", "meshes", "d", "1v", "splats", "splats", "--place", "none")
    add_shapes(forge, tmp_path, "broke", {"a.glb": ball(0.1)})
    (tmp_path / "broke/a.glb").unlink()
    forge("fail", "d", "1v", "broke", "a", "--reason", "<b>out of memory")
    score_all(tmp_path)
    open_object("a")

    found = {method: text.replace("flagged ", "").split() for method, text in means(page).items()}
    assert float(found["big"][1]) == pytest.approx(0.1, abs=0.01)
    assert [found[method].count("n/a") for method in ("big", "bare", "cloud", "views", "splats")] == [0, 1, 2, 2, 2]
    assert found["broke"][0] == "failed"
    for words in ("its meshes have no colour", "no surface to render", "failure: <b>out of memory"):
        assert words in page.inner_text("main")
    assert "No pictures" not in page.inner_text("main")

    # A ball's normal map is red on the right, and its clay is lit from the left.
    normals, clay = (seen(page, f"bare, {look}") for look in ("normals, from above", "clay, orbit00"))
    assert at(normals, 0.75)[0] > 170 > 85 > at(normals, 0.25)[0]
    assert 250 > at(clay, 0.35)[0] > at(clay, 0.65)[0] + 30
    assert at(seen(page, "views, render, orbit01"), 0.5) == pytest.approx(BLUE, abs=8)
    # The overlay holds both the GT in blue and the stray ball in orange, which lies to the right of it.
    overlay = seen(page, "far, over the GT, from above")
    assert (np.argmax(at(overlay, 0.25)), np.argmax(at(overlay, 0.75))) == (2, 0)
    assert page.locator("img[alt^='splats, over the GT'], img[alt^='cloud, distance to']").count() == 4
    assert "no placement" in placement(page, "views") and "not turned" in placement(page, "far")


def test_an_object_without_numbers_says_why(forge, tmp_path, page, open_object):
    add_tiny_dataset(forge, tmp_path, {"a": ball(), "b": ball(0.4), "x": ball(0.3)})
    files = {f"{name}.glb": ball(0.45) for name in "abx"}
    for method in ("fine", "stale", "broken"):
        add_shapes(forge, tmp_path, method, files)
    add_shapes(forge, tmp_path, "half", {"b.glb": ball(0.45)})
    add_shapes(forge, tmp_path, "held", files)
    (tmp_path / "held/a.glb").write_bytes((tmp_path / "gt/a.glb").read_bytes())
    (tmp_path / "broken/a.glb").write_text("no mesh")
    forge("exclude", "d", "x", "--reason", "a bad scan")
    forge("status", code=None)
    score_all(tmp_path)
    for name in files:
        ball(0.44).export(tmp_path / "stale" / name)
    open_object("a")
    found = means(page)
    assert [found[method].split()[0] for method in ("stale", "broken", "half")] == ["stale", "failed", "missing"]
    assert found["held"].startswith("held") and "is a copy of the GT" in found["held"]
    assert page.locator("#means td.number").count() == 3
    assert set(page.locator("figure:has(.picture[data-reference]) figcaption").all_inner_texts()) == {"fine"}
    open_object("b")
    assert means(page)["half"].startswith("scored but not shown while the method is pending 1/2")
    open_object("x", "--partial")
    assert "a bad scan" in page.inner_text("main")
    assert float(means(page)["fine"].split()[-2]) == pytest.approx(0.15 / 0.6, abs=0.02)
    assert page.inner_text(".shapes figure:has-text('half †') .blank") == "missing"


def test_a_fit_is_told_in_words_with_its_flags(forge, tmp_path, page, open_object):
    gt = trimesh.convex.convex_hull(np.random.default_rng(0).normal(size=(12, 3)) * (3, 2, 1))
    add_tiny_dataset(forge, tmp_path, {"a": gt})
    turned = gt.copy().apply_transform(trimesh.transformations.rotation_matrix(np.pi / 2, (1, 0, 0))).apply_scale(0.5)
    add_shapes(forge, tmp_path, "turned", {"a.glb": turned}, "--place", "fit")
    add_shapes(forge, tmp_path, "wrong", {"a.glb": trimesh.creation.box((1, 0.01, 0.01))}, "--place", "fit")
    forge("claim", "--cpu")
    open_object("a")
    assert "turned 90° about X, scaled ×2" in placement(page, "turned")
    assert "flagged poor_fit" in placement(page, "wrong") and "poor_fit" not in placement(page, "turned")


def test_pictures_follow_what_the_protocol_scores(forge, tmp_path, page, open_object):
    add_tiny_dataset(forge, tmp_path, {"a": ball()})
    add_shapes(forge, tmp_path, "big", {"a.glb": ball(0.6)})
    maps = ("--set", "metrics=normal_psnr")
    forge("claim", "--cpu", *maps)
    open_object("a", *maps)
    assert page.locator("img[alt^='big, normals, orbit']").count() == 2 and not page.locator("[alt*=render]").count()

    score_all(tmp_path)
    forge("report", "--out", "site", "--cpu", "--set", "metrics=cd_l1")
    page.goto(next((tmp_path / "site").glob("*/*/index.html")).as_uri())
    page.click("#gallery img[alt='big, distance to the GT, from above']")
    assert float(page.inner_text(".viewer .numbers b")) == pytest.approx(0.1, abs=0.01)

    for folder, colour in (("photos", RED), ("made", BLUE)):
        (tmp_path / folder / "b").mkdir(parents=True)
        Image.new("RGB", (48, 32), colour).save(tmp_path / folder / "b/000.png")
    forge("add", "dataset", "v", "--gt", "photos/{obj}", "--set", "metrics=psnr")
    forge("add", "meshes", "v", "1v", "made", "made")
    score_all(tmp_path)
    open_object("b", "v")
    assert at(seen(page, "reference, 000"), 0.5) == pytest.approx(RED, abs=8) and not page.is_visible("#shape")


def test_a_transform_is_told_as_it_was_built():
    assert describe_transform(np.eye(4)) == "not turned, not scaled and not moved"
    assert describe_transform(np.diag([1000, -1000, 1000, 1])).startswith("mirrored along Y, not turned, scaled ×1000")
    random = np.random.default_rng(0)
    for degrees in (*random.integers(1, 180, 20), 180):
        matrix, axis, scale = np.eye(4), random.integers(3), random.integers(2, 99)
        matrix[:3, :3] = scale * Rotation.from_rotvec(degrees * np.eye(3)[axis], degrees=True).as_matrix()
        matrix[:3, 3] = 0, 3, 4
        told = f"turned {degrees}° about {'XYZ'[axis]}, scaled ×{scale} and moved by 5 in the GT's units"
        assert describe_transform(matrix) == told
    matrix[:3, :3] = np.roll(np.eye(3), 1, 0)
    assert describe_transform(matrix).startswith("turned 120°, not scaled")
