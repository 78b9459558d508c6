"""Cuts depend on a file's bytes and not on how they came, and a change costs what it adds."""

import contextlib
import errno
import itertools
import os
import pickle
import random
import re
import resource
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import torch

from cuts import Stored, save
from harness import Mount, epochfs
from privileged import small_disk
from samples import legacy_bytes, numpy_bytes, torch_bytes
from space import MIB, info, noise
from workload import Unseekable, write_all

KIB = 1 << 10
pytestmark = pytest.mark.filterwarnings("ignore")


def floats(size, seed=0):
    return np.random.default_rng(seed).standard_normal(size // 4, np.float32)


def checkpoint(*sizes):
    return safetensors.numpy.save({f"t{n}": floats(size, n) for n, size in enumerate(sizes)})


def scripted(*tensors):
    module = torch.nn.Module()
    for n, tensor in enumerate(tensors):
        module.register_buffer(f"t{n}", tensor)
    return torch.jit.script(module).save_to_buffer()


@contextlib.contextmanager
def savers(folder, count):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16), most))
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(open(folder / str(n), "wb", buffering=0)) for n in range(count)]


def save_in_turn(files, data, piece=300 * KIB):
    for start in range(0, len(data), piece):
        for file in files:
            write_all(file.fileno(), data[start : start + piece], MIB)


@pytest.mark.parametrize("count", [128, 1000])
def test_many_savers_are_cut_as_one_is(bare_mount, count):
    data = checkpoint(MIB + 100 * KIB) if count == 128 else checkpoint(100 * KIB, 60 * KIB)
    save(bare_mount.path / "alone", data)
    with savers(bare_mount.path, count) as files:
        save_in_turn(files, data[:-30_000], 300 * KIB if count == 128 else 70_001)
        assert (bare_mount.path / str(count - 1)).read_bytes() == data[:-30_000]
        save_in_turn(files, data[-30_000:])
    stored = Stored(bare_mount)
    assert all(stored.cuts(str(n)) == stored.cuts("alone") for n in range(count))
    assert (bare_mount.path / str(count - 1)).read_bytes() == data
    assert info(bare_mount.archive)["data"] < len(data)


@pytest.mark.parametrize("room", [0, 2 * MIB])
def test_savers_go_on_without_room_for_the_temporary_file(tmp_path, room):
    data, folder = checkpoint(MIB - 8), tmp_path / "scratch"
    env = {**os.environ, "TMPDIR": str(folder)}
    with (
        small_disk(folder, size=room) if room else contextlib.nullcontext(),
        Mount(tmp_path / "run.epochs", tmp_path / "mnt", env=env) as mount,
    ):
        with savers(mount.path, 50) as files:
            save_in_turn(files, data)
        assert mount.take_log().count(f"cannot write a temporary file in {folder}") == 1
        mount.remount()
        assert all((mount.path / str(n)).read_bytes() == data for n in range(50))


@pytest.mark.parametrize("target", ["mnt", "mnt/tmp", "{}/mnt/tmp"])
def test_no_temporary_file_is_made_in_a_mount_behind_a_link(mount, tmp_path, target):
    """In the daemon's own mount that would hang for good, so this tries another's."""
    (mount.path / "tmp").mkdir()
    os.utime(mount.path / "tmp", (0, 0))
    (tmp_path / "link").symlink_to(target.format(tmp_path))
    env = {**os.environ, "TMPDIR": str(tmp_path / ("link/tmp" if target == "mnt" else "link"))}
    with (
        Mount(tmp_path / "b.epochs", tmp_path / "b", env=env) as own,
        savers(own.path, 50) as files,
    ):
        save_in_turn(files, checkpoint(MIB - 8)[:5000])
    assert (mount.path / "tmp").stat().st_mtime == 0


def test_waiting_savers_give_their_room_to_one_who_needs_it(tmp_path):
    data = checkpoint(MIB - 8)
    with (
        small_disk(tmp_path / "disk", size=80 * MIB) as disk,
        Mount(disk / "run.epochs", tmp_path / "mnt", "parity=0") as mount,
    ):
        with savers(mount.path, 70) as files:
            save_in_turn(files, data[:5000])
            save(mount.path / "large", noise(0, 25 * MIB))
            for file in files:
                write_all(file.fileno(), data[5000:])
        mount.remount()
        assert all((mount.path / str(n)).read_bytes() == data for n in range(70))
        mount.stop()
        assert all("is running low" in line for line in mount.take_log().splitlines())


@pytest.mark.parametrize("build", [checkpoint, lambda size: scripted(torch.tensor(floats(size)))])
def test_sizes_of_writes_and_a_sync_move_no_cut(bare_mount, build):
    data = build(3 * MIB + 40)
    save(bare_mount.path / "whole", data)
    save(bare_mount.path / "small", data, 4099)
    save(bare_mount.path / "synced", data, syncs=[MIB + 300_001, 2 * MIB + 70_000])
    stored = Stored(bare_mount)
    for name in ("small", "synced"):
        assert stored.cuts(name) == stored.cuts("whole")
        assert (bare_mount.path / name).read_bytes() == data


