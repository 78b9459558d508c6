"""Runs the program under test and its mounts. It needs only the standard library."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EPOCHFS = os.path.abspath(os.environ.get("EPOCHFS", ROOT / ".build/dev/epochfs"))

# Seconds to wait for anything that should take a moment, even under a sanitizer on a busy machine.
PATIENCE = 120

# A process that waits for a stuck daemon cannot be interrupted, so another process ends the daemon.
# It does that when its time runs out, or when the test process dies and so closes the pipe.
WATCHDOG = 'read -r -t "$1" || { kill -KILL "$2"; fusermount3 -uzq "$3"; }'

# libfuse prints this by itself when an unmount overtakes a request, as any unmount may.
OVERTAKEN = b"fuse: reading device: Software caused connection abort\n"


def epochfs(*args, status=0, input=None, **kw):
    """Runs the program and asserts its exit status, unless that is None. Output is bytes."""
    kw = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": PATIENCE, **kw}
    if input is None:
        kw.setdefault("stdin", subprocess.DEVNULL)
    words = [arg if isinstance(arg, (bytes, os.PathLike)) else str(arg) for arg in args]
    done = subprocess.run([EPOCHFS, *words], input=input, check=False, **kw)
    assert status in (None, done.returncode), (
        f"epochfs {words} exited with {done.returncode}, not {status}: {done.stderr!r}"
    )
    return done


def wait_until(condition, what, seconds=PATIENCE):
    """Polls `condition` until it gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.003)
    return result


def mount_points():
    """Every FUSE mount point, live or stale, found without touching any."""
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, folder, kind, *_ = line.split(b" ")
        if kind.startswith(b"fuse"):
            folder = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), folder)
            yield Path(os.fsdecode(folder))


def is_mounted(folder):
    folder = Path(folder)
    return folder.parent.resolve() / folder.name in mount_points()


def detach(folder):
    """Removes a mount, whether it is live, busy or stale."""
    subprocess.run(["fusermount3", "-uzq", folder], check=False, timeout=PATIENCE)


class Mount:
    """`epochfs mount -f` of an archive's path or URL, or of a list of them, as a context manager.

    `options` are what follows -o, such as "ro" or "delta=0"; words that start with "-" are passed
    as they are. Whatever the daemon prints must be taken with take_log() before the context ends.
    A daemon is killed after `lifetime` seconds.
    """

    def __init__(self, archive, folder, *options, lifetime=300, env=None):
        is_url = isinstance(archive, str) and "://" in archive
        self.archive = archive if is_url or isinstance(archive, (list, tuple)) else Path(archive)
        self.path = Path(folder).absolute()
        self.options = options
        self.process = None
        self._lifetime = lifetime
        self._env = env
        self._watchdog = None
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._taken = 0

    def __enter__(self):
        return self if self.process else self.start()

    def __exit__(self, kind, error, traceback):
        try:
            if self.process and kind is None:
                self.stop()
        finally:
            self.kill()
            log = self.take_log()
            if kind is not None and log:
                print(f"The daemon of {self.path} said:\n{log}")
        assert kind is not None or not log, f"the daemon of {self.path} said:\n{log}"

    @property
    def pid(self):
        return self.process.pid

    def io_count(self, name):
        """A counter of the daemon's, such as "rchar" (bytes read) or "wchar" (bytes written)."""
        lines = Path(f"/proc/{self.pid}/io").read_text().splitlines()
        return int(dict(line.split(": ") for line in lines)[name])

    def start(self, *options):
        """Mounts, with the options given here or else with the constructor's."""
        assert self.process is None, "already started"
        archives = [self.archive] if isinstance(self.archive, (Path, str)) else self.archive
        command = [EPOCHFS, "mount", "-f"]
        for option in options or self.options:
            bare = not option.startswith("-") and command[-1] != "-o"
            command += ["-o", option] if bare else [option]
        self.process = subprocess.Popen(
            [*command, *archives, self.path],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=self._env,
        )
        self._watchdog = subprocess.Popen(
            ["bash", "-c", WATCHDOG, "watchdog", str(self._lifetime), str(self.pid), self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            wait_until(lambda: self.process.poll() is not None or is_mounted(self.path), "a mount")
            assert self.process.poll() is None, f"the mount failed: {self.take_log()}"
            os.statvfs(self.path)  # This returns once the daemon answers requests.
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        """Unmounts as a user would, and asserts that the daemon ends well."""
        try:
            if self.process.poll() is None:
                epochfs("unmount", self.path, env=self._env)
            status = self.process.wait(PATIENCE)
            assert status == 0, f"the daemon exited with {status}: {self.take_log()}"
        finally:
            self.kill()

    def remount(self, *options):
        self.stop()
        return self.start(*options)

    def kill(self):
        """Sends SIGKILL, if the daemon still runs, and clears the stale mount."""
        if self.process is None:
            return
        self.process.kill()
        self._watchdog.communicate(b"\n")
        self.process.wait(PATIENCE)
        self.process = None
        if is_mounted(self.path):
            detach(self.path)

    def take_log(self):
        """What the daemon has printed since the last call, as text."""
        size = os.fstat(self._log.fileno()).st_size
        text = os.pread(self._log.fileno(), size - self._taken, self._taken)
        self._taken += len(text)
        return text.replace(OVERTAKEN, b"").decode(errors="backslashreplace")
