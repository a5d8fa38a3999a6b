"""Photos, predicted images and cameras."""

import hashlib
import pickle
import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from forgebench.errors import InputError
from forgebench.formats.dataset.cameras import read_camera
from forgebench.formats.image.photos import photo_size, read_photo, read_rendered
from tests.support.mesh_files import encoded

RGBA = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)
GREY_ALPHA = RGBA[..., [0, 0, 0, 3]]
KEY16 = [value << 8 for value in RGBA[0, 0, :3].tolist()]


def png(width, height, depth, colour_type, rows, key=()):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND"]
    if key:
        chunks.insert(1, b"tRNS" + struct.pack(f">{len(key)}H", *key))
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def png16(values, colour_type):
    return png(7, 5, 16, colour_type, [(row.astype(int) * 257).astype(">u2").tobytes() for row in values])


def palette_png():
    image = Image.fromarray(np.arange(35, dtype=np.uint8).reshape(5, 7))
    image.putpalette(RGBA[..., :3].tobytes())
    return encoded(image, transparency=RGBA[..., 3].tobytes())


def opaque(pixels):
    return np.dstack([pixels[..., :3], np.full(pixels.shape[:2], 255)])


def colour_keyed():
    pixels = opaque(RGBA)
    pixels[0, 0, 3] = 0
    return encoded(Image.fromarray(RGBA[..., :3]), transparency=tuple(RGBA[0, 0, :3].tolist())), pixels, True


TWINS = {
    "rgba": (encoded(Image.fromarray(RGBA)), RGBA, True),
    "rgb": (encoded(Image.fromarray(RGBA[..., :3])), opaque(RGBA), False),
    "rgba16": (png16(RGBA, 6), RGBA, True),
    "rgb16": (png16(RGBA[..., :3], 2), opaque(RGBA), False),
    "grey16": (png16(RGBA[..., 0], 0), opaque(GREY_ALPHA), False),
    "grey_alpha": (encoded(Image.fromarray(RGBA[..., [0, 3]])), GREY_ALPHA, True),
    "grey_alpha16": (png16(RGBA[..., [0, 3]], 4), GREY_ALPHA, True),
    "palette": (palette_png(), RGBA, True),
    "colour_key": colour_keyed(),
    "colour_key16": (
        png(7, 5, 16, 2, [(row.astype(int) << 8).astype(">u2").tobytes() for row in RGBA[..., :3]], KEY16),
        *colour_keyed()[1:],
    ),
    "grey_key4": (
        png(7, 5, 4, 0, [b"\xf3\x33\x33\x30"] * 5, [15]),
        [[[255] * 3 + [0]] + [[51] * 3 + [255]] * 6] * 5,
        True,
    ),
}


@pytest.mark.parametrize("kind", TWINS)
def test_a_png_reads_as_its_plain_twin(tmp_path, kind):
    data, pixels, has_alpha = TWINS[kind]
    (path := tmp_path / "café [1].png").write_bytes(data)
    photo = read_photo(path)
    np.testing.assert_array_equal(photo.pixels, pixels)
    assert (photo.has_alpha, photo.sha256) == (has_alpha, hashlib.sha256(data).hexdigest())
    assert photo_size(path) == (5, 7)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("JPEG", "RGB"),
        ("JPEG", "L"),
        ("JPEG", "CMYK"),
        ("WEBP", "RGB"),
        ("WEBP", "RGBA"),
        ("BMP", "RGB"),
        ("TGA", "RGBA"),
    ],
)
def test_decoding_into_an_array_gives_what_pillow_gives(tmp_path, kind, mode):
    data = encoded(Image.fromarray(RGBA).convert(mode), kind)
    (path := tmp_path / "image").write_bytes(data)
    np.testing.assert_array_equal(read_photo(path).pixels, Image.open(BytesIO(data)).convert("RGBA"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [(TWINS["rgba"][0][:80], "truncated"), (b"<html>", "not a PNG"), (png(10**5, 10**5, 8, 6, []), "too large")],
)
def test_a_bad_photo_is_refused(tmp_path, data, cause):
    (path := tmp_path / "bad.png").write_bytes(data)
    with pytest.raises(InputError, match=f"bad.png: .*{cause}"):
        read_photo(path)


def test_a_float_render_stays_unclamped_and_gains_alpha(tmp_path):
    np.save(tmp_path / "r.npy", np.asfortranarray(RGBA[..., :3] / 200))
    pixels, _ = read_rendered(tmp_path / "r.npy")
    assert pixels.dtype == np.float32
    np.testing.assert_allclose(pixels, np.dstack([RGBA[..., :3] / 200, np.ones((5, 7))]), rtol=1e-6)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((3, 5, 7)), "shape"),
        (np.full((5, 7, 3), np.nan), "non-finite"),
        (RGBA.astype(float), "not 0 to 255"),
        (np.array([{}]), "pickled"),
    ],
)
def test_a_bad_render_is_refused(tmp_path, array, cause):
    np.save(tmp_path / "r.npy", array)
    with pytest.raises(InputError, match=f"r.npy: .*{cause}"):
        read_rendered(tmp_path / "r.npy")


