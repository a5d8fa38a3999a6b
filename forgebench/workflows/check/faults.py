"""`forge check`: faults in a dataset itself, found before any method is scored."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import numpy as np
import torch
from numpy.typing import NDArray

from forgebench.errors import InputError
from forgebench.evaluator.device import is_gpu
from forgebench.evaluator.render.mesh import render_views
from forgebench.formats.image.photos import photo_size, read_photo
from forgebench.formats.mesh.kinds import read_if_cloud
from forgebench.formats.mesh.model import Mesh, Part
from forgebench.formats.mesh.read import read_mesh
from forgebench.jobs import Camera
from forgebench.metrics.remarks import judges_colour
from forgebench.protocols.gt_frame import expected_extent
from forgebench.protocols.protocol import Protocol
from forgebench.registry.state.inputs import RegisteredObject, ViewInputs
from forgebench.workflows.check.cameras import degeneracy, repeated_cameras
from forgebench.workflows.check.colours import colourful_share, lost_colour
from forgebench.workflows.check.masks import Agreement, Probe, Strays

_EXTENT_TOLERANCE = 0.02
_LEAST_VISIBLE = 0.3  # `forge prepare` chooses input views with at least 0.40
_INPUT_KINDS = ("input", "train")
_VIEWS_AT_ONCE = 24
# Threads decode and compare side by side, and take turns at the device.
_RENDERING = threading.Lock()


@dataclass(frozen=True)
class Finding:
    code: str  # docs/reference/checks.md lists them
    view: str | None
    evidence: str


@dataclass(frozen=True)
class CheckedObject:
    name: str
    exclusion: str | None
    n_views: int
    findings: list[Finding]


@dataclass
class _Loaded:
    """What could be read of an object, and what could not."""

    gt: Mesh | None = None
    cameras: dict[str, Camera] = field(default_factory=dict)
    alphas: dict[str, NDArray[np.uint8]] = field(default_factory=dict)
    colourful_shares: list[float] = field(default_factory=list)  # of the photos that have a mask
    findings: list[Finding] = field(default_factory=list)


def check_objects(objects: Sequence[RegisteredObject], protocol: Protocol, device: str) -> Iterator[CheckedObject]:
    """Every registered view is evidence about the GT and the cameras, whether or not `protocol` scores it."""
    objects = _without_absent_inputs(objects, protocol)
    threads = min(8, torch.get_num_threads() + 1)
    with ThreadPoolExecutor(threads) as pool:
        # A few objects are read and compared ahead, so that memory does not grow with the dataset.
        ahead: deque[Future[CheckedObject]] = deque()
        for inputs in objects:
            ahead.append(pool.submit(_check, inputs, protocol, device))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _without_absent_inputs(objects: Sequence[RegisteredObject], protocol: Protocol) -> list[RegisteredObject]:
    """Drop the input views that no object has: a dataset made for 1v alone has no side views to miss."""
    views = (each for inputs in objects for each in inputs.views)
    absent = protocol.preset.unused_inputs(
        {each.view.tag for each in views if each.view.camera or each.mask_px is not None}
    )
    return [replace(item, views=tuple(each for each in item.views if each.view.tag not in absent)) for item in objects]


def _check(inputs: RegisteredObject, protocol: Protocol, device: str) -> CheckedObject:
    loaded = _load(inputs, protocol)
    findings, cameras = loaded.findings, loaded.cameras
    if loaded.gt:
        vertices, faces = loaded.gt.geometry()
        low, high = vertices.min(axis=0), vertices.max(axis=0)
        findings += _extent_findings(float((high - low).max()), protocol)
        faults = {tag: fault for tag, camera in cameras.items() if (fault := degeneracy(camera, low, high))}
        findings += [Finding("broken_camera", tag, fault) for tag, fault in faults.items()]
        cameras = {tag: camera for tag, camera in cameras.items() if tag not in faults}
        alphas = {tag: alpha for tag, alpha in loaded.alphas.items() if tag in cameras}
        probes = {tag: Probe.of(cameras[tag], (len(alpha), len(alpha[0])), low, high) for tag, alpha in alphas.items()}
        agreements = _agreements(Mesh((Part(vertices, faces),)), probes, alphas, protocol, device)
        findings += _mask_findings(agreements, [each.view.tag for each in inputs.views if each.kind == "input"])
    # Photos say nothing of the colours of a GT that is not the object they show.
    if not any(finding.code in ("frame_offset", "gt_exceeds_masks") for finding in findings):
        findings += _colour_findings(loaded, protocol)
    shown = {each.view.tag for each in inputs.views if each.kind in _INPUT_KINDS}
    held_out = {tag: camera for tag, camera in cameras.items() if tag not in shown}
    for tag, twin in repeated_cameras(held_out, {tag: cameras[tag] for tag in cameras if tag in shown}):
        findings.append(Finding("repeated_camera", tag, f"this held-out camera repeats the input camera {twin}"))
    return CheckedObject(inputs.name, inputs.exclusion, len(inputs.views), findings)


def _load(inputs: RegisteredObject, protocol: Protocol) -> _Loaded:
    loaded = _Loaded()
    if inputs.gt:
        try:
            loaded.gt = read_if_cloud(inputs.gt.path) or read_mesh(inputs.gt.path, protocol.materials)
        except InputError as error:
            loaded.findings.append(_file_finding(None, [inputs.gt.path], str(error)))
    for each in inputs.views:
        _load_view(each, protocol, loaded)
    return loaded


def _load_view(inputs: ViewInputs, protocol: Protocol, loaded: _Loaded) -> None:
    view = inputs.view
    assert view.photo and inputs.camera_path
    paths = [view.photo.path, inputs.camera_path]
    if inputs.problem or not all(Path(path).exists() for path in paths) or not view.camera:
        loaded.findings.append(_file_finding(view.tag, paths, inputs.problem or ""))
        return
    loaded.cameras[view.tag] = view.camera
    if not inputs.mask_px and inputs.selected:
        loaded.findings.append(Finding("bad_mask", view.tag, f"{view.photo.path}: its mask is empty"))
    if not inputs.has_alpha and inputs.selected and protocol.masked:
        loaded.findings.append(Finding("bad_mask", view.tag, f"{view.photo.path}: has no alpha to mask with"))
    try:
        side = max((protocol.metric(name).smallest_side for name in protocol.view_metrics), default=1)
        if inputs.selected and min(photo_size(view.photo.path)) < side:
            loaded.findings.append(Finding("bad_mask", view.tag, f"{view.photo.path}: is under {side} px on a side"))
        # A point cloud has no silhouette to compare a mask with.
        if loaded.gt and not loaded.gt.is_cloud and inputs.has_alpha and inputs.mask_px:
            pixels = read_photo(view.photo.path).pixels
            alpha = pixels[..., 3].copy()
            # Where nothing is masked, a photo may be opaque throughout, and then says nothing of the outline.
            if protocol.masked or alpha.min() < 255:
                loaded.alphas[view.tag] = alpha
                loaded.colourful_shares.append(colourful_share(pixels))
    except InputError as error:
        loaded.findings.append(_file_finding(view.tag, paths, str(error)))


def _file_finding(tag: str | None, paths: list[str], problem: str) -> Finding:
    if absent := [path for path in paths if not Path(path).exists()]:
        return Finding("missing_file", tag, f"missing: {' and '.join(absent)}")
    return Finding("unreadable_file", tag, problem)


def _colour_findings(loaded: _Loaded, protocol: Protocol) -> list[Finding]:
    gt = loaded.gt
    if gt is None or gt.is_cloud or not any(judges_colour(protocol.metric(name)) for name in protocol.metrics):
        return []
    is_reference = protocol.nv_set == "orbit" or protocol.ref == "gtrender"
    evidence = lost_colour(gt, loaded.colourful_shares, is_reference)
    return [Finding("gt_no_colour", None, evidence)] if evidence else []


def _extent_findings(extent: float, protocol: Protocol) -> list[Finding]:
    expected = expected_extent(protocol)
    if expected is None or abs(extent / expected - 1) <= _EXTENT_TOLERANCE:
        return []
    return [Finding("wrong_extent", None, f"the GT's extent is {extent:.4g}, and {protocol.name} expects {expected:g}")]


def _agreements(
    shape: Mesh, probes: dict[str, Probe], alphas: dict[str, NDArray[np.uint8]], protocol: Protocol, device: str
) -> dict[str, Agreement | None]:
    """None for a view in which the GT does not show at all."""
    agreements, tags, occluded = {}, list(probes), protocol.preset.photos.occluded
    for start in range(0, len(tags), _VIEWS_AT_ONCE):
        chunk = tags[start : start + _VIEWS_AT_ONCE]
        with _RENDERING, torch.cuda.device(device) if is_gpu(device) else nullcontext():
            images = render_views(shape, [probes[tag].camera for tag in chunk], device, antialias=False)
            silhouettes = [(image[..., 3] > 0.5).cpu().numpy() for image in images]
        for tag, silhouette in zip(chunk, silhouettes, strict=True):
            agreements[tag] = probes[tag].compare(alphas[tag], silhouette, occluded) if silhouette.any() else None
    return agreements


def _mask_findings(agreements: dict[str, Agreement | None], input_tags: list[str]) -> list[Finding]:
    seen = {tag: agreement for tag, agreement in agreements.items() if agreement}
    findings = [Finding("frame_offset", tag, "the GT is outside this photo") for tag in agreements if tag not in seen]
    findings += [
        Finding("frame_offset", tag, _describe(each.outside_gt, "the mask", "the GT's silhouette"))
        for tag, each in seen.items()
        if each.outside_gt
    ]
    if findings:
        return findings
    # One view may be occluded even where the protocol expects none; most views of an object are not.
    uncovered = {tag: each.outside_mask for tag, each in seen.items() if each.outside_mask}
    if len(uncovered) > len(seen) / 2:
        described = {tag: _describe(strays, "the GT's silhouette", "the mask") for tag, strays in uncovered.items()}
        return [Finding("gt_exceeds_masks", tag, evidence) for tag, evidence in described.items()]
    visible = [seen[tag].visible for tag in input_tags if tag in seen]
    if visible and median(visible) < _LEAST_VISIBLE:
        shares = ", ".join(f"{share:.0%}" for share in visible)
        return [Finding("gt_exceeds_masks", None, f"the input masks cover only {shares} of the GT's silhouettes")]
    return []


def _describe(strays: Strays, inner: str, outer: str) -> str:
    return f"{strays.share:.1%} of {inner} lies well outside {outer}, by up to {strays.distance:.3f} units"
