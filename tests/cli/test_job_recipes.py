"""The recipes of epochfs-jobs(7), run from the page itself as far as one machine can."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from commands import put, weights, write_files
from harness import EPOCHFS, PATIENCE, ROOT, Mount, epochfs
from machine import Machine, needs_root

# Stands in for python and torchrun. It saves to its last argument when a signal comes.
TRAINER = """#!/bin/sh
for out; do :; done
trap 'stop=1' USR1 TERM
echo training
until [ "$stop" ]; do sleep 0.02; done
echo saved >"$out/last.pt"
"""


def recipe(part):
    """The page's example that holds `part`, with its /tmp moved into the working folder."""
    page = (ROOT / "man/epochfs-jobs.7").read_text().replace("\\-", "-").replace("\\e", "\\")
    blocks = re.findall(r"^\.nf\n(.*?)^\.fi", page, re.MULTILINE | re.DOTALL)
    (block,) = (block for block in blocks if part in block)
    return ["bash", "-ec", block.replace("/tmp/", "./").replace("/runs/", "./")]


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    write_files(tmp_path, {"bin/python": TRAINER})
    (tmp_path / "bin/python").chmod(0o755)
    (tmp_path / "bin/epochfs").symlink_to(EPOCHFS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    for name, value in {"SCRATCH": tmp_path, "SLURM_JOB_ID": 1, "SLURM_NODEID": 0}.items():
        monkeypatch.setenv(name, str(value))


def test_the_batch_script_saves_on_its_warning():
    with subprocess.Popen(recipe("#SBATCH"), stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"training\n"
        job.send_signal(signal.SIGUSR1)
        assert job.wait(PATIENCE) == 0
    assert epochfs("cat", "run.epochs", "last.pt").stdout == b"saved\n"


@needs_root
def test_run_is_a_containers_first_process(tmp_path):
    os.mkdir("machine")
    with Machine(tmp_path / "machine") as machine:
        (machine.home / "train").write_text(TRAINER)
        machine.run(
            """
            mkfifo out
            unshare --pid --fork --mount-proc epochfs run run.epochs ckpt -- sh train ckpt >out &
            read -r _ <out
            kill $(cat /proc/$!/task/$!/children)
            wait $!
            """
        )
    assert epochfs("cat", machine.home / "run.epochs", "last.pt").stdout == b"saved\n"


def test_checkpoints_move_in_and_out_without_a_mount():
    Path("epoch3.pt").write_bytes(weights())
    subprocess.run(recipe("resume.pt"), check=True)
    assert Path("resume.pt").read_bytes() == weights()


def test_a_node_resumes_from_every_archive_and_saves_to_its_own():
    put("node0.epochs", "shard0", b"0")
    put("node1.epochs", "shard1", b"1")
    Path("bin/torchrun").write_text('#!/bin/sh\ncat "$4"/shard* >"$6/both"\n')
    os.chmod("bin/torchrun", 0o755)
    subprocess.run(recipe("--resume"), check=True)
    assert epochfs("cat", "node0.epochs", "both").stdout == b"01"


def test_sync_keeps_a_copy_current_through_a_prune_and_a_compaction():
    def assert_copied(seed):
        subprocess.run(recipe("backup/"), check=True)
        assert epochfs("cat", "backup/run.epochs", "last.pt").stdout == weights(seed, 1 << 20)

    os.mkdir("backup")
    with Mount("run.epochs", "ckpt") as mount:
        for seed in range(3):
            (mount.path / "last.pt").write_bytes(weights(seed, 1 << 20))
            assert_copied(seed)
    for words in [["prune", "--keep", "0"], ["compact"]]:
        epochfs(*words, "run.epochs")
        assert_copied(2)
        epochfs("verify", "backup/run.epochs")
        # At the edges of its holes, a prune leaves freed bytes. The copy has zeros for those.
        copy, source = Path("backup/run.epochs").read_bytes(), Path("run.epochs").read_bytes()
        assert all(ours in (theirs, 0) for ours, theirs in zip(copy, source, strict=True))
    assert copy == source
    put("run.epochs", "last.pt", weights(3, 1 << 20))
    assert_copied(3)
