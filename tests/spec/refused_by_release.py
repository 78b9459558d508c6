"""Release 1.0.0 refuses an archive that uses a feature, and does it no harm.

Only scripts/check-release runs this file, with EPOCHFS naming that release.
"""

import pytest

from commands import assert_every_command_refuses
from damage import COMMIT, cat, records
from harness import Mount, wait_until
from listings import golden


@pytest.mark.parametrize("stem", ["sparse", "parity", "thin"])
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
