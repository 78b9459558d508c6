"""The programs that a user could pick instead: installing them, filling them, mounting them."""

import math
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .inputs import cached
from .system import Bench, BenchError, Word, evict, require, run, serving

SETUP = Path(__file__).parent.parent / "setup.sh"
ZIPNN, RATARMOUNT = "zipnn==0.5.4", "ratarmount==1.3.0"
RELEASE = "1.0.0"
TIME_LIMIT = 10  # Seconds. archivemount unpacks from the start for every read, and takes minutes.


def install_debian(*packages: str) -> None:
    command = ["bash", "-c", '. "$0" && install_packages "$@"', str(SETUP), *packages]
    require(subprocess.call(command) == 0, f"could not install {', '.join(packages)}")


def release(bench: Bench) -> Bench:
    """The same bench with the program of release 1.0.0, which is built from the git history."""
    folder = run("bash", "-c", '. "$0" && build_release && echo "$RELEASE"', SETUP)
    return replace(bench, program=Path(folder.strip()) / "epochfs")


def install_python(bench: Bench, requirement: str, *flags: str) -> dict[str, str]:
    """Installs into a folder of its own, and returns the environment that finds it."""

    def make(folder: Path) -> None:
        run(sys.executable, "-m", "pip", "install", "--target", folder, *flags, requirement)

    folder = cached(bench, requirement.replace("==", "-"), make)
    return {**os.environ, "PYTHONPATH": f"{folder}:{SETUP.parent}"}


def install_newest(bench: Bench, package: str, program: str) -> Word:
    """Prefers conda-forge's build, which is newer and faster than Debian's."""
    conda = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if not conda:
        install_debian(package)
        return program
    prefix = bench.cache / package
    if not (prefix / "bin" / program).exists():
        run(
            conda, "create", "-y", "-p", prefix, "--override-channels", "-c", "conda-forge", package
        )
    return prefix / "bin" / program


def version(*command: Word) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    # The line must be the program's own: libfuse prints its version too.
    program = Path(command[0]).name.removesuffix("_ll")
    found = re.search(rf"^{program}\D*(\d+(\.\d+)+)", done.stdout + done.stderr, re.MULTILINE)
    return found[1] if found else "(unknown version)"


def run_zipnn(bench: Bench, *arguments: Word) -> str:
    """Runs zipnn_job.py. Memory is kept between calls, or ZipNN would be timed on page faults."""
    environment = install_python(bench, ZIPNN, "--no-deps")
    environment.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(1 << 33))
    environment.update(MALLOC_ARENA_MAX="1")
    return run(sys.executable, "-m", "benchmarks.zipnn_job", *arguments, env=environment)


def borg_store(bench: Bench, files: list[Path]) -> tuple[Path, dict[str, str]]:
    """Returns the repository, and the environment that keeps borg's own files beside it."""
    install_debian("borgbackup", "python3-pyfuse3")
    store, environment = bench.work / "borg", {"BORG_BASE_DIR": str(bench.work / "borg-home")}
    environment["PATH"] = os.environ["PATH"]
    run("borg", "init", "--encryption", "none", store, env=environment)
    create = ["borg", "create", "--compression", "zstd", f"{store}::run"]
    run(*create, *(file.name for file in files), cwd=files[0].parent, env=environment)
    return store, environment


@dataclass
class Mounter:
    name: str
    store: Path
    folder: Path
    command: list[Word]  # All but the folder.
    environment: dict[str, str] | None = None
    inside: str = "."  # Where the files appear.

    def cold_time(self, measure: Callable[[Path], float]) -> float:
        """What `measure` gives for the folder of files, or infinity if it had to be cut off."""
        evict(self.store)
        start = math.inf
        try:
            with serving(self.folder, *self.command, self.folder, env=self.environment) as mount:
                os.listdir(self.folder / self.inside)  # Some read their index only now.
                cut_off = threading.Timer(TIME_LIMIT, os.kill, (mount.pid, signal.SIGKILL))
                start = time.monotonic()
                cut_off.start()
                try:
                    return measure(self.folder / self.inside)
                finally:
                    cut_off.cancel()
        except (BenchError, OSError, RuntimeError):
            if time.monotonic() - start < TIME_LIMIT:
                raise
            return math.inf


def mounters(bench: Bench, files: list[Path]) -> Iterator[Mounter]:
    """Each slower peer in turn, with a compressed store of `files`, which share a folder."""
    install_debian("archivemount", "fuse-zip", "zip")
    source, names, folder = files[0].parent, [file.name for file in files], bench.work / "peer"

    store = bench.work / "run.tar.gz"
    run("tar", "-czf", store, *names, cwd=source)
    name = f"archivemount {version('archivemount', '--version')}, tar.gz"
    yield Mounter(name, store, folder, ["archivemount", "-f", "-o", "readonly", store])

    environment = install_python(bench, RATARMOUNT)
    command: list[Word] = [sys.executable, "-m", "ratarmount", "-f", store]
    yield Mounter(f"{RATARMOUNT.replace('==', ' ')}, tar.gz", store, folder, command, environment)

    store = bench.work / "run.zip"
    run("zip", "-q", store, *names, cwd=source)
    name = f"fuse-zip {version('fuse-zip', '--version')}"
    yield Mounter(name, store, folder, ["fuse-zip", "-f", "-r", store])

    store, environment = borg_store(bench, files)
    name = f"borg {version('borg', '--version')}, zstd"
    yield Mounter(name, store, folder, ["borg", "mount", "-f", f"{store}::run"], environment)

    restic, store = install_newest(bench, "restic", "restic"), bench.work / "restic"
    environment = {"PATH": os.environ["PATH"], "RESTIC_PASSWORD": "benchmark"}
    command = [restic, "--repo", store, "--cache-dir", bench.work / "restic-cache"]
    run(*command, "init", env=environment)
    run(*command, "backup", *names, cwd=source, env=environment)
    name = f"restic {version(restic, 'version')}"
    yield Mounter(name, store, folder, [*command, "mount"], environment, "snapshots/latest")


def squashfuse(bench: Bench, files: list[Path]) -> Mounter:
    install_debian("squashfs-tools")
    program, store = install_newest(bench, "squashfuse", "squashfuse_ll"), bench.work / "squash"
    run("mksquashfs", *files, store, "-comp", "zstd", "-quiet", "-no-progress")
    name = f"squashfuse {version(program, '--help')}, zstd"
    return Mounter(name, store, bench.work / "peer", [program, "-f", store])
