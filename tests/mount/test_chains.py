"""Which base each save is coded against: by default, with delta=N, and after compact."""

import json
import struct
from collections import namedtuple

import numpy as np
import pytest

from damage import BARE, CHUNK, add, cat, records
from harness import Mount, epochfs

ELEMENTS = 1 << 16
SPARSE = 3  # The coding method.

Coded = namedtuple("Coded", "depth dense_hops stored digest base")


def save_of(values, dtype):
    """A file of one tensor, which takes one chunk."""
    bits = values.astype("<f4").view("<u4")
    data = (bits if dtype == "F32" else (bits >> 16).astype("<u2")).tobytes()
    tensor = {"dtype": dtype, "shape": [ELEMENTS], "data_offsets": [0, len(data)]}
    header = json.dumps({"w": tensor}).encode().ljust(120)
    return struct.pack("<Q", len(header)) + header + data


def training(dtype, steps):
    """A save after each step of a random walk. The weights start with a deviation of 1."""
    chance = np.random.default_rng(0)
    weights, saves = chance.standard_normal(ELEMENTS), []
    for step in steps:
        weights = weights + step * chance.standard_normal(ELEMENTS)
        saves.append(save_of(weights, dtype))
    return saves


def few_changes(count):
    """One bf16 weight in a hundred moves to its neighbour."""
    chance = np.random.default_rng(0)
    bits, saves = chance.standard_normal(ELEMENTS, np.float32).view(np.int32), []
    for _ in range(count):
        bits += chance.choice([-1 << 16, 0, 1 << 16], ELEMENTS, p=[0.005, 0.99, 0.005])
        saves.append(save_of(bits.view(np.float32), "BF16"))
    return saves


def numbered(saves):
    return {f"step{n}.safetensors": save for n, save in enumerate(saves)}


def chunks(archive):
    """Those of floats, in the order of the log."""
    found = {}
    for record in records(archive, CHUNK):
        method, element, depth = record.payload[:3]
        if element:
            base = found[int.from_bytes(record.payload[24:32], "little")] if depth else None
            dense_hops = base.dense_hops + (method != SPARSE) if base else 0
            stored, digest = len(record.payload), record.payload[8:24]
            found[record.offset] = Coded(depth, dense_hops, stored, digest, base)
    return list(found.values())


def depths(coded):
    return [chunk.depth for chunk in coded]


def size(coded):
    return sum(chunk.stored for chunk in coded)


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "run.epochs"


def check(archive, files):
    with Mount(archive, archive.parent / "mnt", "ro") as mount:
        for name, data in files.items():
            assert (mount.path / name).read_bytes() == data
    return chunks(archive)


def write(archive, files, *options):
    """Makes the archive anew."""
    archive.unlink(missing_ok=True)
    with Mount(archive, archive.parent / "mnt", "parity=0", *options) as mount:
        for name, data in files.items():
            (mount.path / name).parent.mkdir(exist_ok=True)
            (mount.path / name).write_bytes(data)
    return check(archive, files)


def compact(archive, files, *options):
    epochfs("compact", *BARE, *options, archive)
    return check(archive, files)


@pytest.mark.parametrize(("dtype", "step"), [("F32", 0.1), ("BF16", 0.7)])
def test_a_small_gain_gets_a_base_only_for_size(archive, dtype, step):
    files = numbered(training(dtype, [step] * 4))
    assert depths(write(archive, files)) == [0, 0, 0, 0]
    assert depths(write(archive, files, "delta=4")) == [0, 1, 1, 2]


def test_fp32_takes_one_hop_and_restarts(archive):
    files = numbered(training("F32", [0.045] * 16))
    coded = write(archive, files)
    assert max(depths(coded)) == 1
    assert 3 <= depths(coded).count(0) <= 6
    assert size(coded) < 0.91 * size(write(archive, files, "delta=0"))


def test_bf16_takes_two_hops_and_a_number_favours_size(archive):
    files = numbered(training("BF16", [0.003] * 16))
    coded = write(archive, files)
    assert depths(coded)[:6] == [0, 1, 1, 2, 1, 2]
    assert max(depths(coded)) == 2
    assert write(archive, files, "delta=1,delta=auto") == coded
    smallest = write(archive, files, "delta=4")
    assert depths(smallest) == [bin(n).count("1") for n in range(16)]
    assert size(smallest) < size(coded) < 1.12 * size(smallest)


def test_hops_that_are_nearly_free_go_deeper(archive):
    files = numbered(few_changes(64))
    coded = write(archive, files)
    assert max(depths(coded)) == 4
    assert size(coded[1:]) < 0.02 * 63 * 2 * ELEMENTS
    assert compact(archive, files) == coded


