"""An open archive."""

from __future__ import annotations

import ctypes
import errno
import math
import operator
import os
import stat as modes
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import IO, Any, Literal, SupportsIndex

from . import _library as c
from ._checkpoint import Checkpoint
from ._files import RawReader, RawWriter, buffered, parse_mode
from ._formats import Copy, serializer_for
from ._handle import Handle, Reopener
from ._library import AnyPath, encode, encode_all, lib
from ._refresh import is_fresh, mark_fresh, one_refresh
from ._saves import Save, html_table, next_save
from ._session import Job, Session
from ._thin import Thinned, thin
from ._urls import is_url, locate, redact

POLL_SECONDS, URL_POLL_SECONDS = 0.1, 1.0

# Of new folders and files. Only setting the umask tells it, so that is done once.
PERMISSIONS = 0o777 & ~(_umask := os.umask(0o077))
os.umask(_umask)

Which = SupportsIndex | AnyPath | Save | None

# The archives that were opened for writing, by their real paths or URLs.
writers: weakref.WeakValueDictionary[str, Archive] = weakref.WeakValueDictionary()
# What closes such an archive, if it is open only because a URL may soon be written again.
idle_loans: dict[str, Callable[[], None]] = {}


def _listed(paths: AnyPath | Iterable[AnyPath]) -> list[str]:
    several = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    return [os.fsdecode(path) for path in several]


def open(
    path: AnyPath | Iterable[AnyPath], mode: Literal["r", "a"] = "r", **options: Any
) -> Archive:
    """Opens an archive, or a list of them merged into one.

    Mode "r" reads, takes no lock, and sees what another process goes on writing. Mode "a" also
    writes, and makes the archive if it is missing; a second writer gets an OSError with EBUSY.

    An archive may be at s3://bucket/key, or for reading at an https:// or http:// URL. In a bucket,
    mode "a" takes over from a writer on any other machine, whose saves fail from then on.

    The options are those of `epochfs mount -o`, such as delta=0, history=2, parity=5, threads=8,
    cache="512M", at="2h" and pattern="G_{step}.pth". source="." records that code with each save.
    """
    return Archive(path, mode, **options)


