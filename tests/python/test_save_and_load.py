"""run.save, run.load and tensors by name."""

import contextlib
import errno
import gc
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback

import numpy as np
import pytest
import safetensors.torch
import torch

import epochfs
import samples
from harness import Mount
from harness import epochfs as command
from privileged import small_disk
from states import assert_same, finish, start, state_at

pytestmark = pytest.mark.filterwarnings("ignore")


def put(run, name, content):
    with run.open(name, "wb") as file:
        file.write(content)


def reopened(run):
    run.close()
    command("verify", *run.paths)
    return epochfs.open(run.paths)


def test_a_save_loads_as_the_latest_by_number_by_row_and_by_path(run):
    for epoch in (2, 10, 3):
        run.save(state_at(epoch), f"epoch{epoch}.pt")
    run = reopened(run)
    assert_same(run.load(), state_at(10))
    assert_same(run.load(-1), state_at(10))
    for which in (3, np.int64(3), run.saves()[1], "epoch3.pt", ".epochs/3", ".tensors/epoch3.pt"):
        assert_same(run.load(which), state_at(3))
    assert_same(run.load(".epochs/max-loss/checkpoint/model"), state_at(2)["model"])
    half = run.load(".epochs/3/checkpoint/model.bf16.safetensors")
    assert_same(half["0.weight"], state_at(3)["model"]["0.weight"].bfloat16())


@pytest.mark.parametrize("name", ["last.pt", "job/epoch{}.ckpt", "step-{}/model.safetensors"])
def test_a_lone_series_has_numbers_wherever_it_is(run, name):
    for epoch in range(3):
        run.save(state_at(epoch)["model"], name.format(epoch))
    for which, epoch in [(None, 2), (1, 1), (run.saves(all=True)[0], 0)]:
        assert_same(run.load(which), state_at(epoch)["model"])


def test_a_missing_number_is_never_taken_from_another_series(run):
    with pytest.raises(FileNotFoundError, match="no complete save"):
        run.load()
    for epoch in (10, 20, 30):
        run.save(state_at(epoch), f"epoch{epoch}.pt")
        run.save(state_at(epoch + 1), "last.pt")
    assert run.load()["epoch"] == 31
    with pytest.raises(FileNotFoundError, match="no save has the number 1"):
        run.load(1)
    with pytest.raises(ValueError, match="-2 is no number"):
        run.load(-2)


def test_saves_in_several_folders_are_not_taken_for_none(run):
    for name in ("a/epoch1.pt", "a/epoch2.pt", "b/epoch1.pt", "b/epoch2.pt"):
        run.save({"name": name}, name)
    with pytest.raises(OSError, match=r"name one, as in \.epochs/[ab]/latest") as caught:
        run.load()
    assert not isinstance(caught.value, FileNotFoundError)
    run.remove("a", recursive=True)
    assert run.load() == {"name": "b/epoch2.pt"}
    run.save({"name": "pretrained"}, "pretrained.pt")
    with pytest.raises(OSError, match=r"as in \.epochs/b/latest or \.epochs/latest"):
        run.load()
    run.save({"name": "root"}, "epoch1.pt")
    assert run.load(1) == {"name": "root"}


@pytest.mark.parametrize("name", ["epoch=0-step={}/{}.pt", "{1}_epoch0_step{0}.pt"])
def test_a_row_with_several_checkpoints_is_not_taken_for_one_of_them(run, name):
    for step in (10, 20):
        for part in ("model", "optim"):
            run.save({"step": step}, name.format(step, part))
    for row in run.saves():
        assert run.exists(row.view)
        with pytest.raises(IsADirectoryError, match="several checkpoints"):
            run.load(row)


def test_a_save_of_several_checkpoints_names_them(run):
    for name in ("G_1.pth", "D_1.pth", "G_2.pth", "D_2.pth"):
        run.save({"name": name}, name)
    with pytest.raises(IsADirectoryError, match=r"name one of them: D\.pth, G\.pth"):
        run.load()
    assert run.load(".epochs/latest/G.pth") == {"name": "G_2.pth"}


def test_appended_saves_give_the_last_complete_one(run):
    for epoch in range(3):
        with run.open("all.pt", "ab") as file:
            torch.save(state_at(epoch), file)
    with run.open("all.pt", "ab") as file:
        file.write(samples.torch_bytes(state_at(3))[:9000])
    run = reopened(run)
    assert [run.load(which)["epoch"] for which in ("all.pt", None, 0, 1)] == [2, 2, 0, 1]


