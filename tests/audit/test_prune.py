"""`epochfs prune` and `-o history=`."""

import contextlib
import errno
import json
import os
import random
import struct
import subprocess
import threading
import time

import pytest

from harness import EPOCHFS, Mount, epochfs, wait_until
from privileged import small_disk
from space import MIB, disk_use, info, noise, training


def versions(mount, path):
    """The numbers in a path's history, the current one included."""
    try:
        return sorted(
            int(name.split(".")[0]) for name in os.listdir(mount.path / ".history" / path)
        )
    except FileNotFoundError:
        return []


def prune(mount, *arguments):
    return epochfs("prune", *arguments, mount.archive).stdout.decode()


@pytest.fixture(params=os.environ.get("EPOCHFS_DISK_KINDS", "tmpfs").split())
def disk(request, tmp_path):
    overhead = 6 * MIB if request.param == "ext4" else 0
    with small_disk(tmp_path / "disk", request.param, 16 * MIB + overhead) as folder:
        yield folder


def fill(folder):
    """Writes files until the disk is full, and returns those that fitted."""
    written = {}
    with pytest.raises(OSError, match="No space left"):
        for number in range(100):
            path = folder / f"file{number}"
            path.write_bytes(noise(number))
            written[path.name] = noise(number)
    return written


@pytest.mark.parametrize("mounted", [True, False])
def test_prune_keeps_the_newest_of_each_series(bare_mount, mounted):
    mount = bare_mount  # Parity that a prune replaces would count as freed too.
    for step in range(8, 13):
        (mount.path / f"checkpoint-{step}").mkdir()
        (mount.path / f"checkpoint-{step}/optimizer.pt").write_bytes(noise(step))
        (mount.path / "last.pt").write_bytes(noise(-step - 100))
    for step in (10, 11, 8, 9):  # As `rm` would sort them.
        (mount.path / f"checkpoint-{step}/optimizer.pt").unlink()
        (mount.path / f"checkpoint-{step}").rmdir()
    assert (mount.path / ".history/last.pt/0.pt").read_bytes() == noise(-108)
    mount.remount()
    assert (mount.path / ".history/last.pt/0.pt").exists()
    if not mounted:
        mount.stop()
    before = mount.archive.read_bytes()
    plan = prune(mount, "--keep", "2", "--dry-run")
    assert "last.pt (version 1)" in plan
    assert "Would forget 4 old versions and free 4.0 MiB; 4 would stay" in plan
    assert mount.archive.read_bytes() == before

    used = disk_use(mount.archive)
    # Unmounted, prune would add parity of its own, which takes up the whole margin below.
    done = prune(mount, "--keep", "2", "-o", "parity=0")
    assert "Forgot 4 old versions and freed 4.0 MiB; 4 stay" in done
    assert used - disk_use(mount.archive) > 3.9 * MIB
    assert "Forgot 0 old versions and freed 0 B" in prune(mount, "--keep", "2")
    assert 4 * MIB <= info(mount.archive)["freed"] < 4.1 * MIB
    for again in (mounted, False):
        if not again:
            mount.remount() if mount.process else mount.start()
        assert versions(mount, "last.pt") == [2, 3, 4]
        assert not (mount.path / ".history/last.pt/0.pt").exists()
        assert (mount.path / ".history/last.pt/2.pt").read_bytes() == noise(-110)
        assert sorted(os.listdir(mount.path / ".history")) == [
            *(f"checkpoint-{step}" for step in (10, 11, 12)),
            "last.pt",
        ]
        assert (mount.path / "checkpoint-12/optimizer.pt").read_bytes() == noise(12)


def test_prune_forgets_nothing_unasked_and_either_limit_keeps(mount):
    for number in range(4):
        (mount.path / "a").write_bytes(noise(number, 10000))
    assert "give --keep N or --older-than AGE" in prune(mount)
    prune(mount, "--older-than", "1h")
    prune(mount, "--older-than", "1h", "--keep", "0")
    assert versions(mount, "a") == [0, 1, 2, 3]
    prune(mount, "--older-than", "0s", "--keep", "1")
    assert versions(mount, "a") == [2, 3]
    prune(mount, "--older-than", "0s")
    assert versions(mount, "a") == [3]


@pytest.mark.parametrize("words", [["--keep", "-1"], ["--keep", "two"], ["--older-than", "3"]])
def test_prune_refuses_a_bad_limit(tmp_path, words):
    assert words[0].encode() in epochfs("prune", *words, tmp_path / "a.epochs", status=2).stderr


def test_prune_makes_no_archive(tmp_path):
    epochfs("prune", "--keep", "1", tmp_path / "a.epochs", status=1)
    assert not os.listdir(tmp_path)


