"""Packages that are imported when first used, since that is slow and many runs need none."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["optax", "special"]


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that look through a module's names ask for such.
            raise AttributeError(name)
        return getattr(importlib.import_module(self._module), name)


if TYPE_CHECKING:
    import optax
    from scipy import special
else:
    optax, special = _Deferred("optax"), _Deferred("scipy.special")
