"""Formats that epochfs has no parser for, and other files, which finding floats must not harm."""

import gzip
import io
import os
import random
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

from . import inputs, make_series, peers
from .report import Row, at_most, figure, time_ratio
from .sizes import checked_size, stored_size, total_size
from .system import MIB, Bench, fsync, in_turn, run, timed

WIDTH, CHECKPOINTS, STEPS_APART = 512, 8, 10  # Each matrix of a block takes 1 to 4 MiB.
OTHER_SIZE, ROUNDS = 32 * MIB, 7
LIBRARIES = {
    "Keras": ["keras==3.16.0"],
    "HDF5": ["h5py==3.16.0"],
    "ONNX": ["onnx==1.24.0"],
    "GGUF": ["gguf==0.19.0"],
    "flax": ["flax==0.12.12"],
    "joblib": ["joblib==1.6.0"],
    "stable-baselines3": ["stable-baselines3==2.9.2", "gymnasium==1.4.0"],
}


def tuned_weights(bench: Bench, dtype: str) -> list[Path]:
    """A wider model than that of the five series, trained at the rate of a fine-tune."""

    def make(folder: Path) -> None:
        model, text = make_series.Model(WIDTH), make_series.read_text("email/*.py")
        for step, _ in make_series.train(model, text, lambda _: 2e-5, CHECKPOINTS, STEPS_APART):
            save_file(model.state_dict(), folder / f"fp32-{step:04}.safetensors")
            half = {key: value.half() for key, value in model.state_dict().items()}
            save_file(half, folder / f"fp16-{step:04}.safetensors")

    return sorted(inputs.cached(bench, "frameworks", make).glob(f"{dtype}-*"))


def environment_for(bench: Bench, name: str) -> dict[str, str]:
    paths = []
    for library in LIBRARIES.get(name, []):
        # Its dependencies include torch, which pip would fetch with the libraries for GPUs.
        flags = ["--no-deps"] if library.startswith("stable-baselines3") else []
        paths.append(peers.install_python(bench, library, *flags)["PYTHONPATH"])
    path = os.pathsep.join([*paths, os.environ["PYTHONPATH"]])
    home = str(bench.work / "keras")
    return {**os.environ, "PYTHONPATH": path, "KERAS_BACKEND": "torch", "KERAS_HOME": home}


def saved_ratios(bench: Bench, name: str, dtype: str) -> tuple[float, float]:
    """When the library writes to a mount, and when the files are copied to one."""
    archive, copies = bench.work / "saved.epochs", bench.work / "copies"
    job = [sys.executable, "-m", "benchmarks.frameworks_job", name]
    environment, weights = environment_for(bench, name), tuned_weights(bench, dtype)
    copies.mkdir()
    with bench.mount(archive) as mount:
        run(*job, mount.path, *weights, env=environment)
        files = [Path(shutil.copy(file, copies)) for file in sorted(mount.path.glob(f"{dtype}-*"))]
    sizes = checked_size(bench, archive, files), stored_size(bench, files)
    total = total_size(files)
    shutil.rmtree(copies)
    return sizes[0] / total, sizes[1] / total


def no_parser(bench: Bench) -> Iterator[Row]:
    """the size of one series in seven other formats, over that through torch.save"""
    for dtype in ("fp32", "fp16"):
        reference, _ = saved_ratios(bench, "torch.save", dtype)
        for name in LIBRARIES:
            saved, copied = saved_ratios(bench, name, dtype)
            beside = {"saved": saved, "copied": copied, "torch.save": reference}
            cells = {heading: figure(ratio) for heading, ratio in beside.items()}
            yield Row(f"{name}, {dtype}", max(saved, copied) / reference, "x", at_most(1.15), cells)


def text() -> bytes:
    sources = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
    joined = bytearray()
    while sources and len(joined) < OTHER_SIZE:
        joined += sources.pop().read_bytes()
    return bytes(joined)


def table() -> bytes:
    out = io.BytesIO()
    np.savetxt(out, np.random.default_rng(0).random((OTHER_SIZE // 90, 10)), "%.6f", ",")
    return out.getvalue()


def images(dtype: str, channels: int, peak: int) -> bytes:
    """Uncompressed, with smooth shapes and a sensor's noise."""
    rng = np.random.default_rng(0)
    shape = (OTHER_SIZE // (2048 * channels * np.dtype(dtype).itemsize), 2048, channels)
    shapes = rng.standard_normal(shape, np.float32).cumsum(0).cumsum(1)
    light = (shapes - shapes.min()) / np.ptp(shapes) + rng.normal(0, 0.01, shape)
    return bytes((light.clip(0, 1) * peak).astype(dtype).data)


def tokens(dtype: str) -> bytes:
    count = OTHER_SIZE // np.dtype(dtype).itemsize
    return bytes((np.random.default_rng(0).zipf(1.1, count) % 20_000).astype(dtype).data)


def mostly_zeros() -> bytes:
    return b"".join(random.randbytes(4096) + bytes(60 << 10) for _ in range(OTHER_SIZE >> 16))


OTHER_FILES: dict[str, Callable[[], bytes]] = {
    "Source code": text,
    "CSV": table,
    "gzip": lambda: gzip.compress(text(), 1),
    "Random bytes": lambda: random.randbytes(OTHER_SIZE),
    "RGBA images": lambda: images("u1", 4, 255),
    "12-bit images": lambda: images("u2", 1, 4095),
    "Tokens, 16 bits": lambda: tokens("u2"),
    "Tokens, 32 bits": lambda: tokens("i4"),
    "Counters, 64 bits": lambda: np.arange(OTHER_SIZE // 8).tobytes(),
    "Mostly zeros": mostly_zeros,
}


def write_time(bench: Bench, options: str, contents: list[bytes]) -> float:
    def write(folder: Path) -> None:
        for number, data in enumerate(contents):
            (folder / str(number)).write_bytes(data)
            fsync(folder / str(number))

    archive = bench.work / "timed.epochs"
    with bench.mount(archive, options) as mount:
        seconds, _ = timed(write, mount.path)
    archive.unlink()
    return seconds


def other_files(bench: Bench) -> Iterator[Row]:
    """the size of files without floats, and the time to write them, over release 1.0.0's"""
    # The release looks for no floats, and has no parity.
    builds = [(bench, "parity=0"), (peers.release(bench), "")]
    contents, file = {name: make() for name, make in OTHER_FILES.items()}, bench.work / "other"
    for name, data in contents.items():
        file.write_bytes(data)
        # With several workers, which bases a file finds within itself is left to chance.
        ours, release = (
            stored_size(each, [file], f"threads=1,{flags}".rstrip(",")) / len(data)
            for each, flags in builds
        )
        beside = {"epochfs": figure(ours), "against": figure(release)}
        yield Row(f"{name}, size", round(ours / release, 3), "x", at_most(1), beside)

    times: dict[Path, list[float]] = {each.program: [] for each, _ in builds}
    for turn in range(ROUNDS):
        for each, flags in in_turn(builds, turn):
            times[each.program].append(write_time(each, flags, list(contents.values())))
    ours, release = map(min, times.values())
    yield time_ratio("Writing and syncing all of them", ours, release, at_most(1.1))
