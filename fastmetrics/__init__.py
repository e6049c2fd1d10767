"""Fast and exact regression metrics, with scikit-learn's names."""

import importlib as _importlib
import os as _os
import threading as _threading
import typing as _typing

# The thread count is read from the environment now. All else loads on first use, since
# importing Numba takes half a second, which the command's help need not wait for.
from fastmetrics._backends import threads as _threads  # noqa: F401

__version__ = "0.1.0"

# A child forked while another thread imports would inherit half a module.
_loading = _threading.RLock()
if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )


def _load() -> None:
    with _loading:
        public = _importlib.import_module("fastmetrics._public")
        for name in ("__all__", *public.__all__):
            globals().setdefault(name, getattr(public, name))


if _typing.TYPE_CHECKING:
    from fastmetrics._public import *  # noqa: F403
else:

    def __getattr__(name):
        if name == "__all__" or not name.startswith("_"):
            _load()
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        _load()
        return sorted(globals())
