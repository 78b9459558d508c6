"""`epochfs info` accounts for every byte of an archive."""

import os
import pty

from harness import epochfs
from space import MIB, info, noise, training


def test_info_tells_what_dedup_coding_and_deltas_each_saved(mount):
    run = training(0)
    first = next(run)
    (mount.path / "step1.safetensors").write_bytes(first)
    usage = info(mount.archive)
    assert (usage["original"], usage["saved_dedup"], usage["saved_deltas"]) == (len(first), 0, 0)
    assert 0.1 * MIB < usage["saved_coding"] < 0.2 * MIB

    (mount.path / "best.safetensors").write_bytes(first)
    assert info(mount.archive)["saved_dedup"] == len(first)

    (mount.path / "step2.safetensors").write_bytes(next(run))
    (mount.path / "junk").write_bytes(noise(0))
    (mount.path / "junk").unlink()
    (mount.path / "note").write_text("tiny")
    os.link(mount.path / "step1.safetensors", mount.path / "linked.safetensors")
    mount.stop()
    usage = info(mount.archive)
    assert usage["original"] == 3 * len(first) + MIB + 4
    assert usage["saved_deltas"] > 0.2 * MIB
    assert (usage["files"], usage["versions"], usage["history"]) == (4, 1, MIB)
    assert (usage["stored"], usage["unused"]) == (mount.archive.stat().st_size, 0)
    one, copy, two = usage["checkpoints"]
    assert (copy["path"], two["path"]) == ("best.safetensors", "step2.safetensors")
    assert 0 == copy["stored"] < two["stored"] < one["stored"] < one["size"]


def test_info_draws_bars_only_on_a_terminal(mount):
    (mount.path / "a\x1b[2J.safetensors").write_bytes(next(training(0)))
    assert b"#" not in epochfs("info", mount.archive).stdout
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as output:
        epochfs("info", mount.archive, stdout=output)
        shown = b""
        while not shown.endswith(b".safetensors\r\n"):
            shown += terminal.read(4096)
    assert b"#" * 20 + b"." * 4 in shown
    assert b"\x1b" not in shown


def test_info_of_an_empty_archive(mount):
    assert info(mount.archive)["original"] == 0
    assert b"0 files" in epochfs("info", mount.archive).stdout
