""".history, and what all three views promise: hidden, read-only, and fixed in content."""

import errno
import os
import pickle
import shutil
import stat
import subprocess
import time

import numpy as np
import pytest

from harness import epochfs

VIEWS = [".epochs", ".history", ".tensors"]


def checkpoint(value):
    return pickle.dumps({"w": np.full(5000, value, dtype=np.float32)}, protocol=4)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_every_version_of_every_path_is_kept(mount):
    root, history = mount.path, mount.path / ".history"
    (root / "a/b").mkdir(parents=True)
    for text in [b"one", b"two"]:
        (root / "a/b/notes.txt").write_bytes(text)
        (root / "Makefile").write_bytes(text)
    with open(root / "Makefile", "ab") as file:
        file.write(b" more")
    (root / "new.tmp").write_bytes(b"three")
    (root / "new.tmp").rename(root / "a/b/notes.txt")
    (root / "a").rename(root / "c")
    shutil.rmtree(root / "c")
    for _ in range(2):
        assert sorted(os.listdir(history)) == ["Makefile", "c"]
        assert contents(history / "Makefile") == {"0": b"one", "1": b"two more"}
        assert contents(history / "c/b/notes.txt") == {
            "0.txt": b"one",
            "1.txt": b"two",
            "2.txt": b"three",
        }
        mount.remount()
    for name in ["2", "01", "0.txt", "-0", "latest"]:
        assert not (history / "Makefile" / name).exists()


def test_a_file_that_became_a_folder_hides_nothing(mount):
    path = mount.path / "x.pt"
    path.write_bytes(b"file")
    path.unlink()
    path.mkdir()
    (path / "0.pt").write_bytes(b"inside")
    history = mount.path / ".history/x.pt"
    assert contents(history) == {"0.pt%~1": b"file"}
    assert contents(history / "0.pt") == {"0.pt": b"inside"}


def test_numbers_survive_pruning(mount):
    for value in range(4):
        (mount.path / "last.pt").write_bytes(checkpoint(value))
    assert len(os.listdir(mount.path / ".epochs/last.pt/0/last")) == 2
    mount.stop()
    epochfs("prune", "--keep", 1, mount.archive)
    mount.start()
    assert contents(mount.path / ".history/last.pt") == {f"{n}.pt": checkpoint(n) for n in [2, 3]}
    assert sorted(os.listdir(mount.path / ".epochs/last.pt")) == ["2", "3", "latest"]


def test_views_are_listed_only_on_request(mount):
    (mount.path / "a").mkdir()
    assert os.listdir(mount.path) == ["a"]
    assert all((mount.path / view).is_dir() for view in VIEWS)
    assert not (mount.path / "a/.epochs").exists()
    mount.remount("list_views")
    assert sorted(os.listdir(mount.path)) == [*VIEWS, "a"]


def test_views_refuse_changes(mount):
    (mount.path / "ckpt_1.pt").write_bytes(checkpoint(1))
    file = mount.path / ".epochs/1/ckpt.pt"
    changes = [
        lambda: file.write_bytes(b""),
        lambda: os.truncate(file, 0),
        lambda: file.chmod(0o600),
        lambda: file.unlink(),
        lambda: (mount.path / ".history/new").mkdir(),
        lambda: (mount.path / ".tensors/new").write_bytes(b""),
    ]
    for change in changes:
        with pytest.raises(OSError) as refusal:
            change()
        assert refusal.value.errno == errno.EROFS
    assert file.read_bytes() == checkpoint(1)
    mount.take_log()


def test_copies_are_ordinary_files_with_the_original_mode_and_time(mount, tmp_path):
    original = mount.path / "ckpt_1.pt"
    original.write_bytes(checkpoint(1))
    original.chmod(0o640)
    os.utime(original, ns=(0, 1234567890123456789))
    subprocess.run(["rsync", "-a", f"{mount.path}/.epochs/1/", tmp_path / "rsync"], check=True)
    subprocess.run(["cp", "-a", mount.path / ".epochs/1", tmp_path / "cp"], check=True)
    mount.stop()
    epochfs("get", mount.archive, ".epochs/1", tmp_path / "get")
    for copy in ["rsync", "cp", "get"]:
        assert stat.S_IMODE((tmp_path / copy / "ckpt").stat().st_mode) == 0o750
        for name in ["ckpt.pt", "ckpt/w.pt", "ckpt/meta.json"]:
            found = (tmp_path / copy / name).stat()
            assert (stat.S_IMODE(found.st_mode), found.st_mtime_ns) == (0o640, 1234567890123456789)
        assert (tmp_path / copy / "ckpt.pt").read_bytes() == checkpoint(1)


