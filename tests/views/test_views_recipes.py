"""The five things that the views are for, from end to end, and the manual's text for them."""

import io
import json
import multiprocessing
import os
import pickle
import re
import signal
import subprocess

import pytest
import torch
from safetensors.torch import load_file

import resumable_job
from harness import ROOT

RECORDS = 10_000


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def training_state(seed, width=256):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.Linear(width, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(4, width)).sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": seed}


def test_any_hundredth_epoch_loads_and_one_copies_out(mount, tmp_path):
    states = {epoch: training_state(epoch) for epoch in range(100, 600, 100)}
    for epoch, state in states.items():
        torch.save(state, mount.path / f"checkpoint{epoch}.pt")
        torch.save(state, mount.path / "last.pt")
    mount.remount()
    epochs = mount.path / ".epochs"
    for count, (epoch, state) in enumerate(states.items()):
        for path in [f"{epoch}/checkpoint.pt", f"last.pt/{count}/last.pt"]:
            loaded = torch.load(epochs / path)
            assert loaded["epoch"] == epoch
            assert_same(loaded["model"], state["model"])
    out = tmp_path / "out"
    wanted = [epochs / "300/checkpoint.pt", epochs / "last.pt/latest/last.pt"]
    subprocess.run(["rsync", "-a", *wanted, f"{out}/"], check=True)
    assert (out / "checkpoint.pt").read_bytes() == (mount.path / "checkpoint300.pt").read_bytes()
    assert (out / "last.pt").read_bytes() == (mount.path / "last.pt").read_bytes()


def record(n):
    return {"n": n, "x": torch.randn(256, generator=torch.Generator().manual_seed(n))}


class Records(torch.utils.data.Dataset):
    def __init__(self, folder, load):
        self.folder, self.load = folder, load

    def __len__(self):
        return int(os.readlink(self.folder / "latest")) + 1

    def __getitem__(self, n):
        with open(self.folder / f"{n}/all.pt", "rb") as file:
            return self.load(file)


