"""A sharded model and a distributed checkpoint open as one checkpoint, and convert like one."""

import json
import os
import pickle
import random
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save, save_file
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import dtensor_job
import samples
from harness import Mount, epochfs
from sharded import grid, save_boxes, save_model

pytestmark = pytest.mark.filterwarnings("ignore")
WRITERS = ["plain", "by_rank", "threads", "many_files", "safetensors", "zstd"]


def meta(folder):
    return json.loads((folder / "meta.json").read_bytes())


def assert_same(got, expected):
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
    elif isinstance(expected, dict):
        assert set(got) == set(expected)
        for key in expected:
            assert_same(got[key], expected[key])
    elif isinstance(expected, (list, tuple)):
        assert (type(got), len(got)) == (type(expected), len(expected))
        for pair in zip(got, expected):
            assert_same(*pair)
    else:
        assert got == expected


def changes(archive, first, second):
    rows = json.loads(epochfs("diff", "--json", archive, first, second).stdout)
    return {row["name"]: row["change"] for row in rows}


def why_not(mount, path):
    assert not (mount.path / path).exists()
    return epochfs("cat", mount.archive, path, status=1).stderr.decode()


def three_shards():
    return [
        {"a.weight": torch.randn(300, 400), "a.bias": torch.randn(300)},
        {"b.weight": torch.randn(5, 6).bfloat16(), "b.count": torch.tensor(3)},
        {"c.weight": torch.randn(2, 3).double()},
    ]


def merged(shards):
    return {key: tensor for shard in shards for key, tensor in shard.items()}


@pytest.mark.parametrize(
    ("name", "index", "opened"),
    [
        ("model.safetensors", None, "model"),
        ("pytorch_model.bin", None, "pytorch_model"),
        ("unet.safetensors", "unet.safetensors.index.fp16.json", "unet.fp16"),
    ],
)
def test_a_sharded_model_is_one_checkpoint(mount, name, index, opened):
    whole = merged(shards := three_shards())
    save_model(mount.path / "final", shards, name, index)
    torch.save(whole | {"a.bias": torch.ones(300)}, mount.path / "one.pt")
    mount.remount()
    final = mount.path / ".tensors/final"
    assert opened in os.listdir(final)
    assert sorted(os.listdir(final / opened)) == [*sorted(f"{k}.pt" for k in whole), "meta.json"]
    assert (meta(final / opened)["format"], meta(final / opened)["complete"]) == ("sharded", True)
    assert_same(torch.load(final / f"{opened}.pt", mmap=True), whole)
    assert zipfile.ZipFile(final / f"{opened}.pt").testzip() is None
    assert_same(load_file(final / f"{opened}.safetensors"), whole)
    assert_same(torch.load(final / f"{opened}.bf16.pt")["c.weight"], whole["c.weight"].bfloat16())
    assert np.array_equal(np.load(final / opened / "c.weight.npy"), whole["c.weight"])
    expected = dict.fromkeys(whole, "identical") | {"a.bias": "changed"}
    assert changes(mount.archive, f".tensors/final/{opened}", "one.pt") == expected


def test_transformers_loads_its_shards_as_one_file(mount, tmp_path):
    from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=2))
    model.save_pretrained(mount.path / "final", max_shard_size="40KB")
    assert not (mount.path / "final/model.safetensors").exists()
    (copy := tmp_path / "copy").mkdir()
    for name in "config.json", "model.safetensors":
        shutil.copy(mount.path / ".tensors/final" / name, copy)
    assert_same(GPT2Model.from_pretrained(copy).state_dict(), model.state_dict())


def test_the_index_decides_between_shards_and_hides_no_key(mount):
    first, second = save_model(mount.path, [{"a": torch.ones(1)}, {"b": torch.ones(2)}])
    save_file({"a": torch.ones(1), "b": torch.zeros(9), "extra": torch.ones(3)}, first)
    save_file({"a": torch.zeros(9), "b": torch.ones(2)}, second)
    expected = {"a": torch.ones(1), "b": torch.ones(2), "extra": torch.ones(3)}
    assert_same(torch.load(mount.path / ".tensors/model.pt"), expected)