def test_the_last_complete_version_of_a_checkpoint_stays(mount):
    run = training(0, 100_000)
    for name, left in (("cut", 50_000), ("empty", 0)):
        path = mount.path / f"{name}.safetensors"
        for saved in (next(run), whole := next(run), next(run)[:900], next(run)[:left]):
            path.write_bytes(saved)
        prune(mount, "--keep", "0")
        assert versions(mount, path.name) == [1, 3]
        assert (mount.path / ".history" / path.name / "1.safetensors").read_bytes() == whole
    (mount.path / "cut.safetensors").write_bytes(next(run))
    (mount.path / "empty.safetensors").unlink()
    (mount.path / "step1.safetensors").write_bytes(next(run))
    (mount.path / "step1.safetensors").unlink()
    (mount.path / "step2.safetensors").write_bytes(next(run)[:50_000])
    prune(mount, "--keep", "0")
    assert versions(mount, "cut.safetensors") == [4]
    assert versions(mount, "empty.safetensors") == []
    assert versions(mount, "step1.safetensors") == [0]


def test_open_files_outlast_a_prune_and_are_freed_later(mount):
    for number in range(2):
        (mount.path / "a.bin").write_bytes(noise(number))
    mount.remount()
    with (
        open(mount.path / ".history/a.bin/0.bin", "rb") as old,
        open(mount.path / "a.bin", "rb") as deleted,
        open(mount.path / "new.bin", "wb") as unfinished,
    ):
        unfinished.write(noise(2, 3 * MIB))
        (mount.path / "a.bin").unlink()
        assert "Forgot 2 old versions" in prune(mount, "--keep", "0")
        assert (old.read(), deleted.read()) == (noise(0), noise(1))
    wait_until(lambda: prune(mount) and info(mount.archive)["freed"] >= 2 * MIB, "the space")
    mount.remount()
    assert (mount.path / "new.bin").read_bytes() == noise(2, 3 * MIB)


def test_what_is_saved_after_a_prune_refers_to_nothing_freed(mount):
    run = training(0)
    saves = [next(run) for _ in range(4)]
    for _ in range(2):
        for saved in saves[:3]:
            (mount.path / "last.safetensors").write_bytes(saved)
        assert (mount.path / "last.safetensors").read_bytes() == saves[2]
        (mount.path / "last.safetensors").unlink()
        prune(mount, "--keep", "0")
        wait_until(lambda: prune(mount) and info(mount.archive)["stored"] < MIB / 8, "the space")
    for number in (3, 2, 0):  # One that is near freed chunks, and two that equal them.
        (mount.path / f"{number}.safetensors").write_bytes(saves[number])
    mount.remount()
    for number in (3, 2, 0):
        assert (mount.path / f"{number}.safetensors").read_bytes() == saves[number]


def test_bases_stay_while_a_delta_needs_them(mount):
    for saved, _ in zip(training(0), range(4), strict=False):
        (mount.path / "last.safetensors").write_bytes(saved)
    prune(mount, "--keep", "0")
    mount.remount()
    assert (mount.path / "last.safetensors").read_bytes() == saved
    usage = info(mount.archive)
    assert usage["versions"] == 0
    assert min(usage["bases"], usage["freed"]) > MIB / 4


def test_a_damaged_delta_does_not_cost_its_base(mount):
    """A delta states the length of its base. If that rots, prune must not believe it."""
    runs = [training(seed, 200_000 + 4 * seed) for seed in range(8)]
    firsts = [next(run) for run in runs]
    for number, run in enumerate(runs):
        (mount.path / f"base{number}").write_bytes(firsts[number])
        (mount.path / f"delta{number}").write_bytes(next(run))
    stored = [save["stored"] for save in info(mount.archive)["checkpoints"]]
    mount.stop()
    archive = bytearray(mount.archive.read_bytes())
    rotted = 0
    for number, first in enumerate(firsts):
        # In a chunk's header, the depth and the place come just before the size.
        at = archive.find(struct.pack("<BBI", 1, 1, 200_000 + 4 * number)) - 2
        if at > 0:
            assert (
                stored[2 * number] - 200
                < struct.unpack_from("<I", archive, at + 36)[0]
                < len(first)
            )
            struct.pack_into("<I", archive, at + 36, 100)
            rotted += 1
    assert rotted == len(runs)
    mount.archive.write_bytes(archive)
    prune(mount)
    for number, first in enumerate(firsts):
        assert epochfs("cat", mount.archive, f"base{number}").stdout == first


