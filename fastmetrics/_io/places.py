"""Where a file is: on disk, in a pipe, open already, or in one of pyarrow's file systems."""

import contextlib
import errno
import fnmatch
import itertools
import os
import posixpath
import re
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from fastmetrics._errors import LOGIN, invalid_parameter, without_credentials
from fastmetrics._io import paths
from fastmetrics._recognition import is_instance

_URI = re.compile(rf"(\w+://)(?:{LOGIN})?([^?]*)(\?.*)?", re.DOTALL)


class File(ABC):
    name: str  # for messages
    path = ""  # which may tell its format, and the partitions that it lies in
    rereadable = True
    size = 0  # if it is known
    is_far = False  # whether each request takes long
    is_shareable = False  # among threads. One that Python reads for pyarrow has a single position
    above = ""  # the folder that holds the given path; it and those above it give no columns
    is_table = True  # false if it only lies among a folder's tables

    @property
    def identity(self) -> Hashable:
        """What two names of one file share."""
        return self.name

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise OSError if it has been written to since it was found."""

    @abstractmethod
    def stream(self) -> AbstractContextManager[Any]:
        """Its bytes in turn, from something with `readinto`, and with `tell` if it has a size."""

    def at_random(self) -> AbstractContextManager[Any] | None:
        """One of pyarrow's files, if that can be had without a copy."""
        return None

    def failure(self, error: Exception) -> Exception | None:
        """The error to raise, if the fault may lie with the place and not with the bytes."""
        return error if getattr(error, "errno", None) else None


def _version(file: Any) -> tuple[int, int] | None:
    """Return the size and the time of change of a path or an open file, if it is on a disk."""
    with contextlib.suppress(OSError, AttributeError, ValueError):
        status = os.stat(file if isinstance(file, str) else file.fileno())
        return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
    return None


class _OnDisk(File):
    """A file that another program may write to while it is read."""

    def __init__(self, file: Any) -> None:
        self._watched, self._version = file, _version(file)

    def check_unchanged(self) -> None:
        if self._version and self._version[0] and _version(self._watched) != self._version:
            raise OSError(errno.EIO, "It changed while it was being read", self.name)
        self._version = None  # a later read is compared with this one


class _Local(_OnDisk):
    is_shareable = True

    def __init__(self, path: str, above: str, is_table: bool) -> None:
        super().__init__(path)
        self.name, self.path, self.above, self.is_table = (
            path,
            os.path.abspath(path),
            above,
            is_table,
        )
        self.rereadable, self.size = bool(self._version), self._version[0] if self._version else 0

    @property
    def identity(self) -> Hashable:
        return os.path.realpath(self.path)

    def stream(self) -> Any:
        return open(self.name, "rb", buffering=0)

    def at_random(self) -> Any:
        return pa.OSFile(os.fsencode(self.name)) if self.size else None


class _StandardInput(_OnDisk):
    name, rereadable = "standard input", False

    def __init__(self) -> None:
        super().__init__(sys.stdin)

    def stream(self) -> Any:
        if sys.stdin is None:
            raise ValueError("Standard input is closed.")
        piped: Any = sys.stdin.buffer
        return contextlib.nullcontext(SimpleNamespace(readinto=piped.readinto1))


class _Open(_OnDisk):
    """It is read from where it stands, and is left open."""

    def __init__(self, file: Any) -> None:
        if isinstance(file.read(0), str):
            raise TypeError("The file is open as text. Open it with mode 'rb'.")
        own = getattr(file, "name", None)
        self._file, self.name = file, own if isinstance(own, str) else "The open file"
        self.rereadable = getattr(file, "seekable", bool)()
        if self.rereadable and (start := file.tell()):
            self.rereadable = False
            self.name += f" (from byte {start:,}, where it stood; seek(0) to read it all)"
        super().__init__(file)

    @property
    def identity(self) -> Hashable:
        is_whole = self._version and self.rereadable and os.path.isfile(self.name)
        return os.path.realpath(self.name) if is_whole else id(self._file)

    def stream(self) -> Any:
        if self.rereadable:
            self._file.seek(0)
        return contextlib.nullcontext(self)

    def readinto(self, view: memoryview) -> int:
        data = self._file.read(len(view))
        view[: len(data)] = data
        return len(data)

    def at_random(self) -> Any:
        return contextlib.nullcontext(pa.PythonFile(self._file, "r")) if self.rereadable else None


