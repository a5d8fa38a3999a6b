"""The protocols that jobs are queued under, as the registry keeps them."""

import json
from typing import Any

from forgebench.errors import InputError
from forgebench.protocols.protocol import Protocol
from forgebench.registry.db.connection import Db, find_or_insert
from forgebench.registry.user_metrics import read_user_metrics


def protocol_id(db: Db, protocol: Protocol, standing: bool = True) -> int:
    """Any worker takes the jobs of a standing protocol. Those of another wait for one that is given its overrides."""
    described = {"definition": protocol.definition, "signature": protocol.signature}
    key = find_or_insert(db, "protocol", _protocol_row(protocol), **described, standing=standing)
    db.execute("UPDATE protocol SET standing = 1 WHERE id = ? AND standing < ?", (key, standing))
    # A metric's revision changes the signature, while the protocol keeps its jobs and their failures.
    query = "UPDATE protocol SET signature = :signature WHERE id = :id AND signature != :signature"
    db.execute(query, {"id": key, "signature": protocol.signature})
    return key


def known_protocol_id(db: Db, protocol: Protocol) -> int | None:
    query = "SELECT id FROM protocol WHERE name = :name AND settings = :settings AND revision = :revision"
    row = db.execute(query, _protocol_row(protocol)).fetchone()
    return row[0] if row else None


def read_protocols(db: Db) -> dict[int, Protocol]:
    """Those of this revision. One with an option that only a newer version knows is left to that version's workers."""
    protocols, user_metrics = {}, read_user_metrics(db)
    query = "SELECT id, name, settings, definition FROM protocol WHERE revision = ?"
    for row_id, name, overrides, definition in db.execute(query, (Protocol().revision,)).fetchall():
        try:
            protocols[row_id] = Protocol.restore(name, json.loads(overrides), definition, user_metrics)
        except InputError:
            continue
    return protocols


def _protocol_row(protocol: Protocol) -> dict[str, Any]:
    return {"name": protocol.name, "settings": json.dumps(protocol.overrides), "revision": protocol.revision}
