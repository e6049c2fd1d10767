"""Fast and exact regression metrics, with scikit-learn's names."""

import os.path as _path
import sys as _sys
import typing as _typing

__version__ = "0.1.0"


def _runs_as_command() -> bool:
    program = (_sys.argv or [""])[0]
    if program == "-m":  # Python is still looking for the module that follows
        return _sys.orig_argv[-len(_sys.argv)] == __name__
    return _path.basename(program).removesuffix(".exe") == __name__


# Numba takes half a second to import, which the command's help need not wait for. A program
# gets it now: loading on first use would be unsafe under a fork or Ctrl-C.
if _typing.TYPE_CHECKING or not _runs_as_command():
    from fastmetrics._public import *  # noqa: F403
    from fastmetrics._public import __all__ as __all__
else:

    def __getattr__(name):
        if name.startswith("_") and name != "__all__":
            raise AttributeError(name)
        import fastmetrics._public as public

        return getattr(public, name)
