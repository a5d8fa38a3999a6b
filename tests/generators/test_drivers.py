"""The drivers' input preparation runs for real. The models are stand-ins with upstream's signatures."""

import ast
import json
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from forgebench.generators.command import DRIVERS_FOLDER

sys.path.append(str(DRIVERS_FOLDER))
import driverkit
import run_amodal3r
import run_visual_hull

TAGS = "front,side,back,oside"
DRILL, CAN = "power_drill_000", "soup_can_002"


@pytest.fixture
def fb(shared):
    return shared / "fixtures/fb/exp"


@pytest.fixture
def drive(fb, tmp_path, monkeypatch):
    """Run a driver in this process, with `modules` as its upstream. Returns its exit code."""

    def run(script, *flags, modules=(), names=(DRILL,), tags=TAGS, exp=fb):
        for name, members in dict(modules).items():
            monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
        (tmp_path / "objects.txt").write_text("\n".join(names))
        arguments = ["--exp", exp, "--out", tmp_path, "--objects", tmp_path / "objects.txt", "--tags", tags, *flags]
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setenv("SPCONV_ALGO", "native")
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(DRIVERS_FOLDER / script), run_name="__main__")
        return stop.value.code

    return run


def masked_pixels(image):
    return int((np.asarray(image)[..., 3] > 127).sum())


def trellis_family(package, pipeline_name, **methods):
    """The stand-in modules, and the list of weights that have been loaded."""
    loads = []

    def from_pretrained(path):
        loads.append(path)
        return SimpleNamespace(cuda=lambda: None, **methods)

    def to_glb(app_rep, mesh, simplify=0.95, fill_holes=True, texture_size=1024, verbose=True):
        assert app_rep == "gaussian"
        return trimesh.creation.box()

    return loads, {
        f"{package}.pipelines": {pipeline_name: SimpleNamespace(from_pretrained=from_pretrained)},
        f"{package}.utils": {"postprocessing_utils": SimpleNamespace(to_glb=to_glb)},
    }


def outputs(success=True):
    return {"gaussian": ["gaussian"], "mesh": [SimpleNamespace(success=success)]}


@pytest.mark.parametrize("script", sorted(DRIVERS_FOLDER.glob("*.py")), ids=lambda path: path.name)
def test_drivers_are_python_3_8_and_import_nothing_of_ours(script):
    nodes = list(ast.walk(ast.parse(script.read_text(encoding="utf-8"), feature_version=(3, 8))))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports and not any("forgebench" in line for line in imports)


def test_reconviagen_preprocesses_each_view_and_moves_every_model(drive, fb, tmp_path):
    moved, calls = [], []

    def run(image, seed=42, sparse_structure_sampler_params=None, slat_sampler_params=None, formats=("mesh",)):
        calls.append((image, seed, sorted(formats)))
        return outputs(), "coords", "noise"

    parts = {name: SimpleNamespace(cuda=lambda: moved.append(1)) for name in ("VGGT_model", "birefnet_model")}
    _, modules = trellis_family("trellis", "TrellisVGGTTo3DPipeline", run=run, preprocess_image=masked_pixels, **parts)
    assert drive("run_reconviagen.py", "--checkpoints", "id", "--seed", 7, modules=modules) == 0
    areas = [masked_pixels(Image.open(fb / f"inputs/{DRILL}_{tag}.png")) for tag in TAGS.split(",")]
    assert (calls, len(moved)) == ([(areas, 7, ["gaussian", "mesh"])], 2)
    assert len(trimesh.load_mesh(tmp_path / f"{DRILL}.glb").faces) == 12


def test_cupid_loads_once_seeds_numpy_and_skips_what_exists(drive, tmp_path):
    draws = []

    def run(image, mask=None, seed=42, formats=None):
        assert image.mode == "RGBA" and image.width == image.height
        draws.append(np.random.rand())
        return outputs()

    (tmp_path / "scissors_001.glb").write_text("kept")
    loads, modules = trellis_family("cupid", "Cupid3DPipeline", run=run)
    assert drive("run_cupid.py", "--checkpoints", "id", modules=modules, names=[DRILL, "scissors_001", CAN]) == 0
    assert (loads, draws) == (["id"], [np.random.RandomState(42).rand()] * 2)
    assert (tmp_path / "scissors_001.glb").read_text() == "kept"


def test_amodal3r_reloads_after_a_failure_and_goes_on(drive, tmp_path, capsys):
    def run_multi_image(images, masks, seed=42, sparse_structure_sampler_params=None, slat_sampler_params=None):
        assert [(image.mode, image.size) for image in images] == [("RGB", (512, 512))] * 4
        assert [(mask.mode, np.unique(mask).tolist()) for mask in masks] == [("L", [188, 255])] * 4
        return outputs(success=len(loads) > 1)

    loads, modules = trellis_family("amodal3r", "Amodal3RImageTo3DPipeline", run_multi_image=run_multi_image)
    assert drive("run_amodal3r.py", "--checkpoints", "id", modules=modules, names=[DRILL, "absent", CAN]) == 1
    assert (len(loads), [path.name for path in tmp_path.glob("*.glb*")]) == (2, [f"{CAN}.glb"])
    assert f"{DRILL}: RuntimeError: the model made an empty surface" in capsys.readouterr().err


