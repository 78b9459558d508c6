"""Real clients write through a mount, and read the same back after a remount."""

import os
import random
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch

from folders import assert_survives_remount, snapshot
from harness import wait_until
from workload import torch_file


def state(seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {
        "weight": torch.randn(700, 600, generator=generator),
        "half": torch.randn(300, 500, generator=generator).bfloat16(),
        "steps": torch.arange(seed, seed + 5),
    }


def assert_same(actual, expected):
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=0)


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def as_on_disk(mount, tmp_path):
    """Runs a client in a plain folder and in the mount, remounts, and compares the two."""
    plain = tmp_path / "plain"
    plain.mkdir()

    def compare(client, times=False):
        client(plain)
        client(mount.path)
        assert_survives_remount(mount)
        assert snapshot(mount.path, times) == snapshot(plain, times)

    return compare


@pytest.fixture
def source(tmp_path):
    """A folder with each kind of thing that copying tools treat specially."""
    folder = tmp_path / "source"
    (folder / "inner").mkdir(parents=True)
    torch.save({**state(), "zeros": torch.zeros(500_000)}, folder / "inner/epoch1.pt")
    (folder / "notes.txt").write_text("notes\n" * 1000)
    (folder / "notes.txt").chmod(0o444)
    (folder / "empty").touch()
    os.link(folder / "notes.txt", folder / "inner/linked.txt")
    os.symlink("inner/epoch1.pt", folder / "last.pt")
    with open(folder / "sparse", "wb") as file:
        file.seek(3 << 20)
        file.write(b"middle")
        file.truncate(5 << 20)
    for path in folder.rglob("*"):
        os.utime(path, ns=(0, 1_600_000_000_123_456_789), follow_symlinks=False)
    return folder


@pytest.mark.parametrize("name", ["last.pt", "эпоха.pt"], ids=["ascii", "unicode"])
def test_torch_save_and_load(mount, as_on_disk, name):
    for seed in range(2):
        as_on_disk(lambda folder, seed=seed: torch.save(state(seed), folder / name))
        assert_same(torch.load(mount.path / name), state(seed))
    mount.remount()
    assert_same(torch.load(mount.path / name, mmap=True), state(1))


def test_the_imitation_of_torch_save_is_a_real_checkpoint(mount):
    (mount.path / "x.pt").write_bytes(torch_file("x", 7, 1000))
    mount.remount()
    loaded = torch.load(mount.path / "x.pt")
    assert (loaded["note"], loaded["weight"].shape) == ("generation=7;", (1000,))


def test_safetensors(mount, as_on_disk):
    for seed in range(2):
        as_on_disk(lambda at, seed=seed: safetensors.torch.save_file(state(seed), at / "model"))
        assert_same(safetensors.torch.load_file(mount.path / "model"), state(seed))


