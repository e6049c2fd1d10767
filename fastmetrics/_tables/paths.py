"""From paths, globs and folders to a list of files."""

import errno
import glob
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

STANDARD_INPUT = "-"

PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}
IPC_SUFFIXES = {".arrow", ".arrows", ".feather", ".ipc"}
_TABLE_SUFFIXES = {*PARQUET_SUFFIXES, *IPC_SUFFIXES, ".csv", ".tsv", ".gz", ".zst"}

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def display(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def suffix(path: str) -> str:
    return Path(path).suffix.lower()


def expand(given: Iterable[str]) -> list[str]:
    """The files, in the order given. Those of a glob or a folder are sorted."""
    files = []
    for path in given:
        if path == STANDARD_INPUT:
            files.append(path)
            continue
        path = path if os.path.lexists(path) else os.path.expanduser(path)
        if os.path.lexists(path):
            found = _within(path)
        else:
            matched = sorted(each for each in glob.glob(path, recursive=True) if not _aside(each))
            # A pattern may match both a folder and what is in it.
            found = list(dict.fromkeys(file for each in matched for file in _within(each)))
        if not found:
            reason = "No such file or folder"
            if os.path.isdir(path):
                reason = "The folder holds no files of data"
            elif "://" in path:
                reason = "Only local files can be read"
            elif glob.escape(path) != path:
                reason = "No file matches the pattern"
            raise FileNotFoundError(errno.ENOENT, reason, path)
        files += found
    return files


def _aside(path: str) -> bool:
    """Whether it is what Spark and Hive keep beside their data, such as ``_SUCCESS``."""
    name = Path(path).name
    return name.startswith((".", "_")) and "=" not in name


def _within(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    files = list(_walk(path, set()))
    tables = [file for file in files if suffix(file) in _TABLE_SUFFIXES]
    if tables and len(tables) < len(files):
        others = [file for file in files if suffix(file) not in _TABLE_SUFFIXES]
        more = f" and {len(others) - 1} more" if others[1:] else ""
        message = f"Not read, for want of a table's extension: {others[0]}{more}."
        warnings.warn(message, UserWarning, stacklevel=2)
    return tables or files


def _walk(folder: str, seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    names = sorted(os.listdir(folder))
    if "_delta_log" in names:
        raise ValueError(
            f"{folder} is a Delta table, whose files also hold deleted rows. Open it with a "
            "reader of that format, and pass the result."
        )
    for path in (os.path.join(folder, name) for name in names if not _aside(name)):
        yield from _walk(path, seen) if os.path.isdir(path) else [path]


def partitions(path: str) -> dict[str, str | None]:
    """The ``key=value`` folders that a file lies in."""
    pairs = (part.split("=", 1) for part in Path(os.path.abspath(path)).parent.parts if "=" in part)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}
