"""Every format reads through the views as its own reader reads it, and converts to valid files."""

import io
import json
import os
import pickle
import runpy
import subprocess
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import samples
from harness import ROOT, Mount, epochfs
from samples import legacy_bytes, numpy_bytes, torch_bytes

checker = runpy.run_path(str(ROOT / "scripts/check-samples"))
fingerprint = checker["fingerprint"]
pytestmark = pytest.mark.filterwarnings("ignore")

WRITERS = {
    "torch-zip": torch_bytes,
    "torch-legacy": legacy_bytes,
    "pickle": pickle.dumps,
    "safetensors": safetensors.torch.save,
    "npz": lambda state: numpy_bytes(np.savez, **state),
    "npy": lambda state: b"".join(numpy_bytes(np.save, tensor) for tensor in state.values()),
}


def opened(mount, data, name="file"):
    (mount.path / name).write_bytes(data)
    return mount.path / ".tensors" / name


def meta(folder):
    return json.loads((folder / "meta.json").read_text())


def beside(folder, suffix):
    return folder.with_name(folder.name + suffix)


@pytest.mark.parametrize("parser", ["zip", "pickle", "npy", "safetensors"])
def test_each_tensor_equals_what_its_reader_loads(mount, tmp_path, parser):
    for number, (name, data) in enumerate(samples.by_parser()[parser].items()):
        print(name)
        (tmp_path / name).write_bytes(data)
        count = checker["check_sample"](tmp_path / name, mount.path, f"n{number}x")
        assert count or name in ("plain.pkl", "objects.npy"), name


def test_files_are_recognised_by_content_after_a_remount(mount):
    for format, write in WRITERS.items():
        opened(mount, write({"x": torch.ones(2)}), f"{format}.txt")
    others = {"text.pt": b"class Model:\n    pass\n", "empty.pt": b"", "zeros.pt": bytes(100)}
    with zipfile.ZipFile(other := io.BytesIO(), "w") as archive:
        archive.writestr("notes/readme", "hello")
    for name, data in (others := others | {"zip.pt": other.getvalue()}).items():
        opened(mount, data, name)
    mount.remount()
    for format in WRITERS:
        assert meta(mount.path / f".tensors/{format}.txt")["format"] == format
    for name, data in others.items():
        assert (mount.path / ".tensors" / name).read_bytes() == data


def test_distcp_has_the_names_of_its_metadata(mount, tmp_path):
    state = samples.training()
    samples.save_distributed(state, tmp_path / "saved")
    count = checker["check_sample"](tmp_path / "saved/__0_0.distcp", mount.path, "job")
    assert count == len(list(checker["tensors_in"](state)))
    folder = mount.path / ".tensors/job/__0_0.distcp"
    assert torch.equal(torch.load(folder / "model.0.weight.pt"), state["model"]["0.weight"])
    assert meta(folder)["values"]["epoch"] == 3


def test_a_distcp_shard_is_named_by_its_corner(mount):
    samples.save_distributed({"weight": torch.ones(2, 3)}, mount.path / "job")
    metadata = pickle.loads((path := mount.path / "job/.metadata").read_bytes())
    ((index, place),) = metadata.storage_data.items()
    metadata.storage_data = {type(index)("weight", (512, 0)): place}
    path.write_bytes(pickle.dumps(metadata))
    assert torch.load(mount.path / ".tensors/job/__0_0.distcp/weight@512,0.pt").shape == (2, 3)


def test_meta_json_spells_out_plain_values(mount):
    state = {
        "inner": {"weight": torch.ones(2, 3), "rate": 0.1},
        "numbers": [None, True, -(2**40), 3**80, -(2**64), 1e300, float("nan")],
        "text": 'é"\n',
        "score": np.float32(0.5),
        "step": np.int64(-200),
        "holder": samples.Holder(a=1),
    }
    assert meta(opened(mount, torch_bytes(state))) == {
        "format": "torch-zip",
        "complete": True,
        "values": {
            "inner": {"rate": 0.1},
            "numbers": [None, True, -(2**40), 3**80, -(2**64), 1e300, "nan"],
            "text": 'é"\n',
            "score": 0.5,
            "step": -200,
            "holder": {"class": "samples.Holder", "state": {"a": 1}},
        },
        "tensors": [{"name": "inner/weight", "dtype": "float32", "shape": [2, 3]}],
    }


