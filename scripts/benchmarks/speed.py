"""Saving and loading through a mount, against plain files and against other mounts."""

import filecmp
import math
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import torch

from . import inputs, peers
from .report import Row, at_least, at_most, below, speedup, time_ratio
from .system import Bench, evict, fsync, in_turn, require, run, timed

PLAIN, DEFAULTS, NO_DELTA = "plain", "defaults", "delta=0"
REPEATS = 5

SAVE_SYNCED, SAVE = "torch.save + fsync", "torch.save alone"
LOAD, LOAD_AGAIN, LOAD_MAPPED = "torch.load, cold", "torch.load again", "mmap=True, cold"
FLAT_SAVE_SYNCED, FLAT_SAVE = "safetensors save + fsync", "safetensors save alone"
FLAT_LOAD = "safetensors load, cold"

# The most time allowed, against plain files.
WITH_BASES = {SAVE_SYNCED: 1.25, SAVE: 2.5, LOAD: 2.5, LOAD_MAPPED: 2.5, FLAT_LOAD: 2.5}
WITHOUT_BASES = {SAVE_SYNCED: 1.0, SAVE: 2.5, LOAD: 1.75, LOAD_MAPPED: 1.75, FLAT_LOAD: 1.75}
WITH_BASES[LOAD_AGAIN] = WITHOUT_BASES[LOAD_AGAIN] = 1.1

Loader = Callable[[Path], Any]


def touch(state: Any) -> Any:
    """Reads a byte of every page of every tensor."""
    for tensor in inputs.tensors(state).values():
        tensor.flatten().view(torch.uint8)[::4096].sum()
    return state


def load_mapped(path: Path) -> Any:
    return touch(torch.load(path, mmap=True))


def load_flat(path: Path) -> Any:
    return touch(inputs.load(path))


def checked_load(loader: Loader, path: Path, expected: Any) -> float:
    seconds, state = timed(loader, path)
    got, wanted = inputs.tensors(state), inputs.tensors(expected)
    same = got.keys() == wanted.keys() and all(torch.equal(got[k], wanted[k]) for k in wanted)
    require(same, f"{path} gave other tensors than were saved")
    return seconds


class Race:
    """Plain files and an archive for each set of options, which take each checkpoint in turn."""

    def __init__(self, bench: Bench, *options: str) -> None:
        self.bench = bench
        self.contestants = [PLAIN, *options]
        self.times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.folder = bench.work / "race"
        self.turn = 0

    def _open(self, stack: ExitStack, contestant: str) -> Path:
        if contestant == PLAIN:
            return self.folder / PLAIN
        options = "" if contestant == DEFAULTS else contestant
        archive = self.folder / f"{contestant}.epochs"
        return stack.enter_context(self.bench.cold_mount(archive, options)).path

    def _in_turn(self) -> list[str]:
        self.turn += 1
        return in_turn(self.contestants, self.turn)

    def _save(self, files: dict[str, Path], synced: str, alone: str) -> None:
        with ExitStack() as stack:
            folders = {name: self._open(stack, name) for name in self.contestants}
            for name, source in files.items():
                state = inputs.load(source)
                if source.suffix == ".safetensors":  # Training saves from memory, not a mapping.
                    state = {key: tensor.clone() for key, tensor in state.items()}
                for contestant in self._in_turn():
                    stall, _ = timed(inputs.save, state, folders[contestant] / name)
                    wait, _ = timed(fsync, folders[contestant] / name)
                    self.times[contestant][synced].append(stall + wait)
                    self.times[contestant][alone].append(stall)

    def _load(self, files: dict[str, Path], loader: Loader, *measures: str) -> None:
        """The first measure is cold, and any other follows it at once."""
        for name, source in files.items():
            expected = inputs.load(source)
            for contestant in self._in_turn():
                evict(self.folder / PLAIN / name)
                with ExitStack() as stack:
                    path = self._open(stack, contestant) / name
                    for measure in measures:
                        self.times[contestant][measure].append(checked_load(loader, path, expected))

    def run(self, sources: list[Path], suffix: str) -> None:
        """Saves the series into new archives in the format of `suffix`, then loads it."""
        files = {source.stem + suffix: source for source in sources}
        (self.folder / PLAIN).mkdir(parents=True)
        if suffix == ".pt":
            self._save(files, SAVE_SYNCED, SAVE)
            self._load(files, torch.load, LOAD, LOAD_AGAIN)
            self._load(files, load_mapped, LOAD_MAPPED)
        else:
            self._save(files, FLAT_SAVE_SYNCED, FLAT_SAVE)
            self._load(files, load_flat, FLAT_LOAD)
        shutil.rmtree(self.folder)
        fsync(self.bench.work)

    def rows(self, contestant: str, label: str, targets: dict[str, float]) -> Iterator[Row]:
        for measure, times in self.times[contestant].items():
            plain = median(self.times[PLAIN][measure])
            target = at_most(targets.get(measure))
            yield time_ratio(f"{label}: {measure}", median(times), plain, target)