@pytest.fixture
def own_view(fb, tmp_path):
    """Read `pixels` as a view, with the drill's front camera."""

    def read(pixels):
        for folder in ("inputs", "renders"):
            (tmp_path / folder).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "inputs/a_front.png")
        shutil.copyfile(fb / f"renders/{DRILL}_front.npz", tmp_path / "renders/a_front.npz")
        return driverkit.read_view(tmp_path, "a", "front")

    return read


def test_amodal3r_marks_occluders_where_the_dataset_has_them(own_view, tmp_path):
    pixels, occluder = np.zeros((100, 100, 4), np.uint8), np.zeros((100, 100), np.uint8)
    pixels[10:90, 30:50], occluder[:, 50:70] = (200, 10, 10, 255), 255
    (tmp_path / "occluders").mkdir()
    Image.fromarray(occluder).save(tmp_path / "occluders/a_front.png")
    image, mask = run_amodal3r.image_and_mask(own_view(pixels))
    assert [mask.getpixel((x, 256)) for x in (100, 256, 360, 480)] == [255, 188, 0, 255]
    assert image.getpixel((256, 256)) == (200, 10, 10)
    rows, columns = np.nonzero(np.asarray(mask) == 188)
    assert np.ptp(rows) / np.ptp(columns) == pytest.approx(4, abs=0.05)


def test_an_opaque_crop_gets_a_clear_border_and_an_empty_one_fails(own_view):
    square = driverkit.squared(own_view(np.full((3, 4, 4), 255, np.uint8)))
    assert (masked_pixels(square), square.getpixel((0, 0))[3]) == (12, 0)
    with pytest.raises(ValueError, match="mask is empty"):
        own_view(np.zeros((3, 4, 4), np.uint8))


@pytest.mark.parametrize(
    ("tags", "slots"),
    [(TAGS, {"front": "front", "right": "side", "back": "back", "left": "oside"}), ("front", {"front": "front"})],
)
def test_hunyuan_fills_its_slots_and_paints_from_the_front(drive, fb, tags, slots):
    seen = {}

    def shape(image, generator, num_inference_steps, octree_resolution, num_chunks, output_type):
        seen.update(slots={slot: masked_pixels(view) for slot, view in image.items()}, generator=generator)
        return ["bare"]

    def paint(mesh, image):
        seen.update(mesh=mesh, painted_from=masked_pixels(image))
        return trimesh.creation.box()

    modules = {
        "torch": {
            "manual_seed": lambda seed: f"seeded {seed}",
            "cuda": SimpleNamespace(empty_cache=lambda: None, is_initialized=lambda: False),
        },
        "hy3dgen.shapegen": {
            "Hunyuan3DDiTFlowMatchingPipeline": SimpleNamespace(from_pretrained=lambda path, subfolder, variant: shape),
            "FaceReducer": lambda: lambda mesh, max_facenum: (mesh, max_facenum),
        },
        "hy3dgen.texgen": {"Hunyuan3DPaintPipeline": SimpleNamespace(from_pretrained=lambda path: paint)},
    }
    assert drive("run_hunyuan3d.py", "--checkpoints", "shape", "paint", modules=modules, tags=tags) == 0
    areas = {slot: masked_pixels(Image.open(fb / f"inputs/{DRILL}_{tag}.png")) for slot, tag in slots.items()}
    assert seen == {"slots": areas, "generator": "seeded 42", "mesh": ("bare", 40000), "painted_from": areas["front"]}


def front_camera(distance):
    """Upstream's `front_view_transform_matrix`."""
    return np.array([[1, 0, 0, 0], [0, 0, -1, -distance], [0, 1, 0, 0], [0, 0, 0, 1]])


def pixal3d_upstream(seen):
    """Stand-in modules that put (mask, Blender camera in the model's world, field of view) in `seen` for each view."""

    def load_views(views_dir):
        frames = json.loads(Path(views_dir, "transforms.json").read_text())["frames"]
        first = np.array(frames[0]["transform_matrix"])
        to_model = front_camera(np.linalg.norm(first[:3, 3])) @ np.linalg.inv(first)
        for frame in frames:
            mask = np.asarray(Image.open(f"{views_dir}/{frame['file_path']}"))[..., 3] > 127
            seen.append((mask, to_model @ frame["transform_matrix"], frame["camera_angle_x"]))

    def run(image, camera_params, preprocess_image, **sampling):
        assert image.mode == "RGB" and not preprocess_image
        mask = np.asarray(image).max(2) > 0
        seen.append((mask, front_camera(camera_params["distance"]), camera_params["camera_angle_x"]))
        return run_mv(None, **sampling)

    def run_mv(views, seed, return_latent, pipeline_type, **samplers):
        assert sorted(samplers) == [
            f"{stage}_sampler_params" for stage in ("shape_slat", "sparse_structure", "tex_slat")
        ]
        return [SimpleNamespace(vertices=None, faces=None, attrs=None, coords=None)], (None, None, 1280)

    def to_glb(grid_size, **rest):
        assert grid_size == 1280
        return trimesh.Trimesh(np.diag([1.0, 2, 3]), [[0, 1, 2]])

    pipeline = SimpleNamespace(run=run, run_mv=run_mv, pbr_attr_layout={})
    script = {"init_pipeline": lambda path, low_vram: pipeline, "load_views": load_views}
    return {"inference": script, "inference_mv": script, "o_voxel": {"postprocess": SimpleNamespace(to_glb=to_glb)}}


