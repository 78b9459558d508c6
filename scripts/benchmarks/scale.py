"""Costs that must follow the request, and not the size of the archive or of a file."""

import filecmp
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import torch

from . import inputs
from .report import Row, at_most, time_ratio
from .system import MIB, Bench, disk_size, evict, fsync, in_turn, require, run, timed

SAVES, SAVES_TIMED = 1024, 32  # Both are whole periods of the chain of bases.
MOUNTED_CHECKPOINTS, MOUNTS = 10_000, 15
APPENDS, APPENDS_TIMED, EVENT_SIZE = 100_000, 5_000, 42
HUGE_TENSORS, HUGE_TENSOR_SIZE = 96, 64 * MIB
HOPPERS, HOPS = 12, 5000

Saver = Callable[[dict[str, torch.Tensor], Path, int], None]


def save_numbered(state: dict[str, torch.Tensor], folder: Path, number: int) -> None:
    torch.save(state, folder / f"step{number}.pt")
    fsync(folder / f"step{number}.pt")


def save_appended(state: dict[str, torch.Tensor], folder: Path, _number: int) -> None:
    with (folder / "all.pt").open("ab") as file:
        torch.save(state, file)
    fsync(folder / "all.pt")


def late_saves(bench: Bench, label: str, save: Saver) -> Row:
    """An old archive and a new one take the same checkpoints in turn."""
    state = {f"layer{n}": inputs.weights(MIB // 8) for n in range(8)}
    steps = inputs.weights(MIB // 8) / 100
    archives = bench.work / "old.epochs", bench.work / "new.epochs"
    with bench.mount(archives[0]) as old, bench.mount(archives[1]) as new:
        times: dict[Path, list[float]] = {old.path: [], new.path: []}
        for number in range(SAVES):
            for tensor in state.values():
                tensor += steps.roll(int(torch.randint(len(steps), ())))
            if number < SAVES - SAVES_TIMED:
                save(state, old.path, number)
                continue
            for folder in in_turn(list(times), number):
                times[folder].append(timed(save, state, folder, number)[0])
    for archive in archives:
        archive.unlink()
    return time_ratio(label, median(times[old.path]), median(times[new.path]), at_most(1.1))


def mount_time(bench: Bench, archive: Path) -> float:
    folder = bench.work / "timed"
    evict(archive)
    seconds, _ = timed(run, bench.program, "mount", archive, folder)
    run(bench.program, "unmount", folder)
    return seconds


def many_checkpoints(bench: Bench) -> Row:
    full, empty = bench.work / "full.epochs", bench.work / "empty.epochs"
    with bench.mount(full) as mount, bench.mount(empty):
        for number in range(MOUNTED_CHECKPOINTS):
            state = {f"layer{n}": inputs.weights(4096) for n in range(4)}
            torch.save(state, mount.path / f"step{number}.pt")
    listed = run(bench.program, "ls", full).split()
    require(len(listed) == MOUNTED_CHECKPOINTS, f"the archive lists {len(listed)} checkpoints")
    pairs = [(mount_time(bench, full), mount_time(bench, empty)) for _ in range(MOUNTS)]
    ours, theirs = map(median, zip(*pairs))
    return time_ratio("Mounting 10,000 checkpoints / none", ours, theirs, at_most(10))


def append_event(folder: Path, event: bytes) -> None:
    with open(folder / "events", "ab", buffering=0) as file:
        file.write(event)


def small_appends(bench: Bench) -> Iterator[Row]:
    archive, plain = bench.work / "events.epochs", bench.work
    noise = torch.randint(256, (APPENDS, EVENT_SIZE), dtype=torch.uint8).numpy()
    with bench.mount(archive) as old, bench.mount(bench.work / "fresh.epochs") as new:
        times: dict[Path, list[float]] = {old.path: [], new.path: [], plain: []}
        for event in noise[:-APPENDS_TIMED]:
            append_event(old.path, event.tobytes())
            append_event(plain, event.tobytes())
        for turn, event in enumerate(noise[-APPENDS_TIMED:]):
            for folder in in_turn(list(times), turn):
                times[folder].append(timed(append_event, folder, event.tobytes())[0])
    size = disk_size(archive)
    with bench.mount(archive) as mount:
        require(filecmp.cmp(mount.path / "events", plain / "events", False), "events were lost")
    # Sums, since a rare slow call is what would show growth.
    late, early, native = (sum(seconds) / APPENDS_TIMED for seconds in times.values())
    yield time_ratio("100,000 appends: the last 5,000 / the first", late, early, at_most(1.1))
    yield time_ratio("100,000 appends: the last 5,000 / plain", late, native, None)
    yield Row("100,000 appends: archive bytes for each", size / APPENDS, "", at_most(300))


def growth(bench: Bench) -> Iterator[Row]:
    """the thousandth save, mounting 10,000 checkpoints, and 100,000 small appends"""
    yield late_saves(bench, "Saves 993-1,024 / 1-32, a file each", save_numbered)
    yield late_saves(bench, "Saves 993-1,024 / 1-32, appended to one file", save_appended)
    yield many_checkpoints(bench)
    yield from small_appends(bench)


def checksums(state: dict[str, torch.Tensor]) -> list[int]:
    return [int(tensor.view(torch.int64).sum()) for tensor in state.values()]


def read_middle(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        file.seek(path.stat().st_size // 2)
        return file.read(4096)


def read_somewhere(path: Path, seed: int) -> None:
    """Opens the file, reads a few pieces of one size from a random place, and closes it."""
    chance = random.Random(seed)
    size = chance.choice([777, 40_000, 300_000, 3 * MIB])
    with path.open("rb", buffering=0) as file:
        file.seek(chance.randrange(path.stat().st_size - 8 * size))
        for _ in range(chance.randrange(1, 8)):
            require(len(file.read(size)) == size, f"{path} gave too few bytes")


def huge_checkpoint(bench: Bench) -> Iterator[Row]:
    """the daemon's memory for a 6 GiB checkpoint, and what a small read of it costs"""
    archive, sums, middles = bench.work / "huge.epochs", {}, {}
    with bench.mount(archive) as mount:
        state = {f"layer{n}": inputs.weights(HUGE_TENSOR_SIZE // 4) for n in range(HUGE_TENSORS)}
        for name in ("first", "second"):
            torch.save(state, mount.path / name)
            sums[name] = checksums(state)
            steps = inputs.weights(HUGE_TENSOR_SIZE // 4) / 1000
            for tensor in state.values():
                tensor += steps
        state.clear()
        for name in sums:
            require(checksums(torch.load(mount.path / name)) == sums[name], f"{name} changed")
            middles[name] = read_middle(mount.path / name)
            evict(mount.path / name)
        peak = mount.peak_memory() / MIB
    yield Row("Peak memory: two saves and loads of 6 GiB", peak, " MiB", at_most(256))

    with bench.cold_mount(archive) as mount, ThreadPoolExecutor(HOPPERS) as readers:
        list(readers.map(partial(read_somewhere, mount.path / "second"), range(HOPS)))
        peak = mount.peak_memory() / MIB
    yield Row(f"Peak memory: {HOPPERS} readers at random places", peak, " MiB", at_most(256))

    for name, middle in middles.items():
        with bench.cold_mount(archive) as mount:
            require(read_middle(mount.path / name) == middle, f"the middle of {name} changed")
            read = mount.bytes_read() / MIB
        yield Row(f"Read to mount and serve 4 KiB of the {name}", read, " MiB", at_most(8))
