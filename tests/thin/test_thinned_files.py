"""What thinning does to the numbers in each format, and what it leaves alone."""

import io
import json
import os
import pickle
import struct
import zipfile
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch

from commands import lines, log
from containers import tar_bytes, zip_bytes
from folders import snapshot
from harness import epochfs
from samples import configured, legacy_bytes, repacked, torch_bytes
from states import assert_same
from thinned import (
    as_bf16,
    assert_became,
    becoming,
    expected,
    notes,
    save_all,
    thin,
    trained,
    with_two_bits,
)

RESTS = ["round-optimizer", "round-all", "weights"]
pytestmark = pytest.mark.filterwarnings("ignore")


def thinned(mount, data, rest, name="epoch{}.pt"):
    """The bytes that a save becomes, and its note."""
    for epoch in (1, 2):
        (mount.path / name.format(epoch)).write_bytes(data)
    (row, _) = thin(mount.archive, "--rest", rest)["saves"]
    mount.remount()
    after = (mount.path / name.format(1)).read_bytes()
    assert (mount.path / name.format(2)).read_bytes() == data
    assert row["changed"] == (after != data)
    return after, row["note"]


def loaded(data):
    return torch.load(io.BytesIO(data), weights_only=False)


def assert_crcs_right(data):
    """zipfile checks only those in the directory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert archive.testzip() is None
        for member in archive.infolist():
            crc, name, extra = struct.unpack_from("<I8xHH", data, member.header_offset + 14)
            end = member.header_offset + 30 + name + extra + member.compress_size
            if member.flag_bits & 8 and member.file_size:
                (crc,) = struct.unpack_from("<I", data, end + 4)
            assert crc == member.CRC


@pytest.mark.parametrize("mounted", [True, False])
@pytest.mark.parametrize("rest", RESTS)
def test_old_saves_are_thinned_and_marked(mount, rest, mounted):
    states = trained(4)
    files = save_all(mount.path / "run", states)
    os.chmod(mount.path / "run/epoch1.pt", 0o440)
    before = snapshot(mount.path, times=True)
    if not mounted:
        mount.stop()
    report = thin(mount.archive, "--last", 2, "--rest", rest)
    assert (becoming(report, rest), becoming(report, "exact")) == ([1, 2], [3, 4])
    assert (report["changed"], notes(report)) == (2, {})
    if not mounted:
        mount.start()

    for _ in range(2):  # The kernel had the old names and pages.
        for epoch in (1, 2):
            assert_became(mount.path / f"run/epoch{epoch}.pt", states[epoch - 1], rest)
            assert_became(
                mount.path / f".epochs/run/{epoch}/checkpoint.pt", states[epoch - 1], rest
            )
            assert_crcs_right((mount.path / f"run/epoch{epoch}.pt").read_bytes())
        after = snapshot(mount.path, times=True)
        for name in ("run/epoch1.pt", "run/epoch2.pt"):
            changing = ["content", "size"] if rest == "weights" else ["content"]
            after[name].update({key: before[name][key] for key in changing})
        assert after == before
        assert (mount.path / "run/epoch3.pt").read_bytes() == files["epoch3.pt"]
        assert len(os.listdir(mount.path / ".history/run/epoch1.pt")) == 1
        mount.remount()

    marks = [True, True, False, False]
    for command in (["saves"], ["ls", "-l"], ["info"]):
        operands = [mount.archive, "run"] if "ls" in command else [mount.archive]
        rows = json.loads(epochfs(*command, "--json", *operands).stdout)
        assert [
            row["thinned"] for row in (rows["checkpoints"] if "info" in command else rows)
        ] == marks
    assert ["thinned" in line for line in lines("saves", mount.archive)[1:]] == marks
    assert ["thinned" in line for line in lines("ls", "-l", mount.archive, "run")] == marks
    described = [mount.path / f".tensors/run/epoch{n}.pt/meta.json" for n in range(1, 5)]
    assert [json.loads(path.read_text()).get("thinned", False) for path in described] == marks
    events = [(event["action"], event["path"]) for event in log(mount.archive)]
    assert events[-2:] == [("thinned", "run/epoch1.pt"), ("thinned", "run/epoch2.pt")]


def test_thinning_again_goes_further_and_never_rounds_twice(mount):
    states = trained(2)
    save_all(mount.path, states)
    path = mount.path / "epoch1.pt"
    for rest, becomes, changed in [
        ("round-optimizer", "round-optimizer", 1),
        ("round-optimizer", "round-optimizer", 0),
        ("round-all", "round-all", 1),
        ("round-optimizer", "round-all", 0),
        ("exact", "round-all", 0),
    ]:
        report = thin(mount.archive, "--rest", rest)
        assert (becoming(report, becomes), report["changed"]) == ([1], changed)
        assert_became(path, states[0], becomes)
    mount.stop()
    epochfs("compact", mount.archive)
    assert thin(mount.archive, "--rest", "round-all")["changed"] == 0
    assert thin(mount.archive, "--rest", "weights")["changed"] == 1
    mount.start()
    assert_became(path, expected(states[0], "round-all"), "weights")


WRITERS = {
    "protocol 4": partial(torch_bytes, pickle_protocol=4),
    "no CRCs": lambda state: configured(state, {"save.compute_crc32": False}),
    "repacked": lambda state: repacked(torch_bytes(state), order=lambda names: names[::-1]),
    "legacy": legacy_bytes,
    "pickle": partial(pickle.dumps, protocol=4),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_rounding_keeps_the_format(mount, writer):
    (state,) = trained(1)
    data = WRITERS[writer](state)
    after, note = thinned(mount, data, "round-all")
    assert (len(after), note) == (len(data), None)
    assert_same(
        (pickle.loads if writer == "pickle" else loaded)(after), expected(state, "round-all")
    )
    if data.startswith(b"PK"):
        assert_crcs_right(after)


@pytest.mark.parametrize("rest", RESTS)
@pytest.mark.parametrize("extension", ["safetensors", "npz"])
def test_flat_names(mount, rest, extension):
    weight, moment = torch.randn(2, 64, 64)
    state = {"fc.weight": weight, "optimizer.fc.weight.exp_avg": moment, "step": torch.tensor(9.1)}
    if extension == "npz":
        np.savez(file := io.BytesIO(), **state)
    data = file.getvalue() if extension == "npz" else safetensors.torch.save(state, {"a": "b"})
    after, note = thinned(mount, data, rest, f"epoch{{}}.{extension}")
    if extension == "npz" and rest == "weights":
        assert after == data
        assert "not left out" in note
        return
    wanted = state | {"optimizer.fc.weight.exp_avg": with_two_bits(moment)}
    if rest == "weights":
        del wanted["optimizer.fc.weight.exp_avg"]
    if rest == "round-all":
        wanted["fc.weight"] = weight.bfloat16().float()
    if extension == "npz":
        assert_crcs_right(after)
        assert_same({k: torch.from_numpy(v) for k, v in np.load(io.BytesIO(after)).items()}, wanted)
    else:
        assert_same(safetensors.torch.load(after), wanted)
        assert b'"a":"b"' in after


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_every_kind_of_number(mount, dtype):
    info, count = torch.finfo(dtype), 1 << 16
    random = torch.randint(256, (count * info.bits // 8,), dtype=torch.uint8).view(dtype)
    edges = [0, -0.0, torch.inf, -torch.inf, torch.nan, info.max, info.tiny / 8, 1.125, 1.375]
    numbers = torch.cat([torch.tensor(edges, dtype=dtype), random])
    state = {"optimizer": {"exp_avg_sq": numbers}, "weight": numbers[1:].view(8, -1).clone()}
    after = loaded(thinned(mount, torch_bytes(state), "round-all")[0])

    moment, finite = after["optimizer"]["exp_avg_sq"], numbers.isfinite()
    wanted = with_two_bits(numbers)
    inside = finite & wanted.isfinite()
    assert_same(moment[inside], wanted[inside])
    assert_same(moment[~finite], numbers[~finite])
    assert moment[finite].isfinite().all()
    assert torch.equal(moment == 0, numbers == 0)
    assert moment[7:9].tolist() == [1.0, 1.5]
    if dtype == torch.float32:
        half = state["weight"].bfloat16().float()
        assert_same(after["weight"][half.isfinite()], half[half.isfinite()])
        assert torch.equal(after["weight"].isfinite(), state["weight"].isfinite())
    elif dtype != torch.float64:
        assert_same(after["weight"], state["weight"])


@pytest.mark.parametrize(
    ("optimizer", "moments"),
    [
        (partial(torch.optim.SGD, momentum=0.9), ["momentum_buffer"]),
        (partial(torch.optim.Adam, amsgrad=True), ["exp_avg", "exp_avg_sq", "max_exp_avg_sq"]),
        (torch.optim.NAdam, ["exp_avg", "exp_avg_sq"]),
        (torch.optim.RMSprop, ["square_avg"]),
        (partial(torch.optim.RMSprop, centered=True), []),
        (torch.optim.Rprop, []),
    ],
)
def test_only_known_moments_are_rounded(mount, optimizer, moments):
    (state,) = trained(1, optimizer=optimizer)
    state["anything"] = state.pop("optimizer")  # Its shape tells what it is.
    after, note = thinned(mount, torch_bytes(state), "round-optimizer")
    after = loaded(after)
    for each in (state, after):
        each["optimizer"] = each.pop("anything")
    assert_same(after, expected(state, "round-optimizer", moments))
    assert note is None if moments else "tensors are not understood" in note


def test_what_only_looks_like_a_weight_or_a_moment_stays_exact(mount):
    flat, tied, wide = torch.randn(5000), torch.randn(40, 40), torch.randn(40, 80)
    model = {"a.weight": tied, "b.weight": tied, "c.weight": torch.randn(8, 9, 10).permute(2, 0, 1)}
    exact = {
        "vq.exp_avg": torch.randn(40, 40),
        "counts.weight": torch.randint(1 << 30, (40, 40)),
        "d.weight": flat[:1600].view(40, 40),
        "d.bias": flat[1590:1630],
        "e.weight": wide[:, :40],
        "complex.weight": torch.randn(9, 9, dtype=torch.complex64),
        "scale.weight": torch.randn(1, 1),
    }
    others = {"replay": torch.randn(40, 40), "optimizer": {"exp_avg": torch.tensor(0.123)}}
    after, note = thinned(mount, torch_bytes({"model": model | exact} | others), "round-all")
    after = loaded(after)
    assert_same(after, {"model": as_bf16(model) | exact} | others)
    assert after["model"]["a.weight"].data_ptr() == after["model"]["b.weight"].data_ptr()
    assert "such as model/vq.exp_avg" in note


@pytest.mark.parametrize("rest", ["round-optimizer", "weights"])
def test_a_model_keeps_its_buffers_in_a_file_named_for_the_optimizer(mount, rest):
    (state,) = trained(1)
    state["model"]["vq.exp_avg"] = torch.randn(40, 40)
    after, _ = thinned(mount, torch_bytes(state), rest, "adam_epoch{}.pt")
    assert_same(loaded(after), expected(state, rest))


def test_a_list_of_states_loses_its_moments(mount):
    state = {"state": [{"exp_avg": torch.randn(40), "step": 3}], "param_groups": []}
    after, _ = thinned(mount, torch_bytes(state), "weights")
    assert loaded(after) == {"state": [{"step": 3}], "param_groups": []}


def with_extra_member(state):
    with zipfile.ZipFile(file := io.BytesIO(torch_bytes(state)), "a") as archive:
        archive.writestr("archive/notes.txt", "mine")
    return file.getvalue()


@pytest.mark.parametrize(
    ("write", "rest", "why"),
    [
        (
            lambda state: repacked(torch_bytes(state), zipfile.ZIP_DEFLATED),
            "round-all",
            "understood",
        ),
        (partial(pickle.dumps, protocol=2), "round-all", "understood"),
        (legacy_bytes, "weights", "not left out"),
        (with_extra_member, "weights", "notes.txt"),
        (lambda s: torch_bytes(s | {"m": s["optimizer"]["state"][0]}), "weights", "refer to"),
        (lambda state: zip_bytes({"a.pth": torch_bytes(state)}), "round-all", "only read"),
        (lambda state: tar_bytes({"a.ckpt": torch_bytes(state)}), "weights", "only read"),
        (lambda state: os.urandom(1 << 20), "round-all", "no format"),
    ],
)
def test_what_cannot_be_changed_stays_exact_and_is_reported(mount, write, rest, why):
    data = write(*trained(1))
    after, note = thinned(mount, data, rest)
    assert after == data
    assert why in note


def test_a_run_resumes_from_weights_with_a_new_optimizer(mount):
    (state,) = trained(1)
    after = loaded(thinned(mount, torch_bytes(state), "weights")[0])
    names = [name for name in state["model"] if name.endswith(("weight", "bias"))]
    parameters = [after["model"][name].requires_grad_() for name in names]
    optimizer = torch.optim.AdamW(parameters)
    optimizer.load_state_dict(after["optimizer"])
    sum(each.sum() for each in parameters).backward()
    optimizer.step()
    assert optimizer.state[parameters[0]]["step"] == 1
    assert optimizer.param_groups[0]["lr"] == 1e-4


@pytest.mark.parametrize("rest", RESTS)
def test_records_of_one_file_are_thinned_each_by_itself(mount, rest):
    states = trained(6)

    def append(some):
        for state in some:
            with open(mount.path / "all.pt", "ab") as file:
                torch.save(state, file)

    append(states[:5])
    assert becoming(thin(mount.archive, "--every", 2, "--rest", rest), rest) == [1, 3]
    append(states[5:])
    mount.remount()
    for number, state in enumerate(states):
        path = mount.path / f".epochs/all.pt/{number}/all.pt"
        assert_became(path, state, rest if number in (1, 3) else "exact")
        assert_crcs_right(path.read_bytes())
    rows = json.loads(epochfs("saves", "--json", mount.archive).stdout)
    assert [row["number"] for row in rows if row["thinned"]] == [1, 3]
    report = thin(mount.archive, "--rest", "drop")
    assert report["changed"] == 0
    assert "shares its file" in notes(report)["all.pt"]
