"""Reading splat PLY files, and refusing those that would be drawn wrongly."""

import hashlib

import numpy as np
import pytest

from forgebench.errors import InputError
from forgebench.formats.mesh.splats import is_splat_ply, read_splats
from tests.support.splat_cases import columns_of, random_scene, write_ply

FIELDS = ("centres", "rotations", "scales", "opacities", "harmonics")


def test_inria_layout(shared):
    path = shared / "splats" / "ply" / "train_3_splats.ply"
    splats = read_splats(path)
    assert is_splat_ply(path)
    assert splats.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert splats.harmonics.shape == (16, 3, 3)
    assert splats.centres[:, 0] == pytest.approx((2.007854, 0.081049, 1.328505), abs=1e-6)
    assert splats.harmonics[0, :, 0] == pytest.approx((1.10786, 0.76136, 0.065546), abs=1e-5)
    assert splats.harmonics[1, :, 0] == pytest.approx((-0.005706, 0.006827, 0.024591), abs=1e-6)
    assert splats.opacities[0] == pytest.approx(1 / (1 + np.exp(-0.849908)), abs=1e-6)
    assert np.linalg.norm(splats.rotations, axis=0) == pytest.approx(1)


def test_properties_are_found_by_name(tmp_path):
    scene = random_scene(5000, seed=0)
    columns = dict(sorted(columns_of(scene).items()))  # f_rest_10 comes before f_rest_2
    splats = read_splats(write_ply(tmp_path / "a.ply", {"nx": columns["x"] * np.nan} | columns))
    np.testing.assert_array_equal(splats.harmonics, scene["coeffs"].transpose(1, 2, 0))
    np.testing.assert_array_equal(splats.centres, scene["means"].T)


def test_ascii_equals_binary(tmp_path):
    columns = columns_of(random_scene(4, seed=0, degree=1))
    binary = write_ply(tmp_path / "a.ply", columns)
    header = binary.read_bytes().split(b"end_header")[0].decode().replace("binary_little_endian", "ascii")
    np.savetxt(tmp_path / "b.ply", np.stack(list(columns.values()), 1), header=header + "end_header", comments="")
    for field in FIELDS:
        np.testing.assert_array_equal(*(getattr(read_splats(path), field) for path in (binary, tmp_path / "b.ply")))


@pytest.mark.parametrize(
    "changes",
    [{"y": [np.nan, 0]}, {"f_rest_7": [np.inf, 0]}, {"scale_0": [500, 0]}, {f"rot_{i}": [0, 1] for i in range(4)}],
)
def test_splats_that_cannot_be_drawn_are_left_out_and_counted(tmp_path, changes):
    columns = columns_of(random_scene(2, seed=0)) | {"x": [3, 4], "f_dc_1": [5, 6]} | changes
    splats = read_splats(write_ply(tmp_path / "a.ply", columns))
    assert (splats.centres[0].tolist(), splats.harmonics[0, 1].tolist()) == ([4], [6])
    assert splats.flags["bad_splats"].startswith("1 of 2 splats left out")


def test_infinite_logits_and_flat_splats_have_a_meaning(tmp_path):
    columns = columns_of(random_scene(2, seed=0)) | {"opacity": [np.inf, -np.inf], "scale_1": [-np.inf, 0]}
    splats = read_splats(write_ply(tmp_path / "a.ply", columns, "SplatRenderMode: default"))
    assert (splats.opacities.tolist(), splats.scales[1].tolist(), splats.mip) == ([1, 0], [0, 1], False)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"opacity": [np.nan, np.nan]}, "each of its 2 splats has a non-finite value"),
        ({"scale_2": None}, "2D Gaussians"),
        ({"opacity": None}, "no opacity"),
        ({"f_rest_44": None}, "44 f_rest"),
        ({f"f_rest_{i}": [0, 0] for i in range(72)}, "72 f_rest.*degree 3"),
        ({"filter_3D": [0.1, 0.1]}, "filter_3D"),
    ],
)
def test_bad_splats_are_refused_by_name(tmp_path, changes, cause):
    columns = columns_of(random_scene(2, seed=0)) | changes
    path = write_ply(tmp_path / "a.ply", {name: column for name, column in columns.items() if column is not None})
    assert is_splat_ply(path)
    with pytest.raises(InputError, match=rf"a\.ply: .*{cause}"):
        read_splats(path)


@pytest.mark.parametrize("comment", ["SplatRenderMode: 2dgs", "postshot.anti_aliasing=1"])
def test_other_render_modes_are_refused(tmp_path, comment):
    with pytest.raises(InputError, match="other rendering rules"):
        read_splats(write_ply(tmp_path / "a.ply", columns_of(random_scene(2, seed=0)), comment))


def test_truncated_and_empty_files(tmp_path):
    path = write_ply(tmp_path / "a.ply", columns_of(random_scene(9, seed=0)))
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match="truncated"):
        read_splats(path)
    with pytest.raises(InputError, match="0 splats"):
        read_splats(write_ply(path, columns_of(random_scene(0, seed=0))))


def test_the_compressed_layout_is_refused_by_name(shared):
    path = shared / "splats" / "ply" / "guitar.compressed.ply"
    assert is_splat_ply(path)
    with pytest.raises(InputError, match="SuperSplat's compressed layout"):
        read_splats(path)


def test_other_files_are_not_splats(shared, tmp_path):
    points = write_ply(tmp_path / "points.ply", {"x": [0], "y": [0], "z": [0]})
    (tmp_path / "junk.ply").write_text("junk")
    assert not any(map(is_splat_ply, [points, tmp_path / "junk.ply", tmp_path / "absent.ply", tmp_path]))
    with pytest.raises(InputError, match="holds no Gaussian splats"):
        read_splats(points)
