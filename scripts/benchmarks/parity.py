"""What parity costs, against the same work with parity=0."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import torch

from .race import checked_load
from .report import Row, at_most, time_ratio
from .system import Bench, fsync, in_turn, require, run, timed

WITH, WITHOUT = "parity=2", "parity=0"
SAVES, ROUNDS, TENSORS, ELEMENTS = 6, 6, 26, 2 << 20
PAUSE = 3  # Seconds of training between saves.
MIB = 1 << 20

State = dict[str, torch.Tensor]


def drifting() -> list[State]:
    torch.manual_seed(0)
    states = [{f"w{n}": torch.randn(ELEMENTS) for n in range(TENSORS)}]
    while len(states) < SAVES:
        states.append({key: w + 1e-3 * torch.randn_like(w) for key, w in states[-1].items()})
    return states


def save(state: State, path: Path) -> None:
    torch.save(state, path)
    fsync(path)


def series(
    bench: Bench, archive: Path, options: str, states: list[State], pause: float
) -> tuple[list[float], float]:
    """The time of each save into a new archive, and of the unmount right after the last."""
    archive.unlink(missing_ok=True)
    fsync(bench.work)
    times = []
    with bench.mount(archive, options) as mount:
        for number, state in enumerate(states):
            time.sleep(pause)
            times.append(timed(save, state, mount.path / f"step{number}.pt")[0])
        start = time.perf_counter()
    return times, time.perf_counter() - start


def mending(bench: Bench, archive: Path, state: State) -> Iterator[Row]:
    """The first save is the base of all, and lies at the start of the archive."""

    def load() -> float:
        with bench.cold_mount(archive, "ro") as mount:
            return checked_load(torch.load, mount.path / "step0.pt", state)

    whole, sound = archive.read_bytes(), median(load() for _ in range(3))
    with archive.open("r+b") as file:
        file.seek(50 * MIB)
        file.write(bytes(MIB))
    damaged = median(load() for _ in range(3))
    yield time_ratio("Cold load with 1 MiB lost, against sound", damaged, sound, None)
    run(bench.program, "repair", archive)
    require(archive.read_bytes() == whole, "repair gave other bytes")


def costs(bench: Bench) -> Iterator[Row]:
    """six saves of 208 MiB with the default parity, against the same without"""
    states = drifting()
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    archives = {options: bench.work / f"{options}.epochs" for options in (WITH, WITHOUT)}
    for turn in range(ROUNDS):
        for options in in_turn([WITH, WITHOUT], turn):
            times["paused", options] += series(bench, archives[options], options, states, PAUSE)[0]
            saves, unmount = series(bench, archives[options], options, states, 0)
            times["in a row", options] += saves
            times["all", options].append(sum(saves) + unmount)
    for key, measure, bound in [
        ("paused", "torch.save + fsync, 3 s apart", 1.05),
        ("in a row", "torch.save + fsync, in a row", 1.05),
        ("all", "All six in a row, and the unmount", None),
    ]:
        ours, theirs = median(times[key, WITH]), median(times[key, WITHOUT])
        yield time_ratio(measure, ours, theirs, at_most(bound))
    sizes = {options: archive.stat().st_size for options, archive in archives.items()}
    yield Row("Space added", 100 * (sizes[WITH] / sizes[WITHOUT] - 1), "%", at_most(2))
    yield from mending(bench, archives[WITH], states[0])
