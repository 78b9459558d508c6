"""Real trainers' saves are thinned whole, and their own loaders still take them."""

import copy
import multiprocessing
import shutil

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import trainer_jobs
from harness import PATIENCE, epochfs
from samples import save_distributed
from sharded import save_model
from states import assert_same
from thinned import as_bf16, becoming, expected, notes, thin, trained, with_two_bits

pytestmark = pytest.mark.filterwarnings("ignore")


def run_job(job, output, resume, scratch, ranks=1):
    """The step that it resumed from."""
    scratch.mkdir()
    runs = [trainer_jobs.Run(output, resume, scratch, rank) for rank in range(ranks)]
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=trainer_jobs.main, args=(job, run)) for run in runs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(PATIENCE)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * ranks
    return torch.load(scratch / "result-0")["resumed"]


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("rest", ["round-all", "weights"])
def test_trainer(mount, tmp_path, rest):
    run_job(trainer_jobs.trainer, mount.path, tmp_path / "none", tmp_path / "first")
    folder = mount.path / "checkpoint-6"
    exact = shutil.copytree(folder, tmp_path / "exact")
    report = thin(mount.archive, "--rest", rest)
    assert (becoming(report, rest), notes(report)) == ([2, 4, 6], {})
    mount.remount()

    def state(folder):
        weights = safetensors.torch.load_file(folder / "model.safetensors")
        return {"model": weights, "optimizer": torch.load(folder / "optimizer.pt")}

    assert_same(state(folder), expected(state(exact), rest))
    changed = {name for name, _ in files_of(folder).items() ^ files_of(exact).items()}
    assert changed == {"optimizer.pt"} | ({"model.safetensors"} if rest == "round-all" else set())
    assert run_job(trainer_jobs.trainer, tmp_path / "out", folder, tmp_path / "second") == 6


def test_lightning(mount, tmp_path):
    job = trainer_jobs.lightning_every_n_steps
    run_job(job, mount.path, tmp_path / "none", tmp_path / "first")
    report = thin(mount.archive, "--last", 2, "--rest", "round-all")
    assert (report["changed"], notes(report)) == (2, {})
    (path,) = mount.remount().path.glob("*step=4.ckpt")
    moment = torch.load(path)["optimizer_states"][0]["state"][0]["exp_avg"]
    assert_same(moment, with_two_bits(moment))
    assert run_job(job, tmp_path / "out", path, tmp_path / "second") == 4


def test_two_ranks_resume_from_a_rounded_distributed_checkpoint(mount, tmp_path):
    job = trainer_jobs.distributed
    run_job(job, mount.path, tmp_path / "none", tmp_path / "first", 2)
    report = thin(mount.archive, "--rest", "round-all")
    assert (becoming(report, "round-all"), notes(report)) == ([2, 4, 6], {})
    assert run_job(job, tmp_path / "out", mount.path / "step-6", tmp_path / "second", 2) == 6


@pytest.mark.parametrize("rest", ["round-optimizer", "round-all", "weights"])
def test_a_distributed_checkpoint(mount, tmp_path, rest):
    states = trained(2)
    for state in states:
        state["optimizer"]["state"] = {f"p{n}": v for n, v in state["optimizer"]["state"].items()}
        save_distributed(state, mount.path / f"step{state['epoch']}")
    report = thin(mount.archive, "--rest", rest)
    assert (becoming(report, rest), notes(report)) == ([1], {})
    mount.remount()

    wanted = expected(states[0], rest)
    if rest == "weights":
        steps = states[0]["optimizer"]["state"].items()
        wanted["optimizer"]["state"] = {name: {"step": each["step"]} for name, each in steps}
        with pytest.raises(dcp.CheckpointException, match="Missing key"):
            dcp.load(copy.deepcopy(states[0]), checkpoint_id=mount.path / "step1", no_dist=True)
    wanted["model"] = dict(wanted["model"])
    dcp_to_torch_save(mount.path / "step1", tmp_path / "joined.pt")
    assert_same(torch.load(tmp_path / "joined.pt"), wanted)
    assert_same(torch.load(mount.path / ".tensors/step1/checkpoint.pt"), wanted)
    assert b"incomplete" not in epochfs("saves", mount.archive).stdout


def test_distributed_checkpoints_that_were_copied_with_the_metadata_first(tmp_path):
    for state in trained(3):
        save_distributed({"model": state["model"]}, tmp_path / f"run/step{state['epoch']}")
    epochfs("add", tmp_path / "run.epochs", tmp_path / "run")
    report = thin(tmp_path / "run.epochs", "--rest", "round-all")
    assert (becoming(report, "round-all"), notes(report)) == ([1, 2], {})


@pytest.mark.parametrize("coding", ["safetensors", "zstd", "unknown"])
def test_metadata_loses_the_optimizer_only_along_with_its_shards(mount, tmp_path, coding):
    state = {"model": {"weight": torch.randn(9, 9)}, "optimizer": {"exp_avg": torch.randn(50_000)}}
    save_distributed(state, tmp_path / "save", coding == "zstd", coding == "safetensors")
    if coding == "unknown":
        with open(tmp_path / "save/__0_0.distcp", "r+b") as shard:
            shard.write(b"another coding")
    for step in (1, 2):
        shutil.copytree(tmp_path / "save", mount.path / f"step{step}")
    row, _ = thin(mount.archive, "--rest", "weights")["saves"]
    mount.remount()
    if coding == "safetensors":
        assert row["after"] < row["before"] / 10
        joined = torch.load(mount.path / ".tensors/step1/checkpoint.pt")
        assert_same(joined, {"model": state["model"]})
    else:
        assert files_of(mount.path / "step1") == files_of(tmp_path / "save")
        assert "__0_0.distcp" in row["note"]


def test_a_sharded_model(mount):
    shards = [{f"layers.{n}.up": torch.randn(40, 40), f"norm.{n}": torch.randn(9)} for n in (0, 1)]
    paths = save_model(mount.path / "step1", shards)
    save_model(mount.path / "step2", shards)
    assert becoming(thin(mount.archive, "--rest", "round-all"), "round-all") == [1]
    mount.remount()
    assert_same(list(map(safetensors.torch.load_file, paths)), list(map(as_bf16, shards)))
