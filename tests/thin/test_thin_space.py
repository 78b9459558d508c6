"""Thinning gives the space back, and loses nothing on the way."""

import itertools
import os
import shutil
import threading

import pytest
import torch

from commands import lines, put
from damage import CHUNK, COMMIT, records, spoil
from harness import Mount, epochfs, wait_until
from listings import golden
from privileged import append_only, small_disk
from space import MIB, disk_use, info, training
from states import assert_same
from thinned import assert_became, becoming, expected, notes, save_all, thin, trained


def new_archive(mount, names):
    """The disk use of one with the same files."""
    archive = mount.archive.with_name("new.epochs")
    epochfs("add", archive, *(mount.path / name for name in names))
    return disk_use(archive)


@pytest.mark.parametrize("rest", ["drop", "round-optimizer", "round-all", "weights"])
def test_no_more_is_left_than_a_new_archive_takes(mount, rest):
    names = list(save_all(mount.path, trained(12, width=512)))
    mount.remount()
    words = ["--every", 5, "--rest", rest]
    estimate = thin(mount.archive, "--dry-run", *words)
    report = thin(mount.archive, *words)
    wanted = new_archive(mount, [name for name in names if (mount.path / name).exists()])
    mount.stop()
    assert disk_use(mount.archive) <= 1.05 * wanted
    assert report["after"] == pytest.approx(disk_use(mount.archive), rel=0.05)
    assert estimate["after"] == pytest.approx(report["after"], rel=0.15)
    assert becoming(estimate, rest) == becoming(report, rest)
    assert info(mount.archive)["bases"] < wanted / 100
    epochfs("verify", mount.archive)


def test_the_estimate_counts_exact_copies_of_thinned_saves(mount):
    save_all(mount.path, states := trained(3, width=512))
    torch.save(states[0], mount.path / "best.pt")
    estimate = thin(mount.archive, "--dry-run", "--rest", "round-all")
    report = thin(mount.archive, "--rest", "round-all")
    assert estimate["after"] == pytest.approx(report["after"], rel=0.15)
    assert_became(mount.path / "best.pt", states[0], "exact")


def test_prune_and_info_name_the_remedy_for_bases(tmp_path):
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "delta=4") as mount:
        files = {f"epoch{n}.safetensors": data for n, data in zip(range(16), training(0))}
        for name, data in files.items():
            (mount.path / name).write_bytes(data)
        assert "thin" not in epochfs("info", mount.archive).stdout.decode()
        kept = ["epoch7.safetensors", "epoch15.safetensors"]
        for name in files.keys() - kept:
            (mount.path / name).unlink()
        for command in (["prune", "--keep", 0], ["info"]):
            assert "`epochfs thin --rest exact`" in lines(*command, mount.archive)[-1]
        events = lines("log", mount.archive)
        assert thin(mount.archive, "--rest", "exact")["changed"] == 0
        assert info(mount.archive)["bases"] == 0
        assert lines("log", mount.archive) == events
        mount.remount()
        assert all((mount.path / name).read_bytes() == files[name] for name in kept)


def test_saves_of_the_first_release_are_cut_anew_once(tmp_path):
    """Else they would share no frozen layer with the saves that thinning writes."""
    archive = tmp_path / "run.epochs"
    archive.write_bytes(golden("v1")[0])
    data = epochfs("cat", archive, "series/ones.npy").stdout
    thin(archive, "--rest", "exact")
    assert epochfs("cat", archive, "series/ones.npy").stdout == data
    end = archive.stat().st_size
    thin(archive, "--rest", "exact")
    put(archive, "copy.npy", data)
    assert not [record for record in records(archive, CHUNK) if record.offset >= end]


def test_thinning_after_each_save_leaves_the_older_ones_alone(mount):
    states = trained(8, width=256)
    for epoch, state in enumerate(states, 1):
        start = mount.archive.stat().st_size
        torch.save(state, mount.path / f"epoch{epoch}.pt")
        assert thin(mount.archive, "--rest", "round-all")["changed"] == (epoch > 1)
        size = (mount.path / f"epoch{epoch}.pt").stat().st_size
        assert mount.archive.stat().st_size - start < 3 * size
    mount.remount()
    for epoch, state in enumerate(states[:-1], 1):
        assert_became(mount.path / f"epoch{epoch}.pt", state, "round-all")


def test_files_that_lean_on_a_dropped_save_keep_their_bytes(mount):
    saves = list(itertools.islice(training(0), 4))
    (mount.path / "run").mkdir()
    for epoch, data in enumerate(saves[:3]):
        (mount.path / f"run/epoch{epoch}.safetensors").write_bytes(data)
    (mount.path / "tuned.safetensors").write_bytes(saves[3])
    (mount.path / "tuned.safetensors").write_bytes(saves[1])
    os.link(mount.path / "tuned.safetensors", mount.path / "linked.safetensors")
    thin(mount.archive, "--rest", "drop", "run")
    mount.remount()
    assert info(mount.archive)["bases"] == 0
    versions = sorted((mount.path / ".history/tuned.safetensors").iterdir())
    assert [path.read_bytes() for path in versions] == [saves[3], saves[1]]
    assert os.path.samefile(mount.path / "tuned.safetensors", mount.path / "linked.safetensors")


