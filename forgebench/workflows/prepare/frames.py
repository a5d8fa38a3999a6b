"""One object of an occluded dataset, cropped from full frames with visible masks."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from forgebench.errors import InputError
from forgebench.evaluator.render.cameras import NEAR, window_intrinsics, window_size
from forgebench.evaluator.render.mesh import render_views
from forgebench.formats.dataset.cameras import read_camera
from forgebench.formats.files import PHOTO_SUFFIXES, canonical, list_files
from forgebench.formats.image.photos import photo_size, read_photo
from forgebench.formats.mesh.read import MESH_SUFFIXES
from forgebench.jobs import Camera, as_matrix
from forgebench.protocols.loading import DEFAULTS, load_preset
from forgebench.workflows.check.cameras import repeated_cameras
from forgebench.workflows.prepare.gt import CanonicalGt, canonical_gt
from forgebench.workflows.prepare.output import PreparedObject, crop_box, view_files

MIN_INPUT_VISIBILITY = 0.4
# With more of a mask than this outside the silhouette, its visibility means nothing. `forge check` finds less.
_STRAY_SHARE = 0.25
_PRESET = load_preset(DEFAULTS["occluded"])
_TAGS = _PRESET.input_tags
_GT_EXTENT = 0.9  # as in FORGE3D's occluded benchmark, whose protocol can then score the dataset too


@dataclass(frozen=True)
class _Crop:
    camera: Camera
    pixels: NDArray[np.uint8]  # (H, W, 4); alpha is the visible mask
    vis: float


def crop_frames(name: str, folder: Path, device: str, front: str | None) -> PreparedObject:
    gt = canonical_gt(_gt_file(folder), _GT_EXTENT)
    camera_files, frames, masks = _view_files(folder)
    front = _front(front, list(frames))
    cameras = [_moved(read_camera(path, frame=photo_size(frames[key])), gt) for key, path in camera_files.items()]
    vertices = gt.mesh.geometry()[0]
    windows = [_around(camera, vertices) for camera in cameras]
    silhouettes = [(image[..., 3] > 0.5).cpu().numpy() for image in render_views(gt.mesh, windows, device)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        cropped = pool.map(_crop, frames.values(), [masks.get(key) for key in frames], windows, silhouettes)
        crops = {key: crop for key, crop in zip(frames, cropped, strict=True) if crop}
        crops = _without_repeats(crops, front)
        chosen = choose_inputs(name, {key: crop.vis for key, crop in crops.items()}, front)
        heldout = {_heldout_tag(key, frames): crop for key, crop in crops.items() if key not in chosen}
        views = [("exp", tag, crops[key]) for tag, key in zip(_TAGS, chosen, strict=True)]
        views += [("heldout", tag, crop) for tag, crop in heldout.items()]
        files = {f"exp/gt/{name}/canon.glb": gt.glb}
        for job in [
            pool.submit(view_files, root, f"{name}_{tag}", crop.camera, crop.pixels) for root, tag, crop in views
        ]:
            files |= job.result()
    selection = {
        "view_idx": [list(frames).index(key) for key in chosen],
        "cameras": chosen,
        "vis": [crops[key].vis for key in chosen],
        "gt_from_source": gt.from_source.tolist(),
    }
    return PreparedObject(files, selection, [{"tag": tag, "vis": crop.vis} for tag, crop in heldout.items()])


def choose_inputs(name: str, visibility: dict[str, float], front: str | None) -> list[str]:
    """The cameras for front, side, back and oside. With no front camera named, the least hidden one serves."""
    eligible = sorted(key for key, vis in visibility.items() if vis >= MIN_INPUT_VISIBILITY)
    if len(eligible) < len(_TAGS):
        raise InputError(
            f"only {len(eligible)} cameras see {MIN_INPUT_VISIBILITY:.0%} of it, and 4 are needed; add views, or see "
            "that the masks are white on black and that c2w_cv is camera-to-world, x right, y down, in the GT's frame"
        )
    front = front or max(eligible, key=visibility.__getitem__)
    if front not in eligible:
        raise InputError(
            f"the front camera, {front}, sees {visibility.get(front, 0):.0%} of it, and an input view needs "
            f"{MIN_INPUT_VISIBILITY:.0%}; choose another with --front"
        )
    return [front, *random.Random(f"{name}/4v/0").sample([key for key in eligible if key != front], 3)]


def _without_repeats(crops: dict[str, _Crop], front: str | None) -> dict[str, _Crop]:
    """Of cameras that stand in one place, keep the front one or else the least hidden."""
    cameras = {key: crops[key].camera for key in sorted(crops, key=lambda key: (key != front, -crops[key].vis))}
    first_twin = dict(repeated_cameras(cameras, cameras))
    return {key: crop for key, crop in crops.items() if first_twin.get(key, key) == key}


def _front(asked: str | None, cameras: Sequence[str]) -> str | None:
    if asked and canonical(asked) not in cameras:
        raise InputError(f"--front {asked}: it has no such camera; choose from {', '.join(cameras)}")
    return canonical(asked) if asked else "front" if "front" in cameras else None


def _heldout_tag(key: str, cameras: dict[str, Path]) -> str:
    """A camera's name, unless the layout gives that name another meaning."""
    tag = key
    while tag in _TAGS + _PRESET.photos.saved + _PRESET.rig.tags or (tag != key and tag in cameras):
        tag = f"cam-{tag}"
    return tag


