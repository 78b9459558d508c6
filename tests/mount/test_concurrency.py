"""Savers and readers share a mount. scripts/test also runs this under the sanitizers."""

import contextlib
import os
import time

import pytest

from harness import Mount, epochfs, wait_until
from workload import Crowd, savers_in, torch_file


def browse(folder):
    """Reads the newest entries of a view, which come and go meanwhile."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for name in sorted(os.listdir(folder))[-3:]:
            if (folder / name).is_dir():
                browse(folder / name)
            else:
                with contextlib.suppress(FileNotFoundError):
                    (folder / name).read_bytes()


def run_until_saved(savers, actions, generations):
    crowd = Crowd(actions)
    try:
        wait_until(
            lambda: crowd.errors or all(saver.returned >= generations for saver in savers),
            "the saves",
        )
    finally:
        errors = crowd.stop()
    if errors:
        raise errors[0]


@pytest.mark.parametrize("options", [(), ("cache=4M", "threads=4", "atomic_saves")], ids=str)
def test_savers_and_readers_agree(tmp_path, options):
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", *options) as mount:
        savers = savers_in(mount.path)
        actions = [action for saver in savers for action in (saver.save, saver.read)]
        actions.append(lambda: browse(mount.path / ".history/model.safetensors"))
        actions.append(lambda: browse(mount.path / ".tensors/run"))
        actions.append(lambda: browse(mount.path / ".epochs/run"))
        for generations in (6, 12):
            run_until_saved(savers, actions, generations)
            mount.remount()
            for saver in savers:
                saver.check()
    epochfs("verify", mount.archive)


def test_readers_share_one_cold_file(mount):
    content = torch_file("large", 1, 3_000_000)
    (mount.path / "large.pt").write_bytes(content)
    mount.remount("cache=4M")
    reads = []

    def read():
        with open(mount.path / "large.pt", "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            reads.append(file.read() == content)

    crowd = Crowd([read] * 6)
    wait_until(lambda: crowd.errors or len(reads) >= 12, "the reads")
    assert crowd.stop() == []
    assert all(reads)


def test_a_follower_reads_while_the_writer_saves(mount, tmp_path):
    savers = savers_in(mount.path)
    renamer = savers[2]
    renamer.save()
    seen = set()
    with Mount(mount.archive, tmp_path / "follower", "ro") as follower:

        def follow():
            seen.add(renamer.whole((follower.path / renamer.path.name).read_bytes()))
            time.sleep(0.02)

        crowd = Crowd([follow] + [saver.save for saver in savers])
        try:
            wait_until(lambda: crowd.errors or len(seen) >= 4, "the follower")
        finally:
            errors = crowd.stop()
        assert errors == []
