"""Which GPUs `--gpu` means, found without loading torch."""

import os
import re
import shutil
import subprocess
from itertools import takewhile

from forgebench.errors import InputError


def choose_gpus(wanted: str | int) -> dict[int, str]:
    """For `all`, `3` or `0,1,3`: each GPU's number, and the CUDA_VISIBLE_DEVICES that shows a process that GPU alone.

    Numbers count within this process's own CUDA_VISIBLE_DEVICES, as they do in torch.
    """
    allowed = _allowed_gpus()
    if str(wanted).strip().lower() == "all":
        found = _installed_gpus() if allowed is None else allowed
        if not found:
            raise InputError("--gpu all: no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the CPU")
        return dict(enumerate(found))
    if not re.fullmatch(r"\s*[0-9]+\s*(,\s*[0-9]+\s*)*", str(wanted)):
        raise InputError(f"--gpu {wanted}: expected all, a number such as 0, or a list such as 0,1,3")
    numbers = [int(word) for word in str(wanted).split(",")]
    if allowed is None:
        return {number: str(number) for number in numbers}
    if max(numbers) >= len(allowed):
        raise InputError(
            f"--gpu {wanted}: CUDA_VISIBLE_DEVICES={','.join(allowed)} leaves {len(allowed)} GPU(s), "
            "and --gpu counts within it from 0"
        )
    return {number: allowed[number] for number in numbers}


def _allowed_gpus() -> list[str] | None:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return None
    # CUDA reads the list up to its first invalid entry, so "" and "-1" hide every GPU.
    entries = (entry.strip() for entry in listed.split(","))
    return list(takewhile(lambda entry: entry.isdigit() or entry.startswith(("GPU-", "MIG-")), entries))


def _installed_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True, check=False).stdout
    return [str(number) for number in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]
