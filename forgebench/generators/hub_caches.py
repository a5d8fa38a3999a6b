"""What a model would have to download, judged by the caches that its process will use."""

import os
from pathlib import Path

from forgebench.generators.definitions import Definition


def hugging_face_commit(definition: Definition, repository: str) -> str | None:
    """Return the repository's commit in the cache, which is there once a model has loaded it."""
    env = os.environ | dict(definition.env)
    hub = env.get("HF_HUB_CACHE") or _cache(definition, "HF_HOME", "huggingface") / "hub"
    reference = Path(hub).expanduser() / f"models--{repository.replace('/', '--')}" / "refs" / "main"
    return reference.read_text().strip() if reference.is_file() else None


def gated_notes(definition: Definition) -> list[str]:
    return [
        f"{definition.label} loads the gated model {name}: accept its terms at https://huggingface.co/{name}, "
        "and run `hf auth login` or set HF_TOKEN"
        for name in definition.gated
        if hugging_face_commit(definition, name) is None
    ]


def absent_from_torch_hub(definition: Definition) -> list[str]:
    """List the repositories that the model has yet to fetch. torch.hub unpacks them with no lock."""
    hub = _cache(definition, "TORCH_HOME", "torch") / "hub"
    return [name for name in definition.torch_hub if not any(hub.glob(f"{name.replace('/', '_')}_*/hubconf.py"))]


def _cache(definition: Definition, variable: str, name: str) -> Path:
    env = os.environ | dict(definition.env)
    return Path(env.get(variable) or Path(env.get("XDG_CACHE_HOME") or "~/.cache", name)).expanduser()
