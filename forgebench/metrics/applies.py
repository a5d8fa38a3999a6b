"""Which metrics apply to which kinds of file, and why the others do not."""

from typing import NamedTuple

from forgebench.metrics.declaration import Input, Metric

POINTS, ORIENTED_POINTS = "points", "oriented_points"  # a point cloud without normals, and one with them
CLOUDS = (POINTS, ORIENTED_POINTS)


class Kinds(NamedTuple):
    """What an object's two files hold."""

    prediction: str  # mesh, splats, images, empty, or one of CLOUDS
    gt: str | None  # mesh, or one of CLOUDS


def why_not(metric: Metric, kinds: Kinds, by_gt_render: bool = False, *, points: str = "samples") -> str | None:
    """Say why the metric has no value, if it has none.

    `by_gt_render` is for a view with no photo to go by, and `points` is the protocol's option of that name.
    """
    if metric.on is Input.IMAGES:
        if kinds.prediction in CLOUDS:
            return "a point cloud has no surface to render"
        if metric.needs_photo and kinds.prediction == "images" and kinds.gt:
            return "generated views have no silhouette"
        return "the GT is a point cloud, with no surface to render" if by_gt_render and kinds.gt in CLOUDS else None
    if kinds.prediction in ("splats", "images"):
        return f"{kinds.prediction} have no geometry"
    if kinds.gt is None:
        return "there is no GT mesh"
    needs_faces = metric.on is not Input.SURFACES
    if needs_faces and kinds.prediction in CLOUDS:
        return "a point cloud has no surface"
    if needs_faces and metric.reads_gt and kinds.gt in CLOUDS:
        return "a GT that is a point cloud has no surface"
    # A cloud would keep the points that a surface hides. That takes a real pair's Chamfer distance from 0.004 to 0.015.
    if points == "depth" and "points" in metric.options and set(kinds).intersection(CLOUDS):
        return "points=depth takes what cameras see of a surface, and a point cloud has none"
    if metric.needs_normals and POINTS in kinds:
        return f"the {'point cloud' if kinds.prediction == POINTS else 'GT'} has no normals"
    return None
