"""A private mount namespace, for tests that need a machine unlike this one. It takes root."""

import os
import shutil
import subprocess

import pytest

from harness import EPOCHFS, PATIENCE

NOBODY = 65534
HOME = "/mnt"

# The namespace starts with copies of other tests' mounts, which would keep their daemons alive.
SET_UP = f"""
umount -alcn -t fuse.epochfs || true
mount -n --bind "$1/bin" /usr/local/bin
mount -n --bind "$1/home" {HOME}
mount -n -t tmpfs -o mode=755 tmpfs /dev
mknod -m 666 /dev/null c 1 3
mknod -m 666 /dev/urandom c 1 9
[ "$2" = none ] || mknod -m "$2" /dev/fuse c 10 229
echo ready
read -r _ || umount -alcn -t fuse.epochfs
"""

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a device node")


class Machine:
    """Has its own /dev, in which fuse has the mode `device` or is "none", and epochfs in its PATH.

    Its commands start in HOME, which is `home` from outside.
    """

    def __init__(self, folder, device="666"):
        self.home = folder / "home"
        self.home.mkdir()
        os.chown(self.home, NOBODY, NOBODY)
        (folder / "bin").mkdir()
        shutil.copy(EPOCHFS, folder / "bin/epochfs")
        unshare = ["unshare", "--mount", "--propagation", "private"]
        self._holder = subprocess.Popen(
            [*unshare, "sh", "-ec", SET_UP, "sh", folder, device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"ready\n"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate(timeout=PATIENCE)

    def run(self, script, user=0, status=0):
        """Runs a shell script that stops at its first failure, and asserts its exit status."""
        enter = ["nsenter", "--mount", f"--target={self._holder.pid}"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        done = subprocess.run(
            [*enter, *become, "sh", "-ec", f"cd {HOME}\n{script}"],
            env={"PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done
