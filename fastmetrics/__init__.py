"""Fast and exact regression metrics, with scikit-learn's names."""

import typing as _typing

from fastmetrics import _threads  # it reads the environment, now
from fastmetrics._jit.guard import importing as _importing

__version__ = "0.1.0"


def _load(name: str) -> object:
    """Import a public name, or return None. `evaluate` and the drop-ins load least."""
    if name == "evaluate":
        with _importing():
            from fastmetrics._api.evaluate import evaluate
        return evaluate
    with _importing():
        from fastmetrics._metrics.dropin import DROP_INS
    if name in DROP_INS:
        return DROP_INS[name]
    with _importing():
        from fastmetrics import _public
    return getattr(_public, name) if name in ("__all__", *_public.__all__) else None


if _typing.TYPE_CHECKING:
    from fastmetrics._public import *  # noqa: F403
    from fastmetrics._public import __all__ as __all__
else:
    get_num_threads, set_num_threads = _threads.get_num_threads, _threads.set_num_threads

    def __getattr__(name):
        """Load a public name when it is first used."""
        found = _load(name) if name == "__all__" or not name.startswith("_") else None
        if found is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}", name=name)
        globals()[name] = found
        return found

    def __dir__():
        return list({*__getattr__("__all__"), *globals()})
