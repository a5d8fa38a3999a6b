"""The normalised frames in which a fit is sought, and the tables of points that the search is given."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forgebench.evaluator.placement.fit.cores import Core, cores, whole
from forgebench.evaluator.placement.fit.search import POINTS, PROBES, X_ROWS
from forgebench.evaluator.placement.poses import frame_matrix
from forgebench.evaluator.placement.samples import Samples

_MOST_BYSTANDERS = 3072
_BYSTANDER_RADII = 2.5


@dataclass(frozen=True, eq=False)
class Framed:
    to_file: NDArray[np.float64]  # (4, 4)
    table: NDArray[np.float32]  # (6 or 10, PROBES + POINTS), as `SampledShape` has it
    radius: float

    @staticmethod
    def of(samples: Samples, core: Core, unit: float, mirror: bool = False) -> "Framed":
        """Put the core's points first. Others near it come last, where they are found but never look for a partner."""
        points = (samples.points - core.centre[:, None]) / unit
        near = np.square(points).sum(0) < (_BYSTANDER_RADII * core.radius / unit) ** 2
        bystanders = np.flatnonzero(near & ~core.members)[:_MOST_BYSTANDERS]
        chosen = np.append(np.resize(np.flatnonzero(core.members), PROBES + POINTS - len(bystanders)), bystanders)
        colours: list[NDArray] = (
            [] if samples.colours is None else [samples.colours, np.ones((1, points.shape[1]), np.float32)]
        )
        rows: list[NDArray] = [points, samples.normals, *colours]
        table = np.concatenate([each.take(chosen, 1) for each in rows], dtype=np.float32)
        to_file = frame_matrix(core.centre, unit)
        if mirror:
            table[X_ROWS] *= -1
            to_file[0, 0] *= -1
        return Framed(to_file, table, core.radius / unit)


def frame_gt(samples: Samples) -> Framed:
    """Centre the GT on its centroid, with a largest extent of 1."""
    core = whole(samples)
    return Framed.of(samples, core, np.ptp(samples.points.compress(core.members, 1), axis=1).max())


def frame_cores(samples: Samples, gt: Framed, mirror: bool = False) -> list[Framed]:
    """Centre each core of the prediction on its centroid, with the GT's radius."""
    return [Framed.of(samples, core, core.radius / gt.radius, mirror) for core in cores(samples)]
