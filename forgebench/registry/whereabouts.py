"""The hosts and paths that a registry knows of."""

import json
from dataclasses import dataclass

from forgebench.registry.db.connection import Registry

_HOSTS = """SELECT host FROM attempt UNION SELECT host FROM worker
            UNION SELECT json_extract(record, '$.host') FROM provenance
            UNION SELECT json_extract(record, '$.host') FROM origin"""
_PATHS = "SELECT path FROM file UNION SELECT path FROM user_metric"
_NAMES = """SELECT name FROM object UNION SELECT name FROM dataset UNION SELECT setting FROM cell
            UNION SELECT name FROM method UNION SELECT label FROM method"""


@dataclass(frozen=True)
class Whereabouts:
    hosts: list[str]
    paths: list[str]
    names: list[str]  # of the datasets, settings, methods and objects, which a host may share


def read_whereabouts(registry: Registry) -> Whereabouts:
    with registry.reading() as db:
        hosts, paths, names = ([text for (text,) in db.execute(query) if text] for query in (_HOSTS, _PATHS, _NAMES))
        paths += [folder for (folders,) in db.execute("SELECT folders FROM run") for folder in json.loads(folders)]
        paths += [path for (own,) in db.execute("SELECT sources FROM dataset") for path in json.loads(own).values()]
    return Whereabouts(hosts, [*paths, str(registry.path.absolute())], names)
