"""Machines that write to one archive in a bucket, and what tests do to their requests."""

from __future__ import annotations

import os
import pickle
import random
import shutil
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from harness import EPOCHFS, PATIENCE, Mount, epochfs, wait_until

KIB, MIB = 1 << 10, 1 << 20
KEY = "run.epochs"
EVERY_REQUEST = bool(os.environ.get("EPOCHFS_EVERY_REQUEST"))


def state(step, size):
    """A checkpoint of about `size` bytes, which neither compresses nor resembles another."""
    return pickle.dumps({"step": step, "weights": random.Random(step).randbytes(size)}, 4)


def save(path, data, sync=False):
    """Writes in pieces, as torch.save does."""
    with open(path, "wb", buffering=0) as file:
        for at in range(0, len(data), MIB):
            piece = data[at : at + MIB]
            while piece:
                piece = piece[file.write(piece) :]
        if sync:
            os.fsync(file.fileno())


def sync(folder):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def differing(found, wanted):
    """The names of the wanted files that are missing or wrong. Their bytes are too long to show."""
    return [name for name in wanted if found.get(name) != wanted[name]]


def is_head_put(request):
    return request.method == "PUT" and request.path.endswith(f"/{KEY}")


def refuse_all(request):
    request.answer(503, "ServiceUnavailable")


class Machine:
    """A disk and an environment. `variables` are added to that, and None removes one."""

    def __init__(self, store, home, url, endpoint=None, **variables):
        self.home, self.url = Path(home), url
        merged = store.env(home, endpoint) | variables
        self.env = {name: value for name, value in merged.items() if value is not None}
        self.folder = self.home / "mnt"
        self.folder.mkdir(exist_ok=True)

    def run(self, *words, **options):
        return epochfs(*words, env=self.env, **options)

    def mount(self, *options):
        return Mount(self.url, self.folder, *options, env=self.env)

    def refused_mount(self):
        """What a mount says that must fail."""
        return self.run("mount", "-f", self.url, self.folder, status=1).stderr.decode()

    def write(self, files, *options):
        with self.mount(*options) as mount:
            for name, data in files.items():
                (mount.path / name).parent.mkdir(parents=True, exist_ok=True)
                save(mount.path / name, data)

    def read(self, url=None):
        """The files at the top of the archive."""
        copy = self.home / "copy"
        self.run("get", "--files", url or self.url, "/", copy)
        found = files_in(copy)
        shutil.rmtree(copy)
        return found

    def wipe(self, *names):
        for name in names or ("state", "cache"):
            shutil.rmtree(self.home / name, ignore_errors=True)

    @property
    def spool(self):
        (folder,) = self.home.glob("state/epochfs/*/spool")
        return folder

    def spooled(self):
        """The files of the spool's segments, in order."""
        return sorted(self.spool.glob("0" * 6 + "*"))


class Killer:
    """A proxy's hook that kills a process at a request, `before` the store sees it or after it has
    acted. Requests that come later, which the process had already sent, do not arrive."""

    def __init__(self, number, before):
        self.number, self.before = number, before
        self.fired = False
        self._seen, self._lock = 0, threading.Lock()
        self._victim = None

    def aim(self, victim):
        """`victim` gives the Popen, or None if that has ended."""
        self._victim = victim

    def __call__(self, request):
        with self._lock:
            self._seen += 1
            seen = self._seen
        if seen == self.number and not self.before:
            request.body()
            request.after(self._fire)
            request.lose_answer()
        elif seen >= self.number:
            if seen == self.number:
                self._fire(request)
            request.reset()

    def _fire(self, _):
        self.fired = True
        if process := self._victim():
            process.kill()

    def run(self, machine, *words):
        """Runs a command, which must succeed unless it is killed."""
        started = []
        self.aim(lambda: wait_until(lambda: started, "the command to start")[0])
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        with subprocess.Popen([EPOCHFS, *words], env=machine.env, **options) as process:
            started.append(process)
            try:
                assert process.wait(PATIENCE) == 0 or self.fired
            finally:
                process.kill()


@contextmanager
def hooked(proxy, hook):
    """Sets a proxy's hook for a while. After that, no request that it saw is still under way."""
    proxy.hook = hook
    try:
        yield hook
        proxy.take()
    finally:
        proxy.hook = None