def camera_file(folder, **changes):
    values = {"fx": 500.0, "fy": 510.0, "cx": 32.0, "cy": 33.0, "c2w_cv": np.eye(4), "bbox": [-2, 40, 3, 70], "res": 64}
    np.savez(folder / "camera.npz", **{key: value for key, value in (values | changes).items() if value is not None})
    return folder / "camera.npz"


@given(st.integers(0, 99), st.sampled_from(["<f4", "<f8", ">f8"]), st.sampled_from([3, 4]), st.booleans())
def test_every_spelling_of_a_camera(tmp_path_factory, seed, dtype, rows, boxed):
    c2w = np.eye(4)
    c2w[:3] = np.c_[Rotation.random(random_state=seed).as_matrix(), [1, 2, 21]]
    fx = np.array([500] if boxed else 500, dtype)
    camera = read_camera(camera_file(tmp_path_factory.mktemp("camera"), c2w_cv=c2w[:rows].astype(dtype), fx=fx))
    np.testing.assert_allclose(camera.c2w, c2w, atol=1e-6)
    assert (camera.fx, camera.fy, camera.frame, camera.bbox) == (500, 510, (64, 64), (-2, 40, 3, 70))


def test_a_camera_at_the_origin_loads(tmp_path):
    assert np.array_equal(read_camera(camera_file(tmp_path)).c2w, np.eye(4))


def test_an_uncropped_camera_takes_its_window_from_the_frame(tmp_path):
    assert read_camera(camera_file(tmp_path, bbox=None, res=None), frame=(48, 64)).bbox == (0, 48, 0, 64)
    with pytest.raises(InputError, match="res 64, but its frame is 128×96"):
        read_camera(camera_file(tmp_path), frame=(96, 128))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"c2w_cv": np.diag([2, 2, 2, 1])}, "not rigid"),
        ({"c2w_cv": np.diag([1, -1, 1, 1])}, "mirrors"),
        ({"c2w_cv": np.eye(4) + np.eye(4, k=-3)}, "transposed"),
        ({"c2w_cv": np.full((4, 4), np.nan)}, "non-finite"),
        ({"c2w_cv": np.eye(3)}, "shape"),
        ({"fx": 0}, "positive"),
        ({"fx": [1, 2]}, "one finite number"),
        ({"bbox": [9, 3, 0, 5]}, "empty"),
        ({"bbox": [0, 10**6, 0, 10**6]}, "too large"),
        ({"bbox": None}, "has no bbox"),
        ({"res": [48, 64]}, "res"),
    ],
)
def test_a_bad_camera_is_refused(tmp_path, changes, cause):
    with pytest.raises(InputError, match=f"camera.npz: .*{cause}"):
        read_camera(camera_file(tmp_path, **changes))


def test_a_camera_is_never_unpickled(tmp_path):
    assert read_camera(camera_file(tmp_path, notes=np.array({"scene": 3}))).fx == 500
    with pytest.raises(InputError, match="fx: holds pickled objects"):
        read_camera(camera_file(tmp_path, fx=np.array(500.0, object)))
    (tmp_path / "camera.npz").write_bytes(pickle.dumps({"fx": 500}))
    with pytest.raises(InputError, match=r"not an \.npz"):
        read_camera(tmp_path / "camera.npz")
