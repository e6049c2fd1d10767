"""Compiled kernels on disk. The cache may cost time, never correctness.

Numba's own cache shares an index between signatures, trusts what it reads, misses
changes to inlined functions and raises where it cannot write. Here each kernel has
one file. Its name is a digest of all that shaped the code, it is written atomically,
and it begins with a checksum. Whatever goes wrong, the kernel is compiled afresh.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, config, serialize

_PACKAGE = Path(__file__).parent.parent
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _source_digest() -> str | None:
    """Digest the package's source, or give None where it ships without any."""
    try:
        sources = [path.read_bytes() for path in sorted(_PACKAGE.glob("_*/*.py"))]
    except OSError:
        return None
    return hashlib.sha256(b"\0".join(sources)).hexdigest() if sources else None


# Taken at import: after an upgrade under a running process, the files on disk no
# longer describe the code that it compiles.
_SOURCE = _source_digest()


def _folders() -> Iterator[Path]:
    """Where kernels may be kept, the best place first."""
    if config.CACHE_DIR:
        yield Path(config.CACHE_DIR, "fastmetrics")
        return
    yield _PACKAGE / "__pycache__" / "kernels"
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(user_cache):
        yield Path(user_cache, "fastmetrics")


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """The cache of one kernel, in the form that a Numba dispatcher expects."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _key(self, codegen: Any) -> str:
        toolchain = (sys.version, numba.__version__, llvmlite.__version__)
        settings = (config.BOUNDSCHECK, int(config.OPT), config.LOOP_VECTORIZE)
        recipe = (self._name, _SOURCE, toolchain, settings, codegen.magic_tuple())
        return hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if _SOURCE is None:
            return None
        key = self._key(target_context.codegen())
        for folder in _folders():
            with contextlib.suppress(Exception):
                stored = (folder / key).read_bytes()
                checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if checksum == _checksum(key, payload):
                    parts = pickle.loads(payload)
                    return compiler.CompileResult._rebuild(target_context, *parts)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if _SOURCE is None or cres.library.has_dynamic_globals:
            return
        key = self._key(cres.codegen)
        payload = serialize.dumps(cres._reduce())
        for folder in _folders():
            draft = folder / f"{key}.{uuid.uuid4().hex}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(_checksum(key, payload) + payload)
                draft.replace(folder / key)
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()
            else:
                return