def test_a_sync_after_every_write_stores_little_twice(bare_mount):
    data = checkpoint(8 * MIB)
    save(bare_mount.path / "file", data, syncs=range(0, len(data), 200 * KIB))
    bare_mount.remount()
    assert (bare_mount.path / "file").read_bytes() == data
    assert bare_mount.archive.stat().st_size < 1.1 * len(data)


def test_a_sync_in_other_bytes_adds_one_cut(bare_mount):
    data, syncs = noise(0, 4 * MIB), range(50_000, 4 * MIB, 150_000)
    save(bare_mount.path / "whole", data)
    save(bare_mount.path / "synced", data, syncs=syncs)
    stored = Stored(bare_mount)
    assert stored.cuts("synced") == sorted({*stored.cuts("whole"), *syncs})


def test_a_length_after_the_data_gives_the_same_cuts(bare_mount):
    sizes = [2 * KIB, 80 * KIB + 4, MIB - 4, MIB, MIB + 8 * KIB - 4, MIB + 8 * KIB, MIB + 16 * KIB]
    tensors = [torch.tensor(floats(size, size)) for size in [*sizes, 2 * MIB + 8 * KIB - 4]]
    tensors.append(torch.randn(700_001).bfloat16())
    data = scripted(*tensors)
    torch.save(tensors, bare_mount.path / "eager")
    bare_mount.remount()
    before = bare_mount.archive.stat().st_size
    # Each of these splits the mark after every tensor at another byte.
    marks = [found.start() for found in re.finditer(rb"PK\x07\x08", data)]
    for shift in (0, 1, 11, 12):
        with open(bare_mount.path / str(shift), "wb", buffering=0) as file:
            for start, end in itertools.pairwise([0, *(at + shift for at in marks), len(data)]):
                write_all(file.fileno(), data[start:end])
    bare_mount.remount()
    assert bare_mount.archive.stat().st_size - before < 30 * KIB
    assert all((bare_mount.path / str(shift)).read_bytes() == data for shift in (0, 1, 11, 12))


