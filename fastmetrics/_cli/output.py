"""Writing a file whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from fastmetrics._errors import without_credentials
from fastmetrics._io.paths import STANDARD_INPUT, expand, is_uri


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ValueError(f"Cannot write {without_credentials(path)}: {error.strerror}.") from None


def is_standard_output(path: str | None) -> bool:
    return path in (None, "-") or _is_open_as(1, path or "")


def are_one(path: str, other: str | None) -> bool:
    """Whether two destinations are one file. None is standard output."""
    if is_standard_output(other):
        return is_standard_output(path)
    assert other is not None
    if os.path.exists(path) and os.path.exists(other):
        return os.path.samefile(path, other)
    return len({os.path.normcase(os.path.realpath(each)) for each in (path, other)}) == 1


def _is_open_as(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


def check_writable(path: str, inputs: list[str]) -> None:
    """Refuse a path that cannot be written, or whose writing would destroy an input."""
    local = [
        unquote(k.removeprefix("file://")) if is_uri(k) else k
        for k in inputs
        if k.startswith("file://") or not is_uri(k)
    ]
    if os.path.isdir(path) or not os.path.basename(path):
        raise ValueError(f"Cannot write {path!r}: name a file, not a folder.")
    if not os.path.exists(path):
        with _explained(path):
            os.stat(os.path.join(os.path.dirname(os.path.realpath(path)), ""))
    elif os.path.isfile(path) and any(
        _is_open_as(0, path) if each == STANDARD_INPUT else os.path.samefile(each, path)
        for found in expand(local)
        for each in found.tables
    ):
        raise ValueError(f"Cannot write {path}: it is also an input.")


def write(path: str, data: bytes) -> None:
    with _explained(path):
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
            Path(path).write_bytes(data)
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".fastmetrics-{secrets.token_hex(8)}")
        try:
            with draft.open("xb") as file:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
