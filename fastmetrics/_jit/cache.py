"""Compiled kernels on disk: those built with the package, and those compiled since.

Each has one file for each level of CPU, named by its key. A file is written atomically and begins
with a checksum, so whatever goes wrong costs time and never correctness. Numba's own cache shares
an index between signatures, trusts what it reads, misses changes to inlined functions and raises
where it cannot write.
"""

import contextlib
import hashlib
import logging
import os
from collections.abc import Iterator
from functools import cache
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


def _cached() -> list[Path]:
    """Each release of Numba has an llvmlite of its own, so an upgrade compiles afresh."""
    return [folder / f"llvmlite-{llvmlite.__version__}" for folder in _caches() if COMPILER]


def name(symbol: str, level: str) -> str:
    return f"{symbol}.{level}"


def _sealed(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest() + code


def find(name: str) -> bytes | None:
    for folder in (PREBUILT, *_cached()):
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored == _sealed(name, code := stored[_CHECKSUM_BYTES:]):
                return code
    return None


def write(folder: Path, name: str, code: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{name}.{os.urandom(16).hex()}"
    try:
        draft.write_bytes(_sealed(name, code))
        draft.replace(folder / name)
    finally:
        draft.unlink(missing_ok=True)


def save(name: str, code: bytes) -> None:
    for folder in _cached():
        with contextlib.suppress(OSError):
            return write(folder, name, code)


@cache
def report_failed_build() -> None:
    """Say once why a common kernel may be missing: pip hides what a build prints."""
    with contextlib.suppress(OSError):
        message = (PREBUILT / "failure.txt").read_text(encoding="utf-8")
        logging.getLogger("fastmetrics").warning(message)