def _gt_file(folder: Path) -> Path:
    meshes = list_files(folder, MESH_SUFFIXES)
    if len(meshes) != 1:
        found = ", ".join(path.name for path in meshes) or "none"
        raise InputError(f"{folder}: must hold one GT mesh ({', '.join(MESH_SUFFIXES)}), and holds {found}")
    return meshes[0]


def _view_files(folder: Path) -> tuple[dict[str, Path], ...]:
    """Camera, frame and mask files by the camera's name, in its order. With no masks/, frames carry their own."""
    kinds = {"cameras": (".npz",), "frames": PHOTO_SUFFIXES, "masks": PHOTO_SUFFIXES}
    if not (folder / "masks").exists():
        del kinds["masks"]
    found: dict[str, dict[str, Path]] = {kind: {} for kind in kinds}
    for kind, suffixes in kinds.items():
        for path in list_files(folder / kind, suffixes):
            if found[kind].setdefault(canonical(path.stem), path) != path:
                raise InputError(f"{path}: is a second file for camera {path.stem}; remove one")
    keys = sorted(set().union(*found.values()))
    for kind, files in found.items():
        if lacking := [key for key in keys if key not in files]:
            raise InputError(f"{folder / kind}: has no {' or '.join(kinds[kind])} file for {', '.join(lacking)}")
    return (
        {key: found["cameras"][key] for key in keys},
        {key: found["frames"][key] for key in keys},
        found.get("masks", {}),
    )


def _moved(camera: Camera, gt: CanonicalGt) -> Camera:
    """The camera follows the GT's scaling and shift, so its picture stays the same."""
    c2w = np.array(camera.c2w)
    c2w[:, 3] = gt.from_source @ c2w[:, 3]
    return replace(camera, c2w=as_matrix(c2w))


def _around(camera: Camera, vertices: NDArray[np.float32]) -> Camera:
    """A window on the whole silhouette, up to half a frame outside the frame: what the edge cuts off is hidden too."""
    c2w, size = np.array(camera.c2w), np.array(camera.frame)
    x, y, depth = window_intrinsics(camera, window_size(camera)) @ c2w[:3, :3].T @ (vertices - c2w[:3, 3]).T
    low, high = -size // 2, size + size // 2
    if depth.min() > NEAR:
        pixels = np.array([y, x]) / depth
        low, high = np.clip(pixels.min(1) - 2, low, high - 1), np.clip(pixels.max(1) + 3, low + 2, high + 1)
    elif depth.max() <= NEAR:
        high = low + 1
    return replace(camera, bbox=(int(low[0]), int(high[0]), int(low[1]), int(high[1])))


def _crop(frame: Path, mask_file: Path | None, window: Camera, silhouette: NDArray[np.bool_]) -> _Crop | None:
    """None for a camera that sees nothing of the object."""
    photo = read_photo(frame)
    if not mask_file and not photo.has_alpha:
        raise InputError(f"{frame}: has no alpha; put its visible mask in masks/{frame.stem}.png")
    mask = _read_mask(mask_file) if mask_file else photo.mask
    if mask.shape != window.frame:
        raise InputError(f"{mask_file}: is {mask.shape[1]}×{mask.shape[0]}, and must be the size of {frame.name}")
    if not mask.any():
        return None
    amodal = _pasted(silhouette, window)
    if np.count_nonzero(mask & ~amodal) > _STRAY_SHARE * np.count_nonzero(mask):
        raise InputError(
            f"{mask_file or frame}: the mask lies outside the GT's silhouette; see that it is white on black, and "
            "that c2w_cv is camera-to-world, x right, y down and z forward, in the GT's frame and units"
        )
    y0, y1, x0, x1 = box = crop_box(amodal, window.frame)
    pixels = np.dstack([photo.pixels[y0:y1, x0:x1, :3], mask[y0:y1, x0:x1] * np.uint8(255)])
    return _Crop(replace(window, bbox=box), pixels, min(1.0, float(mask[y0:y1, x0:x1].sum() / silhouette.sum())))


def _read_mask(path: Path) -> NDArray[np.bool_]:
    """Alpha, where the file uses it; else brightness, whether the object is marked 255 or 1."""
    pixels = read_photo(path).pixels
    values = pixels[..., 3] if pixels[..., 3].min() < 255 else np.maximum.reduce([pixels[..., c] for c in range(3)])
    return values > values.max() // 2


def _pasted(silhouette: NDArray[np.bool_], window: Camera) -> NDArray[np.bool_]:
    """The part of a window's silhouette that lies in the frame, at the frame's size."""
    rows, columns = np.nonzero(silhouette)
    rows, columns = rows + window.bbox[0], columns + window.bbox[2]
    inside = (rows >= 0) & (rows < window.frame[0]) & (columns >= 0) & (columns < window.frame[1])
    frame = np.zeros(window.frame, bool)
    frame[rows[inside], columns[inside]] = True
    return frame
