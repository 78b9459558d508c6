"""What tests need from root: small disks, and file attributes."""

import contextlib
import os
import subprocess

import pytest


def as_root(*command):
    """Skips the test where the command is not allowed."""
    words = [*([] if os.geteuid() == 0 else ["sudo", "-n"]), *map(str, command)]
    try:
        subprocess.run(words, check=True, capture_output=True)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        pytest.skip(f"cannot run {command[0]} as root: {getattr(error, 'stderr', error)}")


@contextlib.contextmanager
def small_disk(folder, kind="tmpfs", size=16 << 20):
    """A new filesystem on a new folder: one in memory, or ext4 in a file beside it."""
    folder.mkdir()
    image = folder.with_suffix(".img")
    if kind != "ext4":
        as_root("mount", "-t", kind, "-o", f"size={size}", kind, folder)
    else:
        with open(image, "wb") as file:
            file.truncate(size)
        as_root("mkfs.ext4", "-q", "-m0", "-b4096", image)
        as_root("mount", "-o", "loop", image, folder)
    try:
        as_root("chown", os.getuid(), folder)
        yield folder
    finally:
        as_root("umount", "--lazy", folder)
        folder.rmdir()
        image.unlink(missing_ok=True)


@contextlib.contextmanager
def append_only(path):
    as_root("chattr", "+a", path)
    try:
        yield
    finally:
        as_root("chattr", "-a", path)
