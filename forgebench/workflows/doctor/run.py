"""The checks of `forge doctor`, in order."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

from forgebench.errors import InputError
from forgebench.evaluator.cards import allowed_gpus, installed_cards
from forgebench.protocols.loading import DEFAULT
from forgebench.protocols.protocol import Protocol
from forgebench.workflows.doctor.diagnosis import Diagnosis, Health
from forgebench.workflows.doctor.registry import check_registry


def diagnose(db: Path, overrides: Sequence[str] = (), gpu: int | None = None, cpu: bool = False) -> Iterator[Diagnosis]:
    """Yield each diagnosis as it is made, so that a check which hangs or crashes shows by its place in the list."""
    if cpu and gpu is not None:
        raise InputError("--gpu and --cpu exclude each other; give one of them")
    protocol = Protocol.named(DEFAULT, overrides)
    yield check_registry(db)
    yield _check_driver()
    yield (torch_build := _check_torch())
    if torch_build.health is not Health.ERROR:
        from forgebench.workflows.doctor.scoring import check_scoring

        yield from check_scoring(protocol, gpu, cpu)


def _check_driver() -> Diagnosis:
    """List the cards. Whether torch can use them is the device's check."""
    cards = ", ".join(f"GPU {number}: {card}" for number, card in enumerate(installed_cards()))
    if not cards:
        return Diagnosis("driver", Health.OK, "nvidia-smi finds no card; if there is one, install NVIDIA's driver")
    if allowed_gpus() == []:
        return Diagnosis("driver", Health.WARNING, f"{cards}; CUDA_VISIBLE_DEVICES hides them all, so unset it")
    return Diagnosis("driver", Health.OK, cards)


def _check_torch() -> Diagnosis:
    try:
        torch, torchvision = import_module("torch"), import_module("torchvision")
    except Exception as error:  # A missing library and a mismatched pair each raise their own kind.
        remedy = "Install the two together: pip install --force-reinstall torch torchvision"
        return Diagnosis("torch", Health.ERROR, f"torch and torchvision do not load ({error!r}). {remedy}")
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    return Diagnosis("torch", Health.OK, f"{torch.__version__}, built {build}; torchvision {torchvision.__version__}")