@pytest.mark.filterwarnings("ignore")
def test_lightning(mount):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(600, 600)

        def training_step(self, batch, _):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def fit(epochs, resume=None):
        torch.manual_seed(0)
        model = Model()
        saver = lightning.pytorch.callbacks.ModelCheckpoint(mount.path, save_last="link")
        lightning.Trainer(
            max_epochs=epochs,
            accelerator="cpu",
            callbacks=[saver],
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(model, torch.utils.data.DataLoader(torch.ones(4, 600), 2), ckpt_path=resume)
        return model

    for epochs, resume in ((2, None), (3, mount.path / "last.ckpt")):
        model = fit(epochs, resume)
        assert_survives_remount(mount)
        assert_same(torch.load(mount.path / "last.ckpt")["state_dict"], model.state_dict())
    assert os.readlink(mount.path / "last.ckpt").endswith("epoch=2-step=6.ckpt")
    assert not (mount.path / "epoch=0-step=2.ckpt").exists()


@pytest.mark.filterwarnings("ignore")
def test_transformers_trainer(mount):
    import transformers

    def train(resume=None):
        torch.manual_seed(0)
        config = transformers.GPT2Config(
            vocab_size=4000, n_positions=8, n_embd=96, n_layer=1, n_head=2
        )
        model = transformers.GPT2LMHeadModel(config)
        arguments = transformers.TrainingArguments(
            output_dir=str(mount.path),
            max_steps=8,
            save_steps=2,
            save_total_limit=2,
            per_device_train_batch_size=2,
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
        )
        rows = [{"input_ids": row, "labels": row} for row in torch.randint(4000, (16, 8))]
        transformers.Trainer(model, arguments, train_dataset=rows).train(resume)
        return model.state_dict()

    unbroken = train()
    assert_survives_remount(mount)
    assert sorted(os.listdir(mount.path)) == ["checkpoint-6", "checkpoint-8"]
    assert os.readlink(mount.path / ".epochs/latest") == "8"
    shutil.rmtree(mount.path / "checkpoint-8")
    assert_same(train(str(mount.path / "checkpoint-6")), unbroken)
    mount.remount()
    loaded = transformers.GPT2LMHeadModel.from_pretrained(mount.path / "checkpoint-8")
    assert_same(loaded.state_dict(), unbroken)


@pytest.mark.filterwarnings("ignore")
def test_distributed_checkpoint_with_several_files_at_once(mount):
    import torch.distributed.checkpoint as dcp

    dcp.save(state(1), storage_writer=dcp.FileSystemWriter(mount.path / "step1", thread_count=3))
    assert_survives_remount(mount)
    loaded = state(2)
    dcp.load(loaded, checkpoint_id=mount.path / "step1")
    assert_same(loaded, state(1))
    assert len(list(mount.path.glob("step1/*.distcp"))) == 3


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpy_savez(mount, as_on_disk, save):
    arrays = {"weight": state()["weight"].numpy(), "steps": np.arange(9)}
    as_on_disk(lambda folder: save(folder / "x.npz", **arrays))
    with np.load(mount.path / "x.npz") as loaded:
        assert_same(loaded, arrays)


def test_numpy_memmap(mount, as_on_disk):
    expected = state()["weight"].numpy()

    def fill(folder):
        array = np.lib.format.open_memmap(folder / "x.npy", "w+", "f4", expected.shape)
        for row in random.Random(0).sample(range(len(expected)), len(expected)):
            array[row] = expected[row]

    def edit(folder):
        np.load(folder / "x.npy", mmap_mode="r+")[::100] = 0

    as_on_disk(fill)
    assert np.array_equal(np.load(mount.path / "x.npy", mmap_mode="r"), expected)
    as_on_disk(edit)
    assert not np.load(mount.path / "x.npy")[::100].any()


def test_h5py(mount, as_on_disk):
    import h5py

    weight = state()["weight"].numpy()

    def create(folder):
        with h5py.File(folder / "x.h5", "w") as file:
            file.create_dataset("w", data=weight, chunks=(50, 50), maxshape=(None, 600))

    def extend(folder):
        with h5py.File(folder / "x.h5", "r+") as file:
            file["w"].resize(1400, axis=0)
            file["w"][700:] = -weight
            file.attrs["epoch"] = 3

    as_on_disk(create)
    as_on_disk(extend)
    with h5py.File(mount.path / "x.h5") as file:
        assert np.array_equal(file["w"], np.concatenate([weight, -weight]))
        assert file.attrs["epoch"] == 3


def test_tensorboard_with_a_reader_following(mount):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    def losses(reader):
        tags = reader.Reload().Tags()["scalars"]
        return [event.value for event in reader.Scalars("loss")] if tags else []

    with SummaryWriter(mount.path / "logs") as writer:
        follower = EventAccumulator(str(mount.path / "logs"))
        for step in range(200):
            writer.add_scalar("loss", step, step)
            if step % 50 == 49:
                writer.flush()
                wait_until(lambda step=step: len(losses(follower)) == step + 1, "the events")
    assert_survives_remount(mount)
    assert losses(EventAccumulator(str(mount.path / "logs"))) == list(range(200))


@pytest.mark.parametrize("how", ["--whole-file", "--inplace", "--append", "--sparse"])
def test_rsync(mount, as_on_disk, source, tmp_path, how):
    def copy(folder):
        run("rsync", "-aH", "--no-whole-file", how, f"{source}/", folder)

    as_on_disk(copy, times=True)
    with open(source / "inner/epoch1.pt", "r+b") as file:
        if how == "--append":
            file.seek(0, os.SEEK_END)
        else:
            file.truncate(2_500_000)
            file.seek(1_000_000)
        file.write(b"changed" * 1000)
    as_on_disk(copy, times=True)
    run("rsync", "-aH", f"{mount.path}/", tmp_path / "back")
    assert snapshot(tmp_path / "back", times=True) == snapshot(source, times=True)


def test_cp_and_mv(mount, as_on_disk, source, tmp_path):
    def shuffle(folder):
        run("cp", "-a", source, "first", cwd=folder)
        run("cp", "-a", "--sparse=always", "first", "second", cwd=folder)
        run("cp", "first/inner/epoch1.pt", "second/empty", cwd=folder)
        run("mv", "first", "second/inner", cwd=folder)
        run("mv", "second/sparse", "second/inner/epoch1.pt", cwd=folder)

    as_on_disk(shuffle)
    run("mv", mount.path / "second/inner/first", tmp_path / "back")
    assert snapshot(tmp_path / "back", times=True) == snapshot(source, times=True)
    assert_survives_remount(mount)


def test_tar(mount, as_on_disk, source, tmp_path):
    run("tar", "--format=posix", "--sparse", "-cf", tmp_path / "x.tar", "-C", source, ".")
    as_on_disk(lambda folder: run("tar", "-xpf", tmp_path / "x.tar", "-C", folder), times=True)
    assert run("tar", "--compare", "-f", tmp_path / "x.tar", "-C", mount.path) == ""


def test_git(mount, source):
    def git(*words, cwd=mount.path / "first"):
        settings = ["user.name=Test", "user.email=test@example.invalid", "commit.gpgsign=false"]
        return run("git", *(f for setting in settings for f in ("-c", setting)), *words, cwd=cwd)

    shutil.copytree(source, mount.path / "first", symlinks=True)
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "Add everything")
    git("clone", "-q", ".", "../second")
    git("gc", "-q")
    assert_survives_remount(mount)
    for name in ("first", "second"):
        git("fsck", "--strict", cwd=mount.path / name)
        assert git("status", "--porcelain", cwd=mount.path / name) == ""
    assert (mount.path / "second/last.pt").read_bytes() == (source / "last.pt").read_bytes()


@pytest.mark.filterwarnings("ignore")
def test_data_loader_workers_fork_in_the_middle_of_a_save(mount):
    data = torch_file("model", 1, 600_000)
    loader = torch.utils.data.DataLoader(range(4), num_workers=2, multiprocessing_context="fork")
    with open(mount.path / "last.pt", "wb", buffering=0) as file:
        for start in range(0, len(data), 1_100_000):
            file.write(data[start : start + 1_100_000])
            assert sum(loader) == 6
    mount.remount()
    assert (mount.path / "last.pt").read_bytes() == data
    assert os.listdir(mount.path / ".history/last.pt") == ["0.pt"]
