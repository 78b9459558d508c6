"""`epochfs log` lists the changes that an archive records."""

import os
import time

import numpy as np

from commands import log
from harness import Mount, epochfs


def story(archive):
    return [
        " ".join(filter(None, (event["action"], event["from"], event["path"])))
        for event in log(archive)
    ]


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
