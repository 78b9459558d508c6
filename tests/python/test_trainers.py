"""The manual's examples, and real trainers that save with no mount, get killed and resume."""

import os
import signal
from pathlib import Path

import lightning
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import distribute_tensor

import dtensor_job
import epochfs
import trainer_jobs
import unmounted_job
from epochfs.distributed import ArchiveReader, ArchiveWriter, archives
from harness import ROOT
from states import assert_same, finish, manual_examples, start, state_at

pytestmark = pytest.mark.filterwarnings("ignore")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.usefixtures("fs")
def test_the_examples_of_the_manual_run_as_printed():
    scope = {}
    for block in [manual_examples()[0], *manual_examples()]:
        exec(block, scope)
    assert_same(scope["best"]["loss"], min(scope["losses"]))
    assert_same(scope["weight"], scope["Biases"].run.load(3)["model"]["0.weight"])
    assert_same(scope["biases"][4][0], scope["model"][0].bias.detach())
    assert_same(scope["whole"]["model"]["0.bias"], scope["model"][0].bias.detach())
    assert_same(torch.load("copy/checkpoint.pt")["epoch"], 4)
    assert (scope["second"], scope["last_epoch"]) == ({"step": 1}, 3)
    assert scope["first"] == 5


def test_the_example_of_the_readme_runs_as_printed():
    lines = (ROOT / "README.md").read_text().split("    import epochfs\n")[1].split("\n\n")[0]
    scope = {"epochfs": epochfs, "state": state_at(3)}
    exec(f"if True:\n{lines}", scope)
    assert_same(scope["weight"], state_at(3)["model"]["0.weight"])


def test_a_killed_job_ends_bit_identical():
    assert finish(start(unmounted_job.train, "unbroken.epochs")) == 0
    for step in (8, 18):
        assert finish(start(unmounted_job.train, "run.epochs", step)) == -signal.SIGKILL
    assert finish(start(unmounted_job.train, "run.epochs")) == 0
    unmounted_job.compare("run.epochs", "unbroken.epochs")