@pytest.mark.parametrize("write", [torch_bytes, legacy_bytes, pickle.dumps])
def test_pt_keeps_values_and_passes_unzip(mount, write):
    state = samples.training() | {"layouts": samples.layouts(), "raw": b"\xfe" * 3000}
    folder = opened(mount, write(state))
    subprocess.run(["unzip", "-tq", beside(folder, ".pt")], check=True)
    whole = torch.load(beside(folder, ".pt"), weights_only=write is not pickle.dumps)
    assert whole["raw"] == state["raw"]
    model = torch.load(folder / "model.pt", mmap=True, weights_only=True)
    assert model._metadata == state["model"]._metadata
    samples.network().load_state_dict(model)
    optimizer = torch.load(folder / "optimizer.pt", weights_only=True)
    assert optimizer["param_groups"] == state["optimizer"]["param_groups"]
    assert list(optimizer["state"]) == [0, 1, 2, 3]
    assert torch.load(folder / "epoch.pt") == 3


def test_pt_keeps_ties_and_leaves_out_unused_data(mount):
    flat = torch.randn(1000, 100)
    state = {"a": flat[:10], "b": flat[:10], "part": flat[5:7], "far": flat[900:, 3]}
    path = beside(opened(mount, torch_bytes(state)), ".pt")
    assert path.stat().st_size < 8000
    made = torch.load(path)
    assert all(torch.equal(made[key], state[key]) for key in state)
    made["a"].zero_()
    assert not made["b"].any()
    assert not made["part"].any()


def test_pt_keeps_classes_and_cycles(mount):
    state = samples.classes() | {"module": samples.network(), "random": np.random.get_state()}
    state["inner"] = samples.Holder.Inner(torch.ones(1))
    state["ring"] = ([torch.ones(1)],)
    state["ring"][0].append(state["ring"])
    folder = opened(mount, torch_bytes(state, pickle_protocol=4))
    made = torch.load(beside(folder, ".pt"), weights_only=False)
    assert made["holder"].child.parent is made["holder"]
    assert made["ring"][0][1] is made["ring"]
    assert (made["holder"].big, made["holder"].child.names) == (-(3**80), {"a"})
    assert (made["parameter"].note, made["slotted"].count) == ("kept", 3)
    assert {key: type(made[key]) for key in state} == {key: type(state[key]) for key in state}
    assert np.array_equal(made["random"][1], state["random"][1])
    assert isinstance(made["random"][1], np.ndarray)
    child = torch.load(folder / "holder/child.pt", weights_only=False)
    assert child.parent.child is child
    batch = torch.randn(2, 3)
    module = torch.load(folder / "module.pt", weights_only=False)
    assert torch.equal(module(batch), state["module"](batch))


def test_safetensors_keeps_values_and_colliding_names(mount):
    state = {"a.b": torch.ones(1), "a": {"b": torch.zeros(3).half()}, "step": [1, "x"]}
    state["__metadata__"] = torch.tensor([True])
    with safetensors.safe_open(
        beside(opened(mount, torch_bytes(state)), ".safetensors"), "pt"
    ) as f:
        assert f.metadata() == {"format": "pt", "step": '[1, "x"]'}
        assert sorted(f.keys()) == ["__metadata__%~1", "a.b", "a.b%~1"]


def test_a_conversion_that_would_drop_something_says_why(mount):
    opened(mount, torch_bytes({"q": samples.layouts()["qint8"], "b": torch.ones(1).bfloat16()}))
    mount.stop()
    for name, why in ("file.safetensors", b"quantised"), ("file/b.npy", b"bfloat16"):
        assert why in epochfs("cat", mount.archive, f".tensors/{name}", status=1).stderr


def test_casts_round_as_torch_does(mount):
    torch.manual_seed(0)
    every = torch.arange(-(2**15), 2**15, dtype=torch.int32)
    ties = torch.cat([(every << 16) + low for low in (0x7FFF, 0x8000, 0x8001, 0x1000, 0xF000)])
    state = {
        "ties": ties.view(torch.float32),
        "double": torch.randn(9999).double() * torch.logspace(-50, 50, 9999, dtype=torch.float64),
        "half": every.short().view(torch.float16),
        "bfloat": every.short().view(torch.bfloat16),
    }
    for name in "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu":
        state[name] = torch.arange(256).byte().view(getattr(torch, f"float8_{name}"))
    folder = opened(mount, torch_bytes(state))
    checker["check_whole"](folder, state)
    assert torch.load(folder / "ties.fp16.pt").dtype == torch.float16


