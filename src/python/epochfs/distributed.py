"""Storage for torch.distributed.checkpoint, with no mount.

    dcp.save(state, storage_writer=ArchiveWriter("run", "step-7"))
    dcp.load(state, storage_reader=ArchiveReader("run"))

An archive has one writer, so each rank has its own in the folder: run/rank0.epochs and so on. A
reader merges them all, and any number of ranks can load.

The folder may be a URL. That cannot be listed, so the file .ranks in rank0.epochs has their number.
"""

from __future__ import annotations

import dataclasses
import errno
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import IO, Any

import torch.distributed
from torch.distributed.checkpoint import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.filesystem import FileSystemBase

from ._archive import Archive
from ._borrow import borrow_writer
from ._library import AnyPath
from ._refresh import mark_fresh, one_refresh
from ._urls import is_url, join, locate, redact

__all__ = ["ArchiveReader", "ArchiveWriter", "archives"]

RANKS = ".ranks"
PROBES_AT_ONCE = 8


def _archive_of(folder: str, rank: int) -> str:
    return join(folder, f"rank{rank}.epochs")


def _is_there(url: str) -> bool:
    with suppress(FileNotFoundError), Archive(url):
        return True
    return False


def _recorded_ranks(first: Archive) -> int:
    with suppress(FileNotFoundError), first.open(RANKS) as file:
        return int(file.read())
    return 0


def _count_ranks(folder: str, known: int) -> int:
    """For archives that were copied from a disk, where nothing records their number."""
    while _is_there(_archive_of(folder, known)):
        known += 1
    return known


@one_refresh()
def _candidates(folder: str) -> list[str]:
    """At a URL, they include ranks of the job that took no part in any save."""
    if not is_url(folder):
        return archives(folder)
    try:
        first = Archive(_archive_of(folder, 0))
    except FileNotFoundError:
        return []
    with first:
        count = _recorded_ranks(first) or _count_ranks(folder, 1)
    return [_archive_of(folder, rank) for rank in range(count)]


def archives(folder: AnyPath) -> list[str]:
    """The archives of all ranks that ever saved to `folder`, for epochfs.open() to merge."""
    if is_url(url := os.fspath(folder)):
        urls = _candidates(url)
        with ThreadPoolExecutor(PROBES_AT_ONCE) as pool:
            return [each for each, found in zip(urls, pool.map(_is_there, urls)) if found]
    names = os.listdir(folder) if os.path.exists(folder) else []
    chosen = (name for name in sorted(names) if re.fullmatch(r"rank\d+\.epochs", name))
    return [os.path.join(folder, name) for name in chosen]


def _merge(folder: str, options: dict[str, Any]) -> Archive:
    if paths := _candidates(folder):
        with suppress(FileNotFoundError):
            return Archive(paths, **options)
        paths = archives(folder)
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "no rank has saved here", redact(folder))
    return Archive(paths, **options)


def _markers(archive: Archive, folder: str) -> list[str]:
    """The .metadata of a save, or those of its ranks."""
    names = archive.listdir(folder) if archive.exists(folder) else []
    return [posixpath.join(folder, name) for name in names if name.endswith(".metadata")]


class _Files(FileSystemBase):
    """What torch's own writer and reader ask of a filesystem."""

    def __init__(self, archive: Callable[[], AbstractContextManager[Archive]]) -> None:
        self.archive = archive

    @contextmanager
    def create_stream(self, path: AnyPath, mode: str) -> Iterator[IO[bytes]]:
        with self.archive() as archive, archive.open(path, mode) as file:
            yield file

    def concat_path(self, path: AnyPath, suffix: str) -> str:
        return posixpath.join(path, suffix)

    def init_path(self, path: AnyPath) -> str:
        return os.fspath(path)

    def rename(self, path: AnyPath, new_path: AnyPath) -> None:
        with self.archive() as archive:
            archive.rename(path, new_path)

    def mkdir(self, path: AnyPath) -> None:
        """A file makes its own folder."""

    def exists(self, path: AnyPath) -> bool:
        with self.archive() as archive:
            return archive.exists(path)

    def rm_file(self, path: AnyPath) -> None:
        with self.archive() as archive:
            archive.remove(path)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: AnyPath) -> bool:
        return True


