"""Opened checkpoints: the names of their keys, their conversions, and the code beside them."""

import json
import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from harness import Mount, epochfs


def names(folder):
    return sorted(os.listdir(folder))


def meta(folder):
    return json.loads((folder / "meta.json").read_bytes())


def scalars(folder):
    """Each listed tensor's path and value."""
    return {
        str(path.relative_to(folder)): int(torch.load(path))
        for path in folder.rglob("*.pt")
        if path.is_file()
    }


def test_the_tree_is_as_written_with_checkpoints_opened(mount):
    weight = torch.randn(4, 4)
    (mount.path / "run").mkdir()
    torch.save({"model": {"0.weight": weight}, "epoch": 7}, mount.path / "run/a.pt")
    (mount.path / "run/notes.txt").write_text("text")
    (mount.path / "run/last.pt").symlink_to("a.pt")
    run = mount.path / ".tensors/run"
    assert names(run) == ["a.pt", "last.pt", "notes.txt"]
    assert (run / "notes.txt").read_text() == "text"
    assert names(run / "last.pt") == ["meta.json", "model"]
    assert names(run / "a.pt/model") == ["0.weight.pt"]
    described = meta(run / "a.pt")
    assert described["complete"]
    assert described["values"] == {"epoch": 7}
    assert described["tensors"] == [{"name": "model/0.weight", "dtype": "float32", "shape": [4, 4]}]

    assert torch.load(run / "a.pt/epoch.pt") == 7
    assert torch.equal(torch.load(run / "a.pt/model/0.weight.pt"), weight)
    assert torch.equal(torch.load(run / "a.pt/model/0.weight.fp16.pt"), weight.half())
    assert np.array_equal(np.load(run / "a.pt/model/0.weight.npy"), weight)
    assert torch.equal(
        load_file(run / "a.pt/model.bf16.safetensors")["0.weight"], weight.bfloat16()
    )
    assert torch.load(run / "a.pt.bf16.pt")["epoch"] == 7
    assert torch.load(mount.path / ".epochs/run/a.pt/0/a.bf16.pt")["epoch"] == 7
    for name in ["a.pt/model.npy", "a.pt/model/0.weight", "notes.txt.pt", "a.pt/model.pt.pt"]:
        assert not (run / name).exists()


def test_a_torn_checkpoint_shows_what_it_can_and_grows(mount, tmp_path):
    torch.save({"a": torch.ones(5000), "b": torch.ones(5000)}, tmp_path / "whole.pt")
    data = (tmp_path / "whole.pt").read_bytes()
    (mount.path / "x.pt").write_bytes(data[:30000])
    opened = mount.path / ".tensors/x.pt"
    assert not meta(opened)["complete"]
    assert names(opened) == ["a.pt", "meta.json"]
    assert torch.load(opened / "a.pt").sum() == 5000
    with open(mount.path / "x.pt", "ab") as file:
        file.write(data[30000:])
    assert meta(opened)["complete"]
    assert names(opened) == ["a.pt", "b.pt", "meta.json"]


def test_awkward_keys_stay_inside_their_folder_also_through_get(mount, tmp_path):
    t = torch.tensor
    saved = {
        "..": {"..": {"out": t(0)}},
        "a/b": t(1),
        "a%2Fb": t(2),
        "": t(3),
        "x" * 300: t(4),
        "x" * 301: t(5),
        "bad\udcff": t(6),
        "line\n\0": t(7),
        1: t(8),
        "1": t(9),
        "w": t(10),
        "w.pt": {"v": t(11)},
        "meta.json": {"v": t(12)},
        "é 50%": t(13),
        "/etc": {".": t(14)},
    }
    expected = [
        *["%2E%2E/%2E%2E/out", "a%2Fb%~1", "a%2Fb", "%", "x" * 200 + "%~4", "x" * 200 + "%~5"],
        *["bad%ED%B3%BF", "line%0A%00", "1", "1%~9", "w%~10", "w.pt/v", "meta.json/v", "é 50%"],
        "%2Fetc/%2E",
    ]
    torch.save(saved, mount.path / "x.pt")
    opened, copy = mount.path / ".tensors/x.pt", tmp_path / "deep/er/copy"
    files = {f"{name}.pt": value for value, name in enumerate(expected)}
    assert scalars(opened) == files
    described = json.loads((opened / "meta.json%~1").read_bytes())
    assert [tensor["name"] for tensor in described["tensors"]] == expected
    assert not (opened / "a%2fb.pt").exists()
    mount.stop()
    copy.parent.mkdir(parents=True)
    epochfs("get", mount.archive, ".tensors/x.pt", copy)
    assert scalars(tmp_path / "deep") == {f"er/copy/{name}": n for name, n in files.items()}


