"""Torn, malformed and oversized checkpoints are stored exactly, and say what is wrong with them."""

import contextlib
import io
import json
import os
import pickle
import random
import re
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from containers import package_bytes, zstd_bytes
from harness import epochfs
from samples import numpy_bytes, torch_bytes
from test_formats import WRITERS, beside, meta, opened

pytestmark = pytest.mark.filterwarnings("ignore")
ARRAY = pickle.dumps(np.ones(1), 3)[2:-1]
RECORDS = WRITERS | {
    "pickle1": lambda state: pickle.dumps(state, 1),
    "pickle2": lambda state: pickle.dumps(state, 2),
    "deflated": lambda state: numpy_bytes(np.savez_compressed, **state),
    "package": lambda state: package_bytes({"m/state.pkl": state}),
    "zstd": lambda state: zstd_bytes(torch_bytes(state)),
}


@pytest.mark.parametrize("format", RECORDS)
def test_a_torn_record_hides_nothing_after_it(mount, format):
    torch.manual_seed(0)
    states = [{"x": torch.randn(200)} for _ in range(4)]
    first, torn, *later = (RECORDS[format](state) for state in states)
    cuts = [
        1,
        9,
        40,
        len(torn) - 5,
        len(torn) - 1,
        *random.Random(0).sample(range(1, len(torn)), 30),
    ]
    for cut in set(cuts):
        print("cut at", cut, "of", len(torn))
        name = f"cut{cut}x"
        for record in first, torn[:cut], *later:
            with open(mount.path / name, "ab") as file:
                file.write(record)
        records = mount.path / ".epochs" / name
        found = [(records / str(n) / name).read_bytes() for n in range(4)]
        assert found == [first, torn[:cut], *later]
        complete = [meta(mount.path / f".tensors/{name}/{n}")["complete"] for n in range(4)]
        assert complete == [True, False, True, True]


