"""Lets a call that is made of several others refresh only once: at a URL, each is a request."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_fresh: ContextVar[set[object] | None] = ContextVar("fresh", default=None)


@contextmanager
def one_refresh() -> Iterator[None]:
    """Within this block or decorated function, each archive is refreshed at most once."""
    outer = _fresh.get()
    try:
        _fresh.set(set() if outer is None else outer)
        yield
    finally:
        _fresh.set(outer)


def is_fresh(session: object) -> bool:
    return session in (_fresh.get() or ())


def mark_fresh(session: object) -> None:
    if (fresh := _fresh.get()) is not None:
        fresh.add(session)


def mark_all_stale() -> None:
    """For a call that has written, and goes on to read."""
    if fresh := _fresh.get():
        fresh.clear()
