"""Errors meant for the user. Each message names the file or object, the cause and what to do next."""


class ForgeError(Exception):
    """Printed without a traceback; the command exits with `exit_code`."""

    exit_code = 2


class InputError(ForgeError):
    """A file, name or flag that cannot be used."""


class WriteFailed(InputError):
    """An output could not be written, as on a full disk. What was there before is unchanged."""


class WeightsUnavailable(ForgeError):
    """A metric's network weights could not be had, or are not the pinned ones."""

    def __init__(self, metric: str, reason: str) -> None:
        super().__init__(metric, reason)
        self.metric, self.reason = metric, reason

    def __str__(self) -> str:
        return f"no weights for {self.metric}: {self.reason}"


class LibraryMissing(ForgeError):
    """Scoring needs torch and the libraries built on it. A machine that only reads tables may lack them."""

    _PACKAGES = (
        ("torch", "torch"),
        ("torchvision", "torchvision"),
        ("lpips", "lpips"),
        ("open_clip", "open_clip_torch"),
    )

    @classmethod
    def of(cls, error: BaseException) -> "LibraryMissing | None":
        """Reword an error that is the failed import of one of them."""
        if isinstance(error, ImportError):
            for module, package in cls._PACKAGES:
                if (error.name or "").partition(".")[0] == module or f"No module named '{module}'" in str(error):
                    return cls(f"this needs {package}, which cannot be imported ({error}); run: pip install {package}")
        return None


class WorkerStopped(ForgeError):
    """The machine is at fault (a full card, a full disk), so no mesh is blamed."""

    exit_code = 1


class DeviceBroken(WorkerStopped):
    """This process can no longer use its device. One job can do that to a CUDA context, so a fresh process may work."""