class _Store:
    """A file system, and how to speak of what is in it."""

    def __init__(self, given: str, filesystem: Any) -> None:
        from pyarrow import fs

        self._secrets, self.name = [], given
        self._folders: set[str] = set()  # that listings have shown
        self._listed_folders: set[str] = set()
        if uri := paths.is_uri(given) and _URI.fullmatch(given):
            scheme, user, password, place, query = uri.groups("")
            secrets = [
                user,
                password,
                *re.findall(r"(?i)(?:sig|token|key|secret)\w*=([^&]+)", query),
            ]
            self._secrets = [*filter(None, secrets), *filter(None, map(unquote, secrets))]
            self.name, self.path = without_credentials(scheme + place), unquote(place)
        else:
            self.path = given
        with self.naming(self.name):
            if filesystem is None:
                login = f"{_escaped(user)}:{_escaped(password)}@" if user else ""
                whole = f"{scheme}{login}{_escaped(place, '/:@')}{query}"
                filesystem, self.path = fs.FileSystem.from_uri(whole)
            elif is_instance(filesystem, "fsspec", "AbstractFileSystem"):
                filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
        if filesystem.type_name == "local":
            self.path = Path(self.path).absolute().as_posix()
        self._folders_only = self.name.endswith("/")
        self.system, self.path = filesystem, self.path.rstrip("/") or "/"
        self._prefix = unquote(self.name).rstrip("/").removesuffix(self.path) if uri else ""

    def name_of(self, path: str) -> str:
        return self._prefix + path if paths.is_uri(self._prefix) else path

    def failure(self, name: str, error: Exception) -> OSError:
        reason = " ".join(without_credentials(str(error)).split()).rstrip(".")
        for secret in self._secrets:
            reason = reason.replace(secret, "***")
        return OSError(getattr(error, "errno", None) or errno.EIO, reason or repr(error), name)

    @contextlib.contextmanager
    def naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each of fsspec's file systems has its own
            raise self.failure(name, error) from None

    def files(self) -> list[File]:
        """Find the files as `paths.expand` does."""
        with self.naming(self.name):
            found = [info for info in self.system.get_file_info([self.path]) if _exists(info)]
            parts = self.path.split("/")
            fixed = len(parts) if found else paths.fixed_parts(parts)
            if parts[fixed:]:
                found = list(self._matching("/".join(parts[:fixed]), parts[fixed:]))
            listed = [
                (info, [info] if info.is_file else self._listed(info.path, True)) for info in found
            ]
        tables: dict[str, Any] = {}
        others: dict[str, Any] = {}
        for info, own in sorted(listed, key=lambda each: each[0].path):
            chosen, rest = ({info.path: info}, {}) if info.is_file else _tables_in(info.path, own)
            tables, others = tables | chosen, others | rest
        if list(tables) != [self.path]:
            within = [*tables, *(f"{info.path}/any" for info in found if not info.is_file)]
            folders = {self.name_of(k): k for k in paths.folders_of(within) if k != "."}
            paths.refuse_versioned(folders, lambda folder, name: self._names(folders[folder], name))
        if not tables:
            reason = "No file matches the pattern" if parts[fixed:] else "No such file or folder"
            raise FileNotFoundError(errno.ENOENT, reason, self.name)
        above = "/".join(parts[: min(fixed, len(parts) - 1)])
        return [_Stored(self, info, above, k in tables) for k, info in (tables | others).items()]

    def _names(self, folder: str, name: str) -> Iterable[str] | None:
        """List what is under a name in a folder. Earlier listings spare most requests."""

        def within() -> Iterator[str]:
            with self.naming(self.name):
                yield from (info.base_name for info in self._listed(path))

        path = f"{folder.rstrip('/')}/{name}"
        if folder in self._listed_folders and path not in self._folders:
            return None
        try:
            if path not in self._folders and not _exists(*self.system.get_file_info([path])):
                return None
        except OSError:  # the caller may have no right to look above the files
            return None
        return within()

    def _listed(self, folder: str, recursive: bool = False) -> list[Any]:
        from pyarrow import fs

        selector = fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
        infos = list(self.system.get_file_info(selector))
        within = {each.path for each in infos if not each.is_file}
        self._folders |= within
        self._listed_folders |= {folder, *(within if recursive else ())}
        return infos

    def _matching(self, folder: str, parts: list[str]) -> Iterator[Any]:
        first, *rest = parts
        if first == "**" and rest:
            yield from self._matching(folder, rest)
        for info in self._listed(folder):
            asked_for = paths.is_aside(first) or not paths.is_aside(info.base_name)
            if asked_for and fnmatch.fnmatchcase(info.base_name, first):
                if not (rest or (info.is_file and self._folders_only)):
                    yield info
                elif not info.is_file:
                    yield from self._matching(info.path, parts if first == "**" else rest)


