"""Floats get deltas in files that no parser understands, and other bytes are cut as ever."""

import itertools
import os
import random
import struct
import zipfile

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
import zstandard

import epochfs as package
from cuts import Stored, save
from folders import copy_range
from harness import Mount, epochfs
from samples import torch_bytes
from space import MIB, noise
from workload import write_all

KIB = 1 << 10
SIZES = [MIB + 300 * KIB + 8, 1000, MIB, 200 * KIB + 24]


def raw(tensor):
    return tensor.view(torch.uint8).numpy().tobytes()


def series(dtype, saves=3, kept=1.0):
    """The tensors of each save. All but a share `kept` of the weights are pruned."""
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, 0.02, size // dtype.itemsize) for size in SIZES]
    masks = [rng.random(each.size) < kept for each in weights]
    step = {2: 1e-4, 4: 1e-6, 8: 1e-12}[dtype.itemsize]
    for _ in range(saves):
        weights = [each + rng.normal(0, step, each.size) for each in weights]
        pruned = (torch.tensor(np.where(*pair, 0)).to(dtype) for pair in zip(masks, weights))
        yield {f"layer{n}.weight": tensor for n, tensor in enumerate(pruned)}


def framed(tensors, step):
    """As msgpack, protobuf and joblib are: a header before each tensor. These grow with `step`."""
    return b"".join(
        b"note" + b"x" * (step * n + step) + name.encode() + struct.pack(">BI", 0xC6, n) + raw(each)
        for n, (name, each) in enumerate(tensors.items())
    )


def write_framed(path, tensors, step):
    path.write_bytes(framed(tensors, step))


def write_packed(path, tensors, step):
    """As GGUF is: one header, and then only padding between tensors, of which vectors are fp32."""
    parts = [b"GGUF" + b"loss " * (9 * step) + struct.pack("<IQ", 0, 0x3C2F00)]
    parts += [raw(each.float() if len(each) < 1000 else each) for each in tensors.values()]
    path.write_bytes(b"".join(part + bytes(-len(part) % 32) for part in parts))


def write_hdf5(path, tensors, step):
    with h5py.File(path, "w") as file:
        file["log"] = np.bytes_(b"loss 0.25 at a step\n" * 57 * step + b"." * step + b"finished")
        for name, each in tensors.items():
            file[name.replace(".", "/")] = np.frombuffer(raw(each), np.uint8)