def test_a_view_grants_no_more_than_what_it_shows(mount):
    (mount.path / "epoch1").mkdir(0o700)
    file = mount.path / "epoch1/a.pt"
    file.write_bytes(checkpoint(1))
    tensor = mount.path / ".tensors/epoch1/a.pt/w.pt"
    for mode in [0o644, 0o600]:
        file.chmod(mode)
        assert stat.S_IMODE(tensor.stat().st_mode) == mode
    for folder in [".epochs/1", ".tensors/epoch1", ".history/epoch1"]:
        assert stat.S_IMODE((mount.path / folder).stat().st_mode) == 0o700
    shutil.rmtree(mount.path / "epoch1")
    assert stat.S_IMODE((mount.path / ".history/epoch1").stat().st_mode) == 0o700


def test_a_name_follows_each_overwrite_at_once(mount):
    for value in range(20):
        (mount.path / "ckpt_1.pt").write_bytes(checkpoint(value))
        assert (mount.path / ".epochs/1/ckpt.pt").read_bytes() == checkpoint(value)
        assert (np.load(mount.path / ".epochs/1/ckpt/w.npy") == value).all()
        assert (np.load(mount.path / ".tensors/ckpt_1.pt/w.npy") == value).all()


def test_a_change_shows_at_once_also_after_a_burst_of_lookups(mount):
    """That is when the kernel may keep the names of folders for a moment."""
    path, tensor = mount.path / "a.pt", mount.path / ".tensors/a.pt/w.npy"
    (mount.path / "b.pt").write_bytes(checkpoint(2))
    path.write_bytes(checkpoint(0))
    changes = [
        (lambda: path.write_bytes(checkpoint(1)), 1),
        (lambda: (mount.path / "b.pt").rename(path), 2),
        (path.unlink, None),
    ]
    for change, value in changes:
        time.sleep(1.1)
        for _ in range(300):
            tensor.stat()
        change()
        assert (np.load(tensor)[0] if tensor.exists() else None) == value


def test_a_node_keeps_its_bytes_whatever_happens_to_its_file(mount):
    path, moved = mount.path / "all.pt", mount.path / "sub/moved.pt"
    moved.parent.mkdir()
    path.write_bytes(checkpoint(1))
    record = mount.path / ".epochs/all.pt/0/all.pt"
    # O_PATH holds a node without opening it.
    held = [os.open(name, os.O_PATH) for name in [record, record.parent / "all/w.npy"]]

    def check():
        whole, tensor = (f"/proc/self/fd/{fd}" for fd in held)
        for name in [whole, tensor]:
            with open(name, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with open(whole, "rb") as file:
            assert file.read() == checkpoint(1)
        assert (np.load(tensor) == 1).all()

    try:
        with open(path, "ab") as file:
            file.write(checkpoint(2))
        check()
        assert record.stat().st_ino == os.fstat(held[0]).st_ino
        path.rename(moved)
        check()
        moved.write_bytes(checkpoint(3))
        check()
        moved.unlink()
        check()
    finally:
        for fd in held:
            os.close(fd)


def test_the_command_line_shows_the_views_without_a_mount(tmp_path):
    archive = tmp_path / "run.epochs"
    for name, value in [("ckpt_1.pt", 1), ("ckpt_2.pt", 2), ("ckpt_2.pt", 3)]:
        (tmp_path / name).write_bytes(checkpoint(value))
        epochfs("add", archive, tmp_path / name)
    assert epochfs("ls", archive).stdout.split() == [b"ckpt_1.pt", b"ckpt_2.pt"]
    assert epochfs("ls", archive, ".epochs").stdout.split() == [b"1", b"2", b"latest"]
    assert epochfs("cat", archive, ".epochs/latest/ckpt.pt").stdout == checkpoint(3)
    assert epochfs("cat", archive, ".history/ckpt_2.pt/0.pt").stdout == checkpoint(2)
    epochfs("get", archive, ".tensors/ckpt_1.pt/w.npy", tmp_path / "w.npy")
    assert (np.load(tmp_path / "w.npy") == 1).all()
    assert b".epochs/3" in epochfs("cat", archive, ".epochs/3/ckpt.pt", status=1).stderr
    assert b"bf" in epochfs("cat", archive, ".epochs/1/ckpt/w.bf16.npy", status=1).stderr
