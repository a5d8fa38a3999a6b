"""The time and memory that each prediction took to make."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from forgebench.registry.db.connection import Db, put


class Cost(NamedTuple):
    value: float  # seconds, or GiB
    basis: str  # how it was measured, in words that a table's note can print


Costs: TypeAlias = Mapping[str, Cost]  # by the name in `metrics.costs`


def store_costs(db: Db, cell_id: int, object_id: int, sha256: str, costs: Costs) -> None:
    prediction = {"cell_id": cell_id, "object_id": object_id, "prediction_sha256": sha256}
    put(db, "cost", [prediction | {"name": name} | cost._asdict() for name, cost in costs.items()])


def read_costs(db: Db, cell_id: int, hashes: Mapping[int, str | None]) -> dict[int, Costs]:
    """Read the costs of the predictions that have these hashes. Both mappings go by object id."""
    found: dict[int, dict[str, Cost]] = defaultdict(dict)
    query = "SELECT object_id, prediction_sha256, name, value, basis FROM cost WHERE cell_id = ?"
    for object_id, sha256, name, value, basis in db.execute(query, (cell_id,)):
        if hashes.get(object_id) == sha256:
            found[object_id][name] = Cost(value, basis)
    return dict(found)
