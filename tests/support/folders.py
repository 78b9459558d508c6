"""Comparing folders, and the calls on them that Python lacks."""

import ctypes
import hashlib
import os
import stat
from pathlib import Path

NOREPLACE, EXCHANGE, WHITEOUT = 1, 2, 4
AT_FDCWD = -100

libc = ctypes.CDLL(None, use_errno=True)


def rename(old, new, flags):
    if libc.renameat2(AT_FDCWD, os.fsencode(old), AT_FDCWD, os.fsencode(new), flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), old)


def copy_range(source, target, size, source_offset, target_offset):
    """Calls copy_file_range() until `size` bytes are copied or the source ends."""
    offsets = [ctypes.byref(ctypes.c_int64(at)) for at in (source_offset, target_offset)]
    done = 0
    while count := libc.copy_file_range(
        source, offsets[0], target, offsets[1], ctypes.c_size_t(size - done), 0
    ):
        if count < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        done += count
    return done


def snapshot(root, times=False):
    """Describes every name under `root`: mode, owner, content, hard links and perhaps mtime."""
    found, first_names = {}, {}

    def visit(folder):
        for path in sorted(folder.iterdir()):
            name, status = str(path.relative_to(root)), path.lstat()
            entry = found[name] = {"mode": oct(status.st_mode)}
            entry["owner"] = (status.st_uid, status.st_gid)
            if times:
                entry["mtime"] = status.st_mtime_ns
            if stat.S_ISDIR(status.st_mode):
                visit(path)
                continue
            entry["size"] = status.st_size
            entry["links"] = (status.st_nlink, first_names.setdefault(status.st_ino, name))
            if stat.S_ISLNK(status.st_mode):
                entry["target"] = os.readlink(path)
            elif stat.S_ISREG(status.st_mode):
                entry["content"] = hashlib.sha1(path.read_bytes()).hexdigest()

    visit(Path(root))
    return found


def assert_survives_remount(mount):
    """Asserts that a remount changes nothing, times included."""
    before = snapshot(mount.path, times=True)
    mount.remount()
    assert snapshot(mount.path, times=True) == before
