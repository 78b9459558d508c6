"""Exported programs, packages, torch files in a zip or tar, the other ways to write a distributed
checkpoint, and legacy storage views open with the values that torch loads."""

import io
import json
import os
import pickle
import random
import subprocess
import tarfile
import zipfile
from unittest import mock

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import zstandard
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.export.pt2_archive._package import load_pt2, package_pt2
from torch.testing._internal.two_tensor import TwoTensor

import epochfs as library
import samples
from containers import (
    OldTensor,
    StorageView,
    flat_weights,
    legacy_with_views,
    members_of,
    package_bytes,
    tar_bytes,
    zip_bytes,
    zstd_bytes,
)
from harness import epochfs
from samples import legacy_bytes, torch_bytes
from states import assert_same, state_at
from test_formats import beside, meta

pytestmark = pytest.mark.filterwarnings("ignore")


def stored(mount, files):
    """Writes the files, and returns .tensors once they have been read back after a remount."""
    for name, data in files.items():
        (mount.path / name).write_bytes(data)
    mount.remount()
    for name, data in files.items():
        assert (mount.path / name).read_bytes() == data
    return mount.path / ".tensors"


def loaded(folder, **options):
    assert meta(folder).get("reason") is None
    return torch.load(beside(folder, ".pt"), **options)


def plain(state):
    return {name: tensor.detach() for name, tensor in state.items()}


def assert_flawed(folder, reason):
    assert not meta(folder)["complete"]
    assert reason in meta(folder)["reason"]
    assert not beside(folder, ".pt").exists()


def assert_only_stored(mount, files):
    tensors = stored(mount, files)
    for name, data in files.items():
        assert (tensors / name).read_bytes() == data, name
    assert b"incomplete" not in epochfs("ls", "-l", mount.archive).stdout


def changes(mount, first, second):
    rows = json.loads(epochfs("diff", "--json", mount.archive, first, second).stdout)
    return {row["name"] for row in rows if row["change"] != "identical"}


# ---- torch.export ----


class Exported(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 4)
        self.tied = self.linear.weight
        self.constant = torch.randn(4)
        base = torch.randn(300, 400)
        buffers = {"base": base, "window": base[2:9, 5:].t(), "empty": torch.zeros(0, 2)}
        for dtype in torch._export.serde.serialize._TORCH_TO_SERIALIZE_DTYPE:
            buffers[str(dtype).replace(".", "_")] = samples.noise(dtype, 2, 4)
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, x):
        return self.linear(x) + self.constant


@pytest.fixture(scope="module")
def program():
    import torch._export.serde.serialize

    return torch.export.export(Exported(), (torch.randn(2, 3),))


def saved_program(program, **options):
    torch.export.save(program, file := io.BytesIO(), **options)
    return file.getvalue()


def test_an_exported_program_has_its_weights_and_constants(mount, program):
    extras = {f"note{n}": "text" for n in range(40)}
    torch.export.save(program, mount.path / "step1.pt2", extra_files=extras)
    with mock.patch.dict(program.state_dict, {"base": program.state_dict["base"] + 1}):
        package_pt2(mount.path / "step2.pt2", exported_programs={"model": program, "b": program})
    data = (mount.path / "step1.pt2").read_bytes()
    tensors = stored(
        mount,
        {"deflated": samples.repacked(data, zipfile.ZIP_DEFLATED), "tar": tar_bytes({"p": data})},
    )
    own = torch.export.load(mount.path / "step1.pt2")
    wanted = {"model": {"state_dict": plain(own.state_dict), "constants": own.constants}}
    assert own.constants
    assert meta(tensors / "step1.pt2")["format"] == "pt2"
    assert_same(got := loaded(tensors / "step1.pt2"), wanted)
    assert_same(loaded(tensors / "deflated"), wanted)
    assert_same(loaded(tensors / "tar"), {"p": wanted})
    weights = got["model"]["state_dict"]
    assert weights["tied"].data_ptr() == weights["linear.weight"].data_ptr()
    latest = mount.path / ".epochs/latest/checkpoint"
    for name, other in load_pt2(mount.path / "step2.pt2").exported_programs.items():
        assert_same(torch.load(latest / name / "state_dict.pt"), plain(other.state_dict))
    assert_same(torch.load(latest / "b/state_dict/window.bf16.pt"), weights["window"].bfloat16())
    assert changes(mount, ".tensors/step1.pt2/model", ".tensors/step2.pt2/b") == {"state_dict/base"}


