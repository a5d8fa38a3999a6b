"""Under frame=gt_box, a GT's size and place change no number."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import Prediction, ScoreJob, Source, View
from forgebench.protocols.protocol import Protocol
from tests.evaluator.test_scoring import write_photo
from tests.support.sampling import sample_only
from tests.support.shapes import DEVICE, camera
from tests.support.splat_cases import columns_of, trained_scene, write_ply

STORED = Protocol.named("fb150", ["metrics=psnr,coverage,cd_l1,f05"])
IN_BOX = STORED.with_overrides(["frame=gt_box"])
FAR = (4.5e5, 5.4e6, 310)  # map coordinates, where float32 has steps of 0.5
TURN = trimesh.transformations.rotation_matrix(0.4, (1, 2, 3))


def moved(lens, scale, offset):
    c2w = np.array(lens.c2w)
    c2w[:3, 3] = c2w[:3, 3] * scale + offset
    return replace(lens, c2w=tuple(map(tuple, c2w)))


def scored(folder, protocol, scale, offset, suffix):
    """Score a turned box against a GT that fills the unit box, with both and a camera moved to another frame."""
    move = trimesh.transformations.scale_and_translate(scale, offset)
    files = []
    for name, sides in (("pred", (0.8, 0.7, 0.5)), ("gt", (1, 0.6, 0.4))):
        box, path = trimesh.creation.box(sides), folder / f"{name}-{scale}{suffix}"
        matrix = move if name == "gt" else np.eye(4)
        if suffix == ".glb":
            scene = trimesh.Scene()
            scene.add_geometry(box, transform=matrix)
            scene.export(path)
        else:
            rows = [("v", *row) for row in trimesh.transform_points(box.vertices, matrix).tolist()]
            rows += [("f", *row) for row in (box.faces + 1).tolist()]
            path.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
        files.append(Source(str(path)))
    lens = camera((2, 0.3, 0.4))
    views = View("front", moved(lens, scale, offset), write_photo(folder / "front.png")), View("ring", lens)
    prediction = Prediction(files[0], transform=tuple(map(tuple, move @ TURN)))
    (scores,) = Evaluator(DEVICE).evaluate([ScoreJob("box", protocol, prediction, files[1], views, geometry=True)])
    return scores.views | {"geometry": scores.geometry}


@pytest.mark.parametrize(
    ("scale", "offset", "suffix"),
    [(850, (100, -300, 40), ".obj"), (1e-4, (0, 0, 2e-4), ".glb"), (0.3, FAR, ".obj"), (0.3, FAR, ".glb")],
)
def test_the_gt_s_box_undoes_any_size_and_offset(tmp_path, monkeypatch, scale, offset, suffix):
    sample_only(monkeypatch, 4000)
    expected = scored(tmp_path, STORED, 1, (0, 0, 0), suffix)
    assert 0.1 < expected["geometry"]["f05"] < 0.9
    assert scored(tmp_path, IN_BOX, scale, offset, suffix) == {
        place: pytest.approx(row, abs=1e-4) for place, row in expected.items()
    }


def test_splats_move_with_the_gt_s_box(tmp_path):
    splats = Source(str(write_ply(tmp_path / "splats.ply", columns_of(trained_scene(0.1)))))
    lens, photo, found = camera((2, 0.3, 0.4)), write_photo(tmp_path / "front.png"), []
    for protocol, scale, offset in ((STORED, 1, (0, 0, 0)), (IN_BOX, 64, (128, 0, -32))):
        move = trimesh.transformations.scale_and_translate(scale, offset)
        trimesh.creation.box((1, 0.5, 0.25)).apply_transform(move).export(gt := tmp_path / f"{scale}.ply")
        prediction = Prediction(splats, "splats", tuple(map(tuple, move)))
        views = View("front", moved(lens, scale, offset), photo), View("ring", lens)
        found += Evaluator(DEVICE).evaluate([ScoreJob("box", protocol, prediction, Source(str(gt)), views, False)])
    assert found[0].views["front"]["coverage"] > 0.1
    assert found[1].views == {tag: pytest.approx(row, abs=1e-4) for tag, row in found[0].views.items()}
