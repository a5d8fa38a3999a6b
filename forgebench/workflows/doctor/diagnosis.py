"""What `forge doctor` says about one thing that it checks."""

from dataclasses import dataclass
from enum import StrEnum


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"  # Scoring works, but more slowly or within a limit.
    ERROR = "error"  # Scoring would fail, or give wrong numbers.


@dataclass(frozen=True)
class Diagnosis:
    check: str
    health: Health
    detail: str  # A warning or an error ends with its remedy.
