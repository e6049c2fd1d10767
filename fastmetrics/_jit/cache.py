"""Compiled kernels on disk: those built with the package, and those compiled since.

Each has one file for each level of CPU, named by its key. A file is written atomically and begins
with a checksum, so whatever goes wrong costs time and never correctness. Numba's own cache shares
an index between signatures, trusts what it reads, misses changes to inlined functions and raises
where it cannot write.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import llvmlite

from fastmetrics._jit.content import COMPILER

_PACKAGE = Path(__file__).parent.parent
PREBUILT = _PACKAGE / "_jit" / "prebuilt"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _caches() -> Iterator[Path]:
    """Where kernels may be kept, the best place first."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "fastmetrics")
        return
    yield _PACKAGE / "__pycache__" / "kernels"
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(user_cache):
        yield Path(user_cache, "fastmetrics")


def _cached(name: str) -> list[Path]:
    """Each release of Numba has an llvmlite of its own, so an upgrade compiles afresh."""
    return [folder / f"{name}.{llvmlite.__version__}" for folder in _caches() if COMPILER]


def sealed(name: str, code: bytes) -> bytes:
    """The contents of a kernel's file."""
    return hashlib.sha256(name.encode() + code).digest() + code


def find(name: str) -> bytes | None:
    for path in (PREBUILT / name, *_cached(name)):
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            if stored == sealed(name, code := stored[_CHECKSUM_BYTES:]):
                return code
    return None


def save(name: str, code: bytes) -> None:
    for path in _cached(name):
        draft = path.with_name(f"{path.name}.{os.urandom(16).hex()}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(sealed(name, code))
            draft.replace(path)
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()
        else:
            return
