"""A save is coded against the last of its series, whatever its size or what came in between."""

import json
import os
import random
import shutil
import struct

import numpy as np
import pytest

from harness import Mount, epochfs
from space import MIB, info, noise

TENSOR_MIN = 2048  # The smallest tensor that has a chunk of its own.
NEWEST_FILES, NEWEST_CHUNKS = 1024, 163_840  # What is known at most without regard to series.


def checkpoint(seed, step=0, tensors=8, size=16384, name="layers.{}.weight"):
    """bf16 weights. Each step differs from the first in the lowest bit of a few."""
    values = np.random.default_rng(seed).standard_normal(tensors * size // 2, np.float32) / 50
    bits = (values.view(np.uint32) >> 16).astype(np.uint16)
    if step:
        bits[step::32] ^= 1
    places = ([n * size, (n + 1) * size] for n in range(tensors))
    header = json.dumps(
        {
            name.format(n): {"dtype": "BF16", "shape": [size // 2], "data_offsets": place}
            for n, place in enumerate(places)
        }
    ).encode()
    return struct.pack("<Q", len(header)) + header + bits.tobytes()


def write(path, data, mode="wb"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.write(data)


def growth(mount, name, data, mode="wb"):
    """The chunks that a save adds, over its size. With no base that is about 0.7."""
    before = info(mount.archive)["data"]
    write(mount.path / name, data, mode)
    return (info(mount.archive)["data"] - before) / len(data)


def costs(archive, folder):
    rows = info(archive)["checkpoints"]
    return [row["stored"] / row["size"] for row in rows if row["path"].startswith(folder)]


def bury(mount):
    """Leaves nothing among the newest files but pictures, and mounts again."""
    mount.stop()
    pictures, rng = mount.archive.parent / "samples", random.Random(mount.archive.stat().st_size)
    for n in range(NEWEST_FILES + 8):
        write(pictures / f"{n}.png", rng.randbytes(200))
    epochfs("add", "-o", "parity=0", mount.archive, pictures)
    mount.start()


LAYOUTS = [
    "files/step{step}.safetensors",
    "bare/G_{step}00.safetensors",
    "overwritten/last.safetensors",
    "ranks/step{step}_rank{rank}.safetensors",
    "folders/checkpoint-{step}/model-0000{rank}-of-00002.safetensors",
    "repeated/iter_{step}/rank{rank}/weights_{step}.safetensors",
    "one_folder/last/rank{rank}.safetensors",
    "tmp/run/step{step}.safetensors",
    "sweep/lr{rank}e-4/epoch{step}.safetensors",
]


def save_all(mount, step):
    """Saves in every layout, and returns the growth for each file."""
    names = dict.fromkeys(
        layout.format(step=step, rank=rank) for layout in LAYOUTS for rank in (1, 2)
    )
    return {name: growth(mount, name, checkpoint(n, step)) for n, name in enumerate(names)}


@pytest.mark.parametrize("deleted", [False, True])
def test_the_last_save_of_every_series_outlasts_other_files(bare_mount, deleted):
    assert min(save_all(bare_mount, 1).values()) > 0.6
    save_all(bare_mount, 2)
    for folder in list(bare_mount.path.iterdir()) if deleted else []:
        shutil.rmtree(folder)
    bury(bare_mount)
    assert {name: cost for name, cost in save_all(bare_mount, 3).items() if cost > 0.2} == {}
    bare_mount.remount()
    assert (bare_mount.path / "files/step3.safetensors").read_bytes() == checkpoint(0, 3)


def test_copies_and_fine_tunes_elsewhere_find_an_old_model(bare_mount):
    write(bare_mount.path / "base/model.safetensors", checkpoint(0))
    bury(bare_mount)
    assert growth(bare_mount, "copy/model.safetensors", checkpoint(0)) < 0.02
    assert growth(bare_mount, "tuned/step1.safetensors", checkpoint(0, 1)) < 0.2


def test_saves_in_an_unknown_format_share_what_is_frozen(bare_mount):
    frozen = noise(0, 4 * MIB)
    write(bare_mount.path / "step1/state.msgpack", frozen + noise(1, 1000))
    bury(bare_mount)
    assert growth(bare_mount, "step2/state.msgpack", frozen + noise(2, 1000)) < 0.2


def test_temporary_names_and_half_written_saves_hide_no_shard(bare_mount):
    for rank in range(3):
        write(bare_mount.path / f"tmp-step1/rank{rank}.safetensors", checkpoint(rank))
    (bare_mount.path / "tmp-step1").rename(bare_mount.path / "step1")
    write(bare_mount.path / "step2/rank0.safetensors", checkpoint(0, 2))
    write(bare_mount.path / "step2/rank1.safetensors", checkpoint(1, 2)[:20_000])
    bury(bare_mount)
    for rank in range(3):
        assert growth(bare_mount, f"tmp-step3/.tmp{rank}AbCdE", checkpoint(rank, 3)) < 0.2


def test_of_appended_saves_only_the_last_is_kept(bare_mount):
    def optimizer(seed, step=0):
        return checkpoint(seed, step, name="moments.{}")

    write(bare_mount.path / "all.pt", checkpoint(0) + optimizer(1))
    write(bare_mount.path / "all.pt", checkpoint(2) + optimizer(3), "ab")
    bury(bare_mount)
    assert growth(bare_mount, "all.pt", checkpoint(2, 1) + optimizer(3, 1), "ab") < 0.2
    assert growth(bare_mount, "first.pt", checkpoint(0)) > 0.6


def test_a_pruned_save_does_not_hide_the_one_before(bare_mount):
    write(bare_mount.path / "best.safetensors", checkpoint(0, tensors=64))
    for step in (1, 2, 3):
        name = f"step{step}.safetensors"
        write(bare_mount.path / name, checkpoint(0, step, tensors=64))
        assert max(costs(bare_mount.archive, name)) < 0.2
        (bare_mount.path / name).unlink()
        epochfs("prune", "--keep", "0", bare_mount.archive)


def test_a_run_that_went_back_follows_the_save_written_last(bare_mount):
    for seed, step in enumerate([700, 800, 900, 100]):
        write(bare_mount.path / f"step{step}.safetensors", checkpoint(seed))
        os.utime(bare_mount.path / f"step{step}.safetensors", (seed + 1, seed + 1))
    bury(bare_mount)
    assert growth(bare_mount, "step200.safetensors", checkpoint(3, 1)) < 0.2


def test_the_first_save_after_a_mount_reads_no_old_saves(bare_mount):
    for step in range(200):
        write(
            bare_mount.path / f"step{step}/model.safetensors", checkpoint(0, tensors=64, size=2048)
        )
        write(bare_mount.path / f"step{step}/trainer_state.json", b"{%999s}" % b" ")
    bury(bare_mount)
    write(bare_mount.path / "log.txt", b"resumed\n", "ab")
    before, data = bare_mount.io_count("rchar"), checkpoint(0, 1, tensors=64, size=2048)
    assert growth(bare_mount, "step200/model.safetensors", data) < 0.35
    assert bare_mount.io_count("rchar") - before < 3 * len(data)


@pytest.mark.parametrize("name", ["module.layers.{}.weight", "{}.weight", "h.{}0.attn.kernel"])
def test_renamed_tensors_find_their_bases(bare_mount, name):
    write(bare_mount.path / "base.safetensors", checkpoint(0, tensors=32))
    bare_mount.remount()
    assert growth(bare_mount, "tuned.safetensors", checkpoint(0, 1, 32, name=name)) < 0.15


def test_hundreds_of_ranks_each_find_their_own_predecessor(bare_mount):
    ranks = list(range(600))
    for step in range(2):
        random.Random(step).shuffle(ranks)
        for rank in ranks:
            write(bare_mount.path / f"step{step}/rank{rank}.safetensors", checkpoint(rank, step, 1))
    assert max(costs(bare_mount.archive, "step1")) < 0.2


def filler(seed=1, name="layers.{}.weight"):
    """More than a sixteenth of the newest chunks. It repeats one tensor, to be quick."""
    tensors = NEWEST_CHUNKS // 16 + 1
    data = checkpoint(seed, tensors=tensors, size=TENSOR_MIN, name=name)
    return data[: -tensors * TENSOR_MIN] + data[-TENSOR_MIN:] * tensors


def test_large_saves_appended_through_one_handle_keep_their_deltas(bare_mount):
    bury(bare_mount)
    with open(bare_mount.path / "all.pt", "ab", buffering=0) as file:
        file.write(checkpoint(0))
        for shard in range(17):
            file.write(filler(shard + 1, f"shard{shard}.{{}}"))
        os.fsync(file.fileno())
        before = info(bare_mount.archive)["data"]
        file.write(checkpoint(0, 1))
    assert info(bare_mount.archive)["data"] - before < 0.2 * len(checkpoint(0))


def test_a_save_larger_than_the_newest_chunks_keeps_its_deltas(tmp_path):
    """Only the first shard changes."""
    first, rest, data = "step{}/shard0.safetensors", "step1/shard{}.safetensors", filler()
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "parity=0") as mount:
        write(mount.path / first.format(1), checkpoint(0))
        for shard in range(1, 17):
            write(mount.path / rest.format(shard), data)
        assert growth(mount, first.format(2), checkpoint(0, 1)) < 0.2
    for delta in ("auto", "4"):
        epochfs("compact", "-o", f"delta={delta}", mount.archive)
        assert max(costs(mount.archive, "step2")) < 0.2
