"""A full disk fails a write(), harms nothing, and is forgotten once there is room.

EPOCHFS_FULL_DISKS sets how many are filled, and EPOCHFS_DISK_KINDS their filesystems.
"""

import errno
import itertools
import os
import random

import pytest

from harness import Mount
from privileged import small_disk
from workload import opened, safetensors_file, torch_file, write_all

DISKS = int(os.environ.get("EPOCHFS_FULL_DISKS", "4"))
KINDS = os.environ.get("EPOCHFS_DISK_KINDS", "tmpfs").split()
MIB = 1 << 20


def save(path, data, presized=False):
    """Whether every write() succeeded. As safetensors does, it ignores what close() says."""
    file = os.open(path, os.O_CREAT | os.O_TRUNC | (os.O_RDWR if presized else os.O_WRONLY))
    try:
        if presized:
            os.ftruncate(file, len(data))
        write_all(file, data)
    except OSError as error:
        assert error.errno == errno.ENOSPC
        return False
    finally:
        try:
            os.close(file)
        except OSError as error:
            assert error.errno == errno.ENOSPC
    return True


def take_the_rest(path):
    with opened(path, os.O_WRONLY | os.O_APPEND) as file, pytest.raises(OSError) as refusal:
        while True:
            os.write(file, bytes(4096))
    assert refusal.value.errno == errno.ENOSPC


def fill_and_recover(mount, ballast, seed):
    root, kept, sizes = mount.path, {}, random.Random(seed)
    overwrites, presized = seed & 1, seed & 2
    build = safetensors_file if presized else torch_file

    def check():
        for name, data in kept.items():
            with open(root / name, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                assert file.read() == data, name

    for name in ["first.pt", "last.pt", "doomed.pt"]:
        kept[name] = build(name, 0, 50_000)
        assert save(root / name, kept[name], presized)
    for count in itertools.count():
        name = "last.pt" if overwrites else f"step{count}.pt"
        data = build(f"{seed}/{count}", 0, sizes.randrange(1000, 600_000))
        if not save(root / name, data, presized):
            break
        kept[name] = data
    assert "make room" in mount.take_log()

    take_the_rest(ballast)
    (root / "doomed.pt").unlink()
    del kept["doomed.pt"]
    mount.remount()
    check()
    assert set(os.listdir(root)) - {name} == set(kept) - {name}
    if not overwrites:
        (root / name).unlink(missing_ok=True)
    assert not save(root / "last.pt", build("larger", 0, 700_000), presized)

    ballast.unlink()
    kept[name] = data
    assert save(root / name, data, presized)
    mount.remount()
    check()
    mount.stop()
    mount.take_log()


@pytest.mark.parametrize("kind", KINDS)
def test_a_full_disk_fails_a_write_and_loses_nothing(tmp_path, kind):
    for seed in range(DISKS):
        with small_disk(tmp_path / "disk", kind, 24 * MIB) as disk:
            (disk / "ballast").write_bytes(bytes(10 * MIB))
            with Mount(disk / "run.epochs", tmp_path / "mnt") as mount:
                fill_and_recover(mount, disk / "ballast", seed)
    print(f"{DISKS} full {kind} disks, each reported by write(), no file lost")
