"""What each remark on a score means, and which metrics it bears on. A remark is stored as a code with a sentence."""

from collections.abc import Callable
from typing import NamedTuple

from forgebench.metrics.declaration import Input, Metric

# How `no_colour`'s text begins if the whole mesh lacks colour. Stored remarks are matched against these words.
WHOLE_MESH = "the mesh has"


def judges_colour(metric: Metric) -> bool:
    """Tell whether a metric compares colours. Coverage, silhouettes and normal maps go by shape alone."""
    return "ref" in metric.options


def _on_points(metric: Metric) -> bool:
    return metric.on is Input.SURFACES


class Remark(NamedTuple):
    meaning: str
    bears_on: Callable[[Metric], bool] = lambda metric: True


REMARKS = {
    "other_frame": Remark("plainly not in the GT's frame"),
    "no_colour": Remark("no colour, so drawn grey", judges_colour),
    "gt_no_colour": Remark("compared with renders of a GT that has no colour", judges_colour),
    "grey_factor_ignored": Remark("a grey factor beside a texture is taken for an exporter's default", judges_colour),
    "coarse_alpha": Remark("a very fine alpha mask is followed only coarsely"),
    "sparse_cloud": Remark("a point cloud so sparse that its gaps add to the distances", _on_points),
    "gt_size": Remark("a GT of another size than the published tables', so distances are in other units", _on_points),
    "ambiguous_pose": Remark("two poses fit about equally well"),
    "poor_fit": Remark("the placed shape lies far from the GT"),
    "mirrored": Remark("the mirror image fits far better"),
}


def remark_of(code: str, stored_text: str = "") -> Remark:
    """Look a remark up. One that is not listed, as from a newer version, bears on every metric."""
    return REMARKS.get(code) or Remark(stored_text)
