"""Reading the past with `-o at=`."""

import os
import random
import time

from commands import log
from harness import Mount, epochfs


def cat(archive, at, path, status=0):
    return epochfs("cat", "-o", f"at={at}", archive, path, status=status)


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
