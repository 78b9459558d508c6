"""A 16-bit copy beside its fp32 master costs next to nothing, and both always read back."""

import math

import pytest
import torch
from safetensors.torch import save

from damage import BARE, CHUNK, add, cat, records, spoil, verify
from harness import Mount, epochfs
from plain_codec import CAST
from samples import torch_bytes
from space import info

PIECE = 1 << 18  # Elements in a chunk of a large tensor.
either_order = pytest.mark.parametrize("copy_first", [False, True], ids=["after", "before"])


def training(saves, sizes=(50_000,), step=0.01):
    """The weights after each step of a random walk."""
    chance = torch.Generator().manual_seed(0)
    weights = [0.02 * torch.randn(size, generator=chance) for size in sizes]
    for _ in range(saves):
        weights = [w + 0.02 * step * torch.randn(len(w), generator=chance) for w in weights]
        yield weights


def series(masters, cast=None, copy_first=False, one_file=False):
    """The files of all saves. In one file, each copy lies next to its master."""
    files, order = {}, -1 if copy_first else 1
    for n, weights in enumerate(masters):
        copies = [cast(w) for w in weights] if cast else []
        if one_file:
            files[f"step{n}.pt"] = torch_bytes([pair[::order] for pair in zip(weights, copies)])
            continue
        parts = [(f"step{n}.pt", torch_bytes(weights))]
        if cast:
            named = {f"half.{i}": copy for i, copy in enumerate(copies)}
            parts.append((f"step{n}.safetensors", save(named)))
        files.update(parts[::order])
    return files


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "run.epochs"


def check(archive, files):
    """Reads the files through a new mount, and returns the bytes that tensors take."""
    with Mount(archive, archive.parent / "mnt", "ro") as mount:
        changed = [name for name, data in files.items() if (mount.path / name).read_bytes() != data]
    assert not changed
    return sum(len(record.payload) for record in floats(archive))


def write(archive, files, *options):
    """Makes the archive anew."""
    archive.unlink(missing_ok=True)
    with Mount(archive, archive.parent / "mnt", "parity=0", *options) as mount:
        for name, data in files.items():
            (mount.path / name).write_bytes(data)
    return check(archive, files)


def floats(archive):
    return [record for record in records(archive, CHUNK) if record.payload[1]]


def casts(archive):
    return [record for record in floats(archive) if record.payload[0] == CAST]


def depth(archive):
    return max(record.payload[2] for record in floats(archive))


@either_order
@pytest.mark.parametrize("one_file", [False, True], ids=["two files", "one file"])
@pytest.mark.parametrize("cast", [torch.Tensor.bfloat16, torch.Tensor.half], ids=["bf16", "fp16"])
def test_a_copy_adds_next_to_nothing(archive, cast, copy_first, one_file):
    masters = list(training(3, [2000, PIECE, PIECE + 1, 2 * PIECE + 9001]))
    alone = write(archive, series(masters))
    chunks = len(floats(archive))
    files = series(masters, cast, copy_first, one_file)
    assert write(archive, files, "threads=4") < 1.03 * alone
    assert len(casts(archive)) == chunks


@either_order
def test_twins_are_found_after_a_remount_and_by_compact(archive, copy_first):
    masters = list(training(7, step=0.03))
    alone = write(archive, series(masters))
    epochfs("compact", *BARE, archive)
    compacted = check(archive, {})

    archive.unlink()
    files = series(masters, torch.Tensor.bfloat16, copy_first)
    for name, data in files.items():
        add(archive, name, data)
    assert check(archive, files) < 1.02 * alone
    epochfs("compact", *BARE, archive)
    assert check(archive, files) < 1.01 * compacted


@either_order
def test_either_twin_outlives_the_other(archive, copy_first):
    files = series(training(3), torch.Tensor.bfloat16, copy_first)
    write(archive, files)
    *others, last = files
    epochfs("rm", *BARE, archive, *others)
    epochfs("rm", "-r", *BARE, archive, *(f".history/{name}" for name in others))
    verify(archive, 0)
    usage = info(archive)
    assert min(usage["bases"], usage["freed"]) > 50_000
    check(archive, {last: files[last]})
    epochfs("compact", *BARE, archive)
    assert check(archive, {last: files[last]}) < len(files[last])


def truncated(master):
    return (master.view(torch.int32) >> 16).short().view(torch.bfloat16)


def a_few_differ(master):
    copy = master.half()
    copy[5::1000] = torch.tensor([math.nan, -math.inf, 0.0, 3.0, -1e-7]).repeat(10)
    return copy


@either_order
@pytest.mark.parametrize("cast", [truncated, a_few_differ, torch.Tensor.bfloat16])
def test_inexact_copies_and_odd_numbers_read_back(archive, cast, copy_first):
    masters = list(training(2))
    for (master,) in masters:
        master[:6] = torch.tensor([math.nan, math.inf, -math.inf, 3.4e38, 1e-42, -0.0])
        master.view(torch.int32)[6:8] = torch.tensor([-1, 0x7F800001])
    write(archive, series(masters, cast, copy_first))
    assert len(casts(archive)) == (0 if cast is truncated else 2)


@either_order
@pytest.mark.parametrize(("delta", "deepest"), [(0, 0), (1, 2), (4, 5), ("auto", 5)])
def test_a_twin_adds_at_most_one_hop(archive, copy_first, delta, deepest):
    """Steps range from many places of the copy to a small part of one."""
    masters = [*training(8, [20_000], 0.03), *training(24, [20_001], 1e-5)]
    write(archive, series(masters, torch.Tensor.bfloat16, copy_first), f"delta={delta}")
    assert depth(archive) <= deepest
    assert bool(casts(archive)) == bool(delta)


def test_a_master_that_hardly_moves_is_coded_against_the_one_before(archive):
    masters = list(training(8, step=1e-5))
    alone = write(archive, series(masters))
    assert write(archive, series(masters, torch.Tensor.bfloat16, copy_first=True)) < 1.03 * alone
    assert alone < 8 * 2 * 50_000  # Against their copies, they would take more.


def test_copies_go_on_as_a_series_when_masters_stop(archive):
    files = series(training(4), torch.Tensor.bfloat16)
    write(archive, {name: files[name] for name in files if name == "step0.pt" or "safe" in name})
    assert [record.payload[2] for record in floats(archive)][:3] == [0, 1, 2]
    assert max(len(record.payload) for record in floats(archive)[1:]) < 50_000


def test_tensors_that_are_no_twins_state_no_feature(archive):
    (first,), (second,) = training(2)
    tensors = [first, second.bfloat16(), torch.zeros(9000), torch.zeros(9000).half()]
    write(archive, {"model.pt": torch_bytes(tensors)})
    assert len(floats(archive)) == 4
    assert b"\4cast" not in archive.read_bytes()


def test_a_damaged_master_costs_its_copy_but_no_later_one(archive):
    files = series(training(1), torch.Tensor.bfloat16)
    write(archive, files)
    spoil(archive, floats(archive)[0])
    assert {one.get("path") for one in verify(archive, 1)["damage"]} - {None} == set(files)
    add(archive, "again.safetensors", files["step0.safetensors"])
    assert cat(archive, "again.safetensors") == files["step0.safetensors"]
