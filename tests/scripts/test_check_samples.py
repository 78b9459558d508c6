"""scripts/check-samples runs no code from a sample unless it is asked to."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

import samples
from harness import PATIENCE, ROOT

pytestmark = pytest.mark.filterwarnings("ignore")


class MakesMarker:
    """Unpickling this creates an empty file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


class PrintsWhenLoaded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 1

    @torch.jit.export
    def __getstate__(self):
        return self.count, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[int, bool]):
        print("the module's code ran")
        self.count, self.training = state[0], state[1]


def check_samples(*arguments):
    command = [sys.executable, ROOT / "scripts/check-samples", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def listed(output, verdict):
    """The names of the files on the lines that start with `verdict`."""
    lines = (line for line in output.splitlines() if line.startswith(verdict))
    return {line.rstrip("'").rpartition("/")[2] for line in lines}


def test_by_default_only_the_safe_loaders_read_the_samples(tmp_path):
    folder, marker = tmp_path / "samples", tmp_path / "marker"
    weights = {"weight": torch.ones(3)}
    state = weights | {"effect": MakesMarker(marker)}
    samples.save_distributed(weights, folder)
    (folder / ".metadata").write_bytes(pickle.dumps(state))
    (folder / "plain.pkl").write_bytes(pickle.dumps(state))
    (folder / "zip.pt").write_bytes(samples.torch_bytes(state))
    (folder / "legacy.pt").write_bytes(samples.legacy_bytes(state))
    (folder / "appended.pt").write_bytes(samples.torch_bytes(weights) + samples.torch_bytes(state))
    torch.jit.script(PrintsWhenLoaded()).save(str(folder / "script.pt"))
    refused = {path.name for path in folder.iterdir()}
    np.save(folder / "objects.npy", np.array([MakesMarker(marker)]))
    (folder / "notes.txt").write_text("Not a checkpoint.\n")
    torch.save(weights, folder / "weights.pt")
    safetensors.torch.save_file(weights, folder / "weights.safetensors")
    np.savez(folder / "weights.npz", **weights)

    output = check_samples(folder)
    assert not marker.exists()
    assert "code ran" not in output
    assert listed(output, "not compared") == refused
    assert listed(output, "stored only") == {"objects.npy", "notes.txt"}
    assert output.splitlines()[-2:] == [
        "3 checkpoints with 3 tensors agree; 0 failed",
        "7 not compared; if you trust those files, run again with --unsafe-unpickle",
    ]

    # An ordinary load does have the effect that was looked for.
    pickle.loads((folder / "plain.pkl").read_bytes())["effect"].close()
    assert marker.exists()


def test_the_flag_compares_the_other_formats(tmp_path):
    state = {"weight": torch.ones(3)}
    (tmp_path / "plain.pkl").write_bytes(pickle.dumps(state))
    torch.save(samples.Holder(**state), tmp_path / "object.pt")
    torch.jit.script(PrintsWhenLoaded()).save(str(tmp_path / "script.pt"))
    output = check_samples("--unsafe-unpickle", tmp_path)
    assert "code ran" in output
    assert "not compared" not in output
    assert "3 checkpoints with 2 tensors agree; 0 failed" in output
