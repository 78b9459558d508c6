"""The fsspec filesystem epochfs://, as in epochfs:///data/run.epochs/.epochs/latest/checkpoint.pt.

The path leads to the archive and goes on inside it. The archive is the first part that is a file,
or for one that is still to be made, the first whose name ends in ".epochs".

An archive at a URL is named as in epochfs://s3://bucket/run.epochs/ckpt. Without the protocol that
is /s3:/bucket/run.epochs/ckpt, which the functions of os.path leave as it is.
"""

from __future__ import annotations

import datetime
import errno
import inspect
import io
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import accumulate
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.compression import compr
from fsspec.core import OpenFile, get_compression
from fsspec.implementations.local import make_path_posix
from fsspec.spec import has_magic

from ._archive import Archive, writers
from ._borrow import borrow_writer, linger
from ._files import TextWriter, Whole, parse_mode
from ._library import lib
from ._refresh import one_refresh
from ._session import parse_options
from ._urls import is_url, locate

# What callers give to any filesystem.
GENERAL_OPTIONS = {"auto_mkdir", "use_listings_cache", "listings_expiry_time", "max_paths"}

SCHEME = re.compile(r"/*(s3|https?):/+")
# In a path that starts with a scheme: up to the first name, after the host's, that ends in .epochs.
REMOTE_ARCHIVE = re.compile(r"/\w+:/[^/]+/(?:[^/]*/)*?[^/]+\.epochs(?=/|$)")

# The archive that an outer call will sync when it has written all its files.
_batch: ContextVar[str | None] = ContextVar("batch", default=None)


