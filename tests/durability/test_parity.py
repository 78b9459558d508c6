"""Damage within the bounds of parity costs nothing, and parity costs little.

EPOCHFS_DAMAGES sets how often a large archive is damaged, and EPOCHFS_SEED how and where.
"""

import hashlib
import json
import os
import random
import shutil
import time
from collections import Counter

import pytest
import torch

from commands import assert_one_message, fingerprint
from damage import COMMIT, records, verify
from harness import Mount, epochfs, wait_until
from plain_reader import Archive
from privileged import append_only
from samples import torch_bytes
from space import info

DAMAGES = int(os.environ.get("EPOCHFS_DAMAGES", "4"))
DAMAGES_PER_ARCHIVE = 20
KIB, MIB = 1 << 10, 1 << 20
BLOCK, RUN = 4 * KIB, 64 * KIB
ALLOWANCE = 256 * KIB


class Job:
    """An archive, and the bytes that each of its files must have."""

    def __init__(self, folder):
        self.archive, self.folder, self.files = folder / "run.epochs", folder / "mnt", {}
        self.random = torch.Generator().manual_seed(0)
        self.weights = torch.randn(100_000, generator=self.random)

    def mount(self, *options):
        return Mount(self.archive, self.folder, *options)

    @property
    def length(self):
        return self.archive.stat().st_size

    def save(self, name, tensor):
        """Returns the range of the archive that was appended meanwhile."""
        start = self.length
        with open(self.folder / name, "wb") as file:
            torch.save({"w": tensor}, file)
        self.files[name] = torch_bytes({"w": tensor})
        return start, self.length

    def train(self, *names):
        """Each save is stored as its difference from an earlier one."""
        for name in names:
            self.weights += 1e-3 * torch.randn(self.weights.shape, generator=self.random)
            self.save(name, self.weights)
            self.append("log.txt", f"saved {name}\n".encode())

    def save_noise(self, name, size):
        """A save that stores as much as it holds."""
        words = torch.empty(size // 8, dtype=torch.int64)
        return self.save(
            name, words.random_(-(2**63), None, generator=self.random).view(torch.uint8)
        )

    def append(self, name, line, sync=False):
        with open(self.folder / name, "ab", buffering=0) as file:
            file.write(line)
            if sync:
                os.fsync(file.fileno())
        self.files[name] = self.files.get(name, b"") + line

    def remove(self, *names):
        for name in names:
            (self.folder / name).unlink()
            del self.files[name]

    def assert_reads(self, archive=None):
        read = epochfs("cat", archive or self.archive, *self.files).stdout
        assert digest(read) == digest(b"".join(self.files.values()))

    def assert_shows(self, folder):
        for name, content in self.files.items():
            assert digest((folder / name).read_bytes()) == digest(content), name

    def assert_survives(self, ranges, fill=bytes):
        """Loses the ranges, reads every file, and repairs. Freed bytes need not come back."""
        before = self.archive.read_bytes()
        freed = Archive(before).freed()
        overwrite(self.archive, [(start, fill(length)) for start, length in ranges])
        overwrite(self.archive, [(start, before[start : start + size]) for start, size in freed])
        try:
            self.assert_reads()
            if self.archive.read_bytes() != before:
                assert_all_repairable(verify(self.archive, 1))
            epochfs("repair", self.archive)
            assert digest(self.archive.read_bytes()) == digest(before)
        except AssertionError as error:
            raise AssertionError(f"after losing {ranges} of {len(before)} bytes") from error
        finally:
            overwrite(self.archive, [(at, before[at : at + length]) for at, length in ranges])


def digest(data):
    """What a failed comparison prints, in place of megabytes."""
    return len(data), hashlib.sha1(data).hexdigest()


def overwrite(archive, pieces):
    with open(archive, "r+b") as file:
        for start, data in pieces:
            file.seek(start)
            file.write(data)


def lose(archive, start, length):
    overwrite(archive, [(start, bytes(length))])


def assert_all_repairable(verdict):
    assert verdict["repairable"]
    assert {one["repairable"] for one in verdict["damage"]} == {True}
    assert {one["kind"] for one in verdict["damage"]} <= {"header", "records"}


def scattered(rng, start, end):
    return [(at, BLOCK) for at in rng.sample(range(start, end - BLOCK, BLOCK), 4)]


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.fixture
def trained(job):
    with job.mount():
        job.train("step1.pt", "step2.pt", "step3.pt", "step4.pt")
    return job


def unmounted(job):
    for names in ["step1.pt", "step2.pt"], ["step3.pt", "step4.pt"]:
        with job.mount():
            job.train(*names)


def with_much_deleted(job):
    for step in range(4):
        job.save_noise("scratch.pt", 300 * KIB)
        job.train(f"step{step}.pt")
    job.remove("scratch.pt", "step1.pt")


def pruned(job):
    with job.mount():
        with_much_deleted(job)
    epochfs("prune", "--keep", 0, job.archive)
    assert info(job.archive)["freed"] > MIB


def pruned_while_mounted(job):
    unmounted(job)
    with job.mount():
        with_much_deleted(job)
        epochfs("prune", "--keep", 0, job.archive)
        job.train("step9.pt")
    assert info(job.archive)["freed"] > MIB


def with_limited_history(job):
    for _ in range(2):
        with job.mount("history=0"):
            with_much_deleted(job)
    assert info(job.archive)["freed"] > 2 * MIB


def compacted(job):
    pruned(job)
    epochfs("compact", job.archive)


def killed_and_mounted_again(job):
    with job.mount():
        job.train("step1.pt")
    with job.mount() as mount:
        job.train("step2.pt", "step3.pt")
        mount.kill()
    assert verify(job.archive, 0)["unprotected"]
    with job.mount():
        pass


@pytest.fixture(
    scope="module",
    params=[
        unmounted,
        pruned,
        pruned_while_mounted,
        with_limited_history,
        compacted,
        killed_and_mounted_again,
    ],
)
def aged(request, tmp_path_factory):
    """An archive with each kind of past. Its tests leave it as it was."""
    job = Job(tmp_path_factory.mktemp(request.param.__name__))
    request.param(job)
    assert verify(job.archive, 0)["unprotected"] == 0
    return job


def test_a_lost_run_costs_nothing(aged):
    last = aged.length - RUN
    commits = [record.offset for record in records(aged.archive, COMMIT)]
    chosen = *random.Random(0).sample(commits, 2), commits[-1]
    over_commits = [min(max(at - RUN // 2, 0), last) for at in chosen]
    for start in 0, last // 2, last, *over_commits, commits[-1] - RUN + 64:
        aged.assert_survives([(start, RUN)])


def test_four_scattered_blocks_cost_nothing(aged):
    rng = random.Random(1)
    for _ in range(3):
        aged.assert_survives(scattered(rng, 0, aged.length), rng.randbytes)
    head = records(aged.archive, COMMIT)[-1].offset
    aged.assert_survives([(at, BLOCK) for at in (0, BLOCK, head, aged.length - BLOCK)])


def test_four_blocks_at_any_power_of_two_apart_cost_nothing(trained):
    for stride in (BLOCK << n for n in range(7)):
        for first in 0, 3 * BLOCK + 512:
            trained.assert_survives([(first + n * stride, BLOCK) for n in range(4)])


def test_zeroing_the_last_block_is_reported_and_costs_nothing(trained):
    before = trained.archive.read_bytes()
    lose(trained.archive, trained.length - BLOCK, BLOCK)
    assert_all_repairable(verify(trained.archive, 1))
    with trained.mount() as mount:
        trained.assert_shows(mount.path)
        trained.train("step5.pt")
        mount.stop()
        mount.take_log()
    epochfs("repair", trained.archive)
    verify(trained.archive, 0)
    assert trained.archive.read_bytes().startswith(before[: -BLOCK // 2])
    trained.assert_survives([(len(before) - 200 * KIB, RUN)])


@pytest.mark.parametrize("padding", range(0, BLOCK, BLOCK // 8))
def test_damaged_parity_is_repaired_though_later_parity_has_covered_it(job, padding):
    with job.mount():
        job.save_noise("first.pt", 64 * KIB + padding)
    before = job.archive.read_bytes()
    start, end = len(before) - 4 * BLOCK, len(before) - BLOCK
    lose(job.archive, start, end - start)
    with job.mount():
        job.save_noise("second.pt", 64 * KIB)
    epochfs("repair", job.archive)
    verify(job.archive, 0)
    assert digest(job.archive.read_bytes()[: len(before)]) == digest(before)


@pytest.mark.parametrize("start", [0, 500 * KIB])
def test_a_prune_does_not_give_damaged_bytes_new_parity(job, start):
    with job.mount():
        with_much_deleted(job)
    lose(job.archive, start, RUN)
    epochfs("prune", "--keep", 0, job.archive)
    job.assert_reads()
    epochfs("repair", job.archive)
    assert verify(job.archive, 0)["unprotected"] == 0
    job.assert_survives([(start, RUN)])


def assert_survives_a_mebibyte(job, start, end):
    for at in start, (start + end - MIB) // 2, end - MIB:
        job.assert_survives([(at, MIB)])


@pytest.mark.parametrize("size", [64 * MIB, 128 * MIB + 100 * KIB])
def test_a_mebibyte_lost_in_a_large_save_costs_nothing(job, size):
    with job.mount():
        start, end = job.save_noise("large.pt", size)
    assert size < end - start
    assert_survives_a_mebibyte(job, start, end)
    assert_cheap(job.archive, mounts=1)


def test_a_large_save_stays_protected_when_its_neighbours_are_pruned(job):
    with job.mount():
        job.save_noise("before.pt", 60 * MIB)
        job.save_noise("small.pt", MIB)
        start, end = job.save_noise("large.pt", 64 * MIB)
        job.save_noise("after.pt", 20 * MIB)
        job.remove("before.pt", "after.pt")
    epochfs("prune", "--keep", 0, job.archive)
    assert info(job.archive)["stored"] < 68 * MIB
    assert_survives_a_mebibyte(job, start, end)


def make_large(job, rng):
    """Returns the range of a save of 64 MiB or more, and what else happened to the archive."""
    past = rng.choice(["unmount", "prune", "history", "compact", "kill"])
    with job.mount(*["history=0"] * (past == "history")) as mount:
        job.train("step1.pt")
        job.save_noise("before.pt", rng.randrange(1, 70 * MIB) + 8)
        if rng.random() < 0.5:
            mount.remount()
        start, end = job.save_noise("large.pt", 64 * MIB + rng.randrange(1 << rng.randrange(28)))
        job.save_noise("after.pt", rng.randrange(1 << rng.randrange(27)) + 8)
        job.train("step2.pt")
        if past in ("prune", "history"):
            job.remove("before.pt", "after.pt")
        if past == "kill":
            mount.kill()
            mount.start()
    if past == "prune":
        epochfs("prune", "--keep", 0, job.archive)
    if past == "compact":
        epochfs("compact", job.archive)
        data, large = job.archive.read_bytes(), job.files["large.pt"]
        start, end = (data.index(large[at : at + 32]) for at in (BLOCK, -BLOCK))
    return start, end, past


def test_random_damage_to_large_archives_costs_nothing(tmp_path):
    seed = int(os.environ.get("EPOCHFS_SEED", "0"))
    rng, pasts, kinds, lost = random.Random(seed), Counter(), Counter(), 0
    for done in range(0, DAMAGES, DAMAGES_PER_ARCHIVE):
        job = Job(tmp_path)
        start, end, past = make_large(job, rng)
        pasts[past] += 1
        for number in range(done, min(done + DAMAGES_PER_ARCHIVE, DAMAGES)):
            stride = BLOCK << rng.randrange(13)
            first = rng.randrange(job.length - 3 * stride - BLOCK)
            # The edges of a save, and the archive's end, would seldom be drawn.
            inside = rng.choice([start, end - MIB, *rng.sample(range(start, end - MIB), 4)])
            anywhere = job.length - RUN - rng.randrange(rng.choice([2 * MIB, job.length - RUN]))
            kind, ranges = [
                ("runs of 1 MiB", [(inside, MIB)]),
                ("runs of 64 KiB", [(anywhere, RUN)]),
                ("scattered fours", scattered(rng, 0, job.length)),
                ("strided fours", [(first + n * stride, BLOCK) for n in range(4)]),
            ][number % 4]
            job.assert_survives(ranges, rng.choice([bytes, rng.randbytes]))
            kinds[kind] += 1
            lost += sum(length for _, length in ranges)
        job.archive.unlink()
    print(
        f"\n{DAMAGES} damages of {lost / MIB:.0f} MiB in all, with seed {seed}: {dict(kinds)},"
        f" in {pasts.total()} large archives after {dict(pasts)}."
        " Every file read, and each repair gave back the same archive."
    )


def test_a_save_has_parity_after_an_idle_minute_though_a_log_grows(job):
    with job.mount() as mount:
        job.train("step1.pt", "step2.pt")
        end, deadline = job.length, time.monotonic() + 62
        while time.monotonic() < deadline:
            job.append("log.txt", b"still training\n")
            time.sleep(0.5)
        mount.kill()
    assert verify(job.archive, 0)["unprotected"] <= job.length - end
    sound = job.archive.read_bytes()
    for start in 0, end // 2, end - RUN:
        job.archive.write_bytes(sound)
        lose(job.archive, start, RUN)
        job.assert_reads()
        # Like any writer, it then appends the parity that the log's last lines are owed.
        epochfs("repair", job.archive)
        assert job.archive.read_bytes().startswith(sound)
        verify(job.archive, 0)


def test_a_writing_mount_mends_reads_and_logs_it(trained):
    lose(trained.archive, 100 * KIB, RUN)
    damaged = trained.archive.read_bytes()
    with trained.mount() as mount:
        trained.assert_shows(mount.path)
        log = mount.take_log()
        trained.train("step5.pt")
        mount.stop()
        mount.take_log()
    assert all(part in log for part in ("run.epochs", "rebuilt from parity", "epochfs repair")), log
    assert trained.archive.read_bytes().startswith(damaged)
    epochfs("repair", trained.archive)
    verify(trained.archive, 0)
    trained.assert_reads()


def test_a_follower_mends_from_parity_that_came_after_it_started(trained, tmp_path):
    with Mount(trained.archive, tmp_path / "follower", "ro") as follower:
        with trained.mount():
            start, _ = trained.save_noise("late.pt", MIB)
        wait_until((follower.path / "late.pt").exists, "the follower")
        lose(trained.archive, start + 100 * KIB, RUN)
        trained.assert_shows(follower.path)
        assert "rebuilt from parity" in follower.take_log()

        epochfs("repair", trained.archive)
        verify(trained.archive, 0)
        trained.assert_shows(follower.path)


def test_repair_refuses_a_mounted_archive(trained):
    with trained.mount():
        lose(trained.archive, 100 * KIB, BLOCK)
        before = fingerprint(trained.archive)
        for name in trained.archive, trained.folder:
            assert_one_message(epochfs("repair", name, status=1), "run.epochs", trained.folder)
        assert fingerprint(trained.archive) == before
        assert_all_repairable(verify(trained.archive, 1))


def test_repair_leaves_a_sound_archive_untouched(trained):
    before = fingerprint(trained.archive)
    epochfs("repair", trained.archive)
    assert fingerprint(trained.archive) == before


def findings(verdict):
    return Counter((one["kind"], one.get("path"), one["repairable"]) for one in verdict["damage"])


def test_verify_tells_repairable_from_lost_and_repair_mends_what_it_can(job):
    with job.mount() as mount:
        mendable, _ = job.save_noise("mendable.pt", MIB)
        mount.remount()
        hopeless, _ = job.save_noise("hopeless.pt", MIB)
    lose(job.archive, hopeless + 100 * KIB, 300 * KIB)
    partly_repaired = job.archive.read_bytes()
    lose(job.archive, mendable + 100 * KIB, RUN)
    del job.files["hopeless.pt"]

    archive = job.archive
    lost = Counter([("records", None, False), ("file", "hopeless.pt", False)])
    verdict = verify(archive, 1)
    assert not verdict["repairable"]
    assert findings(verdict) == lost + Counter([("records", None, True)])
    job.assert_reads()
    epochfs("cat", archive, "hopeless.pt", status=1)

    done = epochfs("repair", archive, status=1)
    assert b"hopeless.pt" in done.stdout
    assert b"--salvage" in done.stderr
    assert digest(archive.read_bytes()) == digest(partly_repaired)
    assert findings(verify(archive, 1)) == lost


def test_compact_needs_no_salvage_for_what_parity_mends(trained):
    lose(trained.archive, 0, RUN)
    epochfs("compact", trained.archive)
    assert verify(trained.archive, 0)["unprotected"] == 0
    trained.assert_reads()


def test_verify_and_salvage_agree(trained, tmp_path):
    rng, sound, outcomes = random.Random(2), trained.archive.read_bytes(), Counter()
    saved, out = tmp_path / "saved.epochs", tmp_path / "out"
    for length in [BLOCK, RUN, 100 * KIB, 300 * KIB]:
        for start in 0, rng.randrange(len(sound) - length), len(sound) - length:
            trained.archive.write_bytes(sound)
            lose(trained.archive, start, length)
            done = epochfs("verify", "--json", trained.archive, status=None)
            salvaged = epochfs("compact", "--salvage", trained.archive, saved, status=None)
            verdict = json.loads(done.stdout)
            losses = [one for one in verdict["damage"] if one["kind"] in ("file", "lost-commits")]
            assert salvaged.returncode == bool(losses), (start, length)
            outcomes[bool(losses)] += 1

            verify(saved, 0)
            epochfs("get", saved, "/", out)
            whole = {
                name
                for name, content in trained.files.items()
                if (out / name).exists() and (out / name).read_bytes() == content
            }
            # An end that is lost with all its parity looks like what a crash leaves.
            if verdict["torn"] < RUN and all(one["kind"] == "file" for one in losses):
                assert trained.files.keys() - whole == {one["path"] for one in losses}
            saved.unlink()
            shutil.rmtree(out)
    assert outcomes[True] and outcomes[False]


def assert_cheap(archive, mounts, share=2):
    """Small groups that a prune would join count as unused, and not as parity."""
    usage = info(archive)
    limit = usage["stored"] * share / 100 + mounts * ALLOWANCE
    assert 0 < usage["parity"] + usage["unused"] <= limit
    return usage


def test_each_mount_pays_within_its_allowance(job, tmp_path_factory):
    """Blocks are compared with a twin's, since any archive holds some in reserve."""
    twin = Job(tmp_path_factory.mktemp("twin"))
    for mounts, size in enumerate([8, 100 * KIB, 3 * MIB, 30 * MIB], 1):
        for one, options in (job, []), (twin, ["parity=0"]):
            with one.mount(*options):
                one.save_noise(f"step{mounts}.pt", size)
        stored = assert_cheap(job.archive, mounts)["stored"]
        blocks = job.archive.stat().st_blocks - twin.archive.stat().st_blocks
        assert 0 < blocks * 512 <= stored * 0.02 + mounts * ALLOWANCE


def test_a_mount_that_only_reads_pays_nothing(trained):
    before = trained.length
    with trained.mount():
        trained.assert_shows(trained.folder)
    assert trained.length == before


def test_thousands_of_synced_commits_do_not_each_pay(job):
    with job.mount():
        for step in range(2000):
            job.append("log.txt", f"step {step}\n".encode(), sync=True)
    assert assert_cheap(job.archive, mounts=1)["commits"] > 2000
    job.assert_survives([(job.length // 2, RUN)])


def test_many_prunes_in_one_mount_do_not_each_pay(job):
    with job.mount():
        for step in range(12):
            job.save_noise(f"step{step}.pt", 200 * KIB)
            job.save_noise("last.pt", 200 * KIB)
            epochfs("prune", "--keep", 0, job.archive)
    assert_cheap(job.archive, mounts=1)
    job.assert_reads()


@pytest.mark.parametrize("share", [1, 10, 50])
def test_the_share_sets_what_is_paid_and_what_is_mended(job, share):
    size = 12 * MIB
    with job.mount(f"parity={share}"):
        job.save_noise("a.pt", size)
    assert assert_cheap(job.archive, 1, share)["parity"] > 0.8 * size * share / 100
    job.assert_survives([(MIB, size * share // 100 * 2 // 3)])


def test_a_share_of_0_adds_no_parity_and_keeps_what_there_is(trained):
    paid, before = info(trained.archive)["parity"], trained.length
    with trained.mount("parity=0"):
        start, _ = trained.save_noise("bare.pt", MIB)
    assert info(trained.archive)["parity"] == paid
    assert verify(trained.archive, 0)["unprotected"] == trained.length - before
    trained.assert_survives([(100 * KIB, RUN)])
    lose(trained.archive, start + 100 * KIB, BLOCK)
    assert ("file", "bare.pt", False) in findings(verify(trained.archive, 1))


@pytest.mark.parametrize("value", ["", "51", "-1", "1.5", "2%", "yes", str(2**64 + 2)])
def test_a_bad_share_is_refused(job, value):
    done = epochfs("mount", "-o", f"parity={value}", job.archive, job.folder, status=2)
    assert_one_message(done, "parity")
    assert not job.archive.exists()


def test_an_append_only_archive_gets_parity_and_is_repaired_once_it_is_not(trained):
    with append_only(trained.archive), trained.mount():
        start, _ = trained.save_noise("late.pt", MIB)
    sound = trained.archive.read_bytes()
    lose(trained.archive, start, RUN)
    with append_only(trained.archive):
        before = fingerprint(trained.archive)
        trained.assert_reads()
        assert b"Operation not permitted" in epochfs("repair", trained.archive, status=1).stderr
        assert fingerprint(trained.archive) == before
    epochfs("repair", trained.archive)
    assert digest(trained.archive.read_bytes()) == digest(sound)