@pytest.mark.parametrize("name", ["epoch2.pt", "epoch2.safetensors", "epoch2.npz"])
def test_a_torn_checkpoint_is_not_the_latest_and_says_what_it_is(run, name):
    run.save({"x": np.ones(9000)} if "npz" in name else {"x": torch.ones(9000)}, "1" + name[6:])
    with run.open("1" + name[6:], "rb") as file:
        put(run, name, file.read()[:20000])
    with pytest.raises(OSError, match="incomplete") as caught:
        run.load(name)
    assert caught.value.errno == errno.ENODATA
    assert len(run.load()["x"]) == 9000


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("dump", [samples.torch_bytes, samples.legacy_bytes, pickle.dumps])
def test_code_in_a_checkpoint_runs_only_on_request(run, dump):
    put(run, "model.pt", dump({"weight": torch.ones(2), "trap": Trap()}))
    for load in (run.load, lambda name: run[name]["trap"]):
        with pytest.raises(pickle.UnpicklingError):
            load("model.pt")
    assert_same(run["model.pt"]["weight"], torch.ones(2))
    assert not os.path.exists("sprung")
    run.load("model.pt", weights_only=False)
    assert os.path.exists("sprung")


def own_load(name, content):
    if name.endswith(".safetensors"):
        return safetensors.torch.load(content)
    if name.endswith((".npy", ".npz")):
        loaded = np.load(io.BytesIO(content), allow_pickle=True)
        return dict(loaded) if name.endswith(".npz") else loaded
    if name.endswith(".pkl"):
        return pickle.loads(content)
    return torch.load(io.BytesIO(content), "cpu", weights_only=False)


def leaves(value, path=()):
    if isinstance(value, dict):
        for key, child in value.items():
            yield from leaves(child, (*path, str(key).replace("/", "%2F")))
    elif isinstance(value, torch.Tensor | np.ndarray):
        yield "/".join(path), value


def test_every_format_loads_as_its_own_library_loads_it(run):
    files = samples.zips() | samples.pickles() | samples.npys() | samples.safetensors_files()
    for name, content in files.items():
        put(run, name, content)
    run, compared = reopened(run), 0
    for name, content in files.items():
        wanted, got = (
            own_load(name, content),
            run.load(name, weights_only=False, map_location="cpu"),
        )
        assert type(got) is type(wanted), name
        checkpoint, got = run[name], dict(leaves(got))
        meta = json.load(run.open(f".tensors/{name}/meta.json"))
        assert list(checkpoint) == [tensor["name"] for tensor in meta["tensors"]]
        for key, tensor in leaves(wanted):
            if name == "objects.npy" or type(tensor) in (samples.Tagged, torch.nn.Parameter):
                continue
            assert_same(got[key], tensor)
            assert_same(checkpoint[key or next(iter(checkpoint))], tensor)
            compared += 1
    assert compared > 400


def test_one_tensor_reads_little_else(run):
    state = {"model": {f"{n}.weight": torch.randn(1 << 20) for n in range(8)}, "step": 7}
    run.save(state, "epoch3.pt")
    checkpoint = reopened(run)[3]

    def bytes_read():
        with open("/proc/self/io") as counts:
            return int(counts.readline().split()[1])

    before = bytes_read()
    assert_same(checkpoint["model/4.weight"], state["model"]["4.weight"])
    assert bytes_read() - before < 5 << 20
    assert_same(checkpoint.numpy("model/0.weight"), state["model"]["0.weight"].numpy())
    assert (len(checkpoint), checkpoint["step"], "step" in checkpoint) == (8, 7, True)
    for missing in ("model/8.weight", "", "model/", "x" * 300, 3):
        assert missing not in checkpoint
        with pytest.raises(KeyError):
            checkpoint[missing]


def test_an_open_checkpoint_outlasts_its_file():
    with epochfs.open("run.epochs", "a", history=0) as run:
        run.save(state_at(0, 600), "last.pt")
        first = run["last.pt"]
        for _ in range(2):
            run.save({"other": torch.randn(600, 600)}, "last.pt")
        run.remove(".history/last.pt/0.pt") if run.exists(".history/last.pt/0.pt") else None
        assert_same(first.load(), state_at(0, 600))
    with pytest.raises(ValueError, match="closed"):
        first["model/0.bias"]


