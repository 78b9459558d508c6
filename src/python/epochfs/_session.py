"""An archive as one process has it open: its options, its warnings and its background saves."""

import ctypes
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from ._handle import Handle
from ._library import DELTA_AUTO, Options, check, encode, encode_all, lib

logger = logging.getLogger("epochfs")


def in_thread(work: Callable[[], Any]) -> Future[Any]:
    """The interpreter waits for the thread before it exits."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="epochfs", daemon=False).start()
    return future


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
        self._pending: deque[Future[Any]] = deque()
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
                message = os.fsdecode(text.value)
                logger.warning("%s", message if message.isprintable() else repr(message))

    def start(self, work: Callable[[], None]) -> None:
        self._pending.append(in_thread(work))

    def wait(self) -> None:
        """Waits for the background saves. Each failure is raised once."""
        for future in list(self._pending):
            future.exception()
            try:
                self._pending.remove(future)
            except ValueError:  # Another thread has taken it.
                continue
            future.result()

    def close(self) -> None:
        if self.handle.inherited:
            self.handle.close()
            return
        for future in list(self._pending):
            future.exception()
        try:
            self.wait()
        finally:
            try:
                self.handle.close()
            finally:
                self.report()
                if self.handle.freed:
                    self._warnings.close()
