"""`epochfs diff` against what torch computes from the same two checkpoints."""

import json
import math
import pickle

import pytest
import torch
from safetensors.torch import save_file

from harness import epochfs


@pytest.fixture
def store(tmp_path):
    """Adds an object to one archive, in the format that its name suggests."""

    def add(name, saved):
        path = tmp_path / name
        if isinstance(saved, bytes):
            path.write_bytes(saved)
        elif path.suffix == ".safetensors":
            save_file(saved, path)
        elif path.suffix == ".pkl":
            path.write_bytes(pickle.dumps(saved))
        else:
            torch.save(saved, path, _use_new_zipfile_serialization=path.suffix != ".legacy")
        epochfs("add", add.archive, path)
        return path

    add.archive = tmp_path / "run.epochs"
    return add


def diff(store, first, second):
    items = json.loads(epochfs("diff", "--json", store.archive, first, second).stdout)
    assert len({item["name"] for item in items}) == len(items)
    return {item["name"]: item for item in items}


def changes(items):
    return {name: item["change"] for name, item in items.items()}


def assert_distance(item, first, second):
    step = second.double() - first.double()
    assert item["change"] == "changed"
    assert item["max_difference"] == pytest.approx(step.abs().max().item())
    assert item["relative_l2"] == pytest.approx((step.norm() / first.double().norm()).item())


def test_each_kind_of_change_is_told_tensors_first(store):
    ones = torch.ones(2, 3)
    first = {"same": ones, "moved": ones + 1, "flat": ones + 2, "old": ones + 3}
    second = {"same": ones, "moved": ones + 2, "flat": (ones + 2).flatten(), "new": ones + 3}
    store("a.pt", {"epoch": 1, "seed": 7, "groups": [{"lr": 0.1, "eps": 1e-8}], "model": first})
    store("b.pt", {"epoch": 2, "seed": 7, "groups": [{"lr": 0.01, "eps": 1e-8}], "model": second})
    items = diff(store, "a.pt", "b.pt")
    assert list(changes(items).items()) == [
        ("model/same", "identical"),
        ("model/moved", "changed"),
        ("model/flat", "reshaped"),
        ("model/old", "removed"),
        ("model/new", "added"),
        ("epoch", "changed"),
        ("groups/0/lr", "changed"),
    ]
    assert items["model/flat"]["second"] == {"dtype": "float32", "shape": [6]}
    assert items["model/new"]["first"] is None
    assert items["groups/0/lr"]["second"] == {"value": 0.01}
    assert epochfs("diff", store.archive, "a.pt", "b.pt").stdout.decode().splitlines() == [
        "changed   model/moved  float32[2, 3]  max 1, relative L2 0.5",
        "reshaped  model/flat  float32[2, 3] -> float32[6]",
        "removed   model/old  float32[2, 3]",
        "added     model/new  float32[2, 3]",
        "changed   epoch  1 -> 2",
        "changed   groups/0/lr  0.1 -> 0.01",
        "Tensors: 1 identical, 1 added, 1 removed, 1 reshaped, 1 changed. "
        "Other values that differ: 2.",
    ]


def test_distances_are_those_that_torch_computes(store):
    torch.manual_seed(0)
    dtypes = [torch.float64, torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn]
    dtypes += [torch.int64, torch.int8, torch.uint8, torch.bool]
    sides = [{str(d): (torch.rand(300, 250) * 99).floor().to(d) for d in dtypes} for _ in "ab"]
    sides[0]["cast"] = torch.randn(1000)
    sides[1]["cast"] = sides[0]["cast"].bfloat16()
    sides[0]["strided"], sides[1]["strided"] = torch.randn(40, 30).T, torch.randn(30, 80)[:, ::2]
    sides[0]["last"] = torch.ones(700_000)
    sides[1]["last"] = torch.cat([torch.ones(699_999), torch.zeros(1)])
    store("a.pt", sides[0])
    store("b.pt", sides[1])
    items = diff(store, "a.pt", "b.pt")
    assert items.keys() == sides[0].keys()
    for name, item in items.items():
        assert_distance(item, sides[0][name], sides[1][name])


def test_nans_and_infinities_are_counted_and_left_out_of_the_distance(store):
    nan, inf = math.nan, math.inf
    store("a.pt", {"w": torch.tensor([nan, 1, 1, 1, 4]), "same": torch.tensor([nan])})
    store("b.pt", {"w": torch.tensor([nan, nan, inf, -inf, 5]), "same": torch.tensor([nan])})
    items = diff(store, "a.pt", "b.pt")
    assert items["same"]["change"] == "identical"
    counts = [(items["w"][s]["nans"], items["w"][s]["infinities"]) for s in ["first", "second"]]
    assert counts == [(1, 0), (2, 2)]
    assert (items["w"]["max_difference"], items["w"]["relative_l2"]) == (1, 0.25)
    assert b"NaN 1 -> 2, infinite 0 -> 2" in epochfs("diff", store.archive, "a.pt", "b.pt").stdout


def test_formats_and_views_compare_with_each_other(store):
    weight, bias = torch.randn(30, 20), torch.randn(30)
    store("epoch1.pt", {"model": {"weight": weight.T.contiguous().T, "bias": bias}})
    later = {"weight": weight, "bias": bias + 1}
    store("b.legacy", {"model": later})
    store("b.pkl", {"model": {key: tensor.numpy() for key, tensor in later.items()}})
    store("b.safetensors", {f"model.{key}": tensor for key, tensor in later.items()})
    for other in ["b.legacy", "b.pkl", "b.safetensors", ".history/b.pkl/0.pkl"]:
        items = diff(store, ".epochs/latest/checkpoint.pt", other)
        assert changes(items) == {"model/weight": "identical", "model/bias": "changed"}
        assert_distance(items["model/bias"], bias, bias + 1)
    store("weights.safetensors", later)
    for part in [".tensors/epoch1.pt/model", ".epochs/1/checkpoint/model.pt"]:
        items = diff(store, part, "weights.safetensors")
        assert changes(items) == {"weight": "identical", "bias": "changed"}


def test_shared_chunks_are_not_read(store):
    frozen = torch.randn(2_000_000)
    store("a.pt", {"frozen": frozen, "head": torch.zeros(9)})
    store("b.safetensors", {"frozen": frozen, "head": torch.ones(9)})
    with open(store.archive, "r+b") as file:
        file.seek(store.archive.stat().st_size // 2)
        file.write(b"damage shows who reads it")
    epochfs("cat", store.archive, "a.pt", status=1)
    assert changes(diff(store, "a.pt", "b.safetensors")) == {
        "frozen": "identical",
        "head": "changed",
    }


def test_what_cannot_be_compared_is_named(store):
    whole = store("a.pt", {"a": torch.ones(5000), "b": torch.ones(5000)}).read_bytes()
    store("notes.txt", b"no checkpoint")
    store("two.pt", whole + whole)
    for name in ["missing.pt", "notes.txt", "two.pt", ".epochs"]:
        assert name.encode() in epochfs("diff", store.archive, "a.pt", name, status=1).stderr
    assert set(changes(diff(store, "a.pt", ".tensors/two.pt/1")).values()) == {"identical"}
    store("torn.pt", whole[:30_000])
    said = epochfs("diff", store.archive, "a.pt", "torn.pt", status=1).stderr
    assert b"torn.pt is incomplete" in said
    assert b"cannot compare b" in said
    epochfs("diff", store.archive, "a.pt", status=2)