class ArchiveWriter(FileSystemWriter):
    """Saves this rank's shards as the folder `name`, in its own archive in `folder`.

    The save counts once the shards of all ranks are synced. A name that has a complete save is
    refused. With `overwrite` that stops counting first, so a kill then leaves neither save: give
    each a name of its own. The other options are those of epochfs.open().

    In a bucket, the first save takes the rank's archive over, which then stays open.
    """

    def __init__(
        self,
        folder: AnyPath,
        name: AnyPath,
        *,
        overwrite: bool = False,
        thread_count: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(name, sync_files=False, thread_count=thread_count, overwrite=overwrite)
        in_job = torch.distributed.is_initialized()
        self._job_rank = torch.distributed.get_rank() if in_job else 0
        self._job_size = torch.distributed.get_world_size() if in_job else 1
        self._folder = locate(folder)
        self.archive_path = _archive_of(self._folder, self._job_rank)
        self.fs = _Files(partial(borrow_writer, self.archive_path, options, sync=False))
        self.path = self.fs.init_path(name)

    def _record_ranks(self, archive: Archive, known: int) -> None:
        if not is_url(self._folder) or self._job_rank:
            return
        recorded = _recorded_ranks(archive)
        if recorded < known:
            count = known if recorded else _count_ranks(self._folder, known)
            with archive.open(RANKS, "w") as file:
                file.write(f"{count}\n")

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if is_url(self._folder) and self._job_rank and self.use_collectives:
            raise ValueError("readers of a URL start from rank 0, so that must coordinate the save")
        return super().prepare_global_plan(plans)

    def prepare_local_plan(self, plan: Any) -> Any:
        # No rank writes before all are through here. An old .metadata would vouch for a mixture.
        with self.fs.archive() as archive:
            for marker in _markers(archive, self.path):
                if not self.overwrite:
                    message = "a complete save has this name; choose another, or overwrite=True"
                    raise FileExistsError(errno.EEXIST, message, self.path)
                archive.remove(marker)
                archive.sync()
            self._record_ranks(archive, 1)  # The others may have stored nothing yet.
            return super().prepare_local_plan(plan)

    def write_data(self, plan: Any, planner: Any) -> Any:
        with self.fs.archive() as archive:
            written = super().write_data(plan, planner)
            archive.sync()
        return written

    def finish(self, metadata: Any, results: Any) -> None:
        with self.fs.archive() as archive:
            self._record_ranks(archive, self._job_size)
            super().finish(metadata, results)
            archive.sync()


class ArchiveReader(FileSystemReader):
    """Loads the save `name` from the archives in `folder`; or one by its number, or the latest.

    It raises FileNotFoundError at once if there is no such save, so a job can tell its first start.
    The options are those of epochfs.open().
    """

    @one_refresh()
    def __init__(self, folder: AnyPath, name: AnyPath | int | None = None, **options: Any) -> None:
        archive = _merge(locate(folder), options)
        path = archive.find(name) if name is None or isinstance(name, int) else os.fspath(name)
        super().__init__(path)
        self._archive = archive
        self.fs = _Files(lambda: nullcontext(archive))
        self.path = path
        self._save_id = None
        self._markers = self._stat_markers()
        if not self._markers and (name is None or isinstance(name, int)):
            message = "the save has no .metadata of its own, so name a folder in it"
            raise OSError(errno.EINVAL, f"{message}: {', '.join(archive.listdir(path))}", path)
        if not self._markers:
            raise FileNotFoundError(errno.ENOENT, "no complete save is there", path)

    @one_refresh()
    def _stat_markers(self) -> dict[str, int]:
        paths = _markers(self._archive, self.path)
        return {path: self._archive.stat(path).st_mtime_ns for path in paths}

    @one_refresh()
    def read_metadata(self, *arguments: Any, **options: Any) -> Any:
        self._markers = self._stat_markers()
        return super().read_metadata(*arguments, **options)

    def read_data(self, plan: Any, planner: Any) -> Any:
        with one_refresh():
            mark_fresh(self._archive._session)  # It goes on from the metadata that was read.
            done = super().read_data(plan, planner)
        if self._stat_markers() != self._markers:
            raise OSError(
                errno.ESTALE, "the save was replaced while it was being loaded", self.path
            )
        return done

    def set_up_storage_reader(self, metadata: Any, *arguments: Any, **options: Any) -> None:
        super().set_up_storage_reader(metadata, *arguments, **options)
        self._save_id = metadata.storage_meta.save_id if self.use_collectives else None

    def prepare_local_plan(self, plan: Any) -> Any:
        return dataclasses.replace(plan, storage_data=self._save_id)

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise OSError(
                errno.ESTALE, "the ranks have found different saves; name the one to load"
            )
        return plans