PIECES = ["a", ".", "/", "%", "%2F", "%25", "%~", "0", "1", ".pt", ".bf16", "é", "y" * 117]
KEYS = st.lists(st.sampled_from(PIECES), max_size=3).map("".join) | st.integers(0, 1)


@settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(keys=st.dictionaries(KEYS, st.booleans(), min_size=1, max_size=30))
def test_no_key_hides_another(mount, keys):
    saved = {
        key: {"v": np.array([n])} if folder else np.array([n])
        for n, (key, folder) in enumerate(keys.items())
    }
    (mount.path / "x.pkl").write_bytes(pickle.dumps(saved, protocol=4))
    opened = mount.path / ".tensors/x.pkl"
    assert len(set(names(opened))) == len(keys) + 1
    for n, tensor in enumerate(meta(opened)["tensors"]):
        assert (opened / f"{tensor['name']}.pt").is_file()
        assert np.load(opened / f"{tensor['name']}.npy") == [n]


def test_a_real_key_wins_over_a_conversion(mount):
    torch.save({"w": torch.tensor(1.0), "w.bf16": torch.tensor(2.0)}, mount.path / "x.pt")
    assert torch.load(mount.path / ".tensors/x.pt/w.bf16.pt") == 2
    assert torch.load(mount.path / ".tensors/x.pt/w.fp16.pt") == 1


def test_shards_take_their_names_from_the_metadata(mount):
    state = {"weight": torch.randn(8, 8), "bias": torch.randn(8)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dcp.save(state, checkpoint_id=mount.path / "100")
    for opened in [".tensors/100/__0_0.distcp", ".epochs/100/__0_0"]:
        assert meta(mount.path / opened)["format"] == "distcp"
        assert torch.equal(torch.load(mount.path / opened / "weight.pt"), state["weight"])
    (mount.path / "100/.metadata").unlink()
    assert names(mount.path / ".tensors/100/__0_0.distcp") == ["0", "1"]


def test_more_checkpoints_than_the_cache_holds_stay_readable(mount):
    for n in range(8):
        saved = {"w": {"v": np.array([n])}, "text": "x" * (6 << 20)}
        (mount.path / f"{n}.pkl").write_bytes(pickle.dumps(saved, protocol=4))
    for n in [*range(8), *range(8)]:
        assert np.load(mount.path / f".tensors/{n}.pkl/w/v.npy") == [n]


def test_recorded_code_shows_beside_a_key_of_the_same_name(tmp_path):
    code, archive, folder = tmp_path / "code", tmp_path / "run.epochs", tmp_path / "mnt"
    (code / "net/deep").mkdir(parents=True)
    for name in ["net.txt", "net-a", "net/__init__.py", "net/deep/x.py", "empty"]:
        (code / name).write_text("" if name == "empty" else f"NAME = {name!r}\n")
    (code / "net-a").chmod(0o755)
    (code / "link").symlink_to("net/deep")
    for name, key in [("plain.pkl", "w"), ("clash.pkl", "source")]:
        (tmp_path / name).write_bytes(pickle.dumps({key: {"v": np.ones(3)}}, protocol=4))
    command = ["sh", "-c", 'cp "$1"/*.pkl "$2"', 'quote"\n\udcff', str(tmp_path), str(folder)]
    epochfs("run", "--source", code, archive, folder, "--", *command)

    with Mount(archive, folder):
        plain, clash = folder / ".tensors/plain.pkl", folder / ".tensors/clash.pkl"
        assert names(plain) == ["meta.json", "source", "source.json", "w"]
        assert names(clash / "source") == ["v.pt"]
        for source in [plain / "source", clash / "source%~1"]:
            subprocess.run(["diff", "-r", "--no-dereference", code, source], check=True)
        assert os.access(plain / "source/net-a", os.X_OK)
        assert not (plain / "source/ne").exists()
        command[3] = 'quote"\n%FF'
        assert json.loads((plain / "source.json").read_bytes())["command"] == command
        script = "import sys; sys.path.insert(0, sys.argv[1]); import net; print(net.NAME)"
        printed = subprocess.check_output([sys.executable, "-Bc", script, plain / "source"])
        assert printed == b"net/__init__.py\n"
        (folder / "later.pkl").write_bytes((tmp_path / "plain.pkl").read_bytes())
        assert names(folder / ".tensors/later.pkl") == ["meta.json", "w"]
