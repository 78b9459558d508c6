"""A job that needs only torch and the package: unmounted_job.py ARCHIVE [STEP-TO-DIE-AT]"""

import os
import signal
import sys

import torch

import epochfs

STEPS, SAVE_EVERY = 27, 3


def train(archive, die_at=None):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(256, 1024), torch.nn.Dropout(0.5), torch.nn.Linear(1024, 1)
    )
    parts = {"model": model, "optimizer": (optimizer := torch.optim.AdamW(model.parameters()))}
    with epochfs.open(archive, "a") as run:
        saved = run.load() if ".epochs/latest" in run else {"step": 0}
        if saved["step"]:
            torch.set_rng_state(saved["random"])
            for key, part in parts.items():
                part.load_state_dict(saved[key])
        for step in range(saved["step"] + 1, STEPS + 1):
            batch = torch.randn(4, 256)
            optimizer.zero_grad()
            (model(batch) - batch[:, :1]).square().mean().backward()
            optimizer.step()
            if step % SAVE_EVERY == 0:
                state = {key: part.state_dict() for key, part in parts.items()}
                state |= {"step": step, "random": torch.get_rng_state(), "resumed": saved["step"]}
                run.save(state, f"step{step}.pt", wait=False)
            if step == die_at:
                os.kill(os.getpid(), signal.SIGKILL)


def compare(broken, unbroken):
    ours, theirs = epochfs.open(broken), epochfs.open(unbroken)
    assert [save.step for save in ours.saves()] == list(range(SAVE_EVERY, STEPS + 1, SAVE_EVERY))
    assert ours[STEPS]["resumed"] > 0 == theirs[STEPS]["resumed"]
    assert {"model/0.weight", "optimizer/state/0/exp_avg"} < set(theirs[STEPS])
    for name, tensor in theirs[STEPS].items():
        assert torch.equal(ours[STEPS][name], tensor), name


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))