@pytest.mark.parametrize("format", ["torch-zip", "torch-legacy", "pickle", "safetensors", "npz"])
def test_a_truncated_checkpoint_shows_what_it_has(mount, format):
    state = {name: torch.randn(5000) for name in "abcd"}
    data = WRITERS[format](state)
    data = data[: len(data) * 5 // 8]
    folder = opened(mount, data)
    assert (mount.path / "file").read_bytes() == data
    assert not meta(folder)["complete"]
    assert "truncated" in meta(folder)["reason"]
    shown = list(folder.glob("*.pt"))
    assert len(shown) == 2
    assert all(torch.equal(torch.load(path), state[path.stem]) for path in shown)
    assert not beside(folder, ".pt").exists()


def test_a_save_that_failed_to_pickle_is_incomplete(mount):
    with pytest.raises((pickle.PicklingError, AttributeError)):
        torch.save({"f": lambda: 0}, mount.path / "file")
    assert "no data.pkl" in meta(mount.path / ".tensors/file")["reason"]


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return pickle.dumps(value)


class Rebuilt:
    """Pickles as a tensor with any geometry."""

    def __init__(self, *geometry):
        self.geometry = geometry

    def __reduce__(self):
        storage = torch.ones(4).storage()
        return torch._utils._rebuild_tensor_v2, (storage, *self.geometry, False, {})


def with_header(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(16)


def npy_with_shape(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return file.getvalue() + bytes(16)


def bomb(start, unit, megabytes):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a/version", "3\n")
        with archive.open("a/data.pkl", "w") as member:
            member.write(start)
            for _ in range(megabytes):
                member.write(unit * (2**20 // len(unit)))
    return file.getvalue()


REFUSED = {
    "deep": (lambda: b"\x80\x03" + b"]" * 10**5 + ARRAY + b"a" * 10**5 + b".", "nesting"),
    "marks": (lambda: b"\x80\x03" + b"(" * 10**6 + b".", "nested"),
    "shared tensors": (lambda: doubled(np.ones(1), 100), "tensors exceed"),
    "shared values": (lambda: doubled("x", 100), "values exceed"),
    "shared names": (lambda: doubled({"k" * 10**5: np.ones(1)}, 15), "names exceed"),
    "shape": (lambda: torch_bytes(Rebuilt(0, (2**40, 2**40), (1, 1))), "overflow"),
    "stride": (lambda: torch_bytes(Rebuilt(0, (3,), (2**62,))), "overflow"),
    "negative": (lambda: torch_bytes(Rebuilt(-1, (1,), (1,))), "malformed"),
    "offset": (lambda: torch_bytes(Rebuilt(2, (3,), (1,))), "beyond"),
    "string": (lambda: b"\x80\x04]\x94\x8e" + b"\xff" * 9, "overflow"),
    "npy": (lambda: npy_with_shape((2**62, 2**62)), "overflow"),
    "safetensors": (
        lambda: with_header({"x": {"dtype": "F32", "shape": [2**62, 4], "data_offsets": [0, 0]}}),
        "overflow",
    ),
    "bomb of objects": (lambda: bomb(b"\x80\x02", b"]", 64), "exceed"),
    "bomb of bytes": (lambda: bomb(b"\x80\x03B\xff\xff\xff\x7f", b"\0", 128), "exceed"),
}


def peak_memory(mount):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{mount.pid}/status").read_text())[1]) << 10


@pytest.mark.parametrize("name", REFUSED)
def test_what_exceeds_a_limit_is_stored_but_not_opened(mount, name):
    make, reason = REFUSED[name]
    folder = opened(mount, data := make())
    assert not meta(folder)["complete"]
    assert reason in meta(folder)["reason"]
    assert not list(folder.rglob("tensor.pt"))
    assert peak_memory(mount) < 400 << 20
    mount.remount()
    assert (mount.path / "file").read_bytes() == data


def test_parses_at_once_share_the_memory_of_one(mount):
    """Each list fits alone and no two fit together, so the cached one has to go too."""
    lists, excess = (b"\x80\x02](" + b"]" * count + b"e." for count in (3_500_000, 8 << 20))
    fitting = with_header(
        {"x": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}
        | {"__metadata__": {str(n): "" for n in range(200_000)}}
    )[:-12]
    files = [lists, excess, fitting] * 2
    for number, data in enumerate(files):
        (mount.path / str(number)).write_bytes(data)
    folders = [mount.path / ".tensors" / str(number) for number in range(len(files))]
    with ThreadPoolExecutor(len(files)) as pool:
        together = list(pool.map(meta, folders))
    assert peak_memory(mount) < 480 << 20
    assert [found["complete"] for found in together] == [True, False, True] * 2
    mount.remount()
    assert together == [meta(folder) for folder in folders[:3]] * 2


def test_writers_that_pause_in_large_pickles_share_memory_and_hold_up_nobody(mount):
    start = b"\x80\x02](" + b"]" * 600_000
    state = {str(n): np.float32([n]) for n in range(20_000)}
    data = safetensors.numpy.save(state)
    with contextlib.ExitStack() as stack:
        paused = [stack.enter_context(open(mount.path / str(n), "wb", 0)) for n in range(20)]
        for file in paused:
            file.write(start)
        folder = opened(mount, data)
        assert len(os.listdir(folder)) == len(state) + 1
        assert meta(folder)["complete"]
        for file in paused:
            file.write(b"e.")
    assert peak_memory(mount) < 480 << 20
    mount.remount()
    assert meta(mount.path / ".tensors/19")["complete"]
    assert (mount.path / "19").read_bytes() == start + b"e."


def test_a_cycle_is_not_followed(mount):
    state = {"x": torch.ones(1), "inner": [torch.ones(1)]}
    state["inner"].append(state)
    folder = opened(mount, torch_bytes(state))
    found = sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
    assert found == ["inner", "inner/0.pt", "meta.json", "x.pt"]
    assert meta(folder)["values"] == {"inner": {"1": "<cycle>"}}


def test_an_expanded_tensor_is_not_written_out(mount):
    folder = opened(mount, torch_bytes(torch.ones(1).expand(2**25, 2**25)))
    assert torch.load(folder / "tensor.pt").shape == (2**25, 2**25)
    assert not (folder / "tensor.npy").exists()


def test_nothing_is_executed(mount, tmp_path):
    call = b"\x80\x02cos\nmkdir\n" + pickle.dumps((str(tmp_path / "ran"),), 2)[2:-1] + b"R."
    assert meta(opened(mount, call))["values"]["value"]["class"] == "os.mkdir"
    assert not (tmp_path / "ran").exists()


def test_odd_keys_stay_inside_their_folder(mount, tmp_path):
    keys = ["..", ".", "a/b", "/etc", "", "k" * 5000, "k" * 5001, "\udcff", b"\xff", "\0", 1, "1"]
    state = {
        key: {"..": torch.tensor(n)} for n, key in enumerate([*keys, "meta.json", None, (1, 2)])
    }
    folder = opened(mount, torch_bytes(state))
    assert list(torch.load(beside(folder, ".pt"))) == list(state)
    assert len(safetensors.torch.load_file(beside(folder, ".safetensors"))) == len(state)
    mount.stop()
    (tmp_path / "out").mkdir()
    epochfs("get", mount.archive, ".tensors/file", tmp_path / "out/got")
    assert os.listdir(tmp_path / "out") == ["got"]
    got = sorted(int(torch.load(path)) for path in (tmp_path / "out/got").glob("*/*.pt"))
    assert got == list(range(len(state)))


def test_a_hundred_thousand_tensors(mount):
    count = 100_000
    numbers = np.arange(count, dtype="f4")
    entry = {"dtype": "F32", "shape": [1]}
    header = {
        f"layer.{n}.weight": entry | {"data_offsets": [4 * n, 4 * n + 4]} for n in range(count)
    }
    first = opened(mount, with_header(header)[:-16] + numbers.tobytes(), "first")
    # torch would take a minute to save as many.
    second = opened(mount, beside(first, ".pt").read_bytes(), "second")
    for folder in first, second:
        assert meta(folder)["complete"]
        assert len(os.listdir(folder)) == count + 1
        assert torch.load(folder / f"layer.{count - 1}.weight.pt") == count - 1
    assert beside(second, ".safetensors").read_bytes().endswith(numbers.tobytes())