def test_a_reader_does_not_take_a_later_prune_for_damage(mount, tmp_path):
    for number in range(2):
        (mount.path / "a").write_bytes(noise(number))
    first = json.loads(epochfs("log", "--json", mount.archive).stdout)[0]["commit"]
    with Mount(mount.archive, tmp_path / "past", f"at={first}") as past:
        prune(mount, "--keep", "0")
        with pytest.raises(OSError, match="Stale"):
            (past.path / "a").read_bytes()
        past.stop()
        assert "was pruned" in past.take_log()


@pytest.mark.parametrize("mounted", [True, False])
def test_prune_works_on_a_full_disk(disk, tmp_path, mounted):
    with Mount(disk / "run.epochs", tmp_path / "mnt") as mount:
        written = fill(mount.path)
        if not mounted:
            mount.remount()
        with contextlib.suppress(OSError), open(disk / "other", "wb", buffering=0) as other:
            while other.write(bytes(4096)):
                pass
        assert os.statvfs(disk).f_bavail == 0
        for number in range(8):
            (mount.path / f"file{number}").unlink()
            del written[f"file{number}"]
        if not mounted:
            mount.stop()
        prune(mount, "--keep", "0")
        if not mounted:
            mount.start()
        (mount.path / "more").write_bytes(noise(-1000, 4 * MIB))
        mount.remount()
        for name, content in {**written, "more": noise(-1000, 4 * MIB)}.items():
            assert (mount.path / name).read_bytes() == content
        mount.stop()
        assert "No space left" in mount.take_log()


def test_history_prunes_at_once_when_the_disk_is_full(disk, tmp_path):
    with Mount(disk / "run.epochs", tmp_path / "mnt", "history=0") as mount:
        for number in range(12):
            (mount.path / "last.bin").write_bytes(noise(number, 5 * MIB))
        mount.remount()
        assert (mount.path / "last.bin").read_bytes() == noise(11, 5 * MIB)
        with pytest.raises(OSError) as refusal:
            (mount.path / "huge.bin").write_bytes(noise(0, 24 * MIB))
        assert refusal.value.errno == errno.ENOSPC
        mount.stop()
        assert "No space left" in mount.take_log()


def test_the_daemon_warns_once_when_pruning_would_help(tmp_path):
    with (
        small_disk(tmp_path / "disk", size=40 * MIB) as disk,
        Mount(disk / "run.epochs", tmp_path / "mnt") as mount,
    ):
        for number in range(5):
            (mount.path / "last.bin").write_bytes(noise(number))
        (disk / "other").write_bytes(bytes(os.statvfs(disk).f_bfree * 4096))
        (mount.path / "note").write_text("one")
        warning = wait_until(mount.take_log, "a warning", 30)
        assert "running low" in warning
        assert "would free up to 4 MiB" in warning
        (mount.path / "note").write_text("two")
        time.sleep(1.5)


def test_where_holes_cannot_be_punched_prune_points_to_compact(tmp_path):
    with (
        small_disk(tmp_path / "disk", "ramfs") as disk,
        Mount(disk / "run.epochs", tmp_path / "mnt") as mount,
    ):
        for number in range(2):
            (mount.path / "a").write_bytes(noise(number))
        for step in (mount.stop, lambda: mount.start("history=0")):
            assert (
                b"epochfs compact" in epochfs("prune", "--keep=0", mount.archive, status=1).stderr
            )
            step()
        assert "epochfs compact" in wait_until(mount.take_log, "a warning")
        assert versions(mount, "a") == [0, 1]


def test_history_prunes_soon_then_rests_and_prunes_at_close(tmp_path):
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "history=1") as mount:
        for number in range(4):
            (mount.path / "a").write_bytes(noise(number))
        wait_until(lambda: info(mount.archive)["freed"] >= 2 * MIB, "a prune")
        assert versions(mount, "a") == [2, 3]
        (mount.path / "a").write_bytes(noise(4))
        mount.stop()
        assert info(mount.archive)["versions"] == 1
        before = mount.archive.read_bytes()
        mount.start()
        time.sleep(0.5)
        mount.stop()
        assert mount.archive.read_bytes() == before


def test_history_by_age_needs_no_further_write(tmp_path):
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "history=2s") as mount:
        (mount.path / "a").write_bytes(noise(0))
        start = time.time()
        (mount.path / "a").write_bytes(noise(1))
        wait_until(lambda: versions(mount, "a") == [1], "the old version to go")
        assert time.time() - start >= 2


