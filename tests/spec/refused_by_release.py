"""Release 1.0.0 refuses an archive that uses a feature, and does it no harm. It keeps the
checkpoints of formats that it does not know.

Only scripts/check-release runs this file, with EPOCHFS naming that release and CURRENT this tree's
program.
"""

import json
import os
import subprocess

import pytest

from commands import assert_every_command_refuses
from containers import package_bytes, tar_bytes, zip_bytes, zstd_bytes
from damage import COMMIT, cat, records
from harness import Mount, epochfs, wait_until
from listings import golden
from samples import torch_bytes
from states import state_at


@pytest.mark.parametrize("stem", ["sparse", "parity", "cast", "thin"])
def test_every_command_refuses_a_later_feature(stem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "run.epochs"
    path.write_bytes(golden(stem)[0])
    assert_every_command_refuses(path, "newer epochfs")


def test_a_running_follower_stops_before_sparse_deltas(tmp_path):
    path, (data, _) = tmp_path / "run.epochs", golden("sparse")
    path.write_bytes(data)
    (stated,) = records(path, COMMIT, b"codec2")
    path.write_bytes(data[: stated.offset])
    first = cat(path, "step0.safetensors")
    with Mount(path, tmp_path / "mnt", "ro") as mount:
        with path.open("ab") as file:
            file.write(data[stated.offset :])
        assert "newer epochfs" in wait_until(mount.take_log, "a warning")
        assert (mount.path / "step0.safetensors").read_bytes() == first
        assert not (mount.path / "step3.safetensors").exists()
    assert path.read_bytes() == data


def test_a_later_checkpoint_format_is_kept_and_not_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    current, weights = os.environ["CURRENT"], torch_bytes(state_at(0))
    files = {
        "package": package_bytes({"m/state.pkl": state_at(0)}),
        "zip": zip_bytes({"w.pt": weights}),
        "tar": tar_bytes({"w.pt": weights}),
        "zstd": zstd_bytes(weights),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    subprocess.run([current, "add", "-o", "parity=0", "run.epochs", *files], check=True)
    for command in "verify", "prune", "compact":
        epochfs(command, "run.epochs")
    for name, data in files.items():
        assert cat("run.epochs", name) == data
        described = ["cat", "run.epochs", f".tensors/{name}/meta.json"]
        old = json.loads(epochfs(*described).stdout)
        assert (old["format"], old["complete"], old["tensors"]) == ("unknown", False, [])
        new = json.loads(subprocess.check_output([current, *described]))
        assert (new["format"], new["complete"]) == (name, True)