def series_race(bench: Bench, sources: list[Path], suffix: str) -> Iterator[Row]:
    race = Race(bench, DEFAULTS, NO_DELTA)
    race.run(sources, suffix)
    yield from race.rows(DEFAULTS, DEFAULTS, WITH_BASES)
    yield from race.rows(NO_DELTA, NO_DELTA, WITHOUT_BASES)


def torch_series(bench: Bench) -> Iterator[Row]:
    """torch.save and torch.load of 16 fp32 checkpoints of 200 MiB, against plain files"""
    return series_race(bench, inputs.wide_series(bench), ".pt")


def safetensors_series(bench: Bench) -> Iterator[Row]:
    """the same tensors as safetensors"""
    return series_race(bench, inputs.wide_series(bench), ".safetensors")


def bf16_series(bench: Bench) -> Iterator[Row]:
    """torch.save and torch.load of 16 checkpoints of distilgpt2 in bf16"""
    return series_race(bench, inputs.tuned_series(bench, "bf16"), ".pt")


def single_checkpoints(bench: Bench) -> Iterator[Row]:
    """saving and loading GPT-2, ResNet-50 and small checkpoints, which have no base"""
    targets = {measure: WITHOUT_BASES[measure] for measure in (SAVE_SYNCED, LOAD, LOAD_AGAIN)}
    for name in inputs.PRETRAINED:
        race = Race(bench, DEFAULTS)
        for _ in range(REPEATS):
            race.run([inputs.pretrained(bench, name, "fp32")], ".pt")
        yield from race.rows(DEFAULTS, name, targets)
    race = Race(bench, NO_DELTA)
    race.run(inputs.small_series(bench, "finetune-adamw-fp32"), ".pt")
    yield from race.rows(NO_DELTA, "38 MiB, delta=0", targets)


def against_peers(bench: Bench) -> Iterator[Row]:
    """cold torch.load against archivemount, fuse-zip, ratarmount, borg, restic and squashfuse"""
    series = inputs.wide_series(bench)
    sample = series[::5]  # They lie 0, 2, 2 and 2 hops deep, and most of the series lies 2 deep.
    archives = {DEFAULTS: bench.work / "delta.epochs", NO_DELTA: bench.work / "alone.epochs"}
    run(bench.program, "add", archives[DEFAULTS], *series)
    run(bench.program, "add", "-o", NO_DELTA, archives[NO_DELTA], *sample)

    for peer in peers.mounters(bench, sample):
        times = defaultdict(list)
        for source in sample:
            expected = inputs.load(source)

            def load_from(folder: Path, name: str = source.name, state: Any = expected) -> float:
                return checked_load(torch.load, folder / name, state)

            times[peer.name].append(peer.cold_time(load_from))
            for options, archive in archives.items():
                with bench.cold_mount(archive) as mount:
                    times[options].append(load_from(mount.path))
        theirs = median(min(seconds, peers.TIME_LIMIT) for seconds in times[peer.name])
        label = peer.name + (", cut off" if math.inf in times[peer.name] else "")
        rivals = list(archives) if peer.name.startswith("squashfuse") else [DEFAULTS]
        for options in rivals:
            target = below(1) if options == rivals[-1] else None
            yield time_ratio(f"{options} / {label}", median(times[options]), theirs, target)


def worker_threads(bench: Bench) -> Iterator[Row]:
    """two worker threads against one, in add and get"""
    sources = inputs.wide_series(bench)[:4]
    archive, copy = bench.work / "run.epochs", bench.work / "copy"
    times = defaultdict(list)
    for source in sources:
        source.read_bytes()  # The disk is not to set the pace.
    for turn in range(REPEATS):
        for threads in in_turn([1, 2], turn):
            options = ["-o", f"threads={threads}"]
            add = [bench.program, "add", *options, "--to", "run/", archive, *sources]
            times["add", threads].append(timed(run, *add)[0])
            get = [bench.program, "get", *options, archive, "run", copy]
            times["get", threads].append(timed(run, *get)[0])
            same = all(filecmp.cmp(source, copy / source.name, False) for source in sources)
            require(same, "get gave other bytes than add took")
            archive.unlink()
            shutil.rmtree(copy)
            fsync(bench.work)
    for command in ("add", "get"):
        two, one = median(times[command, 2]), median(times[command, 1])
        yield speedup(f"{command}: speed of threads=2 over threads=1", two, one, at_least(1.7))
