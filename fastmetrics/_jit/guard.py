"""Protects the loading of modules and machine code, on first use, from forks and Ctrl-C.

An import that Ctrl-C cuts short leaves modules half made, and one that a fork cuts short leaves the
child a lock that nobody will free. So both wait.
"""

import contextlib
import ctypes
import gc
import logging  # noqa: F401 - Numba logs, so a fork must wait for it before taking logging's lock
import os
import signal
import sys
import threading
from collections.abc import Iterator
from operator import attrgetter
from types import FrameType

LOCK = threading.RLock()  # a fork waits for it

# The user's own Numba code may hold these. They have no public names; the order is Numba's.
_COMPILER_LOCKS = {
    "numba.core.compiler_lock": attrgetter("global_compiler_lock._lock"),
    "llvmlite.binding.ffi": attrgetter("lib._lock._lock"),
}
_held = threading.local()


def _before_fork() -> None:
    """Take every lock that loading or compiling may hold, so that a child inherits none held."""
    _held.locks = contextlib.ExitStack()
    _held.locks.enter_context(LOCK)
    for module, get_lock in _COMPILER_LOCKS.items():
        with contextlib.suppress(AttributeError):  # the module is not loaded
            _held.locks.enter_context(get_lock(sys.modules.get(module)))


def _after_fork() -> None:
    _held.locks.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


@contextlib.contextmanager
def _keeping_native_handler() -> Iterator[None]:
    """Restore the operating system's handler of Ctrl-C when the block ends.

    `signal.signal` displaces a handler that was set from C, as Polars' is.
    """
    if os.name != "posix":
        yield
        return
    sigaction, action = ctypes.pythonapi["sigaction"], ctypes.create_string_buffer(1024)
    sigaction(signal.SIGINT, None, action)
    try:
        yield
    finally:
        sigaction(signal.SIGINT, action, None)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Put off forks and Ctrl-C until the block ends."""
    with LOCK:
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(handler):
            yield
            return
        presses: list[tuple[int, FrameType | None]] = []
        with _keeping_native_handler():
            signal.signal(signal.SIGINT, lambda *press: presses.append(press))
            try:
                yield
            finally:
                signal.signal(signal.SIGINT, handler)
                if presses:
                    handler(*presses[0])


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Turn off garbage collection for the block. The caller must hold `LOCK`.

    Collecting would be a tenth of the time to import or compile.
    """
    collecting = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if collecting:
            gc.enable()


_FINISHED_IMPORTS: set[tuple[str, int]] = set()  # the file and line of each `importing` block
_UNGUARDED = contextlib.nullcontext()


def importing() -> contextlib.AbstractContextManager[None]:
    """Guard the import statements in a `with` block from forks and Ctrl-C.

    Use it for modules that load on first use. A block that has finished once costs almost nothing.
    """
    caller = sys._getframe(1)
    block = caller.f_code.co_filename, caller.f_lineno
    return _UNGUARDED if block in _FINISHED_IMPORTS else _first_import(block)


@contextlib.contextmanager
def _first_import(block: tuple[str, int]) -> Iterator[None]:
    """Guard a block of imports that has not yet finished, and record it once it has."""
    with undisturbed(), collector_paused():
        yield
    _FINISHED_IMPORTS.add(block)
