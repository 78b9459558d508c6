"""Each refusal is one message with the cause and the next step, and leaves the file untouched."""

import os
import random
import resource

import pytest

from commands import assert_every_command_refuses, assert_one_message, fingerprint, put, weights
from harness import Mount, epochfs, is_mounted, wait_until


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "content",
    [b"x", b"some notes\n", weights(), bytes(20_000), random.Random(1).randbytes(20_000)],
    ids=["byte", "text", "checkpoint", "zeros", "noise"],
)
def test_a_file_that_is_not_an_archive(tmp_path, content):
    (tmp_path / "model.pt").write_bytes(content)
    assert_every_command_refuses(tmp_path / "model.pt", "not an epochfs archive", "epochfs add")


def test_a_newer_format(tmp_path):
    archive = tmp_path / "run.epochs"
    put(archive, "a", b"text")
    content = bytearray(archive.read_bytes())
    content[8] = content[4096 + 8] = 2
    archive.write_bytes(content)
    assert_every_command_refuses(archive, "format version 2", "install a newer epochfs")


def test_reading_makes_no_archive():
    for words in [["ls", "no.epochs"], ["mount", "-o", "ro", "no.epochs", "mnt"]]:
        assert_one_message(epochfs(*words, status=1), "no.epochs", "No such file", "check the path")
    assert os.listdir() == []


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_an_archive_that_is_no_regular_file(make):
    make("odd")
    for words in [["ls", "odd"], ["mount", "odd", "mnt"]]:
        assert_one_message(epochfs(*words, status=1), "odd is not a regular file")


def test_a_second_writer_is_told_where_the_first_is(mount):
    os.symlink(mount.archive, "link.epochs")
    before = fingerprint(mount.archive)
    for words in [
        ["mount", mount.archive, "second"],
        ["run", "run.epochs", "second", "--", "true"],
        ["add", "--to", "a", "link.epochs", "-"],
        ["compact", mount.archive],
    ]:
        done = epochfs(*words, status=1)
        assert_one_message(done, f"is mounted at {mount.path}", f"epochfs unmount {mount.path}")
    assert fingerprint(mount.archive) == before
    assert not os.path.exists("second")


def test_a_second_writer_under_another_name(mount):
    os.link(mount.archive, "other.epochs")
    done = epochfs("mount", "other.epochs", "second", status=1)
    assert_one_message(done, "other.epochs is in use by another writer", "-o ro")


def test_a_stale_mount_point_is_named_and_unmount_clears_it(mount):
    (mount.path / "a").write_text("kept")
    mount.process.kill()
    mount.process.wait()
    before = fingerprint(mount.archive)
    for folder in ["mnt", "mnt/", mount.path]:
        done = epochfs("mount", mount.archive, folder, status=1)
        assert_one_message(done, "stale mount", f"epochfs unmount {mount.path}")
    epochfs("unmount", "mnt/")
    assert not is_mounted(mount.path)
    assert fingerprint(mount.archive) == before
    mount.kill()
    assert (mount.start().path / "a").read_text() == "kept"


def test_a_mount_point_that_is_taken(mount):
    done = epochfs("mount", "other.epochs", "mnt", status=1)
    assert_one_message(done, "mnt is busy", mount.archive, "choose another folder")
    assert not os.path.exists("other.epochs")


def test_a_mount_in_use_stays(mount):
    with open("mnt/a", "w") as file:
        assert_one_message(epochfs("unmount", "mnt", status=1), "mnt is busy", "fuser -vm")
        file.write("still served")
    assert (mount.remount().path / "a").read_text() == "still served"


def test_unmounting_the_wrong_thing(mount, tmp_path):
    done = epochfs("unmount", "run.epochs", status=1)
    assert_one_message(done, "is the archive", f"epochfs unmount {mount.path}")
    assert_one_message(epochfs("unmount", tmp_path, status=1), "not an epochfs mount", "findmnt")


def test_an_archive_inside_its_own_mount_point(tmp_path):
    os.mkdir("ckpt")
    put("ckpt/run.epochs", "a", b"text")
    os.symlink("ckpt/run.epochs", "link.epochs")
    os.symlink("ckpt/new.epochs", "dangling.epochs")
    before = fingerprint(tmp_path / "ckpt/run.epochs")
    for archive in ["ckpt/run.epochs", "link.epochs", "ckpt/new.epochs", "dangling.epochs"]:
        done = epochfs("mount", archive, "ckpt", status=1)
        assert_one_message(done, archive, "inside the mount point", "keep it outside")
    assert fingerprint(tmp_path / "ckpt/run.epochs") == before
    assert os.listdir("ckpt") == ["run.epochs"]


def test_operands_in_the_wrong_order(tmp_path):
    put("run.epochs", "a", b"text")
    done = epochfs("mount", "ckpt", "run.epochs", status=1)
    assert_one_message(done, "run.epochs is not a folder", "the archive first")
    assert os.listdir(tmp_path) == ["run.epochs"]


def test_nothing_else_is_written_into_the_archive(tmp_path):
    archive = tmp_path / "run.epochs"
    put(archive, "a", b"text")
    os.link(archive, "link")
    before = fingerprint(archive)
    for log in [archive, "link"]:
        done = epochfs("mount", "-o", f"log={log}", archive, "mnt", status=1)
        assert_one_message(done, "is the archive")
    assert_one_message(epochfs("get", archive, "a", archive, status=1), "is the archive itself")
    with archive.open("ab") as output:
        assert_one_message(epochfs("cat", archive, "a", stdout=output, status=1), "also the output")
    assert fingerprint(archive) == before


def test_the_daemon_logs_why_a_save_failed(tmp_path):
    with Mount("run.epochs", "mnt", "log=daemon.log") as mount:
        (mount.path / "a").write_text("kept")
        resource.prlimit(mount.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(OSError, match="File too large"):
            (mount.path / "b").write_bytes(weights(count=1 << 20))
        log = wait_until((tmp_path / "daemon.log").read_text, "the log")
        assert "run.epochs" in log
        assert "File too large" in log
        mount.kill()
    assert epochfs("cat", "run.epochs", "a").stdout == b"kept"
