"""`epochfs log`, and reading the past with `-o at=`."""

import json
import os
import random
import time

import numpy as np

from harness import Mount, epochfs


def log(archive):
    return json.loads(epochfs("log", "--json", archive).stdout)


def story(archive):
    return [
        " ".join(filter(None, (event["action"], event["from"], event["path"])))
        for event in log(archive)
    ]


def cat(archive, at, path, status=0):
    return epochfs("cat", "-o", f"at={at}", archive, path, status=status)


def test_log_tells_each_change_by_the_path_that_it_had_then(mount):
    root = mount.path
    assert log(mount.archive) == []
    (root / "run").mkdir()
    (root / "run/a").write_text("one")
    (root / "run/a").write_text("two")
    with open(root / "run/a", "a") as file:
        file.write("more")
    (root / "tmp").write_text("three")
    (root / "tmp").rename(root / "run/a")
    (root / "run/a").chmod(0o600)
    (root / "run").rename(root / "done")
    os.link(root / "done/a", root / "b")
    (root / "link").symlink_to("b")
    (root / "done/a").unlink()
    (root / "done").rmdir()
    (root / "new").mkdir()
    (root / "new").rename(root / "done")
    epochfs("prune", "--keep", "2", mount.archive)
    assert story(mount.archive) == [
        "added run",
        "added run/a",
        "replaced run/a",
        "written run/a",
        "added tmp",
        "renamed tmp run/a",
        "touched run/a",
        "renamed run done",
        "added b",
        "added link",
        "removed done/a",
        "removed done",
        "added new",
        "renamed new done",
        "pruned done/a",
    ]
    events = log(mount.archive)
    assert [(event["version"], event["size"]) for event in events[:4]] == [
        (None, None),
        (0, 3),
        (1, 3),
        (1, 7),
    ]
    numbers = [event["commit"] for event in events]
    assert numbers == sorted(set(numbers))
    assert abs(events[0]["time"] - time.time()) < 600
    lines = epochfs("log", mount.archive).stdout.decode().splitlines()
    assert lines[5].split()[0] == str(numbers[5])
    assert lines[5].endswith("renamed   tmp -> run/a (version 2, 5 B)")
    assert lines[7].endswith("run/ -> done/")


def test_log_tells_of_an_unfinished_save(tmp_path):
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "atomic_saves") as mount:
        np.save(mount.path / "a.npy", np.arange(10000))
        (mount.path / "a.npy").write_bytes((mount.path / "a.npy").read_bytes()[:5000])
    assert story(mount.archive) == ["added a.npy", "parked a.npy"]


def test_the_past_opens_by_commit_and_by_time(mount, tmp_path):
    times = []
    for number in range(3):
        (mount.path / "a").write_text(f"save {number}")
        times.append(time.time())
    (mount.path / "a").unlink()
    *saves, removal = log(mount.archive)
    for number, event in enumerate(saves):
        for at in (event["commit"], f"@{times[number]:.6f}"):
            assert cat(mount.archive, at, "a").stdout == b"save %d" % number
    assert b"No such file" in cat(mount.archive, removal["commit"], "a", 1).stderr
    assert b"no commit 1000" in cat(mount.archive, 1000, "a", 1).stderr
    assert b"no commit that early" in cat(mount.archive, "2001-01-01", "a", 1).stderr

    with Mount(mount.archive, tmp_path / "past", f"at={saves[1]['commit']}") as past:
        (mount.path / "later").touch()
        time.sleep(0.4)
        assert os.listdir(past.path) == ["a"]
        assert (past.path / "a").read_text() == "save 1"
        assert os.statvfs(past.path).f_flag & os.ST_RDONLY


def test_after_a_prune_the_past_has_what_was_kept(mount):
    contents = [random.Random(number).randbytes(100_000) for number in range(3)]
    for content in contents:
        (mount.path / "a").write_bytes(content)
    epochfs("prune", "--keep", "1", mount.archive)
    commits = [event["commit"] for event in log(mount.archive)]
    assert b"pruned" in cat(mount.archive, commits[0], "a", 1).stderr
    assert cat(mount.archive, commits[1], "a").stdout == contents[1]


def test_history_lets_old_commits_go_too(tmp_path):
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "history=0") as mount:
        (mount.path / "folder").mkdir()
        for number in range(600):
            (mount.path / "folder/a").write_bytes(random.Random(number).randbytes(8000))
            (mount.path / "folder/note").write_text(str(number))
    events = [event for event in log(mount.archive) if event["action"] != "pruned"]
    assert 200 < len(events) < 1000
    assert {event["path"] for event in events} == {"folder/a", "folder/note"}
    oldest = next(event for event in events if event["path"] == "folder/note")
    assert cat(mount.archive, oldest["commit"], "folder/note").stdout == b"%d" % oldest["version"]
    assert b"were pruned" in cat(mount.archive, 5, "folder/note", 1).stderr
