"""A registry and evaluator for image-to-3D generators. Its names are those of `forgebench.api`."""

from typing import TYPE_CHECKING

from forgebench import api

if TYPE_CHECKING:
    from forgebench.api import *  # noqa: F403
else:
    __all__ = api.__all__

    def __getattr__(name: str) -> object:
        if name not in api.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(api, name)

    def __dir__() -> list[str]:
        return api.__all__
