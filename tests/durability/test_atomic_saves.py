"""With -o atomic_saves, a save that is cut short leaves the last whole one in place.

EPOCHFS_TORN_SAVES sets how many saves each test cuts short.
"""

import contextlib
import os
import pickle
import random
import subprocess

import pytest

from harness import Mount, wait_until
from workload import safetensors_file, torch_file, write_all

SAVES = int(os.environ.get("EPOCHFS_TORN_SAVES", "12"))


@pytest.fixture
def atomic(tmp_path):
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "atomic_saves", lifetime=3000) as mount:
        yield mount


def saves():
    """A whole checkpoint, the next one, and where that is cut short."""
    choice = random.Random(1)
    for number in range(SAVES):
        build = choice.choice([torch_file, safetensors_file])
        count = choice.choice([500, 300_000])
        old, new = build("last", 2 * number, count), build("last", 2 * number + 1, count)
        cuts = [0, choice.randrange(1, 300), len(new) - 1, *choice.sample(range(len(new)), 3)]
        yield old, new, cuts[number % len(cuts)]


def kill_a_saver(path, part):
    with subprocess.Popen(["tee", path], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as saver:
        saver.stdin.write(part)
        saver.stdin.flush()
        wait_until(lambda: path.stat().st_size == len(part), "the saver")
        saver.kill()


def newest_version(mount):
    versions = (mount.path / ".history/last.pt").iterdir()
    return max(versions, key=lambda path: int(path.stem)).read_bytes()


def test_a_killed_saver_leaves_the_old_file(atomic):
    path = atomic.path / "last.pt"
    for number, (old, new, cut) in enumerate(saves()):
        path.write_bytes(old)
        kill_a_saver(path, new[:cut])
        if number % 5 == 4:
            atomic.kill()
            atomic.start()
        # The short file shows until the kernel has told of its last close.
        wait_until(lambda old=old: path.stat().st_size == len(old), "the old file", 20)
        assert path.read_bytes() == old, cut
        assert (atomic.path / ".epochs/last.pt/latest/last.pt").read_bytes() == old
        assert newest_version(atomic) == new[:cut]
    print(f"{SAVES} savers killed, the old file in place each time")


def test_a_killed_daemon_leaves_the_old_file(atomic):
    path = atomic.path / "last.pt"
    for number, (old, new, cut) in enumerate(saves()):
        path.write_bytes(old)
        file = os.open(path, os.O_WRONLY | os.O_TRUNC)
        write_all(file, new[:cut])
        if number % 5 < 3:
            os.fsync(file)
        atomic.kill()
        with contextlib.suppress(OSError):
            os.close(file)
        atomic.start()
        assert path.read_bytes() == old, cut
    print(f"{SAVES} daemons killed, the old file in place each time")


@pytest.mark.parametrize("build", [torch_file, safetensors_file])
def test_a_save_too_short_to_recognise_leaves_the_old_file(atomic, build):
    path, old = atomic.path / "last.pt", build("a", 0, 500)
    path.write_bytes(old)
    for cut in range(64):
        path.write_bytes(old[:cut])
    atomic.remount()
    assert path.read_bytes() == old


@pytest.mark.parametrize("option", ["atomic_saves", "rw"])
def test_sigterm_in_mid_save_keeps_the_old_checkpoint(tmp_path, option):
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", option) as mount:
        path, old = mount.path / "last.pt", torch_file("a", 0, 9000)
        path.write_bytes(old)
        file = os.open(path, os.O_WRONLY | os.O_TRUNC)
        write_all(file, old[:20_000])
        mount.process.terminate()
        mount.process.wait()
        with contextlib.suppress(OSError):
            os.close(file)
        mount.remount()
        assert path.read_bytes() == (old if option == "atomic_saves" else old[:20_000])
        assert (mount.path / ".epochs/last.pt/latest/last.pt").read_bytes() == old


def test_a_save_that_syncs_on_its_way_makes_one_version(atomic):
    path, old, new = atomic.path / "last.pt", torch_file("a", 0, 9000), torch_file("a", 1, 9000)
    path.write_bytes(old)
    with open(path, "wb", buffering=0) as file:
        for start in range(0, len(new), 10_000):
            file.write(new[start : start + 10_000])
            os.fsync(file.fileno())
    atomic.remount()
    assert path.read_bytes() == new
    history = atomic.path / ".history/last.pt"
    assert {file.name: file.read_bytes() for file in history.iterdir()} == {
        "0.pt": old,
        "1.pt": new,
    }


@pytest.mark.parametrize("other", [b"this run has moved\n", b'{"moved": true}', pickle.dumps(1)])
def test_a_checkpoint_may_still_be_replaced_by_other_content(atomic, other):
    (atomic.path / "last.pt").write_bytes(torch_file("a", 0, 9000))
    (atomic.path / "last.pt").write_bytes(other)
    atomic.remount()
    assert (atomic.path / "last.pt").read_bytes() == other


def test_without_the_option_the_old_file_goes_to_history(mount):
    path, old, new = mount.path / "last.pt", torch_file("a", 0, 9000), torch_file("a", 1, 9000)
    path.write_bytes(old)
    kill_a_saver(path, new[:20_000])
    assert path.read_bytes() == new[:20_000]
    assert (mount.path / ".epochs/last.pt/latest/last.pt").read_bytes() == old