def test_disk_use_levels_off_with_no_history(tmp_path):
    """EPOCHFS_SAVE_BYTES sets the size of a checkpoint."""
    size = int(os.environ.get("EPOCHFS_SAVE_BYTES", 256 << 10))
    # Each of the two may have four bases. The rest is commits, and the spare for a full disk.
    limit = 10 * size + 2 * MIB + min(500 * size // 64, 16 * MIB)
    levels, peak = [], 0
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "history=0", lifetime=7200) as mount:
        for step, saved in zip(range(1, 501), training(0, size), strict=False):
            (mount.path / f"step{step}.safetensors").write_bytes(saved)
            (mount.path / f"step{step - 2}.safetensors").unlink(missing_ok=True)
            peak = max(peak, disk_use(mount.archive))
            if step % 100 == 0:
                mount.remount()
                levels.append(disk_use(mount.archive))
                assert (mount.path / f"step{step}.safetensors").read_bytes() == saved
    usage = info(mount.archive)
    print(f"Checkpoints of {size} bytes. Disk use after each 100: {levels}; at most {peak}.")
    print({part: usage[part] for part in ("data", "bases", "metadata", "unused", "freed")})
    epochfs("verify", mount.archive)
    assert max(levels) <= limit
    assert (usage["files"], usage["versions"]) == (2, 0)
    assert usage["bases"] <= 8 * size
    assert usage["unused"] < size


def test_prune_racing_with_savers_readers_and_a_follower_loses_nothing(tmp_path):
    """EPOCHFS_RACE_SECONDS sets how long."""
    end = time.monotonic() + float(os.environ.get("EPOCHFS_RACE_SECONDS", 3))
    # Few contents, so that savers keep asking for the chunks that are being freed.
    pool = [saved for saved, _ in zip(training(0, 300_000), range(6), strict=False)]
    pool += [noise(number, 300_000) for number in range(3)]
    last, failures, counts = {}, [], {}

    def save(rng, name):
        content = rng.choice(pool)
        (mount.path / f"{name}.tmp").write_bytes(content)
        (mount.path / f"{name}.tmp").rename(mount.path / name)
        last[name] = content
        assert (mount.path / name).read_bytes() == content

    def read_history(rng, _):
        folder = mount.path / ".history/a.bin"
        try:
            file = open(folder / rng.choice(os.listdir(folder)), "rb")  # noqa: SIM115
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
        else:
            with file:
                time.sleep(0.05)
                assert file.read() in pool

    def follow(_, name):
        """A follower holds nothing back, so what it has open may be pruned."""
        try:
            assert (follower.path / name).read_bytes() in pool
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(0.01)

    def repeat(work, name):
        rng = random.Random(name)
        try:
            while time.monotonic() < end or counts.get(name, 0) < 4:
                work(rng, name)
                counts[name] = counts.get(name, 0) + 1
        except Exception as error:
            failures.append((name, error))

    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "history=1", "cache=1M") as mount:
        for name in ("a.bin", "b.bin"):
            save(random.Random(0), name)
        (mount.path / "fixed").write_bytes(noise(100))
        with Mount(mount.archive, tmp_path / "follower", "ro", "cache=1M") as follower:
            jobs = [(save, "a.bin"), (save, "b.bin"), (read_history, "history")]
            jobs += [(lambda rng, _: follow(rng, "a.bin"), "follower")]
            jobs += [(lambda *_: prune(mount, "--keep", "0"), "prune")]
            threads = [threading.Thread(target=repeat, args=job) for job in jobs]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            assert not failures
            prune(mount, "--keep", "0")  # On a slow machine the others may all have come too early.
            (mount.path / "end").touch()
            wait_until((follower.path / "end").exists, "the follower")
            mount.kill()
            mount.start()
            for name, content in {**last, "fixed": noise(100)}.items():
                assert (mount.path / name).read_bytes() == content
                assert (follower.path / name).read_bytes() == content
            follower.stop()
            for line in (follower.take_log() + mount.take_log()).splitlines():
                assert "pruned" in line or "not shown" in line
    print(counts)
    epochfs("verify", mount.archive)
    assert info(mount.archive)["freed"] > 0


def test_only_the_owner_may_ask_the_daemon_to_prune(tmp_path):
    if os.geteuid():
        pytest.skip("needs root, to act as another user")
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "allow_other") as mount:
        for number in range(2):
            (mount.path / "a").write_bytes(noise(number, 10000))
        mount.archive.chmod(0o666)
        # The capability only lets this user pass through the test's private folders.
        stranger = ["setpriv", "--reuid=65534", "--inh-caps=+dac_read_search"]
        stranger += ["--ambient-caps=+dac_read_search"]
        command = [*stranger, EPOCHFS, "prune", "--keep=0", mount.archive]
        done = subprocess.run(command, capture_output=True, check=False)
        assert done.returncode == 1
        assert b"only the user who mounted" in done.stderr
        assert versions(mount, "a") == [0, 1]
