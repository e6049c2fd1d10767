"""Stores compiled kernels on disk: those built with the package, and those compiled since.

A kernel has one file for each level of CPU, named by its key. A file is written atomically and
begins with a checksum, so whatever goes wrong costs time and never correctness. Numba's own cache
shares an index between signatures, trusts what it reads, misses changes to inlined functions and
raises where it cannot write.
"""

import contextlib
import hashlib
import logging
import os
from functools import cache
from pathlib import Path

import llvmlite

from fastmetrics._jit.content import COMPILER

_PACKAGE = Path(__file__).parent.parent
PREBUILT = _PACKAGE / "_jit" / "prebuilt"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _cache_folders() -> list[Path]:
    """List the folders for kernels that are compiled on first use, the preferred one first."""
    if not COMPILER:
        return []
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        roots = [Path(chosen, "fastmetrics")]
    else:
        roots = [_PACKAGE / "__pycache__" / "kernels"]
        user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        if os.path.isabs(user_cache):
            roots.append(Path(user_cache, "fastmetrics"))
    # Each release of Numba has an llvmlite of its own, so an upgrade compiles afresh.
    return [root / f"llvmlite-{llvmlite.__version__}" for root in roots]


def file_name(symbol: str, level: str) -> str:
    """Return the name of the file that holds a kernel's code for one level of CPU."""
    return f"{symbol}.{level}"


def _with_checksum(name: str, code: bytes) -> bytes:
    """Return the contents of a cache file: a checksum of its name and code, and then the code."""
    return hashlib.sha256(name.encode() + code).digest() + code


def find(name: str) -> bytes | None:
    """Return the machine code in the first undamaged file of this name, or None."""
    for folder in (PREBUILT, *_cache_folders()):
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored == _with_checksum(name, code := stored[_CHECKSUM_BYTES:]):
                return code
    return None


def write(folder: Path, name: str, code: bytes) -> None:
    """Write machine code to a file atomically, so that no reader sees a part of it."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{name}.{os.urandom(16).hex()}"
    try:
        draft.write_bytes(_with_checksum(name, code))
        draft.replace(folder / name)
    finally:
        draft.unlink(missing_ok=True)


def save(name: str, code: bytes) -> None:
    """Store machine code in the first cache folder that can be written, if there is one."""
    for folder in _cache_folders():
        with contextlib.suppress(OSError):
            return write(folder, name, code)


@cache
def report_failed_build() -> None:
    """Log, once, why the build left kernels out, if it did. pip hides what a build prints."""
    with contextlib.suppress(OSError):
        message = (PREBUILT / "failure.txt").read_text(encoding="utf-8")
        logging.getLogger("fastmetrics").warning(message)