@pytest.mark.parametrize("logger", ["csv", "tensorboard"])
def test_lightning_saves_rotates_and_resumes_by_url(fs, tmp_path, logger):
    def fit(url, die_at=None):
        class Module(trainer_jobs.Module):
            def on_train_batch_start(self, *_):
                if self.global_step == die_at:
                    die()

        torch.manual_seed(0)
        latest = f"{url}/.epochs/ckpt/latest/checkpoint.ckpt"
        run = trainer_jobs.Run(tmp_path, tmp_path, tmp_path)
        loggers = {"csv": lightning.pytorch.loggers.CSVLogger}
        module = Module(run)
        lightning.Trainer(
            max_epochs=4,
            num_sanity_val_steps=0,
            callbacks=[
                trainer_jobs.ModelCheckpoint(
                    f"{url}/ckpt", monitor="score", save_top_k=2, save_last=True
                )
            ],
            logger=loggers.get(logger, lightning.pytorch.loggers.TensorBoardLogger)(url),
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(
            module,
            torch.utils.data.DataLoader(range(2)),
            torch.utils.data.DataLoader(range(1)),
            ckpt_path=latest if fs.exists(latest) else None,
        )
        return run.first_step, module.state_dict()

    url = f"epochfs://{tmp_path}/run.epochs"
    assert finish(start(fit, url, 5)) == -signal.SIGKILL
    first_step, weights = fit(url)
    assert first_step == 5
    assert_same(weights, fit(f"epochfs://{tmp_path}/unbroken.epochs")[1])
    run = epochfs.open("run.epochs")
    assert run.listdir("ckpt") == ["epoch=1-step=4.ckpt", "epoch=2-step=6.ckpt", "last.ckpt"]
    assert run.load(".history/.epochs/ckpt/0")["global_step"] == 2
    assert run.listdir("lightning_logs/version_1")
    assert sorted(os.listdir()) == ["run.epochs", "unbroken.epochs"]


def test_the_recipe_for_transformers_resumes_after_a_kill_in_mid_copy():
    def job(folder, die_at=None):
        class Archive(epochfs.Archive):
            def add(self, source, to):
                if source.endswith(f"-{die_at}"):
                    super().add(f"{source}/model.safetensors", f"{to}/")
                    die()
                super().add(source, to)

        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
        epochfs.open, scope = Archive, {"epochfs": epochfs, "torch": torch}
        exec(next(block for block in manual_examples() if "TrainerCallback" in block), scope)
        train = transformers.Trainer.train

        def by_recipe(trainer, _):
            transformers.Trainer.train = train
            scope["train"](trainer)

        transformers.Trainer.train = by_recipe
        run = trainer_jobs.Run(Path("out").absolute(), Path("none"), Path())
        trainer_jobs.main(trainer_jobs.trainer, run)

    assert finish(start(job, "unbroken")) == 0
    for step in (2, 6):
        assert finish(start(job, "broken", step)) == -signal.SIGKILL
    assert finish(start(job, "broken")) == 0
    result = torch.load("broken/result-0")
    assert result["resumed"] == 4
    assert_same(result["weights"], torch.load("unbroken/result-0")["weights"])
    assert epochfs.open("broken/trainer.epochs").listdir() == [
        f"checkpoint-{n}" for n in (2, 4, 6, 8)
    ]


# ---- torch.distributed.checkpoint ----


def sharded(step):
    mesh, state = init_device_mesh("cpu", (dist.get_world_size(),)), dtensor_job.whole()
    for key, full in state["model"].items():
        state["model"][key] = distribute_tensor(full + step, mesh, [dtensor_job.PLACEMENTS[key]])
    return {**state, "epoch": step}


def ranks(count, work):
    def rank(number):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{store}", rank=number, world_size=count)
        work(number)
        dist.barrier()

    store = os.path.abspath(work.__name__)
    return [finish(process) for process in [start(rank, number) for number in range(count)]]


def test_four_ranks_save_and_two_load_resharded():
    def save(rank):
        dcp.save(sharded(1), storage_writer=ArchiveWriter("run", "step-1", thread_count=2))
        dcp.async_save(sharded(2), storage_writer=ArchiveWriter("run", "step-2")).result()
        failing = ArchiveWriter("run", "step-3")
        if rank == 2:
            failing.write_data = lambda *_: 1 / 0
        with pytest.raises(dcp.CheckpointException):
            dcp.save(sharded(3), storage_writer=failing)

    def load_and_go_on(rank):
        def loaded(name=None):
            dcp.load(state := sharded(0), storage_reader=ArchiveReader("run", name))
            for key, tensor in sharded(state["epoch"])["model"].items():
                assert_same(state["model"][key].to_local(), tensor.to_local())
            return state["epoch"]

        assert [loaded(), loaded(1), loaded("step-2")] == [2, 1, 2]
        with pytest.raises(dcp.CheckpointException, match="different saves"):
            loaded(1 + rank)
        dcp.save(sharded(3), storage_writer=ArchiveWriter("run", "step-3"))
        assert loaded() == 3

    assert ranks(4, save) == [0] * 4
    assert [Path(path).name for path in archives("run")] == [f"rank{n}.epochs" for n in range(4)]
    assert ranks(2, load_and_go_on) == [0] * 2
    whole = {key: full + 2 for key, full in dtensor_job.whole()["model"].items()}
    run = epochfs.open(archives("run"))
    assert_same(run.load(2)["model"], whole)
    assert_same(run["step-2"]["model/columns"], whole["columns"])


def test_a_distributed_save_that_is_overwritten_is_never_read_as_a_mixture():
    def save(epoch, **options):
        dcp.save(state_at(epoch), storage_writer=ArchiveWriter("run", "step-1", **options))

    def killed():
        ArchiveWriter.finish = lambda *_, **__: die()
        save(3, overwrite=True)

    with pytest.raises(FileNotFoundError):
        ArchiveReader("run")
    save(1)
    with pytest.raises(dcp.CheckpointException, match="overwrite=True"):
        save(2)
    save(2, overwrite=True)
    dcp.load(state := state_at(0), storage_reader=ArchiveReader("run"))
    assert_same(state, state_at(2))
    reader = ArchiveReader("run")
    reader.prepare_global_plan = lambda plans: save(4, overwrite=True) or plans
    with pytest.raises(dcp.CheckpointException, match="was replaced while"):
        dcp.load(state, storage_reader=reader)
    assert finish(start(killed)) == -signal.SIGKILL
    with pytest.raises(FileNotFoundError):
        ArchiveReader("run")


def test_a_distributed_save_in_parts_is_not_taken_for_none():
    for step in (1, 2):
        for part in ("model", "optim"):
            dcp.save(state_at(step), storage_writer=ArchiveWriter("run", f"step-{step}/{part}"))
    with pytest.raises(OSError, match="name a folder in it: model, optim") as caught:
        ArchiveReader("run")
    assert not isinstance(caught.value, FileNotFoundError)
    dcp.load(state := state_at(0), storage_reader=ArchiveReader("run", ".epochs/latest/model"))
    assert_same(state, state_at(2))