def test_whoever_has_a_file_open_reads_the_old_bytes(mount, tmp_path):
    states = trained(3, width=256)
    files = save_all(mount.path, states)
    mount.remount()
    with Mount(mount.archive, tmp_path / "follower", "ro") as follower:
        assert (follower.path / "epoch1.pt").read_bytes() == files["epoch1.pt"]
        with (
            open(mount.path / "epoch1.pt", "rb") as old,
            open(mount.path / "epoch3.pt", "rb") as last,
        ):
            starts = old.read(100), last.read(100)
            thin(mount.archive, "--rest", "round-all")
            assert starts[0] + old.read() == files["epoch1.pt"]
            assert starts[1] + last.read() == files["epoch3.pt"]
        wait_until(lambda: follower_sees(follower, mount), "the follower to catch up")
        assert_became(follower.path / "epoch1.pt", states[0], "round-all")


def follower_sees(follower, mount):
    return (follower.path / "epoch1.pt").stat().st_ino == (mount.path / "epoch1.pt").stat().st_ino


def test_files_that_are_open_for_writing_or_linked_stay(mount):
    files = save_all(mount.path, trained(4))
    (mount.path / "release").mkdir()
    os.link(mount.path / "epoch2.pt", mount.path / "release/model.pt")
    with open(mount.path / "epoch1.pt", "ab"):
        report = thin(mount.archive, "--rest", "round-all")
    assert becoming(report, "round-all") == [3]
    assert "open for writing" in notes(report)["epoch1.pt"]
    assert "hard link" in notes(report)["epoch2.pt"]
    mount.remount()
    assert all((mount.path / name).read_bytes() == files[name] for name in list(files)[:2])


def test_a_job_goes_on_saving_meanwhile(mount):
    states = trained(16, width=192)
    job = threading.Thread(target=save_all, args=(mount.path, states))
    job.start()
    while job.is_alive():
        thin(mount.archive, "--last", 2, "--rest", "round-all")
    thin(mount.archive, "--last", 2, "--rest", "round-all")
    mount.remount()
    for epoch, state in enumerate(states, 1):
        assert_became(
            mount.path / f"epoch{epoch}.pt", state, "round-all" if epoch < 15 else "exact"
        )
    epochfs("verify", mount.archive)


@pytest.mark.parametrize("rest", ["round-all", "weights", "drop"])
def test_killed_at_any_moment_each_save_is_whole(mount, rest):
    states, parts = trained(5, width=192), ("model", "optimizer")
    for epoch, state in enumerate(states, 1):
        (mount.path / f"epoch{epoch}").mkdir()
        for part in parts:
            torch.save({part: state[part]}, mount.path / f"epoch{epoch}/{part}.pt")
    mount.stop()
    original = shutil.copy(mount.archive, mount.archive.with_suffix(".original"))

    def state_of(epoch):
        if not (mount.path / f"epoch{epoch}").exists():
            return "drop"
        found = {part: torch.load(mount.path / f"epoch{epoch}/{part}.pt")[part] for part in parts}
        exact = (mount.path / f"epoch{epoch}/optimizer.pt").read_bytes() == originals[epoch]
        wanted = expected(states[epoch - 1], "exact" if exact else rest)
        assert_same(found, {part: wanted[part] for part in parts})
        return "exact" if exact else rest

    originals = {n: epochfs("cat", original, f"epoch{n}/optimizer.pt").stdout for n in range(1, 6)}
    # Where no hole can be punched it only appends, so each prefix is what a kill leaves.
    with append_only(mount.archive):
        assert thin(mount.archive, "--rest", rest)["needs_compact"]
    whole, start, progress = mount.archive.read_bytes(), original.stat().st_size, set()
    commits = [record for record in records(mount.archive, COMMIT) if record.offset >= start]
    for cut in (record.end - 8 * (n % 2) for n, record in enumerate(commits[:6] + commits[1:4])):
        mount.archive.write_bytes(whole[:cut])
        with mount.start("ro"):
            progress.add([state_of(epoch) for epoch in range(1, 6)].count(rest))
        thin(mount.archive, "--rest", rest)
        with mount.start("ro"):
            assert [state_of(epoch) for epoch in range(1, 6)] == [rest] * 4 + ["exact"]
        assert info(mount.archive)["bases"] < MIB // 16
    assert len(progress) >= 3


@pytest.mark.parametrize("rest", ["round-all", "drop"])
def test_on_a_nearly_full_disk(tmp_path, rest):
    states = trained(10, width=256)
    with small_disk(tmp_path / "disk") as disk:
        with Mount(disk / "run.epochs", tmp_path / "mnt") as mount:
            save_all(mount.path, states)
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(16 * MIB))
        if rest != "drop":
            refused = epochfs("thin", "--rest", rest, mount.archive, status=1)
            assert b"needs room for a save" in refused.stderr
            os.truncate(disk / "filler", (disk / "filler").stat().st_size - 2 * MIB)
        assert thin(mount.archive, "--rest", rest)["changed"] == 9
        assert shutil.disk_usage(disk).free > 4 * MIB
        with mount.start("ro"):
            assert_became(mount.path / "epoch10.pt", states[-1], "exact")


def test_a_damaged_save_stays_and_the_others_are_thinned(tmp_path):
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "parity=0,delta=0") as mount:
        states = trained(3)
        save_all(mount.path, states)
        mount.stop()
        spoil(
            mount.archive, next(r for r in records(mount.archive, CHUNK) if len(r.payload) > 9999)
        )
        report = thin(mount.archive, "-o", "parity=0", "--rest", "round-all")
        assert becoming(report, "round-all") == [2]
        assert "verify" in notes(report)["epoch1.pt"]
        assert_became(mount.start().path / "epoch2.pt", states[1], "round-all")
