"""`evaluate.py` for a rehearsal: its own options and output, around an evaluator that only looks scores up.

FORGE_REFERENCE names the real script.
"""

import json
import os
import runpy
import sys
import time
from pathlib import Path
from unittest.mock import MagicMock, patch

_SCRIPT = Path(os.environ["FORGE_REFERENCE"])
_UNUSED = (
    "lpips", "nvdiffrast", "nvdiffrast.torch", "open_clip", "pytorch3d", "pytorch3d.ops", "pytorch3d.structures",
    "torchmetrics", "torchmetrics.functional", "torchmetrics.functional.image",
)  # fmt: skip


class Evaluator:
    def __init__(self, clip_weights: str | None) -> None:
        self._expected = json.loads((_SCRIPT.parents[1] / "fixtures/expected.json").read_text())

    def score(self, data: Path, kind: str, name: str, path: Path) -> dict:
        time.sleep(0.01)
        return self._expected[kind][path.parent.name].get(name, {"iv": {}, "nv": {}, "geometry": {}})


if __name__ == "__main__":
    with patch.dict(sys.modules, dict.fromkeys(_UNUSED, MagicMock())):
        main = runpy.run_path(str(_SCRIPT))["main"]
        main.__wrapped__.__globals__["Evaluator"] = Evaluator
        main()
