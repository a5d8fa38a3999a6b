"""Two open registries, and which row here stands for each of the other's."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from forgebench.registry.db.connection import IN_LIST, Db, as_list, find_or_insert
from forgebench.registry.files.stamps import FileRecord, known_files, overwrites, stamp_of, store_files

Row: TypeAlias = dict[str, Any]

_REFERRED_TO = ("dataset", "method", "cell", "object", "protocol", "provenance", "attempt", "artifact", "metric")
_REFERENCES = {f"{table}_id": table for table in _REFERRED_TO}


def rows_of(db: Db, table: str, **key: Any) -> list[Row]:
    """The rows whose columns have these values or, where one is a list, any of its values."""
    matches = [f"{column} {IN_LIST if isinstance(value, list) else '= ?'}" for column, value in key.items()]
    values = [as_list(value) if isinstance(value, list) else value for value in key.values()]
    cursor = db.execute(f"SELECT * FROM {table} WHERE {' AND '.join(matches) or 1} ORDER BY 1", values)
    columns = [column[0] for column in cursor.description]
    return [dict(zip(columns, row, strict=True)) for row in cursor]


def insert_tuples(db: Db, table: str, columns: Sequence[str], rows: Iterable[tuple[Any, ...]]) -> None:
    """A third quicker than `put`, for rows that replace none."""
    db.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})", rows)


class RegistryPair:
    def __init__(self, db: Db, source: Db, name: str) -> None:
        self.db, self.source, self.name = db, source, name
        self.ids: dict[str, dict[int, int]] = defaultdict(dict)  # table → their id → ours
        self.notes: list[str] = []

    def translate(self, row: Row) -> Row:
        """Their row without its id, and with our ids for what it refers to."""
        ours = row.copy()
        ours.pop("id", None)
        for column, table in _REFERENCES.items():
            if (value := row.get(column)) is not None:
                ours[column] = self.ids[table][value]
        return ours

    def match(self, table: str, row: Row, *key: str) -> int:
        """Our row with the same `key` columns as theirs, which is inserted if there is none."""
        values = self.translate(row)
        wanted = {column: values.pop(column) for column in key}
        row_id = self.ids[table][row["id"]] = find_or_insert(self.db, table, wanted, **values)
        return row_id

    def copy(self, table: str, rows: Sequence[Row]) -> None:
        """Insert their rows, none of which is here yet."""
        (first,) = self.db.execute(f"SELECT coalesce(max(id), 0) + 1 FROM {table}").fetchone()
        ids = self.ids[table]
        ids.update((row["id"], row_id) for row_id, row in enumerate(rows, first))
        if rows:
            values = [(ids[row["id"]], *self.translate(row).values()) for row in rows]
            insert_tuples(self.db, table, ["id", *self.translate(rows[0])], values)

    def with_files(self, dataset_id: int, rows: Sequence[Row], *columns: str, elsewhere: bool = False) -> list[Row]:
        """Their rows, with the files in `columns` registered in our dataset.

        A file keeps its path, unless that path means other bytes here or, with `elsewhere`, none at all. It is then
        known as OTHER.db@HASH:PATH, which no look at our own disk can disturb.
        """
        theirs = read_files(self.source, [row[column] for row in rows for column in columns])
        own = known_files(self.db, dataset_id, [file.path for file in theirs.values()])
        for key, file in theirs.items():
            ours = own.get(file.path)
            # Their score of a file that has been overwritten since must show as stale.
            is_another = ours and ours.sha256 != file.sha256 and not overwrites(ours.stamp, file.stamp)
            if is_another or (elsewhere and not stamp_of(file.path)):
                theirs[key] = file._replace(path=f"{self.name}@{(file.sha256 or '')[:8]}:{file.path}")
        records = {file.path: file for file in theirs.values()}
        by_path = store_files(self.db, dataset_id, records | known_files(self.db, dataset_id, records))
        ids = {key: by_path[file.path] for key, file in theirs.items()}
        return [row | {column: ids.get(row[column]) for column in columns} for row in rows]


def read_files(db: Db, ids: Iterable[int | None]) -> dict[int, FileRecord]:
    query = f"SELECT id, {', '.join(FileRecord._fields)} FROM file WHERE id {IN_LIST}"
    return {row[0]: FileRecord._make(row[1:]) for row in db.execute(query, (as_list(ids),))}
