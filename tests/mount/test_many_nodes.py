"""Readers follow a writer, archives merge, and torch.distributed jobs use both."""

import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import time

import pytest

from folders import snapshot
from harness import ROOT, Mount, epochfs, wait_until
from workload import safetensors_file, torch_file


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file)


def checkpoint(generation):
    return torch_file("model", generation, 300_000)


def wait_for_content(path, data):
    def arrived():
        with contextlib.suppress(FileNotFoundError):
            return path.read_bytes() == data

    wait_until(arrived, f"new content in {path}", 30)


@pytest.fixture
def follower(mount, tmp_path):
    with Mount(mount.archive, tmp_path / "follower", "ro") as started:
        yield started


def test_a_follower_sees_each_epoch_within_a_second(mount, follower):
    delays = []
    for epoch in range(1, 6):
        save(mount.path / f"epoch{epoch}.pt", checkpoint(epoch))
        synced, expected = time.monotonic(), checkpoint(epoch)
        wait_for_content(follower.path / ".epochs/latest/checkpoint.pt", expected)
        delays.append(time.monotonic() - synced)
        assert epochfs("cat", mount.archive, ".epochs/latest/checkpoint.pt").stdout == expected
    # The median, so that a busy machine's pauses do not count.
    assert statistics.median(delays) < 1


def test_a_follower_drops_what_it_had_cached(mount, follower):
    for data in (checkpoint(1), checkpoint(2), b"short", b"SHORT", b"SHORT and more"):
        save(mount.path / "d/last.pt", data)
        wait_for_content(follower.path / "d/last.pt", data)
    (mount.path / "d").rename(mount.path / "e")
    save(mount.path / "d", b"now a file")
    wait_until(lambda: (follower.path / "d").is_file(), "the rename", 30)
    assert snapshot(follower.path, times=True) == snapshot(mount.path, times=True)


def test_an_open_file_on_a_follower_grows(mount, follower):
    save(mount.path / "log", b"one\n")
    wait_for_content(follower.path / "log", b"one\n")
    with open(follower.path / "log", "rb", buffering=0) as tail:
        assert tail.read() == b"one\n"
        with open(mount.path / "log", "ab", buffering=0) as log:
            log.write(b"two\n")
            os.fsync(log)
        assert wait_until(tail.read, "the next line", 30) == b"two\n"


def test_a_follower_outlasts_a_crash_a_prune_and_a_compaction(mount, follower):
    def crash():
        mount.kill()
        mount.start()

    def prune():
        epochfs("prune", "--keep", "0", mount.archive)

    def compact():
        mount.stop()
        epochfs("compact", mount.archive)
        mount.start()

    save(mount.path / "first.pt", checkpoint(0))
    for generation, event in enumerate((crash, prune, compact, prune), 1):
        save(mount.path / "last.pt", checkpoint(generation + 10))
        event()
        save(mount.path / "last.pt", checkpoint(generation))
        wait_for_content(follower.path / "last.pt", checkpoint(generation))
        assert (follower.path / "first.pt").read_bytes() == checkpoint(0)


@pytest.fixture
def nodes(tmp_path):
    with (
        Mount(tmp_path / "node0.epochs", tmp_path / "node0") as first,
        Mount(tmp_path / "node1.epochs", tmp_path / "node1") as second,
    ):
        yield first, second


def merge(nodes, tmp_path):
    return Mount([node.archive for node in nodes], tmp_path / "merged", "ro")


def test_folders_merge_and_the_newer_file_shows(nodes, tmp_path):
    for index, name in ((0, "d/a"), (1, "d/a"), (1, "d/b"), (0, "d/b"), (0, "d/c"), (1, "e/f")):
        save(nodes[index].path / name, b"from %d" % index)
    for node in nodes:
        node.stop()
    for order in (nodes, nodes[::-1]):
        with merge(order, tmp_path) as merged:
            files = {str(p.relative_to(merged.path)): p for p in merged.path.glob("*/*")}
            assert {name: path.read_text()[-1] for name, path in files.items()} == {
                "d/a": "1",
                "d/b": "0",
                "d/c": "0",
                "e/f": "1",
            }
            assert sorted(os.listdir(merged.path / "d")) == ["a", "b", "c"]
            assert len({path.stat().st_ino for path in files.values()}) == 4


def test_views_merge_and_follow_every_archive(nodes, tmp_path):
    def shard(rank, step):
        return safetensors_file(f"rank{rank}", step, 1000)

    with merge(nodes, tmp_path) as merged:
        for step in (10, 20):
            for rank, node in enumerate(nodes):
                save(node.path / f"step{step}/rank{rank}.safetensors", shard(rank, step))
            for rank in range(2):
                name = f"rank{rank}.safetensors"
                wait_for_content(merged.path / ".epochs/latest" / name, shard(rank, step))
        assert sorted(os.listdir(merged.path / ".epochs")) == ["10", "20", "latest"]
        for rank in range(2):
            name = f"step10/rank{rank}.safetensors"
            meta = json.loads((merged.path / ".tensors" / name / "meta.json").read_text())
            assert [tensor["name"] for tensor in meta["tensors"]] == ["bias", "frozen", "weight"]
            version = merged.path / ".history" / name / "0.safetensors"
            assert version.read_bytes() == shard(rank, 10)


def torchrun(ranks, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["timeout", "200", sys.executable, "-m", "torch.distributed.run"]
    command += [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    # Forked ranks need not each import torch again.
    command += ["--start-method=fork", "--run-path"]
    command += [
        "--local-addr=127.0.0.1",
        ROOT / "tests/support/clients/distributed_job.py",
        *arguments,
    ]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


def test_four_ranks_save_and_two_load_resharded(nodes, mount, tmp_path):
    torchrun(4, "save", nodes[0].path, nodes[1].path, mount.path)
    mount.remount()
    assert sorted(os.listdir(nodes[1].path / "step2")) == ["__2_0.distcp", "__3_0.distcp"]
    for node in nodes:
        node.stop()
    with merge(nodes, tmp_path) as merged:
        roots = (merged.path, mount.path)
        paths = [root / name for root in roots for name in ("step1", "step2", ".epochs/2")]
        assert torchrun(2, "load", *paths).decode().splitlines() == [f"loaded {p}" for p in paths]
        for root in roots:
            assert os.readlink(root / ".epochs/latest") == "2"
            # The names come from .metadata, which only the first node has.
            meta = json.loads((root / ".tensors/step1/__3_0.distcp/meta.json").read_text())
            assert "weight" in " ".join(tensor["name"] for tensor in meta["tensors"])
