"""A mount among the tools of its host: signals, chattr, rsync, setuid files and devices.

EPOCHFS_ROUNDS sets how often SIGTERM, chattr and rsync are tried.
"""

import contextlib
import os
import re
import shutil
import stat
import subprocess

import pytest

from harness import PATIENCE, Mount, epochfs, is_mounted
from privileged import append_only, as_root
from workload import savers_in, write_all

ROUNDS = int(os.environ.get("EPOCHFS_ROUNDS", "3"))


def test_sigterm_commits_open_files_and_unmounts(mount):
    savers, expected = savers_in(mount.path), b""
    for number in range(ROUNDS):
        for saver in savers:
            saver.save()
        log = os.open(mount.path / "open.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        lines = b"never closed %d\n" % number * 1000
        write_all(log, lines)
        expected += lines
        mount.process.terminate()
        assert mount.process.wait(PATIENCE) == 0
        assert not is_mounted(mount.path)
        with contextlib.suppress(OSError):
            os.close(log)
        mount.remount()
        assert (mount.path / "open.log").read_bytes() == expected
        for saver in savers:
            saver.check()
    print(f"{ROUNDS} times SIGTERM, each with the open file kept")


@pytest.mark.parametrize(("error", "status"), [("ECONNABORTED", 0), ("EIO", 1)])
def test_an_unmount_that_overtakes_a_request_is_no_failure(mount, error, status):
    """The kernel then fails a read of the device with ECONNABORTED. Here strace does."""
    (mount.path / "kept").write_bytes(b"weights")
    as_root("strace", "-f", "-p", mount.pid, "-P", "/dev/fuse", "-e", f"inject=read:error={error}")
    assert mount.process.wait(PATIENCE) == status
    assert ("cannot take requests" in mount.take_log()) == bool(status)
    mount.kill()
    assert (mount.start().path / "kept").read_bytes() == b"weights"


def save_and_restart(mount, savers, killed):
    for saver in savers:
        saver.save()
    if killed:
        mount.kill()
    else:
        mount.stop()
    mount.start()


def test_an_append_only_archive_takes_saves_and_recovers(mount):
    savers = savers_in(mount.path)
    mount.stop()
    with append_only(mount.archive):
        with pytest.raises(PermissionError):
            os.truncate(mount.archive, 0)
        mount.start()
        for number in range(ROUNDS):
            before = mount.archive.read_bytes()
            save_and_restart(mount, savers, killed=number % 2)
            assert mount.archive.read_bytes().startswith(before)
            for saver in savers:
                saver.check()
        mount.stop()
    print(f"{ROUNDS} mounts under chattr +a, no earlier byte changed")


def test_rsync_keeps_a_copy_current_by_appending(mount, tmp_path):
    savers, copy, sent = savers_in(mount.path), tmp_path / "copy.epochs", 0
    for number in range(ROUNDS):
        save_and_restart(mount, savers, killed=number % 2)
        savers[0].save()
        command = ["rsync", "--append-verify", "--stats", "--no-h", mount.archive, copy]
        stats = subprocess.check_output(command, text=True)
        sent += int(re.search(r"Literal data: (\d+)", stats)[1])
        assert sent == copy.stat().st_size
        assert mount.archive.read_bytes().startswith(copy.read_bytes())
        assert savers[0].whole(epochfs("cat", copy, "last.pt").stdout) == savers[0].returned
    print(f"{ROUNDS} copies of a mounted archive, each current, no byte sent twice")


@pytest.mark.parametrize("options", [(), ("suid", "dev")], ids=str)
def test_a_mount_grants_no_setuid_and_no_devices(tmp_path, options):
    plain, archive, folder = tmp_path / "id", tmp_path / "run.epochs", tmp_path / "mnt"
    shutil.copy(shutil.which("id"), plain)
    as_root("chown", "12345:12345", plain)
    as_root("chmod", "6755", plain)
    epochfs("add", archive, plain)
    with Mount(archive, folder, *options) as mount:
        flags = os.statvfs(folder).f_flag
        assert flags & os.ST_NOSUID
        assert flags & os.ST_NODEV
        assert (folder / "id").stat().st_mode & stat.S_ISUID
        assert subprocess.check_output([folder / "id"]) == subprocess.check_output(["id"])
        with pytest.raises(PermissionError):
            os.mknod(folder / "null", stat.S_IFCHR | 0o666, os.stat(os.devnull).st_rdev)
            os.close(os.open(folder / "null", os.O_RDONLY))
        mount.take_log()
