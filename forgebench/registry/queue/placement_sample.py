"""Which objects of a run with no stated placement get a trial fit. A few are enough to tell what most need."""

from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Cell
from forgebench.registry.db.connection import Db
from forgebench.registry.state.failures import EMPTY
from forgebench.registry.state.gate import ObjectState

SAMPLE_SIZE = 9


class PlacementSample:
    """It remembers each run's sample until a prediction is added, since choosing one reads the whole run."""

    def __init__(self) -> None:
        self._chosen: dict[int, tuple[int, set[int]]] = {}  # run id → the latest artifact's id, and the objects

    def includes(self, db: Db, cell: Cell, protocol: Protocol, state: ObjectState) -> bool:
        run = cell.run
        if run is None or not run.awaits_placement or state.kind in ("images", EMPTY) or not state.row.gt_path:
            return False
        if protocol.points_alignment == "rotations":
            return False  # The protocol searches for the pose by itself.
        (latest,) = db.execute("SELECT max(id) FROM artifact").fetchone()
        if run.id not in self._chosen or self._chosen[run.id][0] != latest:
            # Multiplying by 2³² over the golden ratio spreads the sample, since neighbours are often of one category.
            query = """SELECT object_id FROM artifact JOIN object ON object.id = object_id WHERE run_id = ?
                       ORDER BY exclusion IS NOT NULL, object_id * 2654435761 % 4294967296 LIMIT ?"""
            self._chosen[run.id] = latest, {key for (key,) in db.execute(query, (run.id, SAMPLE_SIZE))}
        if state.row.id not in self._chosen[run.id][1]:
            return False
        return not db.execute(
            "SELECT 1 FROM score WHERE id = ? AND misplaced IS NOT NULL", (state.score_id,)
        ).fetchone()