def test_safetensors_are_written_as_their_library_reads_them(run):
    tensors = samples.dtypes_saved_by(lambda x: safetensors.torch.load(safetensors.torch.save(x)))
    tensors.pop("float4_e2m1fn_x2", None)
    tensors |= samples.views() | {'é/"': torch.nn.Parameter(torch.ones(1))}
    run.save(
        tensors | {"array": np.arange(6, dtype=">i4")[::2]}, "a.safetensors", metadata={"a": "b"}
    )
    run.get("a.safetensors")
    with safetensors.safe_open("a.safetensors", "pt") as file:
        assert file.metadata() == {"a": "b"}
        assert file.get_tensor("array").tolist() == [0, 2, 4]
        for name, tensor in tensors.items():
            assert_same(file.get_tensor(name), tensor.detach())
    for state in (state_at(1), {1: torch.ones(1)}, {"x": torch.ones(2).to_sparse()}):
        with pytest.raises((ValueError, RuntimeError)):
            run.save(state, "b.safetensors")
    assert run.listdir() == ["a.safetensors"]


def test_torch_and_numpy_are_needed_only_for_their_own_tensors(run):
    run.save({"a/b": torch.arange(4.0)}, "epoch1.safetensors")
    run.close()
    script = """if True:
        import sys, epochfs
        run = epochfs.open("run.epochs", "a")
        assert run.saves() and list(run[1]) == ["a%2Fb"] and run._repr_html_()
        assert not {"torch", "numpy", "fsspec"} & set(sys.modules)
        sys.modules["torch"] = None
        run.save(run.load(), "arrays.npz", wait=False)
        run.save(run.load("arrays.npz"), "epoch2.safetensors")
        print(run[1]["a%2Fb"], run.load()["a/b"], run.find())
    """
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == "[0. 1. 2. 3.] [0. 1. 2. 3.] .epochs/2\n"


def test_python_and_a_mount_read_each_other_and_share_bases(run):
    run.save(state_at(1, 1024), "epoch1.pt")
    run.close()
    with Mount("run.epochs", "mnt") as mount:
        assert_same(torch.load(mount.path / ".epochs/latest/checkpoint.pt"), state_at(1, 1024))
        torch.save(state_at(2, 1024), mount.path / "epoch2.pt")
        assert_same(epochfs.open("run.epochs").load(), state_at(2, 1024))
    with epochfs.open("run.epochs", "a") as run:
        run.save(state_at(3, 1024), "epoch3.pt")
        alone, *deltas = (save.stored for save in run.saves())
    assert max(deltas) < 0.8 * alone


# ---- Whole or not at all ----


@contextlib.contextmanager
def interrupted_at(count):
    """Raises KeyboardInterrupt in one of the package's calls, as Ctrl-C would.

    Python itself drops what a finalizer raises. So those are spared, and the collector, which would
    run the finalizers of other tests' objects, waits.
    """
    left = iter(range(count, -1, -1))

    def trace(frame, *_):
        callers = {caller.f_code.co_name for caller, _ in traceback.walk_stack(frame)}
        if "/epochfs/" in frame.f_code.co_filename and "__del__" not in callers and not next(left):
            raise KeyboardInterrupt

    gc.disable()
    try:
        sys.settrace(trace)
        yield
    finally:
        sys.settrace(None)
        gc.enable()


@pytest.mark.parametrize("name", ["last.pt", "last.safetensors"])
def test_an_interrupt_anywhere_in_a_save_leaves_a_whole_file(run, name):
    old, new = (state_at(epoch)["model"] for epoch in (1, 2))
    run.save(old, name)
    outcomes = []
    while not outcomes or outcomes[-1] != "done":
        try:
            with interrupted_at(len(outcomes)):
                run.save(new, name)
            outcome = "done"
        except KeyboardInterrupt:
            outcome = "interrupted"
        loaded = run.load(name)
        is_old = torch.equal(loaded["0.bias"], old["0.bias"])
        assert_same(loaded, old if is_old else new)
        outcomes.append("old" if is_old else outcome)
    assert outcomes.count("old") > 0.7 * len(outcomes) > 20
    assert all(save.complete for save in reopened(run).saves(all=True))