def _block_has_failed() -> bool:
    """Whether an exception is leaving `with fsspec.open(...)`, which only calls close()."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not OpenFile.__exit__.__code__:
        frame = frame.f_back
    arguments = frame and inspect.getargvalues(frame)
    return bool(arguments and arguments.varargs and arguments.locals[arguments.varargs][0])


def _stat_entry(archive: Archive, path: str) -> os.stat_result:
    """A link to a file counts as that. One to a folder does not, so a walk meets each file once."""
    own = archive.stat(path, follow_symlinks=False)
    with suppress(OSError):
        if stat.S_ISLNK(own.st_mode) and stat.S_ISREG((target := archive.stat(path)).st_mode):
            return target
    return own


class _Upload(Whole, io.BufferedIOBase):
    """A file that is being written. In a transaction, it counts only after commit()."""

    def __init__(self, name: str, file: Any, loan: ExitStack, autocommit: bool) -> None:
        self.name = self.path = name
        self.mode = file.mode
        self._file = file
        self._loan = loan
        self.autocommit = autocommit
        for method in ("read", "read1", "write", "seek", "tell", "truncate"):
            setattr(self, method, getattr(file, method))
        self.readable, self.writable, self.seekable = file.readable, file.writable, file.seekable  # type: ignore[method-assign]

    def close(self) -> None:
        if self.closed:
            return
        if _block_has_failed():
            self.discard()
        elif self.autocommit:
            self.commit()
        io.BufferedIOBase.close(self)

    def commit(self) -> None:
        io.BufferedIOBase.close(self)
        with self._loan:
            self._file.close()

    def discard(self) -> None:
        io.BufferedIOBase.close(self)
        with self._loan:
            self._file.discard()

    def forget(self) -> None:
        with self._loan:
            self._file.forget()


class _Compressed(Whole, io.BufferedIOBase):
    """Most compressors leave their file open, and all know nothing of discarding."""

    def __init__(self, below: _Upload, stream: Any) -> None:
        self.name = below.name
        self._below = below
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._stream.write(data)

    def close(self) -> None:
        if not self.closed:
            io.BufferedIOBase.close(self)
            with self._below:
                self._stream.close()

    def discard(self) -> None:
        io.BufferedIOBase.close(self)
        self._below.autocommit = False  # Some compressors do close it.
        try:
            with suppress(OSError, ValueError):
                self._stream.close()
        finally:
            self._below.discard()


class EpochFileSystem(AbstractFileSystem):
    """Files in archives. The storage options are those of epochfs.open(), such as history=2.

    An archive is open for writing only while something is being written to it, and for a minute
    after an append. If the process has it open with epochfs.open(path, "a"), that is used instead.

    One in a bucket is taken over at the first write, and stays open. The options `auth`, as in
    "user:password", and `query` are added to an https:// or http:// URL.
    """

    protocol = "epochfs"
    root_marker = "/"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._options = {name: options[name] for name in options.keys() - GENERAL_OPTIONS}
        self._auth, self._query = self._options.pop("auth", ""), self._options.pop("query", "")
        parse_options({**self._options, "pattern": None, "source": None})
        self._last_read: Archive | None = None

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        path = super()._strip_protocol(path)
        if not (scheme := SCHEME.match(path)):
            return make_path_posix(path).rstrip("/") or "/"
        rest = path[scheme.end() :]
        whole = f"/{scheme[1]}:/{rest}"
        location = found[0] if (found := REMOTE_ARCHIVE.match(whole)) else whole
        # Clients print paths, and join names to their ends.
        if scheme[1].startswith("http") and ("?" in location or "@" in rest.split("/")[0]):
            raise ValueError(
                "give a URL's password and query as the storage options auth and query"
            )
        return whole

    def _split_url(self, whole: str) -> tuple[str, str]:
        scheme, _, rest = whole[1:].partition(":/")
        if not (found := REMOTE_ARCHIVE.match(whole)):
            message = "no part of this URL names an archive by ending in .epochs"
            raise FileNotFoundError(errno.ENOENT, message, whole)
        place, inner = rest[: found.end() - len(f"/{scheme}:/")], whole[found.end() + 1 :]
        if scheme != "s3":
            place = f"{self._auth}@{place}" if self._auth else place
            place = f"{place}?{self._query}" if self._query else place
        return f"{scheme}://{place}", inner

    def _split(self, path: Any) -> tuple[str, str]:
        """The archive's path, and the rest."""
        whole = self._strip_protocol(path)
        if SCHEME.match(whole):
            return self._split_url(whole)
        for start in accumulate(whole.split("/"), lambda above, name: f"{above}/{name}"):
            is_new = start.endswith(".epochs") and not os.path.exists(start)
            if os.path.isfile(start) or (is_new and not start.endswith("/.epochs")):
                return start, whole[len(start) + 1 :]
        message = "no part of this path is an archive, or a name for one that ends in .epochs"
        raise FileNotFoundError(errno.ENOENT, message, whole)

    def _reader(self, path: Any) -> tuple[Archive, str]:
        location, inner = self._split(path)
        archive = self._last_read
        if not is_url(location) and not os.path.exists(location):
            raise FileNotFoundError(errno.ENOENT, "there is no such archive", location)
        if (writer := writers.get(locate(location))) and writer.writable:
            writer._session.finish()
            if is_url(location) and location == _batch.get():
                return writer, inner
            if is_url(location):  # A reader sees only what is in the bucket.
                with suppress(OSError, ValueError):  # The writer's own calls tell of it.
                    writer._session.handle.call(lib.epochfs_sync)
        if archive is None or archive.paths != [locate(location)]:
            archive = self._last_read = Archive(location, **self._options)
        return archive, inner

    def invalidate_cache(self, path: Any = None) -> None:
        """Drops the archive that was last read, which at a URL is being polled."""
        self._last_read = None
        super().invalidate_cache(path)

    @contextmanager
    def _writer(self, path: Any, sync: bool = True) -> Iterator[tuple[Archive, str]]:
        location, inner = self._split(path)
        with borrow_writer(location, self._options, sync and location != _batch.get()) as archive:
            yield archive, inner

    @contextmanager
    def _changer(self, path: Any) -> Iterator[tuple[Archive, str]]:
        """The same for something that must be there, so that none is made or taken over in vain."""
        archive, inner = self._reader(path)
        archive.stat(inner, follow_symlinks=False)
        with self._writer(path) as opened:
            yield opened

    # Reading

    def _describe(self, name: str, status: os.stat_result) -> dict[str, Any]:
        kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}
        return {
            "name": name,
            "size": status.st_size,
            "type": kinds.get(stat.S_IFMT(status.st_mode), "other"),
            "mode": status.st_mode,
            "mtime": status.st_mtime,
            "created": status.st_ctime,
        }

    @one_refresh()
    def info(self, path: Any, **_: Any) -> dict[str, Any]:
        archive, inner = self._reader(path)
        return self._describe(self._strip_protocol(path), archive.stat(inner))

    def exists(self, path: Any, **_: Any) -> bool:
        # fsspec's own takes every failure for a missing file, and a job would then start afresh.
        try:
            return bool(self.info(path))
        except (FileNotFoundError, NotADirectoryError):
            return False

    @one_refresh()
    def ls(self, path: Any, detail: bool = True, **_: Any) -> list[Any]:
        top = self.info(path)
        if top["type"] != "directory":
            return [top if detail else top["name"]]
        archive, inner = self._reader(path)
        entries = []
        for name in archive.listdir(inner):
            with suppress(FileNotFoundError):
                status = _stat_entry(archive, f"{inner}/{name}")
                entries.append(self._describe(f"{top['name']}/{name}", status))
        return entries if detail else [entry["name"] for entry in entries]

    # These walk, or ask several things about one file.
    cat = one_refresh()(AbstractFileSystem.cat)
    du = one_refresh()(AbstractFileSystem.du)
    find = one_refresh()(AbstractFileSystem.find)
    get = one_refresh()(AbstractFileSystem.get)
    get_file = one_refresh()(AbstractFileSystem.get_file)
    glob = one_refresh()(AbstractFileSystem.glob)

    def modified(self, path: Any) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.timezone.utc)

    def created(self, path: Any) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["created"], datetime.timezone.utc)

    def open(
        self,
        path: Any,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        if not parse_mode(mode):
            return super().open(path, mode, compression=compression, **options)
        # fsspec's own layers would commit a file that an exception has cut short.
        text = {name: options.pop(name, None) for name in ("encoding", "errors", "newline")}
        method = get_compression(self._strip_protocol(path), compression)
        file = super().open(path, mode.replace("t", "").replace("b", "") + "b", **options)
        if method:
            file = _Compressed(file, compr[method](file, mode=mode[0]))
        return file if "b" in mode else TextWriter(file, **text)

    @one_refresh()
    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **_: Any) -> Any:
        if not parse_mode(mode):
            archive, inner = self._reader(path)
            return archive.open(inner, mode)
        with ExitStack() as loan:
            archive, inner = loan.enter_context(self._writer(path, sync="a" not in mode))
            if "a" in mode:  # A logger opens its file for each line.
                linger(archive)
            return _Upload(path, archive.open(inner, mode), loan.pop_all(), autocommit)

    # Writing

    @one_refresh()
    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        if not self.exists(path):
            with self._writer(path) as (archive, inner):
                archive.makedirs(inner)
        elif not exist_ok or not self.isdir(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)

    @one_refresh()
    def mkdir(self, path: Any, create_parents: bool = True, **_: Any) -> None:
        if not create_parents and self._split(path)[1]:
            self.info(self._parent(path))
        self.makedirs(path)

    def rmdir(self, path: Any) -> None:
        with self._changer(path) as (archive, inner):
            archive.rmdir(inner)

    def rm_file(self, path: Any) -> None:
        with self._changer(path) as (archive, inner):
            archive.remove(inner)

    @one_refresh()
    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        if maxdepth is not None:
            raise ValueError("a folder is removed whole, so there is no maxdepth")
        for pattern in path if isinstance(path, list) else [path]:
            is_pattern = has_magic(str(pattern)) and not self.exists(pattern)
            # In reverse, a file goes before its folder.
            matches = self.expand_path(pattern)[::-1] if is_pattern else [pattern]
            with self._changer(matches[0]) as (archive, _):
                for each in matches:
                    archive.remove(self._split(each)[1], recursive=recursive)

    def _inode(self, path: Any) -> tuple[list[str], int]:
        archive, inner = self._reader(path)
        return archive.paths, archive.stat(inner).st_ino

    @one_refresh()
    def cp_file(self, path1: Any, path2: Any, **_: Any) -> None:
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
            return
        if self.exists(path2) and self._inode(path1) == self._inode(path2):
            raise shutil.SameFileError(f"{path1!r} and {path2!r} are the same file")
        with self.open(path1, "rb") as source, self.open(path2, "wb") as target:
            shutil.copyfileobj(source, target, 4 << 20)

    def _is_rename(self, path1: Any, path2: Any) -> bool:
        if isinstance(path1, list) or isinstance(path2, list) or str(path2).endswith("/"):
            return False
        within = self._split(path1)[0] == self._split(path2)[0]
        return within and self.exists(path1) and not self.isdir(path2)

    @one_refresh()
    def mv(self, path1: Any, path2: Any, *arguments: Any, **options: Any) -> None:
        if not self._is_rename(path1, path2):
            super().mv(path1, path2, *arguments, **options)
            return
        with self._changer(path1) as (archive, inner):
            target = self._split(path2)[1]
            archive.makedirs(os.path.dirname(target))
            archive.rename(inner, target)

    def put(self, lpath: Any, rpath: Any, *arguments: Any, **options: Any) -> Any:
        with self._one_loan(rpath):
            return super().put(lpath, rpath, *arguments, **options)

    def copy(self, path1: Any, path2: Any, *arguments: Any, **options: Any) -> Any:
        with self._one_loan(path2):
            return super().copy(path1, path2, *arguments, **options)

    @contextmanager
    def _one_loan(self, targets: Any) -> Iterator[None]:
        """Spares each of many files an open and a sync of the archive."""
        with ExitStack() as loans:
            for target in targets[:1] if isinstance(targets, list) else [targets]:
                loans.enter_context(self._writer(target))
                loans.callback(_batch.reset, _batch.set(self._split(target)[0]))
            yield