def test_a_long_run_with_a_decaying_rate(archive):
    files = numbered(training("BF16", np.geomspace(0.03, 1e-5, 200)))
    coded = write(archive, files)
    assert max(chunk.dense_hops for chunk in coded[:100]) == 2
    assert max(depths(coded[150:])) == 4
    assert depths(coded[:50]).count(0) > depths(coded[150:]).count(0)
    assert size(coded) < 1.1 * size(write(archive, files, "delta=4"))


@pytest.mark.parametrize("jump", [0.05, 5])
def test_deltas_are_small_again_soon_after_a_jump(archive, jump):
    coded = write(archive, numbered(training("BF16", [0.002] * 6 + [jump] + [0.002] * 9)))
    assert coded[6].stored > 2 * coded[1].stored
    assert sum(chunk.stored > 2 * coded[1].stored for chunk in coded[7:]) <= 2


def test_the_choice_depends_only_on_the_archive(archive):
    saves = training("BF16", [0.003] * 10)
    in_one_mount = write(archive, numbered(saves))
    archive.unlink()
    for save, expected in zip(saves, in_one_mount):
        add(archive, "last.safetensors", save)
        epochfs("prune", *BARE, "--keep", 0, archive)
        newest = [record for record in records(archive, CHUNK) if record.payload[1]][-1]
        assert (newest.payload[2], len(newest.payload)) == (expected.depth, expected.stored)
    assert cat(archive, "last.safetensors") == saves[-1]


@pytest.mark.parametrize(("dtype", "step"), [("F32", 0.005), ("BF16", 0.003)])
def test_compact_takes_bases_from_the_middle(archive, dtype, step):
    saves = training(dtype, [step] * 15)
    files = numbered(saves[:14])
    before = write(archive, files)
    after = compact(archive, files)
    number = {chunk.digest: n for n, chunk in enumerate(before)}
    bases = {number[chunk.digest]: chunk.base and number[chunk.base.digest] for chunk in after}
    assert [bases[n] for n in range(14) if n % 7 != 3] == [3] * 6 + [10] * 6
    assert size(after) < size(before)
    assert sum(depths(after)) <= sum(depths(before))

    add(archive, "step14.safetensors", saves[14])
    assert 1 <= check(archive, numbered(saves))[-1].depth <= 2


@pytest.mark.parametrize(("fast", "slow"), [(2, 12), (5, 2), (5, 23), (9, 9)])
def test_compact_does_not_enlarge_a_run_whose_rate_drops(archive, fast, slow):
    files = numbered(training("BF16", [0.05] * fast + [3e-5] * slow))
    before = write(archive, files)
    assert size(compact(archive, files)) <= 1.02 * size(before)


def test_compact_with_a_number_keeps_the_order(archive):
    files = numbered(training("BF16", [0.003] * 9))
    expected = write(archive, files, "delta=4")
    write(archive, files)
    assert compact(archive, files, "-o", "delta=4") == expected


def test_copies_of_saves_do_not_change_the_bases_of_compact(archive):
    files = numbered(training("BF16", [0.003] * 21))
    write(archive, files)
    expected = compact(archive, files)
    with_copies = {}
    for n, (name, save) in enumerate(files.items()):
        if n % 4 == 1:
            with_copies[f"best-{n}-model.safetensors"] = save
        with_copies[name] = save
    write(archive, with_copies)
    assert compact(archive, with_copies) == expected


@pytest.mark.parametrize("layout", ["step{n}/rank{rank}", "run{rank}/step{n}"])
def test_compact_regroups_every_rank_and_run(archive, layout):
    saves = training("BF16", [0.003] * 7 + [10] + [0.03] * 6)
    files = {
        layout.format(n=n, rank=rank) + ".safetensors": saves[7 * rank + n]
        for n in range(7)
        for rank in range(2)
    }
    before = write(archive, files)
    after = compact(archive, files)
    assert sorted(depths(after)) == [0] * 2 + [1] * 12
    assert {c.digest for c in after if not c.depth} == {c.digest for c in before[6:8]}


def test_runs_from_one_start_that_save_in_turn_keep_most_of_their_gain(archive):
    chance = np.random.default_rng(0)
    start = chance.standard_normal(ELEMENTS)
    steps = 0.02 * chance.standard_normal((3, 40, ELEMENTS), np.float32)
    steps[0] = 0
    files = {
        f"run{run}/step{n}.safetensors": save_of(start + moved, "BF16")
        for n, runs in enumerate(steps.cumsum(axis=0))
        for run, moved in enumerate(runs)
    }
    run_by_run = size(write(archive, dict(sorted(files.items()))))
    assert size(write(archive, files)) < 1.25 * run_by_run
    assert size(compact(archive, files)) < 1.12 * run_by_run
