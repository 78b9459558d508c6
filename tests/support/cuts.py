"""Writing a file in given pieces, and seeing how the archive has cut it."""

import itertools
import os

import numpy as np

import plain_reader
from space import MIB
from workload import write_all


class Stored:
    """What an archive's manifests say of the files in its root."""

    def __init__(self, mount):
        mount.remount()
        self.archive = plain_reader.Archive(mount.archive.read_bytes())
        tree = self.archive.tree()
        self.manifests = {
            name.decode(): plain_reader.ref_in(tree.inodes[path.ino].manifest)
            for name, path in tree.walk()
            if path.ino
        }

    def _fields(self, ref):
        blob = self.archive.blob(ref, plain_reader.MANIFEST)
        return plain_reader.Fields(blob, plain_reader.MANIFEST_FIELDS)

    def _extents(self, ref):
        manifest = self._fields(ref)
        first = manifest.kept - manifest.overlap
        own = [
            (start, start + length)
            for start, length, *_ in plain_reader.read_ranges(manifest.extents, 4, first)
        ]
        below = self._extents(plain_reader.ref_in(manifest.parent)) if manifest.kept else []
        starts = np.array([start for start, _ in own] + [manifest.size + 1])
        ends = np.array([end for _, end in own] + [manifest.size + 1])
        shown = [cut for cut in below if cut <= manifest.kept]
        shown = [cut for cut in shown if starts[np.searchsorted(ends, cut, "right")] >= cut]
        return sorted({*shown, *itertools.chain(*own)})

    def cuts(self, name):
        """The offsets at which extents start or end."""
        return self._extents(self.manifests[name])

    def elements(self, name):
        """The types of the chunks that a file's manifests list. 0 stands for bytes."""
        found, ref = set(), self.manifests[name]
        while ref:
            manifest = self._fields(ref)
            found |= {element for *_, element, _, _ in plain_reader.read_entries(manifest)}
            ref = plain_reader.ref_in(manifest.parent)
        return found

    def spans(self, name):
        return self.archive.spans(self.manifests[name])


def save(path, data, piece=MIB, syncs=()):
    with open(path, "wb", buffering=0) as file:
        edges = sorted({*range(0, len(data), piece), *syncs, len(data)})
        for start, end in itertools.pairwise(edges):
            write_all(file.fileno(), data[start:end], MIB)
            if end in syncs:
                os.fsync(file.fileno())