def shuffled(size, piece):
    return random.Random(0).sample(range(0, size, piece), size // piece)


def in_passes(size, piece):
    return [at for first in range(3) for at in range(first * piece, size, 3 * piece)]


@pytest.mark.parametrize("order", [shuffled, in_passes])
@pytest.mark.parametrize("commits", [1, 5])
def test_pieces_out_of_order_are_merged(bare_mount, order, commits):
    data, piece = noise(0, 8 * MIB), 4 * KIB
    places = order(len(data), piece)
    bare_mount.remount("parity=0,delta=0")  # A merged chunk could take an earlier one as its base.
    (bare_mount.path / "file").touch()
    for part in np.array_split(places, commits):
        with open(bare_mount.path / "file", "r+b", buffering=0) as file:
            for at in part:
                os.pwrite(file.fileno(), data[at : at + piece], at)
    assert len(Stored(bare_mount).cuts("file")) < len(places) / 20
    assert bare_mount.archive.stat().st_size < 2.1 * len(data)
    bare_mount.remount("cache=4M")
    assert (bare_mount.path / "file").read_bytes() == data
    assert bare_mount.io_count("rchar") < 1.5 * len(data)


def test_a_mapped_array_filled_out_of_order_is_merged(bare_mount):
    rows = floats(8 * MIB).reshape(-1, KIB)
    mapped = np.lib.format.open_memmap(bare_mount.path / "a.npy", "w+", rows.dtype, rows.shape)
    for part in np.array_split(shuffled(len(rows), 1), 3):
        mapped[part] = rows[part]
        mapped.flush()
    del mapped
    assert len(Stored(bare_mount).cuts("a.npy")) < len(rows) / 20
    assert np.array_equal(np.load(bare_mount.path / "a.npy"), rows)


@pytest.mark.parametrize(("size", "most"), [(8, 300), (4 * KIB, 16 * KIB)])
def test_patches_do_not_rewrite_a_file_again_and_again(bare_mount, size, most):
    rng, expected, rounds, each = random.Random(0), bytearray(noise(0, 2 * MIB)), 100, 10
    (bare_mount.path / "db").write_bytes(expected)
    for _ in range(rounds):
        with open(bare_mount.path / "db", "r+b", buffering=0) as file:
            for _ in range(each):
                at = rng.randrange(0, len(expected), size)
                expected[at : at + size] = rng.randbytes(size)
                os.pwrite(file.fileno(), expected[at : at + size], at)
    bare_mount.remount()
    assert (bare_mount.path / "db").read_bytes() == expected
    assert bare_mount.archive.stat().st_size < len(expected) + rounds * each * most


def test_old_damage_does_not_stop_the_pieces_beside_it(bare_mount):
    data, piece, path = noise(0, 2 * MIB), 4 * KIB, bare_mount.path / "file"
    places = in_passes(len(data), piece)
    old, new = places[: len(places) // 3], places[len(places) // 3 :]
    with open(path, "wb", buffering=0) as file:
        for at in old:
            os.pwrite(file.fileno(), data[at : at + piece], at)
    bare_mount.stop()
    with open(bare_mount.archive, "r+b") as archive:
        archive.seek(archive.read().index(data[old[-1] : old[-1] + 64]))
        archive.write(bytes(64))
    bare_mount.start()
    with open(path, "r+b", buffering=0) as file:
        for at in new:
            os.pwrite(file.fileno(), data[at : at + piece], at)
    bare_mount.remount()
    with open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        assert all(os.pread(file.fileno(), piece, at) == data[at : at + piece] for at in new)
        with pytest.raises(OSError):
            os.pread(file.fileno(), piece, old[-1])
    bare_mount.stop()
    bare_mount.take_log()


def test_pieces_that_were_taken_survive_a_full_disk(tmp_path):
    data, piece, taken = noise(0, 24 * MIB), 16 * KIB, []
    with (
        small_disk(tmp_path / "disk") as disk,
        Mount(disk / "run.epochs", tmp_path / "mnt", "parity=0") as mount,
    ):
        file = os.open(mount.path / "file", os.O_CREAT | os.O_WRONLY)
        with pytest.raises(OSError) as refusal:
            for at in shuffled(len(data), piece):
                os.pwrite(file, data[at : at + piece], at)
                taken.append(at)
        assert refusal.value.errno == errno.ENOSPC and len(taken) * piece > 10 * MIB
        with contextlib.suppress(OSError):
            os.close(file)
        mount.stop()
        mount.take_log()
        found = epochfs("cat", mount.archive, "file").stdout
    assert all(found[at : at + piece] == data[at : at + piece] for at in taken)


def test_pieces_need_room_only_for_their_coded_size(tmp_path):
    data, piece = bytes(range(256)) * (24 * MIB // 256), 64 * KIB
    with (
        small_disk(tmp_path / "disk") as disk,
        Mount(disk / "run.epochs", tmp_path / "mnt") as mount,
    ):
        with open(mount.path / "file", "wb", buffering=0) as file:
            for at in shuffled(len(data), piece):
                os.pwrite(file.fileno(), data[at : at + piece], at)
        mount.remount()
        assert (mount.path / "file").read_bytes() == data


def deflated(size):
    out = Unseekable()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        archive.writestr("x.npy", numpy_bytes(np.save, floats(size)))
    return out.getvalue()


def tensors(size):
    return [torch.tensor(floats(size // 8, n)) for n in range(8)]


BUILDERS = {
    "torch-zip": lambda size: torch_bytes(tensors(size)),
    "torch-legacy": lambda size: legacy_bytes(tensors(size)),
    "script": lambda size: scripted(*tensors(size)),
    "safetensors": lambda size: checkpoint(*[size // 8] * 8),
    "pickled tensors": lambda size: pickle.dumps(tensors(size)),
    "pickled numbers": lambda size: pickle.dumps(floats(size // 2).tolist()),
    "npy": lambda size: numpy_bytes(np.save, floats(size)),
    "npz": lambda size: numpy_bytes(np.savez, *tensors(size)),
    "deflated": deflated,
}


@pytest.mark.parametrize("name", BUILDERS)
def test_an_append_reads_little_of_a_broken_or_unfinished_checkpoint(bare_mount, name):
    whole, added = BUILDERS[name](12 * MIB), 20_000
    cut, junk = len(whole) - MIB, floats(8 * MIB, 9).tobytes()
    small = BUILDERS[name](64 * KIB)
    files = {
        "unfinished": (whole[:cut], whole[cut : cut + 2 * added], whole[cut + 2 * added :]),
        "broken": (small[: len(small) // 2] + junk, junk[: 2 * added], small + small),
        "followed": (small + junk, junk[: 2 * added], small + small),
    }
    for case, (first, more, _) in files.items():
        save(bare_mount.path / case, first)
        for part in (more[:added], more[added:]):
            bare_mount.remount()
            with open(bare_mount.path / case, "ab") as file:
                file.write(part)
            assert bare_mount.io_count("rchar") < 4 * MIB, case
    for case, parts in files.items():
        save(bare_mount.path / f"{case} copy", b"".join(parts[:2]))
    stored = Stored(bare_mount)
    for case, parts in files.items():
        assert stored.spans(case) == stored.spans(f"{case} copy") != []
        for each in (case, f"{case} copy"):
            with open(bare_mount.path / each, "ab") as file:
                file.write(parts[2])
    stored = Stored(bare_mount)
    for case in files:
        assert stored.spans(case) == stored.spans(f"{case} copy")
    for case in ("broken", "followed"):
        assert [(size, kind % 2) for _, size, kind in stored.spans(case)[1:]] == [
            (len(small), 1)
        ] * 2
    assert [(at, size, kind % 2) for at, size, kind in stored.spans("unfinished")] == [
        (0, len(whole), 1)
    ]


def test_a_patch_has_what_was_searched_searched_again(bare_mount):
    record, path = pickle.dumps({"a": "b", "c": "d" * 40}), bare_mount.path / "file"
    save(path, record[:-1] + b"\xff" * MIB)
    with open(path, "r+b") as file:
        file.seek(500_000)
        file.write(record)
    assert Stored(bare_mount).spans("file")[1][:2] == (500_000, len(record))
