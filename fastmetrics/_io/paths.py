"""From paths, globs and folders to a list of files."""

import errno
import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote

from fastmetrics._errors import without_credentials

STANDARD_INPUT = "-"

PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}
IPC_SUFFIXES = {".arrow", ".arrows", ".feather", ".ipc"}
_TABLE_SUFFIXES = {*PARQUET_SUFFIXES, *IPC_SUFFIXES, ".csv", ".tsv", ".gz", ".zst"}
JSON_SUFFIXES = {".jsonl", ".ndjson"}

# The signs of formats whose folders keep files that are not part of the table. Each is a name
# within the folder, and a pattern that some name within that must match, if any must.
_VERSIONED = {
    ("_delta_log", None): "a Delta table",
    (".hoodie", None): "a Hudi table",
    ("metadata", r"(v\d+|\d{5,}-.*)(\.\w+)?\.metadata\.json.*"): "an Iceberg table",
    ("_spark_metadata", None): "the output of a Spark stream",
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_uri(path: str) -> bool:
    return bool(re.match(r"\w\w+://", path))


def suffix(path: str) -> str:
    return Path(path).suffix.lower()


class Found(NamedTuple):
    """The files that one path, glob or folder stands for."""

    tables: list[str]
    others: list[str]  # of a folder, which lack the extension of its tables
    above: str  # the folder in which the path's last part, or its first wildcard, was looked up


def expand(given: Sequence[str]) -> list[Found]:
    """Find the files of each local path. Those of a glob or a folder are sorted."""
    found = [Found([k], [], "") if k == STANDARD_INPUT else _files_of(k) for k in given]
    if sum(len(each.tables) for each in found) < 2:
        return found
    # A shell's `*` takes in the empty markers too.
    kept = [[f for f in k.tables if not (is_aside(f) and not os.path.getsize(f))] for k in found]
    pairs = zip(found, kept, strict=True)
    return [each._replace(tables=own) for each, own in pairs if own] or found


def refuse_versioned(
    folders: Iterable[str], names_in: Callable[[str, str], Iterable[str] | None]
) -> None:
    """Refuse folders that hold files of a table that are deleted or not yet committed.

    `names_in` lists what is under a name in a folder, or gives None if the folder lacks the name.
    """
    for folder, ((name, pattern), title) in itertools.product(folders, _VERSIONED.items()):
        within = names_in(folder, name)
        if within is not None and (not pattern or any(re.fullmatch(pattern, k) for k in within)):
            raise ValueError(
                f"{folder} is {title}, whose files may also hold deleted or uncommitted rows. Open "
                "it with a reader of that format, and pass the live rows as a frame or an Arrow "
                "table; or list the live files."
            )


def _local_names(folder: str, name: str) -> Iterable[str] | None:
    path = os.path.join(folder, name)
    return glob.iglob("*", root_dir=path) if os.path.isdir(path) else None


def folders_of(files: Iterable[str]) -> list[str]:
    """Return every folder that any of the files lies under, the outermost first."""
    nearest = {PurePath(file).parent for file in files}
    return sorted({each.as_posix() for folder in nearest for each in (folder, *folder.parents)})


def fixed_parts(parts: Sequence[str]) -> int:
    """Count the leading parts of a glob that have no wildcard."""
    return len([*itertools.takewhile(lambda part: glob.escape(part) == part, parts)])


def _files_of(path: str) -> Found:
    path = path if os.path.lexists(path) else os.path.expanduser(path)
    parts, exists = Path(os.path.abspath(path)).parts, os.path.lexists(path)
    above = str(Path(*parts[: -1 if exists else fixed_parts(parts)]))
    if exists and not os.path.isdir(path):
        return Found([path], [], above)
    tables: dict[str, None] = {}
    others: dict[str, None] = {}  # a pattern may match both a folder and what is in it
    for each in [path] if exists else _matching(path):
        own = tables_among(list(_walk(each, set()))) if os.path.isdir(each) else ([each], [])
        tables |= dict.fromkeys(own[0])
        others |= dict.fromkeys(own[1])
    within = [*tables, *[os.path.join(path, "any")] * exists]
    refuse_versioned(
        folders_of({full(k) for k in within for full in (os.path.abspath, os.path.realpath)}),
        _local_names,
    )
    if tables:
        return Found(list(tables), list(others), above)
    reason = "No such file or folder"
    if os.path.isdir(path):
        reason = "The folder holds no files of data"
    elif glob.escape(path) != path:
        reason = "No file matches the pattern"
    raise FileNotFoundError(errno.ENOENT, reason, without_credentials(path))


def _matching(pattern: str) -> list[str]:
    asked_for = list(filter(is_aside, Path(pattern).parts))

    def wanted(part: str) -> bool:
        return not is_aside(part) or any(fnmatch.fnmatch(part, each) for each in asked_for)

    matched = glob.glob(pattern, recursive=True)
    return sorted(path for path in matched if all(map(wanted, Path(path).parts)))


def is_aside(path: str) -> bool:
    """Whether it is what Spark and Hive keep beside their data, such as ``_SUCCESS``."""
    name = Path(path).name
    return name.startswith((".", "_")) and "=" not in name


def tables_among(files: list[str]) -> tuple[list[str], list[str]]:
    """Split a folder's files into its tables and the rest. JSON beside others is about them."""
    for suffixes in (_TABLE_SUFFIXES, JSON_SUFFIXES):
        if tables := [file for file in files if suffix(file) in suffixes]:
            return tables, [file for file in files if suffix(file) not in suffixes]
    return files, []


def _walk(folder: str, seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    names = sorted(os.listdir(folder))
    for path in (os.path.join(folder, name) for name in names if not is_aside(name)):
        yield from _walk(path, seen) if os.path.isdir(path) else [path]


def shared_depth(folders: Iterable[str]) -> int:
    """Count the leading parts that the folders all share."""
    levels = zip(*(PurePath(folder).parts for folder in folders), strict=False)
    return len([*itertools.takewhile(lambda names: len(set(names)) == 1, levels)])


def partitions(path: str, depth: int) -> dict[str, str | None]:
    """Return the ``key=value`` folders that a file lies in, but for the first `depth` parts."""
    pairs = (part.split("=", 1) for part in PurePath(path).parent.parts[depth:] if "=" in part)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}