class Archive:
    """A training run in one file. Get one from epochfs.open().

    Paths start at the archive's root, and may lead into .epochs, .tensors and .history. Failures
    are the usual subclasses of OSError. Threads may share an archive. In a forked process, and when
    it is unpickled, it only reads.
    """

    def __init__(
        self, path: AnyPath | Iterable[AnyPath], mode: Literal["r", "a"] = "r", **options: Any
    ) -> None:
        if mode not in ("r", "a"):
            raise ValueError(f'the mode is "r" or "a", since an archive only grows, not {mode!r}')
        self.paths = [locate(each) for each in _listed(path)]
        if not self.paths:
            raise ValueError("name at least one archive")
        self._names = [redact(each) for each in self.paths]  # These may be shown.
        self._options = options
        if mode == "a" and (end_loan := idle_loans.pop(self.paths[0], None)):
            end_loan()
        self._start(writes=mode == "a")
        if mode == "a":
            writers[self.paths[0]] = self

    def _start(self, writes: bool) -> None:
        self._session = session = Session(self.paths, writes, self._options)
        weakref.finalize(self, session.close).atexit = False  # The session sees to that.
        mark_fresh(session)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Archive, **self._options), (self.paths,)

    def __repr__(self) -> str:
        state = "closed" if self.closed else "writing" if self.writable else "reading"
        return f"<epochfs.Archive {', '.join(map(repr, self._names))}, {state}>"

    def _repr_html_(self) -> str | None:
        return None if self.closed else html_table(", ".join(self._names), self.saves())

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._session.handle.closed

    @property
    def writable(self) -> bool:
        """Whether this process has it open with mode "a"."""
        return self._session.writes and not self._session.handle.inherited and not self.closed

    def close(self) -> None:
        """Finishes the saves in the background, syncs, and lets the next writer in."""
        self._session.close()

    def _ready(self, writing: bool = False, refresh: bool = True) -> Handle:
        """Every call starts here, and so sees all that was saved before it."""
        if self.closed:
            raise ValueError("I/O operation on a closed archive")
        if writing and not self.writable:
            message = 'only the process that opened an archive with mode "a" writes to it'
            raise OSError(errno.EROFS, message, self._names[0])
        if self._session.handle.inherited:
            self._start(writes=False)
            refresh = False
        session = self._session
        session.wait()
        if refresh and not is_fresh(session):
            session.handle.call(lib.epochfs_refresh)
            mark_fresh(session)
        session.report()
        return session.handle

    # Saves

    def save(self, state: Any, path: AnyPath, *, wait: bool = True, **options: Any) -> None:
        """Saves `state`, whole or not at all: after an exception or a kill, the old file is there.

        It writes as torch.save does, and passes the options on. The extensions .safetensors (which
        takes metadata=), .npy and .npz choose those formats. Once it returns, the save survives
        this process, and a power loss after sync(), or a few seconds later. In a bucket, the
        same goes for the loss of this machine.

        With wait=False it returns as soon as the state is copied. The next call waits for that
        save, and raises its error if it failed.
        """
        name = os.fsdecode(path)
        handle, serialize = self._ready(writing=True), serializer_for(name)

        def write(fill: Callable[[RawWriter], None]) -> None:
            with self._writer(handle, name, parse_mode("w")) as file:
                fill(file)

        if wait:
            write(lambda file: serialize(state, file, **options))
        else:
            serialize(state, copy := Copy(), **options)
            self._session.start(partial(write, copy.write_to))

    def sync(self) -> None:
        """Waits until all that was saved will survive a power loss, or is in the bucket."""
        self._ready().call(lib.epochfs_sync)

    def load(self, which: Which = None, *, weights_only: bool = True, **options: Any) -> Any:
        """Loads the latest complete save, one by its number, a row of saves(), or a path.

        The options are those of torch.load. A file with several saves appended gives its last
        complete one. With no save to load, it raises FileNotFoundError.
        """
        with self[which] as checkpoint:
            return checkpoint.load(weights_only=weights_only, **options)

    @one_refresh()
    def __getitem__(self, which: Which) -> Checkpoint:
        """Opens what load() would, to read single tensors: run[3]["model/0.weight"]."""
        if isinstance(which, Save):
            return self._checkpoint_of(which)
        if isinstance(which, str | bytes | os.PathLike):
            return Checkpoint(self, os.fsdecode(which))
        return Checkpoint(self, self.find(which))

    def _checkpoint_of(self, save: Save) -> Checkpoint:
        def places() -> Iterator[Save]:
            yield save
            rows = self.saves(all=True)  # Its files may have been renamed.
            alike = [row for row in rows if (row._written, row.size) == (save._written, save.size)]
            yield from alike if len(alike) == 1 else []

        if not save._lasting:
            message = "it has several checkpoints, so name one of its paths"
            raise IsADirectoryError(errno.EISDIR, message, save._label)
        for row in places():
            if row._lasting and self.exists(row._lasting):
                checkpoint = Checkpoint(self, row._lasting)
                if checkpoint._was_written(*save._written):
                    return checkpoint
        raise OSError(errno.ESTALE, "this save is no longer in the archive", save._label)

    def find(self, number: SupportsIndex | None = None) -> str:
        """The path in .epochs of the latest complete save, or of the one with that number."""
        wanted = c.LATEST if number is None else operator.index(number)
        if not c.LATEST <= wanted < 1 << 63:
            raise ValueError(f"{wanted} is no number of a save, nor -1 for the latest")
        path = ctypes.create_string_buffer(c.PATH_MAX)
        self._ready().call(lib.epochfs_find_save, wanted, path, len(path), about=self.paths[0])
        return os.fsdecode(path.value)

    __iter__ = None  # Python would otherwise count through __getitem__.

    def _saves(self, folder: AnyPath, flags: int) -> Handle:
        return self._ready().open(
            lib.epochfs_saves_open,
            encode(folder),
            flags,
            free=lib.epochfs_saves_close,
            about=folder,
        )

    def saves(self, folder: AnyPath = "", *, all: bool = False, check: bool = False) -> list[Save]:
        """The rows of `epochfs saves`, for the saves in and below `folder`.

        `all` adds those that were deleted or overwritten, and `check` reads the tensors to count
        NaN and infinite values.
        """
        with closing(self._saves(folder, all * c.ALL_SAVES | check * c.CHECK_TENSORS)) as saves:
            return list(iter(partial(next_save, saves), None))

    def follow(
        self, folder: AnyPath = "", *, existing: bool = False, timeout: float | None = None
    ) -> Iterator[Save]:
        """Yields each save that becomes complete from now on, once, and the oldest first.

        With `existing` it starts with those that are there already. It ends when none has come for
        `timeout` seconds. A save that was rotated out meanwhile still comes, and still loads.
        A URL is asked once a second.
        """
        return self._follow(self._saves(folder, c.FOLLOW | existing * c.ALL_SAVES), timeout)

    def _follow(self, saves: Handle, timeout: float | None) -> Iterator[Save]:
        pause = URL_POLL_SECONDS if any(map(is_url, self.paths)) else POLL_SECONDS
        patience = math.inf if timeout is None else timeout
        with closing(saves):
            polled, end = -math.inf, time.monotonic() + patience
            while self._ready(refresh=False):
                if save := next_save(saves):
                    yield save
                    end = time.monotonic() + patience
                elif polled >= end:
                    return
                else:
                    time.sleep(max(min(polled + pause, end) - time.monotonic(), 0))
                    polled = time.monotonic()
                    self._ready()

    def thin(
        self,
        rest: Literal["round-optimizer", "round-all", "weights", "drop", "exact"],
        *,
        last: int = 0,
        every: int | None = None,
        best: str | Iterable[str] = (),
        folder: AnyPath = "",
        dry_run: bool = False,
    ) -> Thinned:
        """Rounds, strips or drops old saves for good, as `epochfs thin` does, and frees the space.

        The saves that any of `last`, `every` and `best` (such as "min-val_loss:3") picks stay
        exact, and so does the last of each series. Ctrl-C stops it between two saves, and the same
        call then does the rest. A dry run changes nothing, and needs no mode "a".
        """
        if not 0 <= last < 1 << 63 or not (every is None or 0 < every < 1 << 63):
            raise ValueError("`last` counts from 0, and `every` from 1")
        metrics = encode(best if isinstance(best, str) else ",".join(best)) or None
        flags = dry_run * c.DRY_RUN
        rules = c.ThinRules(encode(rest), encode(folder), last, every or 0, metrics, flags)
        return thin(self._ready(writing=not dry_run), rules)

    # Files

    def _open_path(self, handle: Handle, name: str, flags: int, stat: c.Stat) -> Handle:
        arguments = encode(name), flags, PERMISSIONS, ctypes.byref(stat)
        return handle.open(
            lib.epochfs_open_path, *arguments, free=lib.epochfs_file_abandon, about=name
        )

    def _writer(self, handle: Handle, name: str, flags: int) -> RawWriter:
        return RawWriter(self, name, self._open_path(handle, name, flags, c.Stat()), flags)

    def open(
        self,
        path: AnyPath,
        mode: str = "r",
        *,
        encoding: str = "utf-8",
        errors: str | None = None,
        newline: str | None = None,
    ) -> IO[Any]:
        """Opens a file as the built-in open() does, and makes the folders that a new one needs.

        What is written counts only once the file is closed. An exception that leaves its `with`
        block leaves the old file, and so does never closing it.
        """
        name, flags = os.fsdecode(path), parse_mode(mode)
        if flags:
            raw: RawReader = self._writer(self._ready(writing=True), name, flags)
        else:
            file = Reopener(name, lambda stat: self._open_path(self._ready(), name, flags, stat))
            raw = RawReader(self, name, file.get, file.close)
        return buffered(raw, "b" in mode, encoding=encoding, errors=errors, newline=newline)

    def _copy(self, handle: Handle, flags: int, function: Any, *arguments: Any) -> None:
        """It runs in another thread, since Ctrl-C within a callback would be lost."""
        stop = threading.Event()
        progress = c.Progress(lambda *_: stop.is_set())
        options = c.CopyOptions(flags, PERMISSIONS, progress)
        call = partial(handle.call, function, *arguments, ctypes.byref(options))
        copying = Job(lambda: stop.is_set() or call())
        try:
            copying.start()
            copying.done.wait()
        finally:
            stop.set()
            copying.finish()
            self._session.report()
        if copying.error:
            raise copying.error

    def add(
        self, source: AnyPath | Iterable[AnyPath], to: AnyPath = "", *, update: bool = False
    ) -> None:
        """Copies local files and folders in, as `epochfs add` does, each file whole or not at all.

        They go into the folder `to`. A lone source gets that name instead, unless it is a folder
        already or ends in a slash. `update` skips the files that are unchanged.
        """
        sources, handle = _listed(source), self._ready(writing=True)
        arguments = encode_all(sources), len(sources), encode(to)
        self._copy(handle, update * c.UPDATE, lib.epochfs_import, *arguments)

    @one_refresh()
    def get(self, path: AnyPath, dest: AnyPath = ".", *, opened: bool = False) -> None:
        """Copies a file or folder out to `dest`, or into it, as `epochfs get --files` does.

        The folder of a save, such as .epochs/latest, becomes `dest` itself, which must be new or
        empty: an earlier copy would be resumed from in its place. With a slash at its end, `dest`
        is only the folder to put it in. `opened` also copies the opened checkpoints.
        """
        name, target = os.fsdecode(path), os.fsdecode(dest)
        is_save = ".epochs" in name.split("/") and modes.S_ISDIR(self.stat(name).st_mode)
        if is_save and os.path.isdir(target) and not target.endswith("/"):
            if os.listdir(target):
                raise FileExistsError(errno.EEXIST, "a save needs a new or empty folder", target)
            name += "/."
        flags = 0 if opened else c.FILES_ONLY
        self._copy(self._ready(), flags, lib.epochfs_export, encode(name), encode(target))

    # Names

    @contextmanager
    def _held(self, path: AnyPath, follow: bool = True) -> Iterator[c.Stat]:
        found, handle = c.Stat(), self._ready()
        handle.call(lib.epochfs_resolve, encode(path), follow, ctypes.byref(found), about=path)
        try:
            yield found
        finally:
            handle.call(lib.epochfs_forget, found.node, 1)

    @contextmanager
    def _entry(self, path: AnyPath) -> Iterator[tuple[int, bytes]]:
        folder, name = os.path.split(os.fsdecode(path).rstrip("/"))
        with self._held(folder) as found:
            yield found.node, encode(name)

    def stat(self, path: AnyPath, *, follow_symlinks: bool = True) -> os.stat_result:
        """As os.stat()."""
        with self._held(path, follow_symlinks) as it:
            times = {"st_atime": it.atime, "st_mtime": it.mtime, "st_ctime": it.ctime}
            exact = {f"{name}_ns": whole * 10**9 + part for name, (whole, part) in times.items()}
            seconds = {name: exact[f"{name}_ns"] / 1e9 for name in times}
            fields = it.mode, it.node, 0, it.links, it.uid, it.gid, it.size
            return os.stat_result((*fields, *(each[0] for each in times.values())), exact | seconds)

    @one_refresh()
    def exists(self, path: AnyPath) -> bool:
        """Whether there is such a path. Damage is raised, and not taken for a missing file."""
        self._ready()  # Nor is the failure of a save in the background.
        try:
            return bool(self.stat(path))
        except (FileNotFoundError, NotADirectoryError):
            return False

    __contains__ = exists

    def listdir(self, path: AnyPath = "") -> list[str]:
        """The names in a folder, with epoch9 before epoch10."""
        return self._ready().names(lib.epochfs_read_folder, encode(path), about=path)

    def makedirs(self, path: AnyPath) -> None:
        """Makes the folders of a path that are missing."""
        handle = self._ready(writing=True)
        handle.call(lib.epochfs_make_folders, encode(path), PERMISSIONS, about=path)

    @one_refresh()
    def rename(self, path: AnyPath, to: AnyPath) -> None:
        """As os.replace()."""
        with self._entry(path) as old, self._entry(to) as new:
            self._ready(writing=True).call(lib.epochfs_rename, *old, *new, 0, about=path)

    @one_refresh()
    def rmdir(self, path: AnyPath) -> None:
        """Removes an empty folder."""
        with self._entry(path) as entry:
            self._ready(writing=True).call(lib.epochfs_rmdir, *entry, about=path)

    def remove(self, path: AnyPath, *, recursive: bool = False) -> None:
        """As `epochfs rm`: a file stays in .history, and a path in there is forgotten for good."""
        flags = recursive * c.RECURSIVE
        self._ready(writing=True).call(lib.epochfs_remove, encode_all([path]), 1, flags, None)
