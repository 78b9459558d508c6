"""Which saves stay exact, and what dropping the others leaves."""

import os
import shutil
import time

import pytest

from commands import assert_one_message, fingerprint, lines
from harness import epochfs
from runs import Run
from thinned import becoming, notes, thin


@pytest.fixture
def run(mount):
    return Run(mount)


def drop(run, *words):
    """The numbers that are left. A second time must change nothing."""
    report = thin(run.mount.archive, "--rest", "drop", *words)
    assert thin(run.mount.archive, "--rest", "drop", *words)["changed"] == 0
    left = becoming(report, "exact")
    assert [save["number"] for save in run.saves("--all")] == left
    return left


@pytest.mark.parametrize(
    ("words", "left"),
    [
        ("", [12]),
        ("--last 0", [12]),
        ("--last 3", [10, 11, 12]),
        ("--every 5", [5, 10, 12]),
        ("--best min-loss", [7, 12]),
        ("--best min-loss:3", [6, 7, 8, 12]),
        ("--best min-loss,max-loss --every 9 --last 2", [1, 7, 9, 11, 12]),
    ],
)
def test_selectors(run, words, left):
    files = {n: run.put(f"epoch{n}.pt", loss=abs(n - 7.1)) for n in range(1, 13)}
    assert drop(run, *words.split()) == left
    for _ in range(2):
        found = {n: run.path / f"epoch{n}.pt" for n in files}
        assert {n: path.read_bytes() for n, path in found.items() if path.exists()} == {
            n: files[n] for n in left
        }
        assert len(os.listdir(run.history)) == len(left)
        assert run.latest == "12"
        run.mount.remount()


def test_every_takes_the_first_save_from_each_multiple_on(run):
    for step in range(499, 5000, 500):
        run.put(f"step{step}.pt")
    assert drop(run, "--every", 2000) == [2499, 4499, 4999]


def test_saves_in_history_are_thinned_too(run):
    versions = [run.put("last.pt") for _ in range(7)]
    config = run.put("config.json")
    assert drop(run, "--every", 4) == [0, 4, 6]
    assert run.kept("last.pt") == {versions[0], versions[4], versions[6]}
    assert (run.path / "config.json").read_bytes() == config


def test_deleted_saves_crowd_out_none_that_exist(run):
    for epoch in range(1, 7):
        run.put(f"epoch{epoch}.pt")
    for epoch in (5, 6):
        (run.path / f"epoch{epoch}.pt").unlink()
    assert drop(run, "--last", 2) == [3, 4, 5, 6]
    assert run.latest == "4"


def test_a_save_goes_whole_with_its_folder(run):
    for step in (1, 2, 3):
        run.put_all(f"out/checkpoint-{step}/model.pt out/checkpoint-{step}/sub/optimizer.pt")
        run.put(f"out/checkpoint-{step}/log.txt")
        run.put(f"other/epoch{step}.pt")
        run.put(f"other/sample_epoch{step}.png")
    assert (run.path / "out/checkpoint-1/sub/optimizer.pt").exists()
    assert becoming(thin(run.mount.archive, "--rest", "drop", "out"), "drop") == [1, 2]
    assert not (run.path / "out/checkpoint-1").exists()
    assert os.listdir(run.path / "out") == os.listdir(run.history / "out") == ["checkpoint-3"]
    assert len(os.listdir(run.path / "other")) == 6
    thin(run.mount.archive, "--rest", "drop")
    assert sorted(os.listdir(run.path / "other")) == [
        "epoch3.pt",
        *(f"sample_epoch{step}.png" for step in (1, 2, 3)),
    ]


def test_other_series_links_and_unfinished_saves_stay(run):
    for epoch in range(1, 6):
        run.put_all(f"epoch{epoch}/model.pt epoch{epoch}/optimizer.pt")
    run.put_all("pretrained.pt best.pt epoch6/model.pt")
    (run.path / "favourite").symlink_to(run.path / "epoch2")
    report = thin(run.mount.archive, "--rest", "drop")
    assert becoming(report, "drop") == [1, 3, 4]
    assert "symbolic link" in notes(report)["epoch2/"]
    assert "being written" in notes(report)["epoch6/"]
    assert {"pretrained.pt", "best.pt"} < set(os.listdir(run.path))
    assert run.latest == "5"


def test_latest_stays_where_only_its_neighbour_showed_it_complete(run):
    for step in range(1, 6):
        for rank in range(4 if step < 4 else 2):
            run.put(f"step{step}/rank{rank}.pt")
    assert run.latest == "5"
    assert drop(run, "--every", 3) == [3, 5]
    run.mount.remount()
    assert run.latest == "5"


