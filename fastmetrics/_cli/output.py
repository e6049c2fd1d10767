"""Writing a file whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from None


def check_writable(path: str, inputs: Iterable[str]) -> None:
    """Refuse now what would fail after a long read, or would destroy an input."""
    if os.path.isdir(path) or not os.path.basename(path):
        raise ValueError(f"Cannot write {path!r}: name a file, not a folder.")
    if not os.path.exists(path):
        with _explained(path):
            os.stat(os.path.join(os.path.dirname(os.path.realpath(path)), ""))
    elif os.path.isfile(path) and any(
        os.path.exists(each) and os.path.samefile(each, path) for each in inputs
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
