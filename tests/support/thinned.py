"""For tests of thinning: runs to thin, and what their saves must become."""

import copy
import json

import numpy as np
import torch

from harness import epochfs
from states import assert_same

MOMENTS = ("exp_avg", "exp_avg_sq")


def trained(count, width=96, optimizer=torch.optim.AdamW, seed=0):
    """The states of a small run, from epoch 1."""
    torch.manual_seed(seed)
    layers = torch.nn.Linear(width, width), torch.nn.BatchNorm1d(width), torch.nn.Linear(width, 8)
    model = torch.nn.Sequential(*layers)
    stepper, states = optimizer(model.parameters(), lr=1e-4), []
    for epoch in range(1, count + 1):
        stepper.zero_grad()
        model(torch.randn(16, width)).square().mean().backward()
        stepper.step()
        state = {"model": model.state_dict(), "optimizer": stepper.state_dict(), "epoch": epoch}
        states.append(copy.deepcopy(state) | {"rng": torch.get_rng_state()})
    return states


def save_all(folder, states, name="epoch{}.pt", save=torch.save):
    """Returns the files' bytes by their names."""
    folder.mkdir(parents=True, exist_ok=True)
    names = [name.format(epoch) for epoch in range(1, len(states) + 1)]
    for state, each in zip(states, names):
        save(state, folder / each)
    return {each: (folder / each).read_bytes() for each in names}


def with_two_bits(tensor):
    """Rounds normal numbers by arithmetic, and not by their bits as the program does."""
    fraction, exponent = np.frexp(tensor.double().numpy())
    rounded = torch.from_numpy(np.ldexp(np.rint(8 * fraction) / 8, exponent)).to(tensor.dtype)
    return torch.where(tensor.abs() < torch.finfo(tensor.dtype).tiny, tensor, rounded)


def as_bf16(weights):
    return type(weights)(
        (name, each.bfloat16().float() if each.dim() > 1 else each)
        for name, each in weights.items()
    )


def expected(state, rest, moments=MOMENTS):
    """What a dict with a model and a torch optimizer becomes."""
    state = copy.deepcopy(state)
    if rest == "weights":
        state["optimizer"]["state"].clear()
    if rest.startswith("round"):
        for each in state["optimizer"]["state"].values():
            each.update({name: with_two_bits(each[name]) for name in moments})
    if rest == "round-all":
        state["model"] = as_bf16(state["model"])
    return state


def assert_became(path, state, rest):
    assert_same(torch.load(path), expected(state, rest))


def thin(archive, *words, run=epochfs):
    """The output of `thin --json`."""
    return json.loads(run("thin", "--json", archive, *words).stdout)


def becoming(report, what):
    return [save["number"] for save in report["saves"] if save["becomes"] == what]


def notes(report):
    return {save["label"]: save["note"] for save in report["saves"] if save["note"]}
