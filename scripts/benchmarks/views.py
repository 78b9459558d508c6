"""Taking a part of a checkpoint through a view, against taking it from a plain file."""

import pickle
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import torch

from . import inputs
from .report import Row, at_least, at_most, speedup, time_ratio
from .system import MIB, Bench, evict, require, run, timed

REPEATS = 5
TENSORS, TENSOR_SIZE = 512, 4 * MIB
PICKLES, PICKLE_SIZE = 1000, MIB
LISTED = 10_000


def archived(bench: Bench, file: Path) -> Path:
    archive = file.with_suffix(".epochs")
    with bench.mount(archive) as mount:
        shutil.copyfile(file, mount.path / file.name)
    return archive


def one_tensor(bench: Bench) -> Iterator[Row]:
    plain = bench.work / "large.pt"
    torch.save({f"layer{n}": inputs.weights(TENSOR_SIZE // 4) for n in range(TENSORS)}, plain)
    archive, ours, theirs, read = archived(bench, plain), [], [], []
    for turn in range(REPEATS):
        name = f"layer{(2 * turn + 1) * TENSORS // (2 * REPEATS)}"
        with bench.cold_mount(archive) as mount:
            seconds, tensor = timed(torch.load, mount.path / f".tensors/large.pt/{name}.pt")
            ours.append(seconds)
            read.append(mount.bytes_read() / MIB)
        evict(plain)
        seconds, state = timed(torch.load, plain)
        theirs.append(seconds)
        require(torch.equal(tensor, state[name]), f"the view of {name} differs")
        state.clear()
    label = "4 MiB tensor of 2 GiB"
    yield Row(f"{label}: archive read", max(read), " MiB", at_most(12))
    yield speedup(f"{label}: speed over torch.load", median(ours), median(theirs), at_least(50))


def unpickle(path: Path, count: int) -> Any:
    with path.open("rb") as file:
        for _ in range(count - 1):
            pickle.load(file)
        return pickle.load(file)


def last_pickle(bench: Bench) -> Row:
    plain, archive = bench.work / "all.pkl", bench.work / "all.epochs"
    with bench.mount(archive) as mount:
        for number in range(PICKLES):
            record = pickle.dumps({"step": number, "weight": inputs.weights(PICKLE_SIZE // 4)})
            for path in (plain, mount.path / plain.name):
                with path.open("ab") as file:
                    file.write(record)
    ours, theirs = [], []
    for _ in range(REPEATS):
        with bench.cold_mount(archive) as mount:
            seconds, got = timed(unpickle, mount.path / f".epochs/all.pkl/{PICKLES - 1}/all.pkl", 1)
            ours.append(seconds)
        evict(plain)
        seconds, wanted = timed(unpickle, plain, PICKLES)
        theirs.append(seconds)
        require(torch.equal(got["weight"], wanted["weight"]), "the last pickle's view differs")
    label = "Last of 1,000 pickles: speed over reading up"
    return speedup(label, median(ours), median(theirs), at_least(100))


def long_listing(folder: Path) -> float:
    seconds, listing = timed(run, "ls", "-l", folder)
    require(listing.count(" layer") == LISTED, f"{folder} does not list {LISTED} tensors")
    return seconds


def many_tensors(bench: Bench) -> Iterator[Row]:
    state = {f"layer{n}": inputs.weights(1024) for n in range(LISTED)}
    plain = bench.work / "many"
    plain.mkdir()
    for name, tensor in state.items():
        torch.save(tensor, plain / f"{name}.pt")
    torch.save(state, bench.work / "many.pt")
    archive, times = archived(bench, bench.work / "many.pt"), []
    for _ in range(REPEATS):
        with bench.cold_mount(archive) as mount:
            view = mount.path / ".tensors/many.pt"
            times.append([long_listing(folder) for folder in (view, view, plain)])
    first, again, native = map(median, zip(*times))
    yield time_ratio("ls -l of 10,000 tensors / files, first", first, native, at_most(5))
    yield time_ratio("ls -l of 10,000 tensors / files, again", again, native, at_most(5))


def parts(bench: Bench) -> Iterator[Row]:
    """one tensor of 2 GiB, the last of 1,000 pickles, and listing 10,000 tensors"""
    yield from one_tensor(bench)
    yield last_pickle(bench)
    yield from many_tensors(bench)
