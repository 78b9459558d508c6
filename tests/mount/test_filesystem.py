"""A mount behaves as an ordinary filesystem, and a remount changes nothing."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import random
import stat
import subprocess

import pytest

from folders import (
    EXCHANGE,
    NOREPLACE,
    WHITEOUT,
    assert_survives_remount,
    copy_range,
    rename,
    snapshot,
)
from harness import epochfs
from workload import opened

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


@contextlib.contextmanager
def fails_with(code):
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] == errno.errorcode[code]


def test_folders_nest_and_go_only_when_empty(mount):
    (mount.path / "a/b/c").mkdir(parents=True)
    (mount.path / "a/d").mkdir()
    (mount.path / "a/file").touch()
    with fails_with(errno.ENOTEMPTY):
        (mount.path / "a/b").rmdir()
    (mount.path / "a/b/c").rmdir()
    assert_survives_remount(mount)
    assert sorted(snapshot(mount.path)) == ["a", "a/b", "a/d", "a/file"]
    # As on Btrfs: 1 tells find and the like not to infer the number of folders inside.
    assert (mount.path / "a").stat().st_nlink == 1


def test_a_listing_stays_whole_while_its_files_are_deleted(mount):
    names = {f"{number:0100}" for number in range(1500)}
    for name in names:
        (mount.path / name).touch()
    mount.remount()
    seen = []
    for entry in os.scandir(mount.path):
        seen.append(entry.name)
        os.unlink(entry)
    assert sorted(seen) == sorted(names)
    mount.remount()
    assert os.listdir(mount.path) == []


def test_names_are_any_bytes_up_to_255(mount):
    names = [b"x" * 255, b"\xff\xfe", b"line\nbreak", b" ", b"-", b"%41", "эпоха.pt".encode()]
    for name in names:
        (mount.path / os.fsdecode(name)).write_bytes(name)
    with fails_with(errno.ENAMETOOLONG):
        (mount.path / ("x" * 256)).touch()
    mount.remount()
    assert {os.fsencode(p.name): p.read_bytes() for p in mount.path.iterdir()} == {
        name: name for name in names
    }


def test_rename_replaces_and_moves_folders(mount):
    root = mount.path
    for folder in ("old/inner", "empty", "full/inner"):
        (root / folder).mkdir(parents=True)
    (root / "old/inner/a").write_text("first")
    (root / "b").write_text("second")
    (root / "b").rename(root / "old/inner/a")
    with fails_with(errno.ENOTEMPTY):
        (root / "old").rename(root / "full")
    with fails_with(errno.EINVAL):
        (root / "old").rename(root / "old/inner/self")
    (root / "old").rename(root / "empty")
    assert_survives_remount(mount)
    assert sorted(os.listdir(root)) == ["empty", "full"]
    assert (root / "empty/inner/a").read_text() == "second"


def test_rename_honours_its_flags(mount):
    file, folder, free = (mount.path / name for name in ("file", "folder", "free"))
    file.write_text("text")
    (folder / "inner").mkdir(parents=True)
    with fails_with(errno.EEXIST):
        rename(file, folder / "inner", NOREPLACE)
    with fails_with(errno.ENOENT):
        rename(file, free, EXCHANGE)
    with pytest.raises(OSError, match=r"Invalid argument|not permitted"):
        rename(file, free, WHITEOUT)
    rename(file, folder, EXCHANGE)
    rename(folder, free, NOREPLACE)
    assert_survives_remount(mount)
    assert sorted(snapshot(mount.path)) == ["file", "file/inner", "free"]
    assert free.read_text() == "text"


def test_hard_links_share_one_file(mount):
    first, second, third = (mount.path / name for name in "abc")
    first.write_text("one")
    os.link(first, second)
    os.link(first, third)
    first.unlink()
    assert_survives_remount(mount)
    second.write_text("two")
    assert_survives_remount(mount)
    assert third.read_text() == "two"
    assert third.stat().st_nlink == 2
    assert third.samefile(second)


NAME_CHANGES = {
    "link": lambda name, other: os.link(name, name.with_name("third")),
    "unlink": lambda name, other: name.unlink(),
    "rename": lambda name, other: name.rename(other),
    "rename over": lambda name, other: other.rename(name),
    "exchange": lambda name, other: rename(name, other, EXCHANGE),
    "exchange with": lambda name, other: rename(other, name, EXCHANGE),
}


@pytest.mark.parametrize("change", NAME_CHANGES)
def test_a_change_to_one_name_moves_the_ctime_under_the_other(mount, change):
    name, twin, other = (mount.path / name for name in ("name", "twin", "other"))
    name.write_bytes(noise(100))
    other.write_text("other")
    os.link(name, twin)
    mount.remount()
    before = twin.stat()
    NAME_CHANGES[change](name, other)
    after = twin.stat()
    assert after.st_ctime_ns > before.st_ctime_ns
    mount.remount()
    assert twin.stat().st_ctime_ns == after.st_ctime_ns
    assert twin.stat().st_mtime_ns == before.st_mtime_ns
    assert twin.read_bytes() == noise(100)


def test_symbolic_links_keep_their_text(mount):
    (mount.path / "file").write_text("text")
    targets = {"near": "file", "dangling": "../no/such", "long": "x/" * 2047}
    for name, target in targets.items():
        os.symlink(target, mount.path / name)
    assert_survives_remount(mount)
    assert {name: os.readlink(mount.path / name) for name in targets} == targets
    assert (mount.path / "near").read_text() == "text"


def test_fifos_are_kept(mount):
    os.mkfifo(mount.path / "pipe", 0o600)
    assert_survives_remount(mount)
    assert (mount.path / "pipe").lstat().st_mode == stat.S_IFIFO | 0o600


@pytest.mark.parametrize("make", [lambda path: path.touch(), os.mkdir], ids=["file", "folder"])
def test_modes_owners_and_times_are_kept(mount, make):
    path = mount.path / "x"
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    times = (-86_400_000_000_123, 4_102_444_800_987_654_321)
    make(path)
    os.chown(path, *owner)
    path.chmod(0o1751)
    os.utime(path, ns=times)
    changed = path.stat().st_ctime_ns
    mount.remount()
    status = path.stat()
    assert stat.S_IMODE(status.st_mode) == 0o1751
    assert (status.st_uid, status.st_gid) == owner
    assert (status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns) == (*times, changed)


def test_times_set_on_an_open_file_outlast_its_close(mount):
    with opened(mount.path / "x", os.O_WRONLY | os.O_CREAT) as file:
        os.write(file, noise(100_000))
        os.utime(file, ns=(1, 2))
    subprocess.run(["touch", "-a", "-d", "@7", mount.path / "x"], check=True)
    mount.remount()
    status = (mount.path / "x").stat()
    assert (status.st_atime_ns, status.st_mtime_ns) == (7 * 10**9, 2)


def test_changes_move_the_mtime_of_files_and_folders(mount):
    folder, file = mount.path / "d", mount.path / "d/x"
    folder.mkdir()
    for path, change in [
        (folder, file.touch),
        (file, lambda: file.write_text("text")),
        (file, lambda: os.truncate(file, 2)),
        (folder, lambda: file.rename(folder / "y")),
        (folder, (folder / "y").unlink),
    ]:
        os.utime(path, ns=(0, 0))
        change()
        assert_survives_remount(mount)
        assert path.stat().st_mtime > 1e9


def test_a_folder_passes_on_its_group_when_setgid(mount):
    group = 4321 if os.geteuid() == 0 else os.getegid()
    folder = mount.path / "shared"
    folder.mkdir()
    os.chown(folder, -1, group)
    folder.chmod(0o2775)
    (folder / "inner").mkdir()
    (folder / "inner/file").touch()
    assert_survives_remount(mount)
    assert (folder / "inner/file").stat().st_gid == group


def test_writes_land_at_any_offset(mount):
    chance, expected = random.Random(1), bytearray(5 * MIB)
    for _ in range(3):
        with opened(mount.path / "x", os.O_RDWR | os.O_CREAT) as file:
            os.ftruncate(file, len(expected))
            for _ in range(100):
                data = chance.randbytes(chance.choice([1, 100, 4096, 70_000, MIB + 1]))
                offset = chance.randrange(len(expected) - len(data))
                os.pwrite(file, data, offset)
                expected[offset : offset + len(data)] = data
        mount.remount()
        assert (mount.path / "x").read_bytes() == expected


def test_holes_cost_nothing_and_can_be_found(mount):
    far = 1 << 40
    with opened(mount.path / "x", os.O_WRONLY | os.O_CREAT) as file:
        os.pwrite(file, b"head", 0)
        os.pwrite(file, b"tail", far)
    mount.remount()
    with opened(mount.path / "x", os.O_RDONLY) as file:
        assert os.pread(file, 8, 0) == b"head\0\0\0\0"
        assert os.pread(file, 99, far - 4) == b"\0\0\0\0tail"
        hole = os.lseek(file, 0, os.SEEK_HOLE)
        assert 4 <= hole <= MIB
        assert far - MIB <= os.lseek(file, hole, os.SEEK_DATA) <= far
        with fails_with(errno.ENXIO):
            os.lseek(file, far + 4, os.SEEK_DATA)
        assert os.fstat(file).st_blocks * 512 <= 2 * MIB
    assert mount.archive.stat().st_size < MIB


def test_truncation_cuts_and_extends_with_zeros(mount):
    path, data = mount.path / "x", noise(3 * MIB)
    path.write_bytes(data)
    for size in (2 * MIB + 1, 4 * MIB, MIB, 5, 70_000, 0):
        os.truncate(path, size)
        data = data[:size].ljust(size, b"\0")
        assert path.read_bytes() == data
        mount.remount()
        assert path.read_bytes() == data


def test_appends_from_two_handles_go_to_the_end(mount):
    path = mount.path / "log"
    path.write_bytes(b"start ")
    with open(path, "ab", buffering=0) as first, open(path, "a+b", buffering=0) as second:
        for _ in range(50):
            first.write(b"a")
            second.seek(0)
            second.write(b"bb")
    mount.remount()
    assert path.read_bytes() == b"start " + b"abb" * 50


def test_a_reader_sees_what_another_handle_writes(mount):
    path = mount.path / "x"
    path.write_bytes(b"old" * 5000)
    with opened(path, os.O_RDONLY) as reader, opened(path, os.O_WRONLY) as writer:
        assert os.pread(reader, 6, 0) == b"oldold"
        os.pwrite(writer, b"new", 0)
        os.pwrite(writer, b"end", 15000)
        assert os.pread(reader, 6, 0) == b"newold"
        assert os.pread(reader, 9, 14997) == b"oldend"
    assert_survives_remount(mount)


def is_cached(file):
    """Whether the kernel has the first page of an open file."""
    resident = ctypes.c_ubyte()
    with mmap.mmap(file, 1, mmap.MAP_PRIVATE) as view:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(view)))
        assert ctypes.CDLL(None).mincore(address, ctypes.c_size_t(1), ctypes.byref(resident)) == 0
    return bool(resident.value & 1)


def test_a_write_beside_a_reader_leaves_no_cached_page(mount):
    """The reader could have filled that page before the write arrived, and would then see zeros."""
    path = mount.path / "events.log"
    path.write_bytes(b"first\n")
    mount.remount()
    with opened(path, os.O_RDONLY) as reader, opened(path, os.O_WRONLY | os.O_APPEND) as writer:
        assert os.pread(reader, 99, 0) == b"first\n"
        assert is_cached(reader)
        os.write(writer, b"second\n")
        assert not is_cached(reader)
        assert os.pread(reader, 99, 0) == b"first\nsecond\n"


@pytest.mark.parametrize("flags", [mmap.MAP_PRIVATE, mmap.MAP_SHARED], ids=["private", "shared"])
def test_only_a_shared_mapping_changes_the_file(mount, flags):
    path, data = mount.path / "x", noise(2 * MIB + 10)
    changed = data[: MIB - 2] + b"edit" + data[MIB + 2 : -1] + b"!"
    path.write_bytes(data)
    with opened(path, os.O_RDWR) as file, mmap.mmap(file, 0, flags) as view:
        view[-1:] = b"!"
        view[MIB - 2 : MIB + 2] = b"edit"
        assert view[:] == changed
    mount.remount()
    assert path.read_bytes() == (changed if flags == mmap.MAP_SHARED else data)


@pytest.mark.parametrize("how", ["unlink", "replace"])
def test_an_open_file_outlives_its_name(mount, how):
    path, data = mount.path / "x", noise(2 * MIB)
    path.write_bytes(data)
    (mount.path / "other").write_text("other")
    with opened(path, os.O_RDWR) as file:
        if how == "unlink":
            path.unlink()
        (mount.path / "other").rename(path)
        os.pwrite(file, b"more", len(data))
        os.fsync(file)
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file, 3 * MIB, 0) == data + b"more"
        assert os.fstat(file).st_nlink == 0
    mount.remount()
    assert os.listdir(mount.path) == ["x"]
    assert path.read_text() == "other"


def test_fsync_keeps_a_file_that_is_still_open(mount):
    (mount.path / "d").mkdir()
    file = os.open(mount.path / "d/x", os.O_WRONLY | os.O_CREAT)
    os.write(file, noise(MIB + 1))
    os.fsync(file)
    with opened(mount.path / "d", os.O_RDONLY | os.O_DIRECTORY) as folder:
        os.fsync(folder)
    mount.kill()
    with contextlib.suppress(OSError):
        os.close(file)
    mount.start()
    assert (mount.path / "d/x").read_bytes() == noise(MIB + 1)


def test_statfs_describes_the_disk_beneath(mount):
    disk, before = os.statvfs(mount.archive), os.statvfs(mount.path)
    size = disk.f_blocks * disk.f_frsize
    assert before.f_blocks * before.f_frsize == pytest.approx(size, abs=MIB)
    available = before.f_bavail * before.f_frsize
    assert available == pytest.approx(disk.f_bavail * disk.f_frsize, abs=size / 20)
    assert before.f_namemax == 255
    for name in "abc":
        (mount.path / name).touch()
    mount.remount()
    after = os.statvfs(mount.path)
    assert (after.f_files - after.f_ffree) - (before.f_files - before.f_ffree) == 3


def test_copy_file_range_shares_chunks(bare_mount):
    mount = bare_mount
    data = noise(8 * MIB)
    (mount.path / "x").write_bytes(data)
    mount.remount()
    before = mount.archive.stat().st_size
    with open(mount.path / "x", "rb") as source, open(mount.path / "y", "wb") as copy:
        assert copy_range(source.fileno(), copy.fileno(), 9 * MIB, 7, 3) == len(data) - 7
    (mount.path / "x").unlink()
    mount.remount()
    assert (mount.path / "y").read_bytes() == bytes(3) + data[7:]
    assert mount.archive.stat().st_size - before < 20_000


def test_locks_exclude_each_other(mount):
    with open(mount.path / "x", "wb") as first, open(mount.path / "x", "rb") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        with fails_with(errno.EWOULDBLOCK):
            fcntl.flock(second, fcntl.LOCK_SH | fcntl.LOCK_NB)


def test_a_read_only_mount_changes_nothing(mount):
    (mount.path / "x").write_text("text")
    mount.stop()
    before = mount.archive.read_bytes()
    mount.start("ro")
    for change in ((mount.path / "y").touch, (mount.path / "x").unlink):
        with fails_with(errno.EROFS):
            change()
    assert (mount.path / "x").read_text() == "text"
    mount.stop()
    assert mount.archive.read_bytes() == before


def test_the_archive_only_grows(mount):
    earlier = b""
    for seed in range(3):
        (mount.path / "x").write_bytes(noise(100_000, seed))
        mount.remount()
        assert mount.archive.read_bytes().startswith(earlier)
        earlier = mount.archive.read_bytes()
    assert epochfs("cat", mount.archive, "x").stdout == noise(100_000, 2)