@pytest.mark.parametrize("pipeline", ["multi_view", "recentered", "single_view"])
@pytest.mark.parametrize(("dataset", "name"), [("fb", DRILL), ("toys", "spot_000")])
def test_the_gt_taken_back_through_cams_json_lies_on_the_pixels_pixal3d_saw(
    drive, shared, tmp_path, pipeline, dataset, name
):
    seen, exp = [], shared / "fixtures" / dataset / "exp"
    flags = ["--pipeline", pipeline, "--checkpoints", "id"]
    assert drive("run_pixal3d.py", *flags, modules=pixal3d_upstream(seen), names=[name], exp=exp) == 0
    assert trimesh.load_mesh(tmp_path / f"{name}.glb").vertices.tolist() == [[-1, 0, 0], [0, 0, -2], [0, -3, 0]]

    cams = json.loads((tmp_path / f"{name}.cams.json").read_text())
    gt = trimesh.sample.sample_surface(trimesh.load_mesh(exp / f"gt/{name}/canon.glb"), 400_000, seed=0)[0]
    in_camera = trimesh.transform_points(gt, np.linalg.inv(cams["c2w_cv"]))
    glb = (in_camera - [0, 0, cams["distance"]]) * [-1, -1, 1] / cams["scale"]
    in_model = glb[:, [0, 2, 1]] * [-1, 1, 1]
    assert (cams["pipeline"], len(seen)) == (pipeline, 1 if pipeline == "single_view" else 4)
    for mask, camera, fov in seen:
        x, y, z = trimesh.transform_points(in_model, np.linalg.inv(camera)).T
        rows, columns = np.floor((np.array([y / z, -x / z]) / np.tan(fov / 2) + 1) * len(mask) / 2).astype(int)
        inside = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < len(mask))
        silhouette = np.zeros_like(mask)
        silhouette[rows[inside], columns[inside]] = True
        silhouette = ndimage.binary_closing(silhouette, iterations=5)
        # Only fb has occluders, and elsewhere the mask is the whole silhouette.
        assert (mask & silhouette).sum() / (mask if dataset == "fb" else mask | silhouette).sum() > 0.97
        assert not (mask[0].any() or mask[-1].any() or mask[:, 0].any() or mask[:, -1].any())
    if pipeline == "recentered":
        assert np.abs(glb).max() < 0.5 * 3**0.5 and np.allclose(np.cross(*np.array(cams["c2w_cv"])[:3, 2:].T), 0)


def test_a_resized_png_keeps_its_rays(own_view, fb):
    photo = Image.open(fb / f"inputs/{DRILL}_front.png")
    doubled = photo.resize((photo.width * 2, photo.height * 2), Image.NEAREST)
    rays = [own_view(np.asarray(image)).mask_rays().mean(0) for image in (photo, doubled)]
    assert rays[0] == pytest.approx(rays[1], abs=1e-4)


def test_the_hull_is_tight_around_the_object_and_has_its_colours(drive, shared, tmp_path):
    exp = shared / "fixtures/omni/exp"
    assert drive("run_visual_hull.py", exp=exp, names=["banana_000"]) == 0
    hull, gt = trimesh.load_mesh(tmp_path / "banana_000.glb"), trimesh.load_mesh(exp / "gt/banana_000/canon.glb")
    assert gt.volume < hull.volume < 1.5 * gt.volume
    assert np.abs(hull.bounds - gt.bounds).max() < 0.04
    red, green, blue = hull.visual.vertex_colors[:, :3].mean(0)
    assert min(red, green) > 1.5 * blue


def test_masks_that_share_no_point_still_give_a_hull(fb, tmp_path):
    views = [driverkit.read_view(fb, "scissors_001", tag) for tag in ("front", "side")]
    views[1].c2w[2, 3] += 3
    (tmp_path / "hull.glb").write_bytes(run_visual_hull.generate(views, tmp_path / "hull.glb"))
    assert trimesh.load_mesh(tmp_path / "hull.glb").volume > 0


@given(st.floats(5, 9), st.tuples(*[st.floats(10.5, 12.5)] * 3))
def test_surface_nets_give_a_closed_ball(radius, centre):
    field = radius - np.linalg.norm(np.moveaxis(np.indices((24, 24, 24)), 0, -1) - centre, axis=-1)
    ball = trimesh.Trimesh(*run_visual_hull.surface(field), process=False)
    assert ball.is_watertight and ball.is_winding_consistent and ball.volume > 0
    assert np.linalg.norm(ball.vertices - centre, axis=1) == pytest.approx(radius, abs=0.1)