@pytest.mark.parametrize(
    ("dump", "load"),
    [(pickle.dump, pickle.load), (torch.save, torch.load)],
    ids=["pickle", "torch"],
)
def test_ten_thousand_appended_records_load_by_number(mount, dump, load):
    path, folder, torn = mount.path / "all.pt", mount.path / ".epochs/all.pt", RECORDS // 2
    for n in range(RECORDS):
        with open(path, "ab") as file:
            if n == torn:
                whole = io.BytesIO()
                dump(record(n), whole)
                file.write(whole.getvalue()[: whole.tell() // 2])
            else:
                dump(record(n), file)
    mount.remount()
    dataset = Records(folder, load)
    assert set(os.listdir(folder)) == {*map(str, range(RECORDS)), "latest"}
    assert len(dataset) == RECORDS

    before = mount.io_count("rchar")
    assert_same(dataset[RECORDS - 1], record(RECORDS - 1))
    assert mount.io_count("rchar") - before < path.stat().st_size // 8
    assert not json.loads((folder / f"{torn}/all/meta.json").read_bytes())["complete"]

    wanted = [*range(1, RECORDS, 23), torn - 1, torn + 1, 0]
    loader = torch.utils.data.DataLoader(dataset, 50, sampler=wanted, num_workers=2)
    batches = list(loader)
    assert torch.cat([batch["n"] for batch in batches]).tolist() == wanted
    expected = torch.stack([record(n)["x"] for n in wanted])
    assert_same(torch.cat([batch["x"] for batch in batches]), expected)


def run_job(*args, **options):
    """Each job is a fork of one process that has torch imported."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "torchdata.stateful_dataloader"])
    job = context.Process(target=resumable_job.train, args=args, kwargs=options)
    job.start()
    job.join()
    return job.exitcode


@pytest.mark.parametrize("stateful", [False, True], ids=["own-sampler", "StatefulDataLoader"])
@pytest.mark.parametrize(
    ("name", "latest"),
    [("step{}.pt", "latest/checkpoint.pt"), ("last.pt", "last.pt/latest/last.pt")],
    ids=["numbered", "one-name"],
)
def test_a_killed_job_ends_bit_identical(mount, tmp_path, name, latest, stateful):
    unbroken, broken = tmp_path / "unbroken.pt", tmp_path / "broken.pt"
    latest = mount.path / ".epochs" / latest
    assert run_job(tmp_path, name, None, stateful, unbroken) == 0

    job = (mount.path, name, latest, stateful, broken)
    for death, resumes_at in [({"die_after": 8}, 6), ({"die_saving": 18}, 15)]:
        assert run_job(*job, **death) == -signal.SIGKILL
        assert torch.load(latest)["step"] == resumes_at
    mount.remount()
    assert run_job(*job) == 0
    assert torch.load(broken)["resumed"] == 15
    assert_same(torch.load(broken)["final"], torch.load(unbroken)["final"])


def test_the_weights_load_alone_in_three_forms(mount):
    state = training_state(1, width=1024)
    torch.save(state, mount.path / "checkpoint1.pt")
    mount.remount()
    opened = mount.path / ".epochs/latest/checkpoint"
    before = mount.io_count("rchar")
    assert_same(torch.load(opened / "model.pt"), state["model"])
    assert mount.io_count("rchar") - before < mount.archive.stat().st_size // 2
    assert_same(load_file(opened / "model.safetensors"), dict(state["model"]))
    rounded = {key: tensor.bfloat16() for key, tensor in state["model"].items()}
    assert_same(dict(torch.load(opened / "model.bf16.pt")), rounded)
    assert (opened / "model.bf16.pt").stat().st_size < 0.51 * (opened / "model.pt").stat().st_size


def test_a_lost_checkpoint_comes_back_at_no_cost_in_space(bare_mount):
    mount = bare_mount
    root, originals = mount.path, {}
    for seed, name in enumerate(["last.pt", "best.pt"]):
        torch.save(training_state(seed, width=512), root / name)
        originals[name] = (root / name).read_bytes()
    torch.save(training_state(2, width=512), root / "last.pt")
    (root / "best.pt").unlink()
    mount.remount()
    before = mount.archive.stat().st_size
    for name in originals:
        subprocess.run(["cp", root / ".history" / name / "0.pt", root / name], check=True)
    mount.remount()
    assert mount.archive.stat().st_size - before < 16384
    assert {name: (root / name).read_bytes() for name in originals} == originals


def test_the_recipes_of_the_manual_run_as_printed(mount, tmp_path, monkeypatch):
    page = (ROOT / "man/epochfs-views.7").read_text().replace("\\-", "-")
    blocks = re.findall(r"^\.EX\n(.*?)^\.EE$", page, re.MULTILINE | re.DOTALL)
    (tmp_path / "ckpt").symlink_to(mount.path)
    monkeypatch.chdir(tmp_path)
    scope = {}
    for block in blocks:
        if block.startswith("$ "):
            subprocess.run(["sh", "-ec", block.replace("$ ", "")], check=True)
        else:
            exec(block, scope)
    assert_same(scope["by_number"]["model"], scope["second_save"]["model"])
    assert_same(torch.load("elsewhere/checkpoint.pt")["model"], scope["by_number"]["model"])
    assert_same(torch.load("ckpt/last.pt")["model"], torch.load("ckpt/checkpoint100.pt")["model"])

    unbroken = torch.load("ckpt/job/step10.pt")["model"]
    for step in range(5, 11):
        os.unlink(f"ckpt/job/step{step}.pt")
    exec(next(block for block in blocks if "StatefulDataLoader" in block), scope)
    assert scope["saved"]["step"] == 4
    assert_same(torch.load("ckpt/job/step10.pt")["model"], unbroken)
