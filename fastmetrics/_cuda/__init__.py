"""The CUDA back end. A module loads, and numba-cuda with it, when it is first named."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["device", "keeping", "lanes", "reduction", "selection", "survey"]

if TYPE_CHECKING:
    from fastmetrics._cuda import device, keeping, lanes, reduction, selection, survey
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(name)
        return importlib.import_module(f"{__name__}.{name}")
