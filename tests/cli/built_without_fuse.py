"""A build with --disable-fuse and --without-curl does everything but mounting and URLs.

The name keeps pytest from collecting this for other builds. `scripts/test nofuse` runs it.
"""

import os
import subprocess

import pytest

from commands import assert_one_message, lines, put, weights
from harness import EPOCHFS, epochfs
from stores import Store

ARCHIVE = "run.epochs"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_program_does_not_need_libfuse():
    needed = subprocess.check_output(["readelf", "--dynamic", EPOCHFS], text=True)
    assert "libc.so" in needed
    assert "libfuse" not in needed


@pytest.mark.parametrize(
    "words", [["mount", ARCHIVE, "mnt"], ["run", ARCHIVE, "mnt", "--", "touch", "ran"]]
)
def test_mounting_is_refused_before_anything_is_made(words):
    assert_one_message(epochfs(words[0], "-o", "log=x", *words[1:], status=1), "--disable-fuse")
    assert os.listdir() == []


@pytest.mark.parametrize("url", ["s3://bucket/run.epochs", "https://me:secret@127.0.0.1/a?secret"])
def test_a_url_is_refused_before_anything_is_made(tmp_path, url):
    env = Store("http://127.0.0.1:1").env(tmp_path)
    put(ARCHIVE, "a", b"a")
    for words in (
        ["ls", url],
        ["verify", url],
        ["add", url, ARCHIVE],
        ["sync", url, "copy.epochs"],
        ["sync", ARCHIVE, url],
    ):
        done = subprocess.run([EPOCHFS, *words], env=env, capture_output=True, check=False)
        assert done.returncode in (1, 2)
        assert_one_message(done, "built without libcurl")
        assert b"secret" not in done.stderr
    assert os.listdir() == [ARCHIVE]


def test_sync_works_between_files():
    for seed in (1, 2):
        put(ARCHIVE, "a.safetensors", weights(seed))
        epochfs("sync", ARCHIVE, "copy.epochs")
        assert epochfs("cat", "copy.epochs", "a.safetensors").stdout == weights(seed)
    epochfs("verify", "copy.epochs")


def test_the_other_commands_work(tmp_path):
    for seed in (1, 2):
        put(ARCHIVE, "a.safetensors", weights(seed))
    assert lines("ls", ARCHIVE, ".tensors/a.safetensors") == ["meta.json", "w.pt"]
    old = ".history/a.safetensors/" + lines("ls", ARCHIVE, ".history/a.safetensors")[0]
    assert epochfs("cat", ARCHIVE, old).stdout == weights(1)
    assert "1 changed" in lines("diff", ARCHIVE, old, "a.safetensors")[-1]
    assert "Forgot 1 old version" in lines("prune", "--keep", 0, ARCHIVE)[0]
    for command in ("info", "log", "compact", "verify"):
        epochfs(command, ARCHIVE)
    epochfs("get", ARCHIVE, "a.safetensors", "out")
    assert (tmp_path / "out").read_bytes() == weights(2)