def test_written_names_keep_their_meaning(mount):
    save_model(mount.path, shards := three_shards())
    (mount.path / "model.pt").write_text("notes")
    view = mount.path / ".tensors"
    assert (view / "model.pt").read_text() == "notes"
    assert_same(load_file(view / "model.safetensors"), merged(shards))
    (mount.path / "model").write_text("mine")
    assert (view / "model").read_text() == "mine"
    assert_same(torch.load(view / "model%~1.pt"), merged(shards))

    others = {".metadata": b"version: 1\n", "docs.en.index.json": b'{"pages": []}'}
    others |= {"__0.metadata": pickle.dumps({"a": 1}), "empty.bin.index.json": b""}
    (mount.path / "other").mkdir()
    for name, data in others.items():
        (mount.path / "other" / name).write_bytes(data)
    assert sorted(os.listdir(view / "other")) == sorted(others)
    assert not (view / "other/checkpoint").exists()


def preallocated(path, data):
    with open(path, "wb") as file:
        file.truncate(len(data))
        file.write(data[: len(data) // 2])


FAULTS = {
    "missing": lambda path, data: path.unlink(),
    "empty": lambda path, data: path.write_bytes(b""),
    "torn": lambda path, data: path.write_bytes(data[: len(data) // 2]),
    "preallocated": preallocated,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["model.safetensors", "model.bin"])
def test_a_model_with_a_bad_shard_says_so_until_it_is_mended(mount, name, fault):
    path = save_model(mount.path, shards := three_shards(), name)[0]
    data, opened = path.read_bytes(), mount.path / ".tensors/model"
    assert meta(opened)["complete"]
    FAULTS[fault](path, data)
    assert not meta(opened)["complete"]
    assert path.name in meta(opened)["reason"]
    for wanted in "model.pt", "model.safetensors", "model/a.weight.pt":
        assert path.name in why_not(mount, f".tensors/{wanted}")
    assert "a.weight.pt" not in os.listdir(opened)
    assert_same(torch.load(opened / "c.weight.pt"), shards[2]["c.weight"])
    path.write_bytes(data)
    assert_same(torch.load(mount.path / ".tensors/model.pt"), merged(shards))


def test_a_replaced_shard_shows_at_once_and_an_open_file_keeps_its_bytes(mount):
    path = save_model(mount.path, [{"a": torch.ones(9)}, {"b": torch.zeros(300_000)}])[1]
    whole = mount.path / ".tensors/model.safetensors"
    before = whole.read_bytes()
    for value in 1.0, 2.0, 3.0:
        kept, data = path.stat(), save({"b": torch.full((300_000,), value)})
        with open(path, "r+b" if value == 2 else "wb") as file:
            file.write(data)
        os.utime(path, ns=(kept.st_atime_ns, kept.st_mtime_ns))
        assert load_file(whole)["b"].unique().tolist() == [value]
        assert torch.load(mount.path / ".tensors/model/b.pt").unique().tolist() == [value]
    save_file({"b": torch.zeros(300_000)}, path)
    assert whole.stat().st_mtime_ns == path.stat().st_mtime_ns
    with open(whole, "rb") as held:
        for file in mount.path.iterdir():
            file.unlink()
        epochfs("prune", "--keep", 0, mount.archive)
        assert held.read() == before


def test_a_joined_checkpoint_is_as_private_as_its_shards(mount):
    paths = save_model(mount.path, three_shards(), "model.bin")
    for path in mount.path.iterdir():
        path.chmod(0o644)
    assert (mount.path / ".tensors/model.pt").stat().st_mode & 0o777 == 0o644
    paths[1].chmod(0o600)
    assert (mount.path / ".tensors/model.pt").stat().st_mode & 0o777 == 0o600
    (mount.path / "run").mkdir()
    index = {"weight_map": {"a.bias": f"../{paths[0].name}"}}
    (mount.path / "run/model.bin.index.json").write_text(json.dumps(index))
    assert "missing" in meta(mount.path / ".tensors/run/model")["reason"]


def test_a_distributed_checkpoint_nests_as_torch_nests_it(mount, tmp_path):
    state = samples.training() | {
        "list": [torch.ones(2), 5, {"a.b": 1, "c": [[torch.zeros(1)], "text"]}],
        "pair": (torch.ones(3), 4),
        "bytes": os.urandom(5000),
        "empty": torch.zeros(0, 3),
        "transposed": torch.randn(4, 5).t(),
    }
    samples.save_distributed(state, mount.path / "step-7")
    dcp_to_torch_save(mount.path / "step-7", tmp_path / "torch.pt")
    expected = torch.load(tmp_path / "torch.pt")
    opened = mount.path / ".tensors/step-7"
    assert_same(torch.load(opened / "checkpoint.pt"), expected)
    assert zipfile.ZipFile(opened / "checkpoint/model.pt").testzip() is None
    samples.network().load_state_dict(load_file(opened / "checkpoint/model.safetensors"))
    described = meta(opened / "checkpoint")
    assert (described["format"], described["values"]["epoch"]) == ("distributed", 3)


def cut_up(rng, box, depth):
    """Tiles a box by cutting it again and again, so the parts need form no grid."""
    if not depth or not box:
        return [box]
    axis = rng.randrange(len(box))
    start, stop = box[axis].start, box[axis].stop
    cut = rng.randint(start, stop)
    halves = [
        (*box[:axis], part, *box[axis + 1 :]) for part in (slice(start, cut), slice(cut, stop))
    ]
    return [part for half in halves for part in cut_up(rng, half, depth - rng.randint(1, depth))]


def column_major(tensor):
    axes = list(range(tensor.dim()))[::-1]
    return tensor.permute(axes).clone(memory_format=torch.contiguous_format).permute(axes)


@pytest.mark.parametrize(
    ("stored", "zstd"), [(torch.clone, False), (column_major, False), (column_major, True)]
)
def test_any_sharding_joins_and_reads_at_any_offset(mount, stored, zstd):
    rng, tensors = random.Random(1), {}
    torch.manual_seed(1)
    for number in range(60):
        shape = [rng.randint(1, 7) for _ in range(rng.randint(0, 4))]
        dtype = rng.choice([torch.float32, torch.float16, torch.uint8, torch.int64])
        boxes = cut_up(rng, tuple(slice(0, size) for size in shape), 5)
        rng.shuffle(boxes)
        tensors[f"t{number}"] = ((torch.rand(shape) * 200).to(dtype), boxes)
    large = torch.randn(1001, 703)
    tensors["rows"] = (large, grid([0, 334, 668, 1001, 1001], [0, 703]))
    tensors["columns"] = (large, grid([0, 1001], [0, 1, 352, 703]))
    tensors["both"] = (large, grid([0, 500, 1001], [0, 352, 703]))
    tensors["strips"] = (large, grid([0, 1001], [*range(0, 703, 64), 703]))
    save_boxes(mount.path / "step", tensors, stored=stored, zstd=zstd)
    mount.remount()
    opened, whole = mount.path / ".tensors/step", {k: v[0] for k, v in tensors.items()}
    for name in "rows", "columns", "both":
        mapped = np.load(opened / f"checkpoint/{name}.npy", mmap_mode="r")
        for row in 1000, 3, 499, 500:
            assert np.array_equal(mapped[row], large[row])
        assert_same(torch.load(opened / f"checkpoint/{name}.bf16.pt"), large.bfloat16())
    del mapped
    assert_same(torch.load(opened / "checkpoint.pt"), whole)
    assert_same(load_file(opened / "checkpoint.safetensors"), whole)
    if stored is torch.clone:
        assert zipfile.ZipFile(opened / "checkpoint/rows.pt").testzip() is None


@pytest.mark.parametrize("spans", [[(0, 2), (3, 6)], [(0, 4), (3, 6)], [(0, 3), (2, 5)], []])
def test_parts_that_leave_a_gap_or_overlap_give_no_tensor(mount, spans):
    good, bad = (torch.ones(2), grid([0, 2])), (torch.ones(6), [(slice(*s),) for s in spans])
    save_boxes(mount.path, {"good": good, "bad": bad})
    assert sorted(os.listdir(mount.path / ".tensors/checkpoint")) == ["good.pt", "meta.json"]
    assert "bad" in why_not(mount, ".tensors/checkpoint.pt")


def test_paths_that_conflict_lose_no_item(mount):
    paths = {"a": ("x",), "b": ("x", "y"), "c": ("z", 1), "d": ("z", "k"), "e": ("z", 2**40)}
    tensors = {name: (torch.tensor(n), [()]) for n, name in enumerate("abcdef")}
    save_boxes(mount.path, tensors, paths)
    expected = {"x": 0, "b": 1, "z": [None, 2], "d": 3, "e": 4, "f": 5}
    assert torch.load(mount.path / ".tensors/checkpoint.pt") == expected


def test_a_shard_from_another_save_gives_an_error_and_no_bytes(mount):
    save_boxes(mount.path / "a", {"w": (torch.ones(4, 6), grid([0, 2, 4], [0, 6]))})
    save_boxes(mount.path / "b", {"w": (torch.ones(6, 4), grid([0, 3, 6], [0, 4]))})
    shutil.copyfile(mount.path / "b/__1_0.distcp", mount.path / "a/__1_0.distcp")
    with pytest.raises(OSError, match="Input/output"):
        (mount.path / ".tensors/a/checkpoint/w.npy").read_bytes()
    mount.stop()
    assert "does not hold" in mount.take_log()


def test_shards_with_another_extension_are_refused_by_name(mount):
    class Other(ZStandard):
        def get_descriptor(self):
            return "stream.other/1"

    writer = dcp.FileSystemWriter(mount.path, _extensions=[Other()])
    dcp.save({"w": torch.ones(9)}, storage_writer=writer, no_dist=True)
    assert "__0_0.distcp is transformed" in why_not(mount, ".tensors/checkpoint/w.pt")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """What two real ranks saved. The job itself checks the conversions of its torch.save files."""
    folder = tmp_path_factory.mktemp("job")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["--start-method=fork", "--run-path", dtensor_job.__file__, folder / "mnt"]
    with Mount(folder / "run.epochs", folder / "mnt") as mount:
        subprocess.run(command, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}, check=True)
        torch.save(dtensor_job.whole(), mount.path / "whole.pt")
        yield mount.remount()


def test_what_two_ranks_saved_joins(job, tmp_path):
    whole = dtensor_job.whole()
    for writer in WRITERS:
        print(writer)
        opened = job.path / ".tensors" / writer
        assert_same(torch.load(opened / "checkpoint.pt"), whole)
        half = load_file(opened / "checkpoint.fp16.safetensors")
        assert_same(half["model.columns"], whole["model"]["columns"].half())
        found = changes(job.archive, f".tensors/{writer}/checkpoint", "whole.pt")
        assert list(found.values()) == ["identical"] * 6
    local = torch.load(job.path / ".tensors/rank1.pt/model/rows/_local_tensor.pt")
    assert_same(local, whole["model"]["rows"][151:])
    flat = load_file(job.path / ".tensors/rank1.pt/model.bf16.safetensors")
    assert_same(flat["rows._local_tensor"], local.bfloat16())
    found = changes(job.archive, "rank0.pt", "rank1.pt")
    assert found["model/replicated/_local_tensor"] == "identical"

    nodes = [tmp_path / f"node{rank}.epochs" for rank in (0, 1)]
    for rank, node in enumerate(nodes):
        with Mount(node, tmp_path / "mnt") as mount:
            others = shutil.ignore_patterns(f"__{1 - rank}*", *[".metadata"] * rank)
            for writer in WRITERS:
                shutil.copytree(job.path / writer, mount.path / writer, ignore=others)
            save_model(mount.path, [{"a": torch.ones(1)}, {"b": torch.ones(2)}])[rank].unlink()
    with Mount(nodes, tmp_path / "mnt", "ro") as both:
        for writer in WRITERS:
            assert_same(torch.load(both.path / ".tensors" / writer / "checkpoint.pt"), whole)
        assert set(load_file(both.path / ".tensors/model.safetensors")) == {"a", "b"}

    for writer, name in [(w, "__1_0.distcp") for w in ("plain", "by_rank", *WRITERS[-2:])] + [
        ("by_rank", "__1.metadata")
    ]:
        path = job.path / writer / name
        data = path.read_bytes()
        for fault in "missing", "empty", "torn":
            print(writer, name, fault)
            FAULTS[fault](path, data)
            assert name in meta(job.path / ".tensors" / writer / "checkpoint")["reason"]
            for wanted in "checkpoint.pt", "checkpoint/model.safetensors", "checkpoint/model.pt":
                assert name in why_not(job, f".tensors/{writer}/{wanted}")
        path.write_bytes(data)
        assert_same(torch.load(job.path / ".tensors" / writer / "checkpoint.pt"), whole)