def test_an_exported_subclass_or_meta_tensor_is_kept(mount, program):
    odd = {"base": TwoTensor(torch.randn(3), torch.randn(3)), "window": torch.ones(4, 3).to("meta")}
    with mock.patch.dict(program.state_dict, odd):
        data = saved_program(program)
    got = loaded(stored(mount, {"odd": data}) / "odd", weights_only=False)["model"]["state_dict"]
    assert_same([got["base"].a, got["base"].b], [odd["base"].a, odd["base"].b])
    assert (got["window"].is_meta, got["window"].shape) == (True, (4, 3))


def test_a_program_of_torch_2_8_has_torch_files(mount, program):
    members = {k: v for k, v in members_of(saved_program(program)).items() if "/data/w" not in k}
    members["archive/data/weights/model.pt"] = torch_bytes(program.state_dict)
    data = zip_bytes(members)
    got = loaded(stored(mount, {"older": data}) / "older")["model"]["state_dict"]
    assert_same(plain(got), plain(torch.export.load(io.BytesIO(data)).state_dict))


def test_a_bad_program_says_what_it_lacks(mount, program):
    members = members_of(data := saved_program(program))
    name = "archive/data/weights/model_weights_config.json"
    weight = json.loads(members[name])["config"]["base"]["path_name"]
    path = f"archive/data/weights/{weight}"

    def without(gone):
        return zip_bytes({k: v for k, v in members.items() if k != gone})

    def edited(old, new):
        return zip_bytes(members | {name: members[name].replace(old, new)})

    nested = torch_bytes(torch.ones(1))
    for _ in range(5):
        config = b'{"config": {"a": {"path_name": "x", "use_pickle": true}}}'
        inner = {name: config, "archive/data/weights/x": nested, "archive/archive_format": b"pt2"}
        nested = zip_bytes(inner | {"archive/models/model.json": b"{}"})
    faults = {
        "truncated": data[: len(data) // 2],
        f"{weight} is missing": without(path),
        "model.json: the save failed": without("archive/models/model.json"),
        "reaches beyond": zip_bytes(members | {path: members[path][:-4]}),
        "config.json is malformed": edited(b'"sizes"', b"sizes"),
        "unknown type": edited(b'"dtype": 7', b'"dtype": 99'),
        "overflow": edited(b'"as_int": 400', b'"as_int": %d' % 2**62),
        "more than 3 other files": nested,
    }
    tensors = stored(mount, {f"bad{n}x": data for n, data in enumerate(faults.values())})
    for number, reason in enumerate(faults):
        assert_flawed(tensors / f"bad{number}x", reason)
    whole = torch.load(tensors / "bad1x/model/state_dict/linear.bias.pt")
    assert_same(whole, program.state_dict["linear.bias"].detach())


# ---- torch.package ----


def test_a_package_has_each_of_its_pickles(mount):
    model, state = samples.network(), samples.views() | {"step": 7}
    pickles = {"models/net.pkl": model, "a.b/state": state, "data/tied.pkl": model.state_dict()}
    binaries = {f"docs/n{n}": b"\x80\x03 only looks like a pickle" for n in range(40)}
    data = package_bytes(pickles, binaries)
    folder = stored(mount, {"package.pt": data}) / "package.pt"
    importer = torch.package.PackageImporter(io.BytesIO(data))
    got = loaded(folder, weights_only=False)
    assert (meta(folder)["format"], list(got)) == ("package", ["a", "data", "models"])
    assert_same(got["a"]["b"]["state"], importer.load_pickle("a.b", "state"))
    wanted = importer.load_pickle("models", "net.pkl").state_dict()
    assert_same(got["models"]["net.pkl"].state_dict(), wanted)
    assert_same(safetensors.torch.load_file(folder / "data/tied.pkl.safetensors"), dict(wanted))
    with library.open(mount.archive) as run:
        assert_same(run.load("package.pt", weights_only=False)["data"]["tied.pkl"], wanted)


def test_traced_and_scripted_modules_in_a_package_show_their_tensors(mount):
    model = torch.nn.Sequential(torch.nn.Linear(3, 4))
    pickles = {"m/traced": torch.fx.symbolic_trace(model), "m/script": torch.jit.script(model)}
    with mock.patch("torch.package.package_exporter._gate_torchscript_serialization", False):
        folder = stored(mount, {"p": package_bytes(pickles)}) / "p"
    (script,) = folder.glob(".data/ts_code/*/data.pkl")
    assert meta(folder)["complete"]
    for module in folder / "m/traced", script:
        assert_same(torch.load(module / "0/weight.pt").detach(), model[0].weight.detach())
    assert not (folder / "m/traced.pt").exists()


def test_a_bad_package_says_what_it_lacks(mount):
    data = package_bytes({"m/state.pkl": {"a": torch.randn(500), "b": torch.ones(2)}})
    members, failed = members_of(data), io.BytesIO()
    with pytest.raises(RuntimeError), torch.package.PackageExporter(failed) as exporter:
        exporter.save_pickle("m", "state.pkl", torch.ones(2))
        raise RuntimeError
    faults = {
        "0.storage is missing": zip_bytes(members | {"archive/.data/0.storage": b"1234"}),
        "truncated": data[:-200],
        "the pickle is malformed": zip_bytes(members | {"archive/m/state.pkl": b"\x80\x03\xff."}),
        "the export failed": failed.getvalue(),
    }
    tensors = stored(mount, {f"bad{n}x": data for n, data in enumerate(faults.values())})
    for number, reason in enumerate(faults):
        assert_flawed(tensors / f"bad{number}x", reason)
    assert os.listdir(tensors / "bad0x/m/state.pkl") == ["b.pt"]


# ---- Torch files in a zip or tar ----


def test_a_series_of_zips_opens_as_their_torch_files(mount):
    for step in 1, 2:
        # This is how stable-baselines3 writes, going back to each header for the size.
        with zipfile.ZipFile(mount.path / f"rl_model_{step}_steps.zip", "w") as archive:
            archive.writestr("data", json.dumps({"gamma": 0.99}))
            for name, value in {"pytorch_variables": {}, "policy": state_at(step)["model"]}.items():
                with archive.open(f"{name}.pth", "w", force_zip64=True) as member:
                    torch.save(value, member)
            archive.writestr("system_info.txt", "OS", zipfile.ZIP_DEFLATED)
    mount.remount()
    members = members_of((mount.path / "rl_model_2_steps.zip").read_bytes())
    wanted = {k: torch.load(io.BytesIO(v)) for k, v in members.items() if k.endswith(".pth")}
    assert meta(mount.path / ".epochs/latest/checkpoint")["format"] == "zip"
    assert_same(loaded(mount.path / ".tensors/rl_model_2_steps.zip"), wanted)
    assert zipfile.ZipFile(mount.path / ".tensors/rl_model_2_steps.zip.pt").testzip() is None
    found = changes(mount, "rl_model_1_steps.zip", "rl_model_2_steps.zip")
    assert found == {"policy.pth/0.weight", "policy.pth/0.bias"}


def test_a_tar_opens_in_each_dialect(mount, tmp_path):
    deep, state = "d" * 90, state_at(3)
    (source := tmp_path / "source" / deep).mkdir(parents=True)
    (source / "model_weights.ckpt").write_bytes(torch_bytes(state))
    (source.parent / "old").write_bytes(legacy_bytes(state))
    safetensors.torch.save_file(state["model"], source.parent / "m.safetensors")
    (source.parent / "model_config.yaml").write_text("class: Model\n")
    (source.parent / "link").symlink_to("old")
    with tarfile.open(mount.path / "model.nemo", "w:") as archive:
        archive.add(source.parent, arcname=".")
    for dialect in "gnu", "pax", "ustar":
        command = ["tar", "-C", source.parent, f"--format={dialect}", "-cf", mount.path / dialect]
        subprocess.run([*command, "."], check=True)
    mount.remount()
    wanted = {deep: {"model_weights.ckpt": state}, "old": state, "m.safetensors": state["model"]}
    for name in "model.nemo", "gnu", "pax", "ustar":
        assert meta(mount.path / ".tensors" / name)["format"] == "tar"
        assert_same(loaded(mount.path / ".tensors" / name), wanted)

    (source.parent / "old").write_bytes(legacy_bytes(state_at(4)))
    subprocess.run(["tar", "-C", source.parent, "-rf", mount.path / "gnu", "old"], check=True)
    assert_same(loaded(mount.path / ".tensors/gnu"), wanted | {"old": state_at(4)})


def test_a_tar_may_give_sizes_as_it_does_beyond_8_gib(mount):
    def with_size_field(data, at, field):
        header = bytearray(data[at : at + 512])
        header[124:136], header[148:156] = field, b" " * 8
        header[148:155] = b"%06o\0" % sum(header)
        return data[:at] + header + data[at + 512 :]

    size = len(weights := torch_bytes(state_at(1)))
    gnu = tar_bytes({"w": weights}, tarfile.GNU_FORMAT)
    pax = tar_bytes({"w": weights}, pax_headers={"size": str(size)})
    files = {
        "gnu": with_size_field(gnu, 0, b"\x80" + size.to_bytes(11, "big")),
        "pax": with_size_field(pax, 1024, b"0" * 11 + b"\0"),
    }
    tensors = stored(mount, files)
    for name, data in files.items():
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            assert_same(loaded(tensors / name), {"w": torch.load(archive.extractfile("w"))})


def ordinary_files():
    rng, weights = random.Random(0), torch_bytes(state_at(0))
    sources = {f"src/f{n}.py": b"class A:\n    pass\n" * 200 for n in range(20)}
    contents = {
        "sources": sources,
        "fixture": sources | {"tests/tiny.pt": torch_bytes(torch.ones(2))},
        "dataset": {f"cache/{n}.pt": torch_bytes(torch.ones(2)) for n in range(65)},
        "pickles": {"corpus/a.pkl": pickle.dumps(state_at(0), 2), "b.jpg": rng.randbytes(99)},
        "zips": {"a.jar": zip_bytes(sources), "b.zip": zip_bytes({"w.pt": weights})},
        "records": {"all.pt": weights * 2},
        "lookalike": {"a/data/weights/w.bin": b"1", "a/.data/0.storage": b"2"},
    }
    files = {
        f"{name}.{write.__name__[:3]}": write(members)
        for name, members in contents.items()
        for write in (zip_bytes, tar_bytes)
    }
    bundle = {"w.pt": weights}
    return files | {
        "letter.docx": zip_bytes({"word/document.xml": b"<a/>" * 999}, zipfile.ZIP_DEFLATED),
        "deflated.zip": zip_bytes(bundle, zipfile.ZIP_DEFLATED),
        "model.tar.gz": tar_bytes(bundle, mode="w:gz"),
        "model.tar.zst": zstd_bytes(tar_bytes(bundle)),
        "empty.zst": zstd_bytes(b""),
        "code.package": package_bytes({"m/plain.pkl": [1]}),
        "torn.zip": zip_bytes(bundle)[:-30],
        "torn.tar": tar_bytes(bundle)[:8192],
        "two.tar": tar_bytes(bundle) * 2,
        "sparse.tar": tar_bytes(bundle, pax_headers={"GNU.sparse.size": "99999"}),
        "checksum.tar": b"x" + tar_bytes(bundle)[1:],
    }


def test_ordinary_zips_and_tars_are_only_stored(mount):
    assert_only_stored(mount, ordinary_files())


def test_ordinary_zips_and_tars_replace_a_save_and_hold_none_back(mount):
    mount.remount("atomic_saves")
    for data in ordinary_files().values():
        (mount.path / "file").write_bytes(tar_bytes({"w.pt": torch_bytes(state_at(0))}))
        (mount.path / "file").write_bytes(data)
        assert (mount.path / "file").read_bytes() == data
    (run := mount.path / "run").mkdir()
    torch.save(state_at(1), run / "epoch1.pt")
    torch.save(state_at(2), run / "epoch2.pt")
    # The extension .tar makes any file a save, as trainers use it for files of torch.save.
    for name, data in ordinary_files().items():
        (run / name.replace(".tar", ".tape")).write_bytes(data)
    assert os.readlink(mount.path / ".epochs/run/latest") == "2"
    assert len(json.loads(epochfs("saves", "--json", mount.archive, "run").stdout)) == 2


@pytest.mark.parametrize("write", [zip_bytes, tar_bytes])
def test_a_torn_member_makes_its_bundle_incomplete(mount, write):
    whole = torch_bytes(state_at(1))
    files = {
        "step1.bin": write({"a.pt": whole}),
        "step2.bin": write({"a.pt": whole, "b.pt": whole[:9000]}),
    }
    folder = stored(mount, files) / "step2.bin"
    assert_flawed(folder, "in the member b.pt: it is truncated")
    assert_same(torch.load(folder / "a.pt.pt"), state_at(1))
    assert os.readlink(mount.path / ".epochs/latest") == "1"


# ---- Distributed checkpoints ----

CODINGS = {
    "safetensors": {"as_safetensors": True},
    "zstd": {"zstd": True},
    "both": {"zstd": True, "as_safetensors": True},
}


def distributed_state():
    tensors = {"large": torch.randn(900, 900), "zeros": torch.zeros(999, 999)}
    return samples.training() | tensors | {"empty": torch.zeros(0, 3), "pair": (torch.ones(3), 4)}


@pytest.mark.parametrize("coding", CODINGS)
def test_a_distributed_checkpoint_opens_alone_and_joined(mount, tmp_path, coding):
    state = distributed_state()
    samples.save_distributed(state, mount.path / "step-1", **CODINGS[coding])
    samples.save_distributed(state["model"], mount.path / "bare", **CODINGS[coding])
    # torch cannot read the safetensors that it wrote, so they are compared with its plain form.
    samples.save_distributed(state, tmp_path / "own", zstd=coding == "zstd")
    dcp_to_torch_save(tmp_path / "own", tmp_path / "own.pt")
    wanted = torch.load(tmp_path / "own.pt")
    flat, _ = dcp._nested_dict.flatten_state_dict(state)
    mount.remount()
    tensors = mount.path / ".tensors"
    assert_same(loaded(tensors / "step-1/checkpoint"), wanted)
    assert_same(loaded(tensors / "step-1/__0_0.distcp"), flat)
    assert_same(loaded(tensors / "bare/__0_0.distcp"), dict(state["model"]))
    assert b"incomplete" not in epochfs("ls", "-l", mount.archive, "step-1").stdout
    half = safetensors.torch.load_file(mount.path / ".epochs/1/checkpoint/large.fp16.safetensors")
    assert_same(list(half.values()), [state["large"].half()])


@pytest.mark.parametrize("coding", CODINGS)
def test_a_torn_shard_lists_only_what_reads(mount, coding):
    state = {"first": torch.ones(5).double(), "second": torch.randn(300, 300)}
    samples.save_distributed(state, mount.path, **CODINGS[coding])
    shard = mount.path / "__0_0.distcp"
    data = shard.read_bytes()
    for size in len(data) - 5000, 9000:
        shard.write_bytes(data[:size])
        assert b"incomplete" in epochfs("ls", "-l", mount.archive).stdout
        for folder in mount.path / ".tensors/checkpoint", mount.path / ".tensors" / shard.name:
            assert_flawed(folder, "truncated")
            assert sorted(os.listdir(folder)) == ["first.pt", "meta.json"]
            assert_same(torch.load(folder / "first.pt"), state["first"])


def test_a_frame_as_long_as_its_elements_is_not_taken_for_safetensors(mount):
    samples.save_distributed({"w": (weight := torch.ones(2000))}, mount.path, zstd=True)
    shard, index = mount.path / "__0_0.distcp", mount.path / ".metadata"
    metadata, frame = pickle.loads(index.read_bytes()), shard.read_bytes()
    (place,) = metadata.storage_data.values()
    place.length = weight.nbytes
    # Decoders pass over a frame with this magic.
    padding = (0x184D2A50 | weight.nbytes - len(frame) - 8 << 32).to_bytes(8, "little")
    shard.write_bytes((frame + padding).ljust(weight.nbytes, b"\0"))
    index.write_bytes(pickle.dumps(metadata))
    assert_same(loaded(mount.path / ".tensors/checkpoint"), {"w": weight})

    place.transform_descriptors = ["stream.zstd/1", "stream.rot13/1"]
    index.write_bytes(pickle.dumps(metadata))
    for name in "checkpoint", shard.name:
        assert_flawed(mount.path / ".tensors" / name, "another extension")


def test_a_torch_file_in_a_frame_opens_within_limits(mount):
    state, weight = state_at(1, 300), torch.randn(99999).round()
    frame = zstd_bytes(torch_bytes(weight))
    checked = zstandard.ZstdCompressor(19, write_checksum=True).compress(torch_bytes(state_at(1)))
    files = {
        "whole": zstd_bytes(torch_bytes(state)),
        "checked": checked,
        "torn": zstd_bytes(torch_bytes(state))[:-3000],
        "bomb": zstd_bytes(torch_bytes([torch.zeros(101 << 18), torch.ones(1)])),
        "garbled": frame[:-900] + bytes(800) + frame[-100:],
    }
    tensors = stored(mount, files)
    assert_same(loaded(tensors / "whole"), state)
    assert_same(loaded(tensors / "checked"), state_at(1))
    assert_flawed(tensors / "torn", "truncated")
    assert os.listdir(tensors / "torn") == ["meta.json"]
    assert_flawed(tensors / "bomb", "limit of 100 MiB")
    said = epochfs("cat", mount.archive, ".tensors/garbled/tensor.npy", status=1).stderr
    assert b"malformed" in said


# ---- Legacy storage views ----


def test_views_of_a_legacy_storage_open(mount):
    bare = StorageView(torch.randn(9), 2, 5)
    folder = stored(mount, {"old": legacy_with_views(flat_weights() | {"bare": bare})}) / "old"
    wanted = torch.load(mount.path / "old", weights_only=False)
    wanted["bare"] = torch.tensor(wanted["bare"].tolist())
    assert_same(got := loaded(folder), wanted)
    assert got["weight"].data_ptr() == got["whole"][42:].data_ptr()
    assert_same(torch.load(folder / "transposed.bf16.pt"), wanted["transposed"].bfloat16())


def test_a_view_or_its_tensor_may_not_reach_too_far(mount):
    flat = torch.randn(10)
    faults = {
        "reaches beyond": OldTensor(StorageView(flat, 8, 3), 0, (3,), (1,)),
        "is malformed": OldTensor(StorageView(flat, -1, 3), 0, (3,), (1,)),
        "does not fit": OldTensor(StorageView(flat, 2, 3), 1, (3,), (1,)),
    }
    good = OldTensor(StorageView(flat, 1, 2), 0, (2,), (1,))
    files = {
        f"bad{n}x": legacy_with_views({"bad": bad, "good": good})
        for n, bad in enumerate(faults.values())
    }
    tensors = stored(mount, files)
    for name, reason in zip(files, faults):
        assert reason in meta(tensors / name)["reason"]
        assert not (tensors / name / "bad.npy").exists()
        assert_same(torch.load(tensors / name / "good.pt"), flat[1:3])
