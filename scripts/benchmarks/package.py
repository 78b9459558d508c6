"""The Python package, against plain files and against a mount of the same archive."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, Literal

import torch

from . import inputs
from .race import DEFAULTS, MEMORY_LIMIT, NO_DELTA, checked_load
from .report import Row, at_most, time_ratio
from .system import MIB, Bench, evict, fsync, in_turn, run, timed

OPTIONS: dict[str, dict[str, Any]] = {DEFAULTS: {}, NO_DELTA: {"delta": 0}}
PLAIN, SAVE, CLOSED, COPY, LOAD, MOUNT = "plain", "save", "closed", "copy", "load", "mount"

# Prints the most that a load added to the memory of a new process.
LOAD_MEMORY = """
import re, sys, torch, epochfs
def memory(name): return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
open("/proc/self/clear_refs", "w").write("5")
before = memory("VmRSS")
state = epochfs.open(sys.argv[1]).load()
print(1024 * (memory("VmHWM") - before))
"""

Times = dict[tuple[str, str], list[float]]


def open_archive(path: Path | str, mode: Literal["r", "a"] = "r", **options: Any) -> Any:
    import epochfs  # It loads the library, which the other sections do without.

    return epochfs.open(path, mode, **options)


def save_plain(state: Any, path: Path) -> None:
    torch.save(state, path)
    fsync(path)


def save_synced(archive: Any, state: Any, name: str) -> None:
    archive.save(state, name)
    archive.sync()


def time_saves(folder: Path, files: dict[str, Any], times: Times) -> None:
    """An archive is open only in its own turn, so that its parity is no part of another's."""
    for turn, (name, state) in enumerate(files.items()):
        for who in in_turn([PLAIN, *OPTIONS], turn):
            run("sync", "--file-system", folder)
            if who == PLAIN:
                times[PLAIN, SAVE].append(timed(save_plain, state, folder / name)[0])
                continue
            opening, archive = timed(partial(open_archive, folder / who, "a", **OPTIONS[who]))
            saving, _ = timed(save_synced, archive, state, name)
            closing, _ = timed(archive.close)
            times[who, SAVE].append(saving)
            times[who, CLOSED].append(opening + saving + closing)


def time_copies(folder: Path, files: dict[str, Any], times: Times) -> None:
    with open_archive(folder / COPY, "a") as archive:
        for name, state in files.items():
            times[DEFAULTS, COPY].append(timed(partial(archive.save, state, name, wait=False))[0])
            archive.sync()


def time_loads(bench: Bench, folder: Path, files: dict[str, Any], times: Times) -> None:
    ways = [(PLAIN, LOAD), *((who, way) for who in OPTIONS for way in (LOAD, MOUNT))]
    for turn, (name, state) in enumerate(files.items()):
        for who, way in in_turn(ways, turn):
            evict(folder)  # All of it, or a load would find less memory free after a plain one.
            if who == PLAIN:
                seconds = checked_load(torch.load, folder / name, state)
            elif way == MOUNT:
                with bench.mount(folder / who) as mount:
                    seconds = checked_load(torch.load, mount.path / name, state)
            else:
                with open_archive(folder / who) as archive:
                    seconds = checked_load(archive.load, Path(name), state)
            times[who, way].append(seconds)


def series_rows(bench: Bench, label: str, sources: list[Path]) -> Iterator[Row]:
    states = inputs.in_memory(sources)
    files = {f"step{number:04}.pt": state for number, state in enumerate(states)}
    folder = bench.work / label
    times: Times = defaultdict(list)
    folder.mkdir()
    time_saves(folder, files, times)
    time_loads(bench, folder, files, times)
    time_copies(folder, files, times)
    comparisons = [
        ("run.save + sync", (DEFAULTS, SAVE), (PLAIN, SAVE), 1.0),
        ("the same with open and close", (DEFAULTS, CLOSED), (PLAIN, SAVE), None),
        ("run.save(wait=False)", (DEFAULTS, COPY), (PLAIN, SAVE), None),
        ("run.load, cold", (DEFAULTS, LOAD), (PLAIN, LOAD), None),
        ("the same over a mount's", (DEFAULTS, LOAD), (DEFAULTS, MOUNT), 1.0),
        ("delta=0: run.save + sync", (NO_DELTA, SAVE), (PLAIN, SAVE), 1.0),
        ("delta=0: run.load, cold", (NO_DELTA, LOAD), (PLAIN, LOAD), 1.0),
        ("delta=0: the same over a mount's", (NO_DELTA, LOAD), (NO_DELTA, MOUNT), 1.0),
    ]
    for measure, ours, theirs, target in comparisons:
        pair = median(times[ours]), median(times[theirs])
        yield time_ratio(f"{label}: {measure}", *pair, at_most(target))
    tensors = {tensor.data_ptr(): tensor.nbytes for tensor in inputs.tensors(states[-1]).values()}
    peak = int(run(sys.executable, "-c", LOAD_MEMORY, folder / DEFAULTS)) - sum(tensors.values())
    yield Row(f"{label}: memory beyond the tensors", peak / MIB, " MiB", at_most(MEMORY_LIMIT))
    shutil.rmtree(folder)


def without_a_mount(bench: Bench) -> Iterator[Row]:
    """run.save and run.load of the fp32 and bf16 series, against plain files and a mount"""
    yield from series_rows(bench, "fp32", inputs.wide_series(bench))
    yield from series_rows(bench, "bf16", inputs.tuned_gpt2(bench))
