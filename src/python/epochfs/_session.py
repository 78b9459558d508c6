"""An archive as one process has it open: its options, its warnings and its background saves."""

import atexit
import ctypes
import logging
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from ._handle import Handle
from ._library import DELTA_AUTO, Options, check, encode, encode_all, lib

logger = logging.getLogger("epochfs")


def log_warning(text: bytes) -> None:
    """One of the library's, which may quote a name with control characters."""
    message = os.fsdecode(text)
    logger.warning("%s", message if message.isprintable() else repr(message))


class Job:
    """Work for another thread. If Ctrl-C keeps that from starting, whoever waits does the work."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.error: BaseException | None = None
        self.done = threading.Event()
        self._work: Callable[[], Any] | None = work
        self._lock = threading.RLock()

    def start(self) -> None:
        """The interpreter waits for the thread before it exits."""
        threading.Thread(target=self.finish, name="epochfs", daemon=False).start()

    def finish(self) -> None:
        with self._lock:
            work, self._work = self._work, None
            try:
                if work:
                    work()
            except BaseException as error:
                self.error = error
            self.done.set()


def parse_options(given: Mapping[str, Any]) -> Options:
    options = Options()
    lib.epochfs_options_init(ctypes.byref(options))
    options.delta = DELTA_AUTO
    for name, value in given.items():
        if name == "compress" and isinstance(value, bool):
            value = "yes" if value else "no"
        if value is None or value is False:
            continue
        text = name if value is True else f"{name}={value}"
        escaped = text.replace("\\", "\\\\").replace(",", "\\,")
        try:
            check(lib.epochfs_options_parse(ctypes.byref(options), encode(escaped)))
        except OSError as error:
            raise ValueError(error.strerror) from None
    return options


class Session:
    def __init__(self, paths: list[str], writes: bool, given: Mapping[str, Any]) -> None:
        given = dict(given)
        pattern, source = given.pop("pattern", None), given.pop("source", None)
        options = parse_options(given)
        if writes and (options.read_only or len(paths) > 1):
            raise ValueError('the past of an archive, and several merged, open only with mode "r"')
        options.read_only, options.create = not writes, writes
        self.writes = writes
        self.handle = Handle(lib.epochfs_close)
        self._warnings = Handle(lib.epochfs_warnings_free)
        self._pending: deque[Job] = deque()
        _sessions.add(self)
        try:
            self._open(paths, options)
            if pattern is not None:
                self.handle.call(lib.epochfs_set_pattern, encode(pattern))
            if source is not None and writes:
                command = encode_all(sys.orig_argv)
                self.handle.call(lib.epochfs_source_record, encode(source), command, 0, None, None)
        except BaseException:
            self.close()
            raise

    def _open(self, paths: list[str], options: Options) -> None:
        check(lib.epochfs_warnings_new(self._warnings.out))
        options.warn = ctypes.cast(lib.epochfs_warnings_add, ctypes.c_void_p)
        options.context = self._warnings._as_parameter_
        rest = ctypes.byref(options), self.handle.out
        if self.writes:
            check(lib.epochfs_open(encode(paths[0]), *rest))
        else:
            check(lib.epochfs_open_merged(encode_all(paths), len(paths), *rest))

    def report(self) -> None:
        """Logs what the library had to say that no call could return."""
        text = ctypes.create_string_buffer(2048)
        with suppress(ValueError):  # It is closed, and has said all.
            while not self._warnings.inherited and self._warnings.call(
                lib.epochfs_warnings_take, text, len(text)
            ):
                log_warning(text.value)

    def start(self, work: Callable[[], None]) -> None:
        self._pending.append(job := Job(work))
        job.start()

    def finish(self) -> None:
        """Waits for the background saves."""
        for job in list(self._pending):
            job.finish()

    def wait(self) -> None:
        """The same, and raises each failure once."""
        for job in list(self._pending):
            job.finish()
            try:
                self._pending.remove(job)
            except ValueError:  # Another thread has taken it.
                continue
            if job.error:
                raise job.error

    def close(self) -> None:
        if self.handle.inherited:
            self.handle.close()
            return
        self.finish()
        try:
            self.wait()
        finally:
            try:
                self.handle.close()
            finally:
                self.report()
                if self.handle.freed:
                    self._warnings.close()


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


@atexit.register  # At import, so that the program's own handlers come first, and can still save.
def _close_all() -> None:
    with ExitStack() as closing:
        for session in list(_sessions):
            closing.callback(session.close)
