"""A small training job that resumes from .epochs, and can be made to die at a given step."""

import io
import os
import random
import signal

import torch
from torchdata.stateful_dataloader import StatefulDataLoader

SAMPLES, BATCH, STEPS, SAVE_EVERY = 40, 4, 27, 3


class Shuffler(torch.utils.data.Sampler):
    """A new order for each epoch, and the position in it."""

    def __init__(self):
        self.epoch = self.position = 0

    def __iter__(self):
        order = random.Random(self.epoch).sample(range(SAMPLES), SAMPLES)
        while self.position < SAMPLES:
            self.position += 1
            yield order[self.position - 1]
        self.epoch, self.position = self.epoch + 1, 0

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def save(state, path, torn):
    if not torn:
        return torch.save(state, path)
    whole = io.BytesIO()
    torch.save(state, whole)
    with open(path, "wb", buffering=0) as file:
        file.write(whole.getvalue()[: whole.tell() // 2])
        return die()


def train(folder, name, latest, stateful, result, die_after=None, die_saving=None):
    """Saves to `name` formatted with the step, and resumes from `latest` if that exists."""
    torch.manual_seed(0)
    data = torch.randn(SAMPLES, 16)
    model = torch.nn.Sequential(
        torch.nn.Linear(16, 64), torch.nn.Dropout(0.5), torch.nn.Linear(64, 1)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    if stateful:
        sampler = loader = StatefulDataLoader(data, BATCH, shuffle=True)
    else:
        sampler = Shuffler()
        loader = torch.utils.data.DataLoader(data, BATCH, sampler=sampler)
    parts = {"model": model, "optimizer": optimizer, "sampler": sampler}

    saved = torch.load(latest) if latest and os.path.exists(latest) else {"step": 0}
    for key in parts.keys() & saved.keys():
        parts[key].load_state_dict(saved[key])
    batches = iter(loader)
    if "random" in saved:
        torch.set_rng_state(saved["random"])

    for step in range(saved["step"] + 1, STEPS + 1):
        batch = next(batches, None)
        if batch is None:
            batches = iter(loader)
            batch = next(batches)
        optimizer.zero_grad()
        (model(batch) - batch[:, :1]).square().mean().backward()
        optimizer.step()
        if step == die_after:
            die()
        if step % SAVE_EVERY == 0:
            state = {key: part.state_dict() for key, part in parts.items()}
            state.update(step=step, random=torch.get_rng_state())
            save(state, folder / name.format(step), step == die_saving)
    final = {"model": model.state_dict(), "optimizer": optimizer.state_dict()["state"]}
    torch.save({"resumed": saved["step"], "final": final}, result)
