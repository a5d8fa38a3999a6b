"""The NVIDIA cards of this machine as their driver reports them, found without loading torch."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from itertools import takewhile

_NVIDIA_SMI_SECONDS = 60


@dataclass(frozen=True)
class Card:
    name: str
    driver: str = ""  # such as 535.104.05; empty if unknown
    capability: tuple[int, int] | None = None

    def __str__(self) -> str:
        return f"{self.name} (driver {self.driver})" if self.driver else self.name


def allowed_gpus() -> list[str] | None:
    """Return the entries of CUDA_VISIBLE_DEVICES, or None if it is unset."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return None
    # CUDA reads the list up to its first invalid entry, so "" and "-1" hide every GPU.
    entries = (entry.strip() for entry in listed.split(","))
    return list(takewhile(lambda entry: entry.isdigit() or entry.startswith(("GPU-", "MIG-")), entries))


def installed_cards() -> list[Card]:
    """List the cards in nvidia-smi's order, whatever CUDA_VISIBLE_DEVICES says."""
    names = re.findall(r"^GPU \d+: (.*?)(?: \(UUID.*)?$", _nvidia_smi("--list-gpus"), re.MULTILINE)
    if not names:
        return []
    # These are two queries because an old driver refuses any query that names compute_cap.
    drivers, capabilities = (_query(field, len(names)) for field in ("driver_version", "compute_cap"))
    return [
        Card(name, driver, divmod(round(10 * float(capability)), 10) if capability else None)
        for name, driver, capability in zip(names, drivers, capabilities, strict=True)
    ]


def driver_needs_reload() -> bool:
    """Say whether the driver was upgraded under a running kernel, which makes every card unusable."""
    return "version mismatch" in _nvidia_smi("--list-gpus")


def _query(field: str, count: int) -> list[str]:
    listing = _nvidia_smi(f"--query-gpu={field}", "--format=csv,noheader")
    versions = re.findall(r"^\d+\.[\d.]+$", listing, re.MULTILINE)
    return versions if len(versions) == count else [""] * count


def _nvidia_smi(*arguments: str) -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    try:
        done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, timeout=_NVIDIA_SMI_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr
