"""Which GPUs `--gpu` means, found without loading torch."""

import re

from forgebench.errors import InputError
from forgebench.evaluator.cards import allowed_gpus, installed_cards


def choose_gpus(wanted: str | int) -> dict[int, str]:
    """Map each GPU of `all`, `3` or `0,1,3` to the CUDA_VISIBLE_DEVICES that shows a process that GPU alone.

    Numbers count within this process's own CUDA_VISIBLE_DEVICES, as they do in torch.
    """
    allowed = allowed_gpus()
    if str(wanted).strip().lower() == "all":
        found = [str(number) for number in range(len(installed_cards()))] if allowed is None else allowed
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
