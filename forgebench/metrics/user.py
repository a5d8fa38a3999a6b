"""A metric whose function is in a user's own file. Nothing here runs that file."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forgebench.errors import InputError
from forgebench.metrics.catalogue import shipped_metrics
from forgebench.metrics.declaration import IMAGE_OPTIONS, SURFACE_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

_OPTIONS = {Input.IMAGES: IMAGE_OPTIONS, Input.SURFACES: SURFACE_OPTIONS}
_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")
# Words that choose groups of metrics, and the keys that stand beside metrics in tables and exports.
_TAKEN = re.compile(
    r"all|appearance|geometry|(iv|nv|n)(_.*)?|.*_(low|high|std)|f_curve|tags|dataset|setting|method|label|group|object"
    r"|part|view|state|status|final|cell_final|excluded|exclusion|cause|flags|signature|fingerprint|convention"
    r"|failure|time|memory"
)


@dataclass(frozen=True)
class UserMetric:
    name: str
    on: Input
    better: Better
    function: str  # its name in the file
    sha256: str  # of the file
    path: str | None  # None where only stored values may be used, as after a merge

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise InputError(
                f"metric {self.name!r}: a name is a lower-case letter, then at most 39 of those, digits, _ or -"
            )

    @staticmethod
    def from_table(name: str, table: object, folder: Path) -> "UserMetric":
        """Read a study file's `[metrics.NAME]` table. The function's file is relative to `folder`."""
        where = f"[metrics.{name}]"
        if name in shipped_metrics() or _TAKEN.fullmatch(name):
            raise InputError(f"{where}: forgebench already uses that name; choose another")
        if not isinstance(table, Mapping) or table.keys() != {"function", "on", "better"}:
            raise InputError(f"{where} needs the keys function, on and better, and takes no others")
        for key, choices in (("on", list(_OPTIONS)), ("better", list(Better))):
            if table[key] not in choices:
                raise InputError(f"{where}: {key} is {' or '.join(choices)}, not {table[key]!r}")
        file, _, function = str(table["function"]).rpartition(":")
        if not file or not function.isidentifier():
            raise InputError(f'{where}: write function as "FILE.py:NAME", not {table["function"]!r}')
        path = (folder / Path(file).expanduser()).absolute()
        try:
            source = path.read_bytes()
            names = compile(source, path, "exec", dont_inherit=True).co_names
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{where}: cannot read {path}: {error}") from None
        if function not in names:
            raise InputError(f"{where}: {path} does not define {function}")
        sha256 = hashlib.sha256(source).hexdigest()
        return UserMetric(name, Input(table["on"]), Better(table["better"]), function, sha256, str(path))


@cache
def declare(metric: UserMetric) -> Metric:
    digest = hashlib.sha256(f"{metric.on}:{metric.function}:{metric.sha256}".encode()).hexdigest()
    compute = partial(_compute, metric)
    return Metric(
        metric.name, metric.name, metric.on, metric.better, _OPTIONS[metric.on], compute, function_sha256=digest
    )


def _compute(metric: UserMetric, pair: Any) -> "Tensor":
    from forgebench.evaluator.user_functions import apply

    return apply(metric, pair)
