"""The steps between taking two surfaces' points and measuring them, in their order."""

from forgebench.evaluator.geometry.alignment.rigid_icp import rigid_icp
from forgebench.evaluator.geometry.alignment.rotations import best_rotation, xy_scale
from forgebench.evaluator.geometry.surface import Surface
from forgebench.protocols.options import Options


def aligned(prediction: Surface, gt: Surface, options: Options) -> tuple[Surface, Surface]:
    """Apply `points_frame`, `points_alignment` and `points_scale`. At their defaults, nothing is computed."""
    by_xy = options.points_frame == "mean_xy"
    if by_xy:
        prediction, gt = _in_own_frame(prediction), _in_own_frame(gt)
    if options.points_alignment == "icp":
        prediction = prediction.turned(*rigid_icp(prediction.points, gt.points, options.icp_radius, options.icp_steps))
    elif options.points_alignment == "rotations":
        centre = prediction.points.mean(0)
        rotation = best_rotation(prediction.points - centre, gt.points - centre, by_xy)
        prediction = prediction.turned(rotation, centre - rotation @ centre)
        if by_xy:
            prediction = _in_own_frame(prediction)
    if options.points_scale != 1:
        prediction, gt = prediction.scaled(options.points_scale), gt.scaled(options.points_scale)
    return prediction, gt


def moved_as_gt(surface: Surface, gt: Surface, options: Options) -> Surface:
    """Move a surface just as `aligned` moves the GT."""
    if options.points_frame == "mean_xy":
        surface = surface.scaled(xy_scale(gt.points.T), about=gt.points.mean(0))
    return surface.scaled(options.points_scale)


def _in_own_frame(surface: Surface) -> Surface:
    return surface.scaled(xy_scale(surface.points.T), about=surface.points.mean(0))
