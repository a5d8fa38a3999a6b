"""Telling two shards of one run from two runs that merely have no object in conflict."""

import json
from typing import NamedTuple

from forgebench.registry.catalog import Run
from forgebench.registry.db.connection import Db
from forgebench.registry.files.stamps import modified_at

# Paths differ between machines, so of a recipe only these can be compared.
_RECIPE_PARTS = {"seed": "seeds", "checkpoints": "weights"}


class Shard(NamedTuple):
    db: Db
    cell_id: int
    run: Run

    def dates(self) -> list[int]:
        """List when each of its predictions was written."""
        query = "SELECT stamp FROM artifact JOIN file ON file.id = file_id WHERE run_id = ?"
        return [modified_at(stamp) for (stamp,) in self.db.execute(query, (self.run.id,))]

    def was_made_again(self) -> bool:
        """Tell whether most of its predictions have taken the place of others that were scored."""
        query = """SELECT avg(EXISTS (SELECT 1 FROM score WHERE cell_id = ? AND score.object_id = artifact.object_id
                                      AND prediction_sha256 != file.sha256)) > 0.5
                   FROM artifact JOIN file ON file.id = file_id WHERE run_id = ?"""
        return bool(self.db.execute(query, (self.cell_id, self.run.id)).fetchone()[0])


def why_apart(ours: Shard, theirs: Shard, overlap: bool) -> str | None:
    """Say why the two may not complete each other, if there is a reason. With `overlap`, they share some meshes."""
    if ours.run.note != theirs.run.note:
        return f"their notes differ ({theirs.run.note or ''!r} there, and {ours.run.note or ''!r} here)"
    if ours.run.driver and theirs.run.driver:
        first, second = json.loads(ours.run.driver), json.loads(theirs.run.driver)
        if differing := [words for part, words in _RECIPE_PARTS.items() if first.get(part) != second.get(part)]:
            return f"they were made with different {' and '.join(differing)}"
    for new, old, place in () if overlap else ((ours, theirs, "here"), (theirs, ours, "there")):
        if (
            new.was_made_again()
            and not old.was_made_again()
            and (dates := old.dates())
            and max(dates) <= min(new.dates())
        ):
            return f"the run was made again {place}, after all of the other's meshes were written"
    return None