def write_zipped(path, tensors, step):
    """As stable-baselines3 does. zipfile goes back to each member's header."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("data"), "{}" + " " * step)
        with archive.open(zipfile.ZipInfo("policy.pth"), "w") as member:
            member.write(torch_bytes(tensors))


def write_parsed(path, tensors, _):
    path.write_bytes(safetensors.torch.save(tensors))


def saved(tmp_path, write, saves):
    """The size of a new archive, on whose mount the saves were written."""
    archive, plain = tmp_path / f"{write.__name__}.epochs", tmp_path / "plain"
    with Mount(archive, tmp_path / "mnt", "parity=0") as mount:
        for step, tensors in enumerate(saves):
            write(mount.path / f"step{step}", tensors, step)
        mount.remount()
        for step, tensors in enumerate(saves):
            write(plain, tensors, step)
            assert (mount.path / f"step{step}").read_bytes() == plain.read_bytes()
    return archive.stat().st_size


@pytest.mark.parametrize(
    ("dtype", "kept"),
    [("float32", 1), ("bfloat16", 1), ("float16", 1), ("float64", 1), ("float32", 0.5)],
)
def test_any_container_costs_what_a_checkpoint_does(tmp_path, dtype, kept):
    saves = list(series(getattr(torch, dtype), kept=kept))
    parsed = saved(tmp_path, write_parsed, saves)
    for write in (write_framed, write_packed, write_hdf5, write_zipped):
        assert saved(tmp_path, write, saves) < 1.05 * parsed, write.__name__


def test_add_python_and_compact_find_the_same_floats(tmp_path):
    saves = list(series(torch.bfloat16))
    most = 1.05 * saved(tmp_path, write_parsed, saves)
    files = {f"step{step}.bin": framed(tensors, step) for step, tensors in enumerate(saves)}
    added, written, compacted = (tmp_path / f"{name}.epochs" for name in "awc")
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
        epochfs("add", "-o", "parity=0", added, tmp_path / name)
        epochfs("add", "-o", "parity=0,delta=0", compacted, tmp_path / name)
        with package.open(written, "a", parity=0) as run, run.open(name, "wb") as file:
            file.write(data)
    assert compacted.stat().st_size > 1.3 * most
    epochfs("compact", "-o", "parity=0", compacted)
    for archive in (added, written, compacted):
        assert archive.stat().st_size < most, archive
        assert all(epochfs("cat", archive, name).stdout == data for name, data in files.items())


def test_sizes_of_writes_move_no_cut_and_a_sync_only_those_of_its_piece(bare_mount):
    data, sync = framed(next(series(torch.float16)), 1), 500_001
    for piece in (len(data), 70_001, 1023):
        save(bare_mount.path / str(piece), data, piece)
    save(bare_mount.path / "synced", data, syncs=[sync])
    with open(bare_mount.path / "patched", "wb", buffering=0) as file:
        write_all(file.fileno(), data[:sync])
        os.pwrite(file.fileno(), data[:4], 0)
        os.fsync(file.fileno())
        write_all(file.fileno(), data[sync:])
    stored = Stored(bare_mount)
    cuts = stored.cuts(str(len(data)))
    assert stored.cuts("70001") == stored.cuts("1023") == cuts
    for name in ("synced", "patched"):
        assert [cut for cut in stored.cuts(name) if cut > 4 and abs(cut - sync) > 2 * KIB] == cuts[
            1:
        ]
    assert all(file.read_bytes() == data for file in bare_mount.path.glob("[!.]*"))


def lookalikes(size):
    """Bytes that have one column like the exponents of floats, and floats that zstd does better."""
    rng, ramp = np.random.default_rng(0), np.arange(size // 4)
    pixels = [ramp // 99 % 256, ramp // 999 % 9 + 0x38, ramp // 77 % 200, np.full_like(ramp, 255)]
    return {
        "tokens": (rng.zipf(1.1, size // 2) % 20_000).astype(np.uint16),
        "labels": rng.integers(0, 20_000, size // 4, np.int32),
        "counters": np.arange(0x3C0000, 0x3C0000 + size // 8),
        "depths": rng.integers(0, 4096, size // 2, np.uint16),
        "image": np.stack(pixels, 1).astype(np.uint8),
        "rows": rng.standard_normal((20, 768), np.float32)[rng.integers(0, 20, size // 3072)],
    }


@pytest.mark.parametrize(("dtype", "columns", "constant"), [("f4", 16, 4), ("f8", 5, 1)])
def test_a_table_takes_no_more_than_with_zstd(bare_mount, dtype, columns, constant):
    table = np.random.default_rng(0).normal(size=(40_000, columns)).astype(dtype)
    table[:, :constant] = 1.37 * np.arange(1, constant + 1)
    data = b"rows" + table.tobytes()
    (bare_mount.path / "table").write_bytes(data)
    assert (bare_mount.remount().path / "table").read_bytes() == data
    assert bare_mount.archive.stat().st_size < 1.01 * len(zstandard.compress(data, 1))


def test_other_bytes_stay_bytes(bare_mount):
    arrays = lookalikes(2 * MIB)
    for name, array in arrays.items():
        (bare_mount.path / name).write_bytes(array.tobytes())
    stored = Stored(bare_mount)
    for name, array in arrays.items():
        assert stored.elements(name) == {0}, name
        assert min(np.diff(stored.cuts(name)[:-1]), default=MIB) >= 64 * KIB, name
        assert (bare_mount.path / name).read_bytes() == array.tobytes()


def random_bytes(rng):
    """Floats of every width, at any offset, among other things."""
    size = rng.choice([rng.randrange(1, 40), rng.randrange(20 * KIB), rng.randrange(3 * MIB // 2)])
    values = np.random.default_rng(rng.getrandbits(32)).normal(0, 0.02, size // 2 + 1)
    kinds = [values.astype(dtype).tobytes() for dtype in ("f2", "f4", "f8", ">f4")]
    return rng.choice([*kinds, noise(size, size), bytes(size), b"0.25, " * size])[:size]


@pytest.mark.parametrize("seed", range(4))
def test_any_bytes_in_any_order_read_back(bare_mount, tmp_path, seed):
    rng, paths, at = random.Random(seed), [bare_mount.path / "file", tmp_path / "plain"], 0
    files = [os.open(path, os.O_CREAT | os.O_RDWR) for path in paths]
    for _ in range(60):
        size, action = os.fstat(files[1]).st_size, rng.random()
        near = max(0, at + rng.choice([-1, -1, 1]) * rng.randrange(rng.choice([9, 9000, MIB])))
        if action < 0.1:
            os.fsync(files[0])
        elif action < 0.2:
            for file in files:
                os.ftruncate(file, near)
        elif action < 0.3:
            assert os.pread(files[0], MIB, near) == os.pread(files[1], MIB, near)
        elif action < 0.35:
            for file in files:
                copy_range(file, file, min(near, size, 50_000), 0, near)
        else:
            data, start = random_bytes(rng), near if action < 0.55 else at
            edges = sorted({0, len(data), *rng.choices(range(len(data) + 1), k=4)})
            for file, (first, end) in itertools.product(files, itertools.pairwise(edges)):
                os.pwrite(file, data[first:end], start + first)
            at = start + len(data) if action > 0.45 else at
    for file in files:
        os.close(file)
    assert Stored(bare_mount).elements("file") != {0}
    assert paths[0].read_bytes() == paths[1].read_bytes()
    bare_mount.stop()
    epochfs("verify", bare_mount.archive)
