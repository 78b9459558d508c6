"""Plain files, this build and release 1.0.0 take each checkpoint in turn, and are timed."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from . import inputs, peers
from .report import Row, at_most, figure, time_ratio
from .system import MIB, Bench, Mounted, evict, fsync, in_turn, require, run, timed

DEFAULTS, NO_DELTA = "defaults", "delta=0"
MEMORY_LIMIT = 256  # MiB.

SAVE_SYNCED, SAVE = "torch.save + fsync", "torch.save alone"
LOAD, LOAD_MAPPED = "torch.load, cold", "mmap=True, cold"
LOAD_SECOND, LOAD_THIRD = "torch.load, second", "torch.load, third"
FLAT_SAVE_SYNCED, FLAT_SAVE = "safetensors save + fsync", "safetensors save alone"
FLAT_LOAD = "safetensors load, cold"
FOLLOW, FLAT_FOLLOW = "torch.load", "safetensors load"

Loader = Callable[[Path], Any]
Contestant = tuple[str, str]  # The program, and its options.
BUILD, PLAIN = "build", ("plain", "files")


def touch(state: Any) -> Any:
    """Reads a byte of every page of every tensor."""
    for tensor in inputs.tensors(state).values():
        tensor.flatten().view(torch.uint8)[::4096].sum()
    return state


def load_mapped(path: Path) -> Any:
    return touch(torch.load(path, mmap=True))


def load_flat(path: Path) -> Any:
    return touch(inputs.load(path))


def identical(a: torch.Tensor, b: torch.Tensor) -> bool:
    first, second = (tensor.flatten().view(torch.uint8).numpy() for tensor in (a, b))
    return (a.dtype, a.shape) == (b.dtype, b.shape) and np.array_equal(first, second)


def checked_load(loader: Loader, path: Path, expected: Any) -> float:
    seconds, state = timed(loader, path)
    got, wanted = inputs.tensors(state), inputs.tensors(expected)
    same = got.keys() == wanted.keys() and all(identical(got[k], wanted[k]) for k in wanted)
    require(same, f"{path} gave other tensors than were saved")
    return seconds


class Race:
    """Each program has an archive of its own for each set of options."""

    def __init__(self, bench: Bench, *options: str, reload: bool = False) -> None:
        self.reloads = (LOAD_SECOND, LOAD_THIRD) if reload else ()
        self.programs = {BUILD: bench, peers.RELEASE: peers.release(bench)}
        self.contestants = [PLAIN, *((name, each) for each in options for name in self.programs)]
        self.times: dict[Contestant, dict[str, list[float]]] = {
            contestant: defaultdict(list) for contestant in self.contestants
        }
        self.peak_memory = dict.fromkeys(self.programs, 0)
        self.folder = bench.work / "race"
        self.turn = 0

    def _path(self, contestant: Contestant) -> Path:
        return self.folder / "-".join(contestant).replace(".", "_")

    @contextmanager
    def _open(self, contestant: Contestant) -> Iterator[tuple[Path, Mounted | None]]:
        """The contestant's folder, and the cold mount that serves it."""
        if contestant == PLAIN:
            yield self._path(PLAIN), None
            return
        program, options = contestant
        archive = self._path(contestant).with_suffix(".epochs")
        flags = "" if options == DEFAULTS else options
        with self.programs[program].cold_mount(archive, flags) as mount:
            yield mount.path, mount
            self.peak_memory[program] = max(self.peak_memory[program], mount.peak_memory())

    def _in_turn(self) -> list[Contestant]:
        self.turn += 1
        return in_turn(self.contestants, self.turn)

    def _one_mount_each(self, names: list[str], act: Callable[[Contestant, Path], None]) -> None:
        """Calls `act` for each file and contestant, in mounts that last for the whole series.

        A daemon runs only in its own turn. Work that it puts off, such as parity, would otherwise
        be timed as part of another's turn.
        """
        with ExitStack() as stack:
            opened = {each: stack.enter_context(self._open(each)) for each in self.contestants}
            for _, mount in opened.values():
                stack.enter_context(mount.stopped() if mount else nullcontext())
            for name in names:
                # The kernel itself writes out a file that was first dirtied half a minute ago,
                # which a limit of cgroup v1 does not slow. A sync of the filesystem resets that.
                run("sync", "--file-system", self.folder)
                for contestant in self._in_turn():
                    folder, mount = opened[contestant]
                    with mount.resumed() if mount else nullcontext():
                        act(contestant, folder / name)

    @contextmanager
    def _saved(self, states: list[Any], suffix: str) -> Iterator[dict[str, Any]]:
        """Saves into new archives in the format of `suffix`. Gives each file's state by name."""
        files = {f"step{number:04}{suffix}": state for number, state in enumerate(states)}
        synced, alone = (SAVE_SYNCED, SAVE) if suffix == ".pt" else (FLAT_SAVE_SYNCED, FLAT_SAVE)

        def save(contestant: Contestant, path: Path) -> None:
            stall, _ = timed(inputs.save, files[path.name], path)
            wait, _ = timed(fsync, path)
            self.times[contestant][synced].append(stall + wait)
            self.times[contestant][alone].append(stall)

        self._path(PLAIN).mkdir(parents=True)
        self._one_mount_each(list(files), save)
        evict(self._path(PLAIN))
        yield files
        shutil.rmtree(self.folder)
        fsync(self.folder.parent)

    def _load(self, files: dict[str, Any], loader: Loader, *measures: str) -> None:
        """The first measure is cold, and any other follows it at once."""
        for name, state in files.items():
            for contestant in self._in_turn():
                evict(self._path(PLAIN) / name)
                with self._open(contestant) as (folder, _):
                    for measure in measures:
                        seconds = checked_load(loader, folder / name, state)
                        self.times[contestant][measure].append(seconds)

    def run(self, states: list[Any], suffix: str) -> None:
        """Saves the series, then loads each save from a new mount."""
        with self._saved(states, suffix) as files:
            if suffix == ".pt":
                self._load(files, torch.load, LOAD, *self.reloads)
                self._load(files, load_mapped, LOAD_MAPPED)
            else:
                self._load(files, load_flat, FLAT_LOAD)

    def follow(self, states: list[Any], suffix: str) -> None:
        """Saves the series, then loads each save after the one before from one new mount."""
        loader: Loader = torch.load if suffix == ".pt" else load_flat
        measure = FOLLOW if suffix == ".pt" else FLAT_FOLLOW

        def load(contestant: Contestant, path: Path) -> None:
            self.times[contestant][measure].append(checked_load(loader, path, files[path.name]))
            evict(path)  # Or the saves that are done with would fill the memory.

        with self._saved(states, suffix) as files:
            self._one_mount_each(list(files), load)

    def rows(self, options: str, label: str, targets: Mapping[str, float | None]) -> Iterator[Row]:
        """A row for each measure that was taken and is among `targets`."""
        for measure in filter(targets.__contains__, self.times[PLAIN]):
            contestants = (BUILD, options), (peers.RELEASE, options), PLAIN
            ours, release, plain = (median(self.times[each][measure]) for each in contestants)
            row = time_ratio(f"{label}: {measure}", ours, plain, at_most(targets[measure]))
            row.beside[peers.RELEASE] = f"{figure(release / plain)}x"
            yield row

    def memory_row(self) -> Row:
        ours, release = (self.peak_memory[name] / MIB for name in (BUILD, peers.RELEASE))
        beside = {peers.RELEASE: f"{figure(release)} MiB"}
        return Row("Peak memory", ours, " MiB", at_most(MEMORY_LIMIT), beside)
