"""What thinning gives back, and what it costs a run that resumes from a thinned save."""

import json
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from . import inputs
from .report import Row, at_most, figure
from .sizes import store, total_size
from .system import Bench, Word, require, run

THINNINGS = [
    ("pretrain-adamw-fp32", "--last 2 --rest round-all", 0.25),
    ("pretrain-adamw-fp32", "--last 2 --rest round-optimizer", 0.42),
    ("pretrain-adamw-fp32", "--last 2 --rest weights", None),
    ("pretrain-adamw-fp32", "--every 100 --rest drop", None),
    ("finetune-bf16", "--every 100 --rest drop", None),
]
NEW_ARCHIVE_TARGET = 1.05

MODEL, RATE, BATCH, CONTEXT = "distilbert/distilgpt2", 5e-5, 2, 64
STEPS_BEFORE, ORDERS, HELD_OUT = 100, 4, 32
LOOKS = (0, 10, 100)  # Steps after resuming at which the held-out loss is taken.


def disk_use(path: Path) -> int:
    return path.stat().st_blocks * 512


def sizes(bench: Bench) -> Iterator[Row]:
    """disk use after thin: over the original, and over a new archive with the same files"""
    for name, words, target in THINNINGS:
        files = inputs.small_series(bench, name)
        archive, left = store(bench, files, ""), bench.work / "left"
        thin: list[Word] = [bench.program, "thin", "--json", *words.split(), archive]
        estimate = json.loads(run(*thin, "--dry-run"))["after"]
        run(*thin)
        run(bench.program, "verify", archive)
        run(bench.program, "get", "--files", archive, "/", left)
        require((left / files[-1].name).read_bytes() == files[-1].read_bytes(), "the last changed")
        thinned = disk_use(archive)
        archive.unlink()
        new = disk_use(store(bench, sorted(left.iterdir()), ""))
        archive.unlink()
        shutil.rmtree(left)
        beside = {"estimate": figure(estimate / total_size(files))}
        label = f"{name}, {words.replace('--rest ', '')}"
        yield Row(label, thinned / total_size(files), "", at_most(target), beside)
        yield Row("The same / a new archive", thinned / new, "x", at_most(NEW_ARCHIVE_TARGET))


class FineTune:
    """Its batches and its dropout follow from a seed, so two runs differ only in how they start."""

    def __init__(self) -> None:
        self.model, tokens = inputs.model_and_text(MODEL)
        windows = tokens[: len(tokens) // CONTEXT * CONTEXT].view(-1, CONTEXT)
        windows = windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))]
        self.held_out, self.windows = windows[:HELD_OUT], windows[HELD_OUT:]
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=RATE, fused=True)

    def train(self, steps: int) -> None:
        for _ in range(steps):
            batch = self.windows[torch.randint(len(self.windows), (BATCH,))]
            self.optimizer.zero_grad()
            self.model.train()(batch, labels=batch).loss.backward()
            self.optimizer.step()

    @torch.no_grad()
    def loss(self) -> float:
        self.model.eval()
        return statistics.mean(self.model(b, labels=b).loss.item() for b in self.held_out.split(4))

    def state(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def resume(self, path: Path, order: int) -> list[float]:
        state = torch.load(path)
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        torch.manual_seed(order)
        losses = []
        for done, look in zip((0, *LOOKS), LOOKS):
            self.train(look - done)
            losses.append(self.loss())
        return losses


def loss_row(label: str, losses: list[float], form: str) -> Row:
    """In thousandths, as the differences are small."""
    early = {f"after {look}": format(1000 * loss, form) for look, loss in zip(LOOKS, losses[:-1])}
    return Row(label, 1000 * losses[-1], beside=early)


def resumed_losses(bench: Bench) -> Iterator[Row]:
    """held-out loss of distilgpt2, in thousandths, 100 steps after resuming from a thinned save"""
    exact, later, thinned = (bench.work / name for name in ("step1.pt", "step2.pt", "thinned.pt"))
    with inputs.all_cores():
        tune = FineTune()
        tune.train(STEPS_BEFORE)
        torch.save(tune.state(), exact)
        tune.train(1)
        torch.save(tune.state(), later)
        orders = [tune.resume(exact, order) for order in range(1, ORDERS + 1)]
        yield loss_row("From the exact save", orders[0], ",.0f")
        spread = [statistics.stdev(losses) for losses in zip(*orders)]
        yield loss_row(f"Standard deviation over {ORDERS} data orders", spread, ".2f")
        for rest in ("round-optimizer", "round-all", "weights"):
            archive = store(bench, [exact, later], "")
            report = json.loads(run(bench.program, "thin", "--json", "--rest", rest, archive))
            require(report["saves"][0]["becomes"] == rest, "the first save was not thinned")
            run(bench.program, "get", archive, exact.name, thinned)
            archive.unlink()
            changes = [ours - base for ours, base in zip(tune.resume(thinned, 1), orders[0])]
            yield loss_row(f"Change from {rest}", changes, ".2f")
