"""Files that are changed in place, as h5py and SQLite do."""

import os
import random

import pytest

from folders import copy_range
from harness import epochfs
from plain_reader import Archive


def test_patching_the_front_of_a_growing_file_costs_what_it_adds(mount):
    rng, path, rounds, step = random.Random(0), mount.path / "log.h5", 500, 2000
    expected = bytearray(4096)
    path.write_bytes(expected)
    for _ in range(rounds):
        expected += rng.randbytes(step)
        expected[40:48] = rng.randbytes(8)
        with open(path, "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), expected[-step:], len(expected) - step)
            os.pwrite(file.fileno(), expected[40:48], 40)
    mount.remount()
    assert path.read_bytes() == expected
    assert mount.archive.stat().st_size < 2 * rounds * step


@pytest.mark.parametrize("seed", range(3))
def test_long_runs_of_edits_read_back_from_the_archive(mount, seed):
    rng, path, size = random.Random(seed), mount.path / "db", 200_000
    expected, versions = bytearray(rng.randbytes(size)), {}
    path.write_bytes(expected)
    with open(mount.path / "hole", "wb") as file:
        file.truncate(5000)
    for turn in range(300):
        # A reader makes the writer work on a copy of the extents.
        with open(path, "r+b", buffering=0) as file, open(path, "rb", buffering=0) as reader:
            if turn % 3 == 0:
                os.lseek(reader.fileno(), 0, os.SEEK_HOLE)
            for _ in range(rng.randint(1, 4)):
                at, choice = rng.randrange(len(expected) + 3000), rng.random()
                if choice < 0.03:
                    at = max(at, size // 2)
                    file.truncate(at)
                    expected = expected[:at].ljust(at, b"\0")
                    continue
                if choice < 0.06:
                    with open(mount.path / "hole", "rb") as hole:
                        data = bytes(copy_range(hole.fileno(), file.fileno(), 5000, 0, at))
                else:
                    data = rng.randbytes(rng.choice([1, 50, 3000]))
                    os.pwrite(file.fileno(), data, at)
                expected = expected.ljust(at, b"\0")
                expected[at : at + len(data)] = data
        versions[max(int(name) for name in os.listdir(mount.path / ".history/db"))] = expected[:]
        if turn % 110 == 109:
            mount.remount()
    mount.remount()
    for number, content in versions.items():
        assert (mount.path / f".history/db/{number}").read_bytes() == content
    mount.stop()
    epochfs("prune", "--keep", 0, mount.archive)
    epochfs("verify", mount.archive)
    assert epochfs("cat", mount.archive, "db").stdout == expected
    archive = Archive(mount.archive.read_bytes())
    tree = archive.tree()
    assert archive.content(tree.inodes[dict(tree.walk())[b"db"].ino]) == expected


def test_closing_a_file_that_was_made_read_only_commits_it(mount):
    made = os.open(mount.path / "made", os.O_RDONLY | os.O_CREAT)
    os.close(os.dup(made))
    assert "made" in str(epochfs("ls", mount.archive).stdout)
    os.close(made)
