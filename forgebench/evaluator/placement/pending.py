"""A placement whose numbers stay on the device until its batch is read back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from forgebench.jobs import Failed, Placed, PlaceJob


@dataclass(frozen=True, eq=False)
class PendingPlacement:
    job: PlaceJob
    values: tuple[Tensor, ...]
    finish: Callable[..., Placed]  # takes an array for each of `values`

    def tensors(self) -> list[Tensor]:
        return list(self.values)

    def outcome(self, numbers: Mapping[Tensor, list[float]]) -> Placed | Failed:
        """Finish the placement. `numbers` holds the values of each of `tensors()`."""
        arrays = [np.reshape(numbers[each], each.shape) for each in self.values]
        if not all(np.isfinite(array).all() for array in arrays):
            return Failed(f"{self.job.mesh.path}: {self.job.placement} found no finite pose; check its coordinates")
        return self.finish(*arrays)
