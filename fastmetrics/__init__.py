"""Fast and exact regression metrics, with scikit-learn's names."""

import typing as _typing

from fastmetrics import _threads  # it reads the environment, now
from fastmetrics._jit.guard import module as _module

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from fastmetrics._public import *  # noqa: F403
    from fastmetrics._public import __all__ as __all__
else:
    get_num_threads, set_num_threads = _threads.get_num_threads, _threads.set_num_threads

    def __getattr__(name):
        """Load a name when it is first used. `evaluate` and the drop-ins need least."""
        if name == "evaluate":
            found = _module("_api.evaluate").evaluate
        elif name == "__all__":
            found = _module("_public").__all__
        elif not name.startswith("_") and name in _module("_metrics.dropin").DROP_INS:
            found = _module("_metrics.dropin").DROP_INS[name]
        elif not name.startswith("_") and name in _module("_public").__all__:
            found = getattr(_module("_public"), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}", name=name)
        globals()[name] = found
        return found

    def __dir__():
        return list({*__getattr__("__all__"), *globals()})
