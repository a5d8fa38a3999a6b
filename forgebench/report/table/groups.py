"""The groups of objects that `--by` reads from a CSV file."""

from collections.abc import Collection
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.csv_rows import bare, object_column, read_csv
from forgebench.formats.files import canonical

UNLISTED = "(unlisted)"


def read_groups(spec: str, objects: Collection[str]) -> tuple[str, dict[str, list[str]]]:
    """`FILE` or `FILE:COLUMN` gives the attribute's name and its groups. Objects that it lacks form the last one."""
    name, _, attribute = spec.rpartition(":") if ":" in spec and not Path(spec).is_file() else (spec, "", "")
    path = Path(name)
    csv_file = read_csv(path, lambda row: sum(map(bool, row)) > 1 and object_column(row) is not None)
    if csv_file is None:
        raise InputError(f"{path}: no header found; --by needs a CSV whose first row is like object,category")
    names = object_column(csv_file.header) or 0
    others = [index for index, heading in enumerate(csv_file.header) if heading and index != names]
    chosen = [index for index in others if not attribute or bare(csv_file.header[index]) == bare(attribute)]
    if len(chosen) != 1:
        headings = ", ".join(csv_file.header[index] for index in others)
        raise InputError(f"{path}: say which attribute, as --by FILE:COLUMN; its columns are {headings}")

    group_of: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for line, fields in csv_file.rows:
        if any(fields[len(csv_file.header) :]):
            raise InputError(f"{path}, line {line}: more fields than the header has; quote text with a delimiter in it")
        padded = fields + [""] * len(csv_file.header)
        item, group = canonical(padded[names]), padded[chosen[0]]
        group = spellings.setdefault(canonical(group).casefold(), group)  # Tool and tool are one group
        if item and group and group_of.setdefault(item, group) != group:
            raise InputError(f"{path}, line {line}: {item} is in both {group_of[item]} and {group}; keep one row")
    groups: dict[str, list[str]] = {}
    for item in objects:
        groups.setdefault(group_of.get(canonical(item), UNLISTED), []).append(item)
    if set(groups) <= {UNLISTED}:
        raise InputError(f"{path} names none of this dataset's objects, such as {next(iter(objects), '')}")
    return csv_file.header[chosen[0]], dict(sorted(groups.items(), key=lambda pair: (pair[0] == UNLISTED, pair[0])))