def test_large_strided_and_deflated_tensors_read_at_any_offset(mount):
    array = np.arange(3 * 1100 * 700, dtype="f8").reshape(3, 1100, 700) % 1009
    files = {
        "permuted": torch_bytes(
            {"x": torch.from_numpy(array.transpose(2, 0, 1).copy()).movedim(0, 2)}
        ),
        "deflated": numpy_bytes(np.savez_compressed, x=array),
    }
    expected = array.tobytes()
    for name, data in files.items():
        with open(opened(mount, data, name) / "x.npy", "rb") as file:
            start = os.fstat(file.fileno()).st_size - len(expected)
            for offset in 17_000_001, 3, 8_388_000, 12_345_678:
                assert os.pread(file.fileno(), 9999, start + offset) == expected[offset:][:9999]
            assert np.array_equal(np.load(file), array)


def test_zip64_beyond_four_gigabytes(mount):
    with torch.serialization.skip_data():  # The storages become holes.
        torch.save({"huge": torch.empty(2**30 + 5), "after": torch.empty(3)}, mount.path / "file")
    folder = mount.path / ".tensors/file"
    assert meta(folder)["complete"]
    assert torch.load(folder / "after.pt").tolist() == [0, 0, 0]
    made = torch.load(beside(folder, ".pt"), mmap=True)
    assert (len(made["huge"]), made["huge"][-1], made["after"].tolist()) == (2**30 + 5, 0, [0] * 3)


def test_any_sequence_of_formats_opens_record_by_record(mount):
    states = [{"x": torch.randn(n + 1)} for n in range(2 * len(WRITERS))]
    for state, write in zip(states, [*WRITERS.values(), *reversed(WRITERS.values())]):
        with open(mount.path / "all", "ab") as file:
            file.write(write(state))
    mount.remount()
    assert len(os.listdir(mount.path / ".tensors/all")) == len(states)
    for n, state in enumerate(states):
        (tensor,) = (mount.path / f".tensors/all/{n}").glob("*.pt")
        assert fingerprint(torch.load(tensor)) == fingerprint(state["x"])


class Scripted(torch.nn.Module):
    def __init__(self, state):
        super().__init__()
        for name, tensor in state.items():
            self.register_buffer(name, tensor)


def to_file(write):
    return lambda state, path: path.write_bytes(write(state))


def as_arrays(state):
    return {name: tensor.numpy() for name, tensor in state.items()}


SAVERS = {name: to_file(write) for name, write in WRITERS.items()} | {
    "arrays4": to_file(lambda state: pickle.dumps(as_arrays(state), 4)),
    "arrays5": to_file(lambda state: pickle.dumps(as_arrays(state), 5)),
    "repacked": to_file(lambda state: samples.repacked(torch_bytes(state), order=reversed)),
    "savez": lambda state, path: np.savez(f"{path}.npz", **state),
    "save_file": safetensors.torch.save_file,
    "script": lambda state, path: torch.jit.script(Scripted(state)).save(str(path)),
    "distcp": samples.save_distributed,
    "unknown": to_file(lambda state: b"?" + torch_bytes(state)),
}


def test_every_format_is_cut_at_tensor_boundaries(tmp_path):
    """Only such cuts let tensors that lie in another order, amid other headers, be stored once."""
    torch.manual_seed(0)
    state = {f"t{n}": samples.noise(torch.float32, 20_000 + n) for n in range(12)}
    state["long"] = samples.noise(torch.float32, 300_000)
    size = sum(tensor.nbytes for tensor in state.values())
    growth = {}
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "delta=0,parity=0") as mount:
        torch.save(dict(reversed(state.items())), mount.path / "first")
        for name, save in SAVERS.items():
            before = mount.archive.stat().st_size
            save(state, mount.path / name)
            mount.remount()
            growth[name] = mount.archive.stat().st_size - before
    assert growth.pop("unknown") > size / 2
    assert {name: grown for name, grown in growth.items() if grown > size / 100} == {}
