"""Files in an archive, as Python's io classes."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._handle import Handle
from ._library import address_of, lib
from ._session import logger

if TYPE_CHECKING:
    from ._archive import Archive

STEP = 64 << 20  # Ctrl-C is noticed between calls, so none moves more than this.
BUFFER_SIZE = 64 << 10

OPEN_FLAGS = {
    "r": 0,
    "w": os.O_CREAT | os.O_TRUNC,
    "x": os.O_CREAT | os.O_EXCL,
    "a": os.O_CREAT | os.O_APPEND,
}


def parse_mode(mode: str) -> int:
    """The flags of os.open() for a mode of the built-in open()."""
    kinds = [letter for letter in mode if letter in OPEN_FLAGS]
    rest = "".join(sorted(letter for letter in mode if letter not in OPEN_FLAGS))
    if len(kinds) != 1 or rest.removeprefix("+") not in ("", "b", "t"):
        raise ValueError(f"invalid mode: {mode!r}")
    access = os.O_RDWR if "+" in mode else os.O_RDONLY if "r" in mode else os.O_WRONLY
    return OPEN_FLAGS[kinds[0]] | access


class RawReader(io.RawIOBase):
    """It decodes straight into the caller's memory. A read is short only at the end of the file."""

    mode = "rb"

    def __init__(
        self, archive: Archive, name: str, handle: Callable[[], Handle], free: Callable[[], Any]
    ) -> None:
        self.name = name
        self._archive = archive  # Which is closed when nothing refers to it.
        self._handle = handle
        self._free = free
        self._position = 0

    def _call(self, function: Callable[..., Any], *arguments: Any) -> int:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return self._handle().call(function, *arguments, about=self.name)

    @property
    def size(self) -> int:
        return self._call(lib.epochfs_file_size)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise ValueError(f"invalid whence: {whence}")
        offset += self.size if whence == os.SEEK_END else self._position if whence else 0
        if not 0 <= offset < 1 << 63:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.name)
        self._position = offset
        return offset

    def read_to(self, address: int, size: int) -> int:
        done = 0
        while done < size:
            step = min(size - done, STEP)
            count = self._call(lib.epochfs_file_read, address + done, step, self._position + done)
            done += count
            if count < step:
                break
        self._position += done
        return done

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)
        if view.readonly:
            raise TypeError("readinto() needs a buffer that can be written")
        return self.read_to(address_of(view), view.nbytes)

    def readall(self) -> bytes:
        return self.read(max(self.size - self._position, 0)) or b""

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._free()
            self._archive._session.report()


class Whole:
    """Makes the writes to a file count only if close() is reached without an exception."""

    closed: bool
    name: Any

    def close(self) -> None:
        raise NotImplementedError

    def discard(self) -> None:
        """Closes the file, and leaves the archive as it was."""
        raise NotImplementedError

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind:
            self.discard()
        else:
            self.close()

    def __del__(self) -> None:
        if not self.closed:
            self.forget()

    def forget(self) -> None:
        """Nothing tells a forgotten close() from an interrupted save, so the old file stays."""
        self.discard()
        logger.warning("%r was never closed, so what was written to it is dropped", self.name)


class RawWriter(Whole, RawReader):
    def __init__(self, archive: Archive, name: str, handle: Handle, flags: int) -> None:
        super().__init__(archive, name, lambda: handle, handle.close)
        self.mode = "ab" if flags & os.O_APPEND else "rb+" if flags & os.O_RDWR else "wb"
        self._flags = flags
        self._position = self.size if flags & os.O_APPEND else 0

    def readable(self) -> bool:
        return bool(self._flags & os.O_RDWR)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        view = memoryview(data)
        address, size = address_of(view), view.nbytes
        for done in range(0, size, STEP):
            step = min(size - done, STEP)
            self._call(lib.epochfs_file_write, address + done, step, self._position + done)
        self._position = self.size if self._flags & os.O_APPEND else self._position + size
        return size

    def truncate(self, size: int | None = None) -> int:
        size = self._position if size is None else size
        if not 0 <= size < 1 << 63:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.name)
        self._call(lib.epochfs_file_truncate, size)
        return size

    def close(self) -> None:
        try:
            if not self.closed and not self._handle().close(lib.epochfs_file_close, self.name):
                message = "nothing was written, as its archive is closed or another process's"
                raise OSError(errno.EBADF, message, self.name)
        finally:
            self.discard()

    def discard(self) -> None:
        RawReader.close(self)

    def forget(self) -> None:
        if not self._handle().inherited:
            super().forget()


class Layer(Whole):
    """A buffer over such a file. Python's own close() would commit it even if the flush failed."""

    flush: Callable[[], None]

    def __init__(self, below: Any, *arguments: Any, **options: Any) -> None:
        self._below = below
        super().__init__(below, *arguments, **options)  # type: ignore[call-arg]

    def close(self) -> None:
        if not self.closed:
            with self._below:
                self.flush()

    def discard(self) -> None:
        self._below.discard()

    def forget(self) -> None:
        self._below.forget()


class Reader(io.BufferedReader):
    """A binary file that is open for reading."""

    raw: RawReader

    @property
    def size(self) -> int:
        return self.raw.size


class Writer(Layer, io.BufferedWriter):
    """A binary file that is open for writing. close() commits it, and discard() does not."""


class Updater(Layer, io.BufferedRandom):
    """The same, which can also be read."""


class TextWriter(Layer, io.TextIOWrapper):
    """The same for text."""


def buffered(raw: RawReader, binary: bool, **text_options: Any) -> Any:
    if not raw.writable():
        reader = Reader(raw, BUFFER_SIZE)
        return reader if binary else io.TextIOWrapper(reader, **text_options)
    writer = (Updater if raw.readable() else Writer)(raw, BUFFER_SIZE)
    return writer if binary else TextWriter(writer, **text_options)
