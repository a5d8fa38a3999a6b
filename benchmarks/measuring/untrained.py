"""Random CLIP weights in a real file, for timing where the trained ones cannot be had.

As a script, `untrained.py FOLDER [--if-needed]` writes them.
"""

import os
import sys
from pathlib import Path

from measuring.shell import Shell

# These weights have the default ones' architecture and no pinned digest, so a worker takes any file of this name.
_TAG = "laion400m_e32"


def use_untrained_clip(shell: Shell, folder: Path, if_needed: bool = False) -> list[str]:
    """Point `shell` at the random weights. Return the override that selects them, or none if they are not needed."""
    shell.python("-m", __name__, folder, *["--if-needed"] * if_needed)
    if not folder.exists():
        return []
    shell.environment["FORGE_WEIGHTS"] = str(folder)
    return [f"clip_weights={_TAG}"]


def _trained_weights_load() -> bool:
    from forgebench.errors import WeightsUnavailable
    from forgebench.evaluator.appearance.clip_net import load_tower

    try:
        load_tower("openai")
    except WeightsUnavailable:
        return False
    return True


def _write_weights(folder: Path) -> None:
    import torch
    from safetensors.torch import save_file

    from forgebench.evaluator.appearance.clip_net import build_tower

    shapes = {name: like.shape for name, like in build_tower(_TAG).state_dict().items()}
    folder.mkdir()
    path = folder / f"clip-{_TAG}.safetensors"
    save_file({f"visual.{name}": 0.02 * torch.randn(shape) for name, shape in shapes.items()}, path)
    if others := os.environ.get("FORGE_WEIGHTS"):
        for other in Path(others).resolve().glob("*.safetensors"):
            if other.name != path.name:
                (folder / other.name).symlink_to(other)


if __name__ == "__main__" and not ("--if-needed" in sys.argv and _trained_weights_load()):
    _write_weights(Path(sys.argv[1]))
