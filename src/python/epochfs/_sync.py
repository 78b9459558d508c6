"""Copies of whole archives.

The library cannot be told to stop a copy, but may be killed at any moment of one. So it copies in a
process of its own, which Ctrl-C ends.
"""

import ctypes
import errno
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from . import _library as c
from ._archive import idle_loans, writers
from ._library import AnyPath, check, encode, lib
from ._session import log_warning, parse_options
from ._urls import locate, redact

_CHILD = "import sys; sys.path.insert(0, sys.argv[1]); import epochfs._sync as it; it.serve()"


class Synced(NamedTuple):
    """What sync() did."""

    copied: int
    """Bytes."""
    commit: int
    """The number of the source's last commit."""
    replaced: bool
    """Whether a whole new copy took the place of the old one."""


def sync(source: AnyPath, target: AnyPath, *, replace: bool = False) -> Synced:
    """Makes `target` a copy of the archive `source`, or adds what it lacks, as `epochfs sync` does.

    Either may be a URL, and `source` may be in use. A target with changes of its own raises
    FileExistsError, unless `replace` gives those up. Ctrl-C stops the copy at once, and leaves the
    target as it was, or as the source was at an earlier commit.
    """
    source, target = locate(source), locate(target)
    request = pickle.dumps((encode(source), encode(target), replace))
    if (writer := writers.get(source)) and writer.writable:
        writer.sync()
    if end_loan := idle_loans.pop(target, None):
        end_loan()
    # The URLs go through a pipe, since other users can read a command line.
    command = [sys.executable, "-I", "-S", "-c", _CHILD, str(Path(__file__).parents[1])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            answer, _ = child.communicate(request)
        finally:
            child.kill()
            child.wait()
    if not answer:
        message = f"the process that copied ended with status {child.returncode}; sync again"
        raise OSError(errno.ECANCELED, message, redact(target))
    outcome, warnings = pickle.loads(answer)
    for message in warnings:
        log_warning(message)
    if isinstance(outcome, OSError):
        raise outcome
    return Synced(*outcome)


def serve() -> None:
    """The other process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # What Ctrl-C means is up to the parent.
    source, target, replace = pickle.load(sys.stdin.buffer)
    options, synced, queue = parse_options({}), c.Synced(), ctypes.c_void_p()
    outcome: OSError | tuple[int, int, bool]
    check(lib.epochfs_warnings_new(ctypes.byref(queue)))
    options.warn, options.context = ctypes.cast(lib.epochfs_warnings_add, ctypes.c_void_p), queue
    rest = ctypes.byref(options), c.REPLACE if replace else 0, ctypes.byref(synced)
    try:
        check(lib.epochfs_sync_copy(source, target, *rest))
        outcome = synced.copied, synced.commit, synced.replaced
    except OSError as error:
        outcome = error
    warnings, text = [], ctypes.create_string_buffer(2048)
    while lib.epochfs_warnings_take(queue, text, len(text)):
        warnings.append(text.value)
    pickle.dump((outcome, warnings), sys.stdout.buffer)
