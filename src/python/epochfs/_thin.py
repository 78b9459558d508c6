"""Runs a thinning, and holds its results."""

import ctypes
import os
from contextlib import closing
from typing import NamedTuple

from . import _library as c
from ._handle import Handle
from ._library import lib


class ThinnedSave(NamedTuple):
    """What became of one save, or would."""

    label: str
    number: int
    becomes: str
    """What it is afterwards: "exact", or one of the other words for `rest`."""
    changed: bool
    retired: bool
    before: int
    """Its stored size."""
    after: int
    note: str | None
    """What was left as it is against the rules, and why."""


class Thinned(NamedTuple):
    """What Archive.thin() did. In a dry run, each `after` is an estimate."""

    saves: list[ThinnedSave]
    changed: int
    before: int
    """The archive's stored size."""
    after: int
    needs_compact: bool
    """Whether the filesystem cannot punch holes, so that only `epochfs compact` frees the space."""


def _row(save: c.ThinnedSave) -> ThinnedSave:
    names = os.fsdecode(save.label), save.number, save.becomes.decode()
    note = save.note and os.fsdecode(save.note)
    return ThinnedSave(*names, save.changed, save.retired, save.before, save.after, note)


def thin(archive: Handle, rules: c.ThinRules) -> Thinned:
    saves, save, totals = [], ctypes.POINTER(c.ThinnedSave)(), c.Thinned()
    thinning = archive.open(lib.epochfs_thin_open, ctypes.byref(rules), free=lib.epochfs_thin_close)
    with closing(thinning):
        while True:
            with thinning.gate():
                if not thinning.call(lib.epochfs_thin_next, *map(ctypes.byref, (save, totals))):
                    break
                saves.append(_row(save.contents))
    return Thinned(saves, totals.changed, totals.before, totals.after, totals.needs_compact)
