"""Lends a writer to code that only knows an archive's path, such as a URL."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from ._archive import Archive, idle_loans, writers
from ._refresh import mark_all_stale
from ._session import logger
from ._urls import is_url, locate

LINGER_SECONDS = 60.0


class _Loans:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.counts: Counter[Archive] = Counter()  # Of the archives that were opened here.


_loans = _Loans()
os.register_at_fork(after_in_child=partial(_Loans.__init__, _loans))


def _give_back(archive: Archive) -> None:
    with _loans.lock:
        if archive in _loans.counts:
            _loans.counts[archive] -= 1
            if not _loans.counts[archive]:
                del _loans.counts[archive]
                archive.close()


def _keep(archive: Archive) -> None:
    """Each open of a URL takes it over, so a writer that was replaced must not open it again."""

    def end() -> None:
        try:
            _give_back(archive)
        except OSError as error:  # No call is under way that it belongs to.
            logger.warning("%s", error)

    _loans.counts[archive] += 1
    idle_loans[archive.paths[0]] = end


@contextmanager
def borrow_writer(path: str, options: Mapping[str, Any], sync: bool = True) -> Iterator[Archive]:
    """The archive that this process has open for writing, or else one until the last loan ends.

    So no lock outlasts the writes, and what was written is synced. One at a URL stays open, and
    with `sync` is synced after this loan.
    """
    with _loans.lock:
        path = locate(path)
        if not is_url(path) and path in idle_loans and not os.path.exists(path):
            idle_loans.pop(path)()
        archive = writers.get(path)
        if archive is None or not archive.writable:
            if not is_url(path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
            archive = Archive(path, "a", **options)
            _loans.counts[archive] = 0
            if is_url(path):
                _keep(archive)
        if archive in _loans.counts:
            _loans.counts[archive] += 1
    try:
        yield archive
    finally:
        mark_all_stale()
        _give_back(archive)
    if sync and is_url(path) and archive in _loans.counts:
        archive.sync()


def linger(archive: Archive) -> None:
    """Keeps a borrowed archive open for a while, since each close costs a sync and some parity."""
    path, loan = archive.paths[0], ExitStack()

    def end() -> None:
        timer.cancel()
        try:
            with _loans.lock:
                loan.close()
        except OSError as error:  # No call is under way that it belongs to.
            logger.warning("%s", error)

    timer = threading.Timer(LINGER_SECONDS, end)
    timer.daemon = True
    with _loans.lock:
        if archive not in _loans.counts or is_url(path):
            return
        loan.enter_context(borrow_writer(path, {}))
        earlier, idle_loans[path] = idle_loans.get(path), end
        timer.start()
        if earlier:
            earlier()
