"""What a prediction took to make. These are recorded, not computed, so no protocol lists them."""

from typing import NoReturn

from forgebench.metrics.declaration import Better, Input, Metric


def _recorded(pair: object) -> NoReturn:
    raise TypeError("a cost is recorded when its prediction is made, and cannot be computed")


TIME = Metric("time", "Time (s)", Input.MESHES, Better.LOWER, (), _recorded, low=0, digits=2)
MEMORY = Metric("memory", "Memory (GiB)", Input.MESHES, Better.LOWER, (), _recorded, low=0, digits=2)
COSTS = (TIME, MEMORY)
