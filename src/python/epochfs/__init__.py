"""Keeps a whole training run in one append-only file, with no mount.

    with epochfs.open("run.epochs", "a") as run:
        run.save(state, "epoch3.pt")
        state = run.load()
        weight = run[3]["model/0.weight"]

The manual is epochfs-python(3). torch, numpy and fsspec are imported only when they are used.
"""

from ._archive import Archive, open
from ._checkpoint import Checkpoint
from ._library import lib as _lib
from ._saves import Save
from ._sync import Synced, sync
from ._thin import Thinned, ThinnedSave

__all__ = ["Archive", "Checkpoint", "Save", "Synced", "Thinned", "ThinnedSave", "open", "sync"]
__version__: str = _lib.epochfs_version().decode()
