"""Programs, mounts, clocks and caches: what every section needs from the machine."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

MIB = 1 << 20
PATIENCE = 300  # Seconds that a mount may take to come or go.
IDLE_LOOKS, IDLE_PAUSE = 5, 0.01  # A daemon is idle once so many looks in a row find it so.

T = TypeVar("T")
Word = str | Path


class BenchError(Exception):
    """A section cannot go on, or what it measured gave wrong data."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def require(condition: bool, failure: str) -> None:
    if not condition:
        raise BenchError(failure)


def run(*command: Word, **options: Any) -> str:
    """Returns what the command printed."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options
    )
    line = shlex.join(map(str, command))
    require(done.returncode == 0, f"{line} exited with {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def timed(function: Callable[..., T], *arguments: Any) -> tuple[float, T]:
    """The seconds taken, and the result, so that freeing it is not counted."""
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def in_turn(items: Sequence[T], turn: int) -> list[T]:
    """Rotates the contestants, so that none always goes first."""
    first = turn % len(items)
    return [*items[first:], *items[:first]]


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def evict(path: Path) -> None:
    """Drops a file, or all files in a folder, from the page cache. It needs no root."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as stream:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_size(path: Path) -> int:
    """The length of a file, or of all files in a folder."""
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


@dataclass
class Mounted:
    path: Path
    pid: int

    def _figure(self, file: str, name: str) -> int:
        lines = Path(f"/proc/{self.pid}/{file}").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))

    def peak_memory(self) -> int:
        return self._figure("status", "VmHWM") * 1024

    def bytes_read(self) -> int:
        """Since it started: what the daemon read, or what the disk did for it if that is more."""
        time.sleep(0.5)  # Prefetching counts too.
        return max(self._figure("io", "rchar"), self._figure("io", "read_bytes"))

    def _wait_until_idle(self) -> None:
        """Until no thread runs or waits for the disk, and nothing more is read or written."""
        process, deadline = Path(f"/proc/{self.pid}"), time.monotonic() + PATIENCE
        looks, counts = 0, ""
        while looks < IDLE_LOOKS:
            require(time.monotonic() < deadline, f"the daemon of {self.path} does not come to rest")
            time.sleep(IDLE_PAUSE)
            before, counts, states = counts, (process / "io").read_text(), set()
            for thread in (process / "task").iterdir():
                with suppress(FileNotFoundError, ProcessLookupError):  # Threads come and go.
                    states.add((thread / "stat").read_text().rpartition(")")[2].split()[0])
            looks = looks + 1 if counts == before and states == {"S"} else 0

    @contextmanager
    def stopped(self) -> Iterator[None]:
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Within stopped(): lets the daemon run, and first finish what has come due."""
        os.kill(self.pid, signal.SIGCONT)
        self._wait_until_idle()
        yield
        os.kill(self.pid, signal.SIGSTOP)


@contextmanager
def serving(folder: Path, *command: Word, **options: Any) -> Iterator[Mounted]:
    """Runs a FUSE daemon that stays in the foreground and mounts on `folder`."""
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        daemon = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            **options,
        )

        def check(condition: bool, what: str) -> None:
            log.seek(0)
            require(condition, f"{command[0]} {what}: {log.read().strip()}")

        try:
            deadline = time.monotonic() + PATIENCE
            while not folder.is_mount() and daemon.poll() is None and time.monotonic() < deadline:
                time.sleep(0.002)
            check(folder.is_mount(), "did not mount")
            yield Mounted(folder, daemon.pid)
            run("fusermount3", "-u", folder)
            check(daemon.wait(PATIENCE) == 0, "ended badly")
        except BaseException:
            daemon.kill()
            subprocess.run(["fusermount3", "-uzq", folder], check=False)
            daemon.wait()
            raise


@dataclass
class Bench:
    cores: ClassVar[int] = len(os.sched_getaffinity(0))

    program: Path
    cache: Path  # Inputs and peers, kept between runs.
    work: Path  # Empty when a section starts.

    @contextmanager
    def mount(self, archive: Path, options: str = "") -> Iterator[Mounted]:
        folder = archive.with_suffix(".mount")
        flags = ["-o", options] if options else []
        with serving(folder, self.program, "mount", "-f", *flags, archive, folder) as mounted:
            yield mounted

    @contextmanager
    def cold_mount(self, archive: Path, options: str = "") -> Iterator[Mounted]:
        evict(archive)
        with self.mount(archive, options) as mounted:
            yield mounted
