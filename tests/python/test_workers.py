"""One archive among threads, forked and spawned processes."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import epochfs
from harness import wait_until
from states import Biases, assert_same, finish, start, state_at

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_read_what_the_parent_goes_on_saving_and_hold_no_lock(run, context):
    for epoch in range(2):
        run.save(state_at(epoch), f"epoch{epoch}.pt")
    loader = torch.utils.data.DataLoader(
        Biases(run), num_workers=1, multiprocessing_context=context, persistent_workers=True
    )
    assert torch.cat(list(loader)).tolist() == [0, 1]
    run.save(state_at(2), "epoch2.pt", wait=False)
    assert torch.cat(list(loader)).tolist() == [0, 1, 2]
    run.close()
    with epochfs.open("run.epochs", "a") as again:
        assert again.listdir() == ["epoch0.pt", "epoch1.pt", "epoch2.pt"]


def test_the_lock_ends_with_a_killed_parent_whose_child_lives_on():
    gate, opener = os.pipe()

    def parent():
        run = epochfs.open("run.epochs", "a")
        run.save(state_at(1), "last.pt")
        if os.fork() == 0:
            os.close(opener)
            os.closerange(max(gate, opener) + 1, max(gate, opener) + 3)  # Or join() would wait.
            open("forked", "w").close()
            os.read(gate, 1)
            os._exit(0)
        wait_until(lambda: os.path.exists("forked"), "the child")
        os.kill(os.getpid(), signal.SIGKILL)

    process = start(parent)
    try:
        assert wait_until(lambda: process.exitcode, "the parent to die") == -signal.SIGKILL
        with epochfs.open("run.epochs", "a") as run:
            assert_same(run.load(), state_at(1))
    finally:
        os.close(opener)
        os.close(gate)


def test_a_child_neither_commits_nor_unlocks_what_it_inherits(run):
    for name in ("kept", "replaced"):
        with run.open(name, "w") as file:
            file.write("0123456789" * 20_000)
    readers = {name: run.open(name, "rb") for name in ("kept", "replaced")}
    readers["kept"].seek(100_003)
    with run.open("replaced", "w") as file:
        file.write("other bytes")

    def child():
        assert readers["kept"].read(3) == b"345"
        with pytest.raises(OSError, match="has changed"):
            readers["replaced"].read(3)
        with pytest.raises(OSError, match="parent process"):
            unfinished.close()
        run.close()

    with run.open("new", "w") as unfinished:
        unfinished.write("half")
        assert finish(start(child)) == 0
        assert "new" not in run
        with pytest.raises(OSError, match="another"):
            epochfs.open("run.epochs", "a")
        unfinished.write(" and half")
    assert run.open("new").read() == "half and half"


def test_forks_among_busy_threads_never_hold_up_a_reopen():
    stop = threading.Event()

    def forks():
        while not stop.is_set():
            if (child := os.fork()) == 0:
                time.sleep(0.01)
                os._exit(0)
            os.waitpid(child, 0)

    with ThreadPoolExecutor() as pool:
        forking = pool.submit(forks)
        try:
            for epoch in range(30):
                with epochfs.open("run.epochs", "a") as run:
                    run.save({"epoch": epoch}, "last.pt")
        finally:
            stop.set()
        forking.result()
    assert epochfs.open("run.epochs").load() == {"epoch": 29}


@pytest.mark.parametrize("seconds", [0.02, 0.3])
def test_closing_under_busy_threads_stops_them_and_loses_no_save(run, seconds):
    states, returned = [state_at(epoch, 300) for epoch in range(4)], {}
    run.save(states[0], "shared.pt")

    def work(number):
        with pytest.raises((ValueError, OSError), match="closed"):
            for count in range(10**9):
                run.save(states[number], f"{number}/step{count}.pt")
                returned[number] = count
                run.save(states[number], "shared.pt")
                loaded = run.load("shared.pt")
                assert_same(loaded, states[loaded["epoch"]])
                assert run.saves(str(number))[-1].number == count

    with ThreadPoolExecutor(4) as pool:
        working = [pool.submit(work, number) for number in range(4)]
        time.sleep(seconds)
        run.close()
    for future in working:
        future.result()
    reader = epochfs.open("run.epochs")
    for number, count in returned.items():
        assert_same(reader.load(f"{number}/step{count}.pt"), states[number])