def _tables_in(folder: str, infos: list[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the files under a folder as `paths.tables_among` does, each by its path."""
    within = {each.path[len(folder) :]: each for each in infos if each.is_file}
    own = {v.path: v for k, v in within.items() if not any(map(paths.is_aside, k.split("/")))}
    tables, others = paths.tables_among(sorted(own))
    return {path: own[path] for path in tables}, {path: own[path] for path in others}


def _escaped(text: str, safe: str = "") -> str:
    return quote(unquote(text), safe)


def _exists(info: Any) -> bool:
    return bool(info.type.name != "NotFound")


class _Stored(File):
    is_far = True

    def __init__(self, store: _Store, info: Any, above: str, is_table: bool) -> None:
        self._store, self.path, self.size = store, info.path, info.size or 0
        self.name, self.above, self.is_table = store.name_of(info.path), above, is_table
        self.is_shareable = store.system.type_name in ("local", "s3", "gcs", "abfs")

    @property
    def identity(self) -> Hashable:
        is_local = self._store.system.type_name == "local"
        return os.path.realpath(self.path) if is_local else posixpath.normpath(self.name)

    def stream(self) -> Any:
        with self._store.naming(self.name):
            return self._store.system.open_input_file(self.path)

    at_random = stream

    def failure(self, error: Exception) -> Exception | None:
        of_the_bytes = isinstance(error, ValueError | TypeError | NotImplementedError)
        return None if of_the_bytes else self._store.failure(self.name, error)


def files_of(function: str, given: list[Any], filesystem: Any) -> list[File]:
    """Return each file once, for paths, URIs and open files, in the order given."""
    known = is_instance(filesystem, "fsspec", "AbstractFileSystem")
    if not (filesystem is None or known or is_instance(filesystem, "pyarrow.fs", "FileSystem")):
        expected = "a file system of pyarrow's or fsspec's"
        raise invalid_parameter("filesystem", function, expected, type(filesystem))

    def kind(each: Any) -> str:
        if not isinstance(each, str):
            return "open"
        return "stored" if filesystem is not None or paths.is_uri(each) else "local"

    files: list[File] = []
    for own, some in itertools.groupby(given, kind):
        if own == "local":
            for found in paths.expand(list(some)):
                files += (
                    _StandardInput() if k == paths.STANDARD_INPUT else _Local(k, found.above, True)
                    for k in found.tables
                )
                files += (_Local(k, found.above, False) for k in found.others)
        elif own == "open":
            files += map(_Open, some)
        else:
            files += (file for each in some for file in _Store(each, filesystem).files())
    distinct: dict[Hashable, File] = {}
    for file in sorted(files, key=lambda each: not each.is_table):
        distinct.setdefault(file.identity, file)
    return list(distinct.values())
