"""Datasets described by transforms_*.json, in which a scene is an object with no geometry."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.dataset.cameras import rigid_matrix
from forgebench.formats.files import PHOTO_SUFFIXES, canonical, naming, read_json
from forgebench.formats.image.photos import photo_size
from forgebench.jobs import Camera

SPLITS = ("train", "val", "test")

_DISTORTION = ("k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")
_PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")


@dataclass(frozen=True)
class SceneView:
    tag: str  # `test_r_0`: the split, then the photo's stem
    split: str
    index: int  # among the frames of its split
    photo: Path
    camera: Camera


@dataclass(frozen=True)
class Scene:
    name: str
    folder: Path
    views: tuple[SceneView, ...]

    def split(self, split: str) -> tuple[SceneView, ...]:
        views = tuple(view for view in self.views if view.split == split)
        if not views:
            present = ", ".join(dict.fromkeys(view.split for view in self.views))
            raise InputError(f"{self.folder}: has no {split} split; it has {present}")
        return views


def is_scene(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("transforms.json", *(f"transforms_{s}.json" for s in SPLITS)))


def scene_folders(root: Path) -> list[Path]:
    """`root` if it is a scene, else the scenes directly inside it. Empty for any other layout."""
    root = root.expanduser().absolute()
    if is_scene(root):
        return [root]
    with naming(root):
        return sorted(folder for folder in root.iterdir() if not folder.name.startswith(".") and is_scene(folder))


def read_scenes(root: Path) -> list[Scene]:
    folders = scene_folders(root)
    if not folders:
        raise InputError(f"{root}: neither it nor a folder in it holds transforms_train, _val or _test.json")
    return [read_scene(folder) for folder in folders]


def read_scene(folder: Path) -> Scene:
    """Every split that the folder has. Cameras are turned to x right, y down and z forward."""
    folder = folder.expanduser().absolute()
    views: list[SceneView] = []
    for split, path, frames in _splits(folder):
        with naming(path):
            views += _split_views(folder, split, frames)
    if not views:
        raise InputError(f"{folder}: holds no transforms_train, _val or _test.json that lists a frame")
    return Scene(canonical(folder.resolve().name), folder, tuple(views))


def _splits(folder: Path) -> list[tuple[str, Path, list[dict[str, Any]]]]:
    paths = {split: folder / f"transforms_{split}.json" for split in SPLITS}
    splits = [(split, path, _frames(path)) for split, path in paths.items() if path.is_file()]
    single = folder / "transforms.json"
    if splits or not single.is_file():
        return splits
    frames = _frames(single)
    for split in SPLITS:
        listed = {_photo(folder, str(name)) for name in (frames[0].get(f"{split}_filenames") or [] if frames else [])}
        chosen = [frame for frame in frames if _photo(folder, frame["file_path"]) in listed] if listed else []
        if len(chosen) < len(listed):
            raise InputError(f"{single}: {split}_filenames lists a photo that no frame has")
        splits.append((split, single, chosen))
    if not any(chosen for _, _, chosen in splits):
        # Trainers hold out different frames of such a file, so any guess could score training views.
        raise InputError(
            f"{single}: does not say which frames are held out; add test_filenames, or copy those frames to "
            "transforms_test.json"
        )
    return splits


def _frames(path: Path) -> list[dict[str, Any]]:
    """Each frame's keys over the file's. A frame that has a focal length of its own inherits none."""
    data = read_json(path)
    frames = data.get("frames") if isinstance(data, dict) else None
    if not isinstance(frames, list) or not all(
        isinstance(frame, dict) and isinstance(frame.get("file_path"), str) for frame in frames
    ):
        raise InputError(f'{path}: expected {{"frames": [{{"file_path": ..., "transform_matrix": ...}}, ...]}}')
    focal_keys = {"fl_x", "fl_y", "camera_angle_x", "camera_angle_y"}
    unfocused = {key: value for key, value in data.items() if key not in focal_keys}
    return [(unfocused if {"fl_x", "camera_angle_x"} & frame.keys() else data) | frame for frame in frames]


def _photo(folder: Path, file_path: str) -> Path:
    path = folder / file_path.replace("\\", "/")
    if path.suffix.lower() in PHOTO_SUFFIXES:
        return path
    candidates = [Path(f"{path}{suffix}") for suffix in PHOTO_SUFFIXES]
    return next((candidate for candidate in candidates if candidate.is_file()), candidates[0])


def _split_views(folder: Path, split: str, frames: list[dict[str, Any]]) -> list[SceneView]:
    photos = [_photo(folder, frame["file_path"]) for frame in frames]
    stems_repeat = max(Counter(canonical(photo.stem) for photo in photos).values(), default=0) > 1
    views = []
    for index, (frame, photo) in enumerate(zip(frames, photos, strict=True)):
        tag = f"{split}_{index:05d}" if stems_repeat else f"{split}_{canonical(photo.stem)}"
        with naming(f"frame {frame['file_path']}"):
            views.append(SceneView(tag, split, index, photo, _camera(frame, *_size(photo, frame))))
    return views


def _size(photo: Path, frame: dict[str, Any]) -> tuple[int, int]:
    try:
        return photo_size(photo)
    except InputError:
        # A missing or broken photo keeps its view, which fails when the photo is read. Any size serves until then.
        return max(int(_number(frame, "h", 800)), 1), max(int(_number(frame, "w", 800)), 1)


def _camera(frame: dict[str, Any], height: int, width: int) -> Camera:
    _require_plain_pinhole(frame)
    # Intrinsics are in pixels of w × h, and the photos may have been shrunk since.
    stated_width, stated_height = _number(frame, "w", width), _number(frame, "h", height)
    if min(stated_width, stated_height) <= 0 or abs(stated_height * width / stated_width - height) > 1.5:
        raise InputError(f"w × h is {stated_width:g} × {stated_height:g}, but the photo is {width} × {height}")
    fx, fy = _focal(frame, "x", stated_width), _focal(frame, "y", stated_height)
    if fx is None:
        raise InputError("has neither camera_angle_x nor fl_x")
    cx, cy = _number(frame, "cx", stated_width / 2), _number(frame, "cy", stated_height / 2)
    across, down = width / stated_width, height / stated_height
    with naming("transform_matrix"):
        try:
            matrix = rigid_matrix(np.array(frame["transform_matrix"], dtype=np.float64))
        except (KeyError, TypeError, ValueError):
            raise InputError("expected a list of 4 rows of 4 numbers") from None
    c2w = (*((x, -y, -z, t) for x, y, z, t in matrix[:3]), matrix[3])
    return Camera(fx * across, (fy or fx) * down, cx * across, cy * down, c2w, (height, width), (0, height, 0, width))


def _require_plain_pinhole(frame: dict[str, Any]) -> None:
    model = "fisheye" if frame.get("is_fisheye") else frame.get("camera_model", "PINHOLE")
    if model not in _PINHOLE_MODELS:
        raise InputError(f"camera_model {model} is not a pinhole; undistort the photos first")
    terms = [key for key in _DISTORTION if _number(frame, key, 0)]
    if terms or np.any(frame.get("distortion_params")):
        raise InputError(f"has lens distortion ({', '.join(terms) or 'distortion_params'}); undistort the photos first")
    if frame.get("mask_path"):
        raise InputError("has a mask_path, which trainers apply in different ways; move the mask to the photo's alpha")


def _focal(frame: dict[str, Any], axis: str, size: float) -> float | None:
    length_key, angle_key = f"fl_{axis}", f"camera_angle_{axis}"
    focals = [_number(frame, length_key, 0)] if length_key in frame else []
    if angle_key in frame:
        angle = _number(frame, angle_key, 0)
        if not 0 < angle < math.pi:
            raise InputError(f"{angle_key} is {angle:g}; expected radians, between 0 and π")
        focals.append(size / (2 * math.tan(angle / 2)))
    if not focals:
        return None
    if focals[0] <= 0:
        raise InputError(f"{length_key} must be positive")
    if not math.isclose(focals[0], focals[-1], rel_tol=1e-3):
        raise InputError(f"{length_key} is {focals[0]:g}, but {angle_key} makes it {focals[-1]:g}; remove one")
    return focals[0]


def _number(frame: dict[str, Any], key: str, default: float) -> float:
    value = frame.get(key, default)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise InputError(f"{key} is {value!r}; expected a number")
    return float(value)
