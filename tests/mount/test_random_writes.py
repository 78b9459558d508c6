"""Seeded runs of writes, in and out of order and to many files at once, against plain files."""

import os
import random

import pytest
import safetensors.torch
import torch

from folders import copy_range
from space import MIB, noise

KIB = 1 << 10
FILES = 48  # Their chunks do not all fit in memory.
pytestmark = pytest.mark.filterwarnings("ignore")


class Writer:
    """Copies `source` to two files, and does whatever else it does to both."""

    def __init__(self, paths, source):
        self.paths, self.source, self.at = paths, source, 0
        self.open()

    def open(self):
        self.fds = [os.open(path, os.O_RDWR | os.O_CREAT) for path in self.paths]

    def close(self):
        for fd in self.fds:
            os.close(fd)

    def put(self, data, offset):
        for fd in self.fds:
            assert os.pwrite(fd, data, offset) == len(data)

    def go_on(self, rng, _):
        data = self.source[self.at : self.at + rng.choice([1, 700, 70_001, 300_000, 600_000])]
        if data.count(0) < len(data):  # As a sparse copy does.
            self.put(data, self.at)
        self.at += len(data)

    def patch(self, rng, _):
        self.put(rng.randbytes(rng.choice([1, 5000])), max(0, self.at - rng.randrange(MIB)))

    def scatter(self, rng, _):
        start, piece = rng.randrange(self.at + 1), rng.choice([4 * KIB, 20_000])
        for n in rng.sample(range(80), 70):
            self.put(rng.randbytes(piece), start + n * piece)

    def truncate(self, rng, _):
        size = max(0, self.at + rng.randrange(-MIB, MIB))
        for fd in self.fds:
            os.ftruncate(fd, size)
        self.at = min(self.at, size)

    def copy(self, rng, other):
        start, to, size = (rng.randrange(MIB) for _ in range(3))
        if other is not self:
            for source, fd in zip(other.fds, self.fds, strict=True):
                copy_range(source, fd, size, start, to)

    def sync(self, *_):
        os.fsync(self.fds[0])

    def check(self, *_):
        os.posix_fadvise(self.fds[0], 0, 0, os.POSIX_FADV_DONTNEED)
        found, expected = (os.pread(fd, 64 * MIB, 0) for fd in self.fds)
        same = found == expected  # pytest would take minutes to show the difference.
        assert same, self.paths[0]


STEPS = {
    Writer.go_on: 60,
    Writer.patch: 6,
    Writer.scatter: 3,
    Writer.truncate: 2,
    Writer.copy: 2,
    Writer.sync: 4,
    Writer.check: 3,
}


@pytest.mark.parametrize("seed", [0])
def test_files_hold_what_plain_files_do(mount, tmp_path, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    tensors = [torch.randn(size) for size in (100, 3000, 400_000, 270_000)]
    tensors[2][50_000:380_000] = 0
    module = torch.nn.Module()
    for n, tensor in enumerate(tensors):
        module.register_buffer(f"t{n}", tensor)
    sources = [
        torch.jit.script(module).save_to_buffer(),
        safetensors.torch.save(module.state_dict()),
        noise(seed, 2 * MIB),
    ]
    writers = [
        Writer([mount.path / str(n), tmp_path / str(n)], sources[n % 3]) for n in range(FILES)
    ]
    for _ in range(2):
        for step in rng.choices(list(STEPS), list(STEPS.values()), k=600):
            step(rng.choice(writers), rng, rng.choice(writers))
        for writer in writers:
            writer.close()
        mount.remount()
        for writer in writers:
            writer.open()
            writer.check()
    for writer in writers:
        writer.close()
