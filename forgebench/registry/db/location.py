"""Where the registry is when none is named. The CLI imports this at start-up, so it must stay light."""

import os
from pathlib import Path

DEFAULT_PATH = Path("forge.db")


def usual_path() -> Path:
    return Path(os.environ.get("FORGE_DB") or DEFAULT_PATH)
