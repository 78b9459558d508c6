"""Pointers into the library, made safe against threads, Ctrl-C and fork()."""

from __future__ import annotations

import ctypes
import errno
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from ._library import AnyPath, Stat, check

Function = Callable[..., Any]


class Handle:
    """Something that the library has opened, and what was opened through it.

    No call may overlap the one that closes. So each thread calls through a gate of its own, and
    close() passes through all the gates. ctypes takes the pointer from `_as_parameter_` at the
    moment of a call, and close() removes that first.
    """

    def __init__(self, free: Function, parent: Handle | None = None) -> None:
        self._as_parameter_ = self._pointer = ctypes.c_void_p()
        self._free = free
        self._parent = parent
        self._children: set[Handle] = set()
        self._gates: defaultdict[int, AbstractContextManager[Any]] = defaultdict(threading.RLock)
        self._closing = threading.RLock()
        self._pid = os.getpid()

    @property
    def out(self) -> Any:
        """For the function that opens it. No exception can come between that and its owner."""
        return ctypes.byref(self._pointer)

    @property
    def closed(self) -> bool:
        return not hasattr(self, "_as_parameter_")

    @property
    def freed(self) -> bool:
        return self._pointer.value is None

    @property
    def inherited(self) -> bool:
        """Whether it belongs to the process that forked this one."""
        return self._pid != os.getpid()

    def gate(self) -> AbstractContextManager[Any]:
        """Keeps other threads from closing it, as while its memory is being read."""
        if self.inherited:
            raise OSError(errno.EBADF, "this was opened by the parent process, and stays with that")
        return self._gates[threading.get_ident()]

    def call(self, function: Function, *arguments: Any, about: AnyPath | None = None) -> int:
        with self.gate():
            try:
                return check(function(self, *arguments), about)
            except ctypes.ArgumentError:
                if self.closed:
                    raise ValueError("I/O operation on a closed archive or file") from None
                raise

    def open(
        self, function: Function, *arguments: Any, free: Function, about: AnyPath | None = None
    ) -> Handle:
        """Calls a function whose last parameter gets a new pointer."""
        child = Handle(free, self)
        with self.gate():
            self._children.add(child)
            try:
                self.call(function, *arguments, child.out, about=about)
            except BaseException:
                child.close()
                raise
        return child

    def names(self, function: Function, *arguments: Any, about: AnyPath | None = None) -> list[str]:
        """Calls a function that lists names as epochfs_read_folder() does."""
        room = ctypes.create_string_buffer(1 << 16)
        while (size := self.call(function, *arguments, room, len(room), about=about)) > len(room):
            room = ctypes.create_string_buffer(2 * size)
        return os.fsdecode(room.raw[:size]).split("\0")[:-1]

    def close(self, free: Function | None = None, about: AnyPath | None = None) -> bool:
        """Closes the children, and then this. Tells whether it was still open."""
        vars(self).pop("_as_parameter_", None)
        if self.inherited:
            return False
        with self._closing:
            for gate in list(self._gates.values()):
                with gate:
                    pass
            for child in list(self._children):
                child.close()
            pointer = self._pointer.value
            try:
                self._pointer.value = None
                check((free or self._free)(pointer) if pointer else 0, about)
            finally:
                if self._parent:
                    self._parent._children.discard(self)
            return pointer is not None


class Identity(NamedTuple):
    size: int
    mtime_ns: int


class Reopener:
    """A handle for reading that another process opens anew, if the same bytes are still there."""

    def __init__(self, name: str, opener: Callable[[Stat], Handle]) -> None:
        self._name = name
        self._opener = opener
        self._handle: Handle | None
        self._handle, self.identity = self._open()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_handle": None}

    def _open(self) -> tuple[Handle, Identity]:
        stat = Stat()
        return self._opener(stat), Identity(stat.size, stat.mtime[0] * 10**9 + stat.mtime[1])

    def get(self) -> Handle:
        if self._handle is None or (self._handle.inherited and not self._handle.closed):
            handle, identity = self._open()
            if identity != self.identity:
                handle.close()
                message = "it has changed since another process opened it: open it again"
                raise OSError(errno.ESTALE, message, self._name)
            self._handle = handle
        return self._handle

    def close(self) -> None:
        if self._handle:
            self._handle.close()