def test_an_interrupt_anywhere_in_a_load_is_raised_as_such(run):
    run.save(state_at(1), "last.pt")
    for count in range(10_000):
        with contextlib.suppress(KeyboardInterrupt), interrupted_at(count):
            loaded = run.load()
            assert sys.gettrace(), "an interrupt was swallowed"
            break
    assert count > 50
    assert_same(loaded, state_at(1))


@pytest.mark.parametrize("wait", [True, False])
def test_a_state_that_cannot_be_pickled_leaves_the_old_file(run, wait):
    run.save(state_at(1), "last.pt")
    with pytest.raises(TypeError, match="pickle"):
        run.save({"lock": threading.Lock()}, "last.pt", wait=wait)
    assert_same(reopened(run).load("last.pt"), state_at(1))


def test_a_kill_in_mid_save_leaves_the_old_file():
    def job():
        run = epochfs.open("run.epochs", "a")
        run.save(state_at(1), "last.pt")
        with run.open("last.pt", "wb") as file:
            torch.save(state_at(2, 2048), file)
            run.sync()
            os.kill(os.getpid(), signal.SIGKILL)

    assert finish(start(job)) == -signal.SIGKILL
    with epochfs.open("run.epochs", "a") as run:
        assert_same(run.load(), state_at(1))
        assert len(run.saves(all=True)) == 1


@pytest.mark.parametrize("surfaces_at", ["save", "load", "close"])
def test_a_full_disk_is_named_and_leaves_the_old_file(tmp_path, surfaces_at):
    with small_disk(tmp_path / "disk"), epochfs.open("disk/run.epochs", "a") as run:
        run.save(state_at(1), "last.pt")
        large = {"x": torch.randn(8 << 20)}
        if surfaces_at != "save":
            run.save(large, "last.pt", wait=False)
        calls = {"save": lambda: run.save(large, "last.pt"), "load": run.load, "close": run.close}
        with pytest.raises(OSError) as caught:
            calls[surfaces_at]()
        assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, "last.pt")
        assert_same(reopened(run).load(), state_at(1))


def test_a_background_save_has_its_own_copy_and_is_awaited(run):
    state = state_at(0, 1024)
    for epoch in range(3):
        state["model"]["0.weight"].copy_(state_at(epoch, 1024)["model"]["0.weight"])
        run.save(state, f"epoch{epoch}.pt", wait=False)
        state["model"]["0.weight"].zero_()
    for epoch in (2, 1, 0):
        assert_same(run[epoch]["model/0.weight"], state_at(epoch, 1024)["model"]["0.weight"])
    run.save(state, ".epochs/x.pt", wait=False)
    with pytest.raises(OSError, match="read-only"):
        run.saves()
    run.save(state, "epoch1.pt/x.pt", wait=False)
    with pytest.raises(NotADirectoryError):
        run.exists(".epochs/latest")
    assert len(run.saves()) == 3


def test_a_background_save_whose_start_is_interrupted_never_passes_a_later_one(run, monkeypatch):
    late = []

    def interrupted(thread):
        late.append(thread)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", interrupted)
        run.save(state_at(1), "last.pt", wait=False)
    run.save(state_at(2), "last.pt")
    late[0].run()
    assert [run.load(save)["epoch"] for save in run.saves(all=True)] == [1, 2]


def test_any_key_names_an_array(run):
    arrays = {key: np.arange(len(key)) for key in ("file", "allow_pickle", "a/b")}
    for wait in (True, False):
        run.save(arrays, "a.npz", wait=wait)
        assert_same(run.load("a.npz"), arrays)


def test_a_script_that_ends_without_closing_keeps_its_background_save():
    script = """if True:
        import atexit, epochfs, numpy
        atexit.register(lambda: run.save(numpy.ones(2), "b.npy"))
        run = epochfs.open("run.epochs", "a")
        run.save(numpy.random.rand(1 << 22), "a.npy", wait=False)
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""
    assert epochfs.open("run.epochs").load("a.npy").shape == (1 << 22,)
    assert epochfs.open("run.epochs").load("b.npy").shape == (2,)
    assert json.loads(command("verify", "--json", "run.epochs").stdout)["unprotected"] < 4096
