"""One checkpoint: loaded whole, or a tensor at a time."""

from __future__ import annotations

import ctypes
import errno
import importlib.util
import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ._files import RawReader, Reader
from ._formats import unmasked
from ._handle import Handle, Reopener
from ._library import AS_ELEMENTS, AS_NPY, AS_PT, AS_SAVED, Item, Stat, encode, lib

if TYPE_CHECKING:
    from ._archive import Archive

NUMPY_FORMATS = ("npy", "npz")


class _Item(NamedTuple):
    format: str
    flaw: str | None
    key: str
    dtype: str | None
    shape: tuple[int, ...]
    whole: bool
    plain: bool
    array: bool
    record: bool


def _open(archive: Archive, path: str, stat: Stat) -> Handle:
    arguments = encode(path), ctypes.byref(stat)
    return archive._ready().open(
        lib.epochfs_checkpoint_open, *arguments, free=lib.epochfs_checkpoint_close, about=path
    )


def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


class Checkpoint(Mapping[str, Any]):
    """The tensors of one checkpoint, by the names that its meta.json gives them.

    Each is read when it is asked for, and only that one. The name of a plain value, or of a part
    such as "model", gives that. It stays the same checkpoint if its file is overwritten meanwhile.
    """

    _reopener: Reopener | None = None

    def __init__(self, archive: Archive, path: str) -> None:
        self.path = path
        self._archive = archive
        self._reopener = Reopener(path, partial(_open, archive, path))

    def __repr__(self) -> str:
        return f"<epochfs.Checkpoint {self.path!r}>"

    # Mapping would read every tensor to compare them.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        """Lets a prune free its bytes. Dropping the last reference does the same."""
        if self._reopener:
            self._reopener.close()

    def _handle(self) -> Handle:
        assert self._reopener
        return self._reopener.get()

    def _item(self, name: str) -> _Item:
        item, handle = Item(), self._handle()
        with handle.gate():
            try:
                handle.call(
                    lib.epochfs_checkpoint_item, encode(name), ctypes.byref(item), about=self.path
                )
            except FileNotFoundError:
                raise KeyError(name) from None
            return _Item(
                item.format.decode(),
                item.flaw and item.flaw.decode(errors="backslashreplace"),
                os.fsdecode(ctypes.string_at(item.key, item.key_size)),
                item.dtype and os.fsdecode(item.dtype),
                tuple(item.shape[axis] for axis in range(item.rank)),
                item.whole,
                item.plain,
                item.array,
                item.record,
            )

    def _was_written(self, earliest: int, latest: int) -> bool:
        assert self._reopener
        time = self._reopener.identity.mtime_ns
        return earliest <= time and (time <= latest or self._item("").record)

    def _file(self, name: str, form: int) -> RawReader:
        about = f"{self.path}: {name}" if name else self.path
        handle = self._handle().open(
            lib.epochfs_checkpoint_file,
            encode(name),
            form,
            free=lib.epochfs_file_abandon,
            about=about,
        )
        return RawReader(self._archive, about, lambda: handle, handle.close)

    def _names(self) -> list[str]:
        return self._handle().names(lib.epochfs_checkpoint_names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __contains__(self, name: object) -> bool:
        try:
            return isinstance(name, str) and bool(name) and bool(self._item(name))
        except KeyError:
            return False

    def __getitem__(self, name: str) -> Any:
        """A torch tensor on the CPU; or an array, if numpy saved it or torch is missing."""
        if not isinstance(name, str) or not name:
            raise KeyError(name)
        item = self._item(name)
        if item.dtype and (item.array or item.format in NUMPY_FORMATS or not _has_torch()):
            return self.numpy(name)
        import torch

        if not item.plain or not hasattr(torch, item.dtype or ""):
            return self._load_torch(name, AS_PT, map_location="cpu", weights_only=True)
        with self._file(name, AS_ELEMENTS) as file:
            tensor = torch.empty(item.shape, dtype=getattr(torch, item.dtype or ""), device="cpu")
            assert file.size == tensor.nbytes
            file.read_to(tensor.data_ptr(), tensor.nbytes)
        return tensor

    def numpy(self, name: str) -> Any:
        """One tensor as an array, which needs no torch. numpy has no bfloat16 or float8."""
        import numpy

        item = self._item(name)
        if not item.plain or item.dtype not in numpy.sctypeDict:
            with self._file(name, AS_NPY) as file:
                return numpy.load(file)
        with self._file(name, AS_ELEMENTS) as file:
            array = numpy.empty(item.shape, item.dtype)
            assert file.size == array.nbytes
            file.read_to(array.ctypes.data, array.nbytes)
        return array

    def _load_torch(self, name: str, form: int, small_reads: bool = False, **options: Any) -> Any:
        import torch

        with self._file(name, form) as file, unmasked():
            return torch.load(Reader(file) if small_reads else file, **{"mmap": False, **options})

    def _load(self, top: _Item, options: dict[str, Any]) -> Any:
        if top.whole and top.format in NUMPY_FORMATS:
            import numpy

            with self._file("", AS_SAVED) as file:
                loaded = numpy.load(file, allow_pickle=not options["weights_only"])
                return dict(loaded) if top.format == "npz" else loaded
        if top.whole and top.format.startswith("torch-"):
            return self._load_torch("", AS_SAVED, top.format == "torch-legacy", **options)
        if top.format in ("safetensors", "sharded") and not top.flaw and not _has_torch():
            return {self._item(name).key: self.numpy(name) for name in self}
        return self._load_torch("", AS_PT, **options)

    def load(self, *, weights_only: bool = True, **options: Any) -> Any:
        """All of it, as its own library would load it. The options are those of torch.load."""
        top = self._item("")
        try:
            return self._load(top, {"weights_only": weights_only, **options})
        except Exception as error:
            if not top.flaw or isinstance(error, ImportError | MemoryError):
                raise
            if isinstance(error, OSError) and error.errno not in (errno.ENOTSUP, errno.EINVAL):
                raise
            message = f"the checkpoint is incomplete: {top.flaw}"
            raise OSError(errno.ENODATA, message, self.path) from error