def test_a_folder_without_the_metric_stays(run):
    for epoch in (1, 2, 3):
        run.put(f"a/epoch{epoch}.pt", loss=epoch)
        run.put(f"b/epoch{epoch}.pt", error=epoch)
    report = thin(run.mount.archive, "--best", "min-loss", "--rest", "drop")
    assert [save["label"] for save in report["saves"] if save["changed"]] == ["a/epoch2.pt"]
    assert '"loss"' in notes(report)["b/epoch1.pt"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--last 2", 2, "--rest"),
        ("--rest round", 2, "round-all"),
        ("--rest drop --last -1", 2, "--last"),
        ("--rest drop --every 0", 2, "--every"),
        ("--rest drop --best loss", 2, "min-val_loss"),
        ("--rest drop --best min-loss:0", 2, "min-val_loss"),
        ("--rest drop --best min-loss --best max-loss", 2, "twice"),
        ("--rest drop --best min-los", 1, '"los"'),
        ("--rest drop nowhere", 1, "nowhere"),
    ],
)
def test_bad_requests_change_nothing(run, words, status, message):
    for epoch in (1, 2):
        run.put(f"epoch{epoch}.pt", loss=epoch)
    assert_one_message(epochfs("thin", run.mount.archive, *words.split(), status=status), message)
    assert len(run.saves()) == 2


def test_a_dry_run_lists_each_save_and_changes_nothing(run, tmp_path):
    for epoch in (1, 2, 3):
        run.put(f"epoch{epoch}.pt")
    run.mount.stop()
    archive = shutil.copy(run.mount.archive, tmp_path / "copy.epochs")
    before = fingerprint(archive)
    _, *rows, total = lines("thin", "-n", "--last", 2, "--rest", "drop", archive)
    assert [row.split()[:3] for row in rows] == [
        ["epoch1.pt", "1", "drop"],
        ["epoch2.pt", "2", "exact"],
        ["epoch3.pt", "3", "exact"],
    ]
    assert total.startswith("Would drop 1 of 3 saves.")
    assert fingerprint(archive) == before


def numbered(names, count=4):
    return " ".join(names.format(n) for n in range(1, count + 1))


@pytest.mark.parametrize(
    ("names", "left"),
    [
        (numbered("net_{0}00_0.pt net_{0}00_1.pt"), 4),
        (numbered("net{}.pt") + " resnet50.pt", 3),
        (numbered("epoch{}.pt") + " teacher_epoch90.pt", 3),
        (numbered("model_{}.pt ema.pt"), 3),
        (numbered("epoch{}.pt last.pt best.pt") + " pretrained.pt", 4),
        (numbered("lr3_epoch100/ckpt_{0}.pt lr3_epoch200/ckpt_{0}.pt"), 4),
    ],
    ids=["ranks", "lone number", "lone word", "overwritten", "no doubt", "runs"],
)
def test_two_saves_stay_where_one_would_be_misread(run, names, left):
    run.put_all(names)
    latest = run.latest
    assert thin(run.mount.archive, "--rest", "drop")["changed"]
    assert thin(run.mount.archive, "--rest", "drop")["changed"] == 0
    assert run.latest == latest
    assert len(list(run.path.rglob("*.pt"))) == left


def test_links_keep_their_saves_from_anywhere(run):
    run.put_all(numbered("a/epoch{0}.pt b/epoch{0}.pt", 6))
    (run.path / "links").mkdir()
    (run.path / "best.pt").symlink_to("a/epoch1.pt")
    (run.path / "links/relative").symlink_to("../a/epoch2.pt")
    (run.path / "links/absolute").symlink_to(run.path / "b/epoch3.pt")
    (run.path / "links/view").symlink_to("../.epochs/b/4/checkpoint.pt")
    report = thin(run.mount.archive, "--rest", "drop")
    assert becoming(report, "exact") == [1, 2, 6, 3, 4, 6]
    assert all(link.exists() for link in (run.path / "links").iterdir())


def test_the_newest_save_of_a_job_that_went_back_stays(run):
    for age, epoch in zip(range(6, 0, -1), (1, 2, 5, 6, 3, 4)):
        run.put(f"epoch{epoch}.pt")
        os.utime(run.path / f"epoch{epoch}.pt", (time.time() - 60 * age,) * 2)
    assert drop(run) == [4, 6]


def test_the_models_of_one_accelerate_save_are_no_series(run):
    names = "model.safetensors model_1.safetensors model_2.safetensors random_states_0.pkl"
    run.put_all(names)
    report = thin(run.mount.archive, "--rest", "drop")
    assert "a part of" in notes(report)["model_1.safetensors"]
    assert sorted(os.listdir(run.path)) == names.split()
