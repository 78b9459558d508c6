"""The checkpoints that are measured. Each set is made once, and kept in the cache."""

import math
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from benchmarks import make_series

from .system import MIB, Bench, say

SMALL_SERIES = (
    "pretrain-adamw-fp32",
    "finetune-adamw-fp32",
    "pretrain-bf16",
    "finetune-bf16",
    "frozen-fp32",
)
PRETRAINED = {"GPT-2": "openai-community/gpt2", "ResNet-50": "microsoft/resnet-50"}
WIDE = 608  # Gives checkpoints of just over 200 MiB.
WIDENED_SIZE = 200 * MIB
TUNE_STEPS_APART, TUNE_BATCH, TUNE_CONTEXT = 10, 2, 64
TUNE_CHECKPOINTS, TUNE_FULL_CHECKPOINTS = 16, 8  # A full one takes a gigabyte.
FAR_WIDTH, FAR_CHECKPOINTS, FAR_STEPS_APART = 92, 8, 2000  # The model has 0.46 million weights.


def load(path: Path) -> Any:
    return load_file(path) if path.suffix == ".safetensors" else torch.load(path)


def save(state: Any, path: Path) -> None:
    if path.suffix == ".safetensors":
        save_file(tensors(state), path)
    else:
        torch.save(state, path)


def tensors(state: Any, prefix: str = "") -> dict[str, torch.Tensor]:
    """Every tensor in nested dictionaries, by its dotted name."""
    if not isinstance(state, dict):
        return {prefix[:-1]: state} if isinstance(state, torch.Tensor) else {}
    found = {}
    for key, value in state.items():
        found.update(tensors(value, f"{prefix}{key}."))
    return found


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], state: Any) -> Any:
    if isinstance(state, dict):
        return {key: map_tensors(change, value) for key, value in state.items()}
    return change(state) if isinstance(state, torch.Tensor) else state


def in_memory(files: list[Path]) -> list[Any]:
    """Their states. Training saves from memory, and safetensors would give a mapping."""
    return [load(f) if f.suffix == ".pt" else map_tensors(torch.clone, load(f)) for f in files]


def widened(files: list[Path]) -> list[Any]:
    """The states of a small series, each made at least WIDENED_SIZE long.

    Every tensor but a scalar becomes a stack of copies of itself. Each copy has its elements in a
    random order of its own, which is the same in every save. So each element has the history of a
    real one, and no copy repeats another. Only the likeness of neighbours is lost.
    """
    states = [load(file) for file in files]
    size = sum(tensor.nbytes for tensor in tensors(states[0]).values() if tensor.dim())
    copies = math.ceil(WIDENED_SIZE / size)

    @cache
    def orders(count: int) -> torch.Tensor:
        return torch.cat([torch.randperm(count, dtype=torch.int32) for _ in range(copies)])

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.dim():
            return tensor
        return tensor.flatten().index_select(0, orders(tensor.numel())).view(copies, *tensor.shape)

    return [map_tensors(widen, state) for state in states]


def moved(state: Any) -> Any:
    """A copy of bf16 weights, in which a random 1% have moved to a neighbouring value."""

    def move(tensor: torch.Tensor) -> torch.Tensor:
        up = (torch.rand(tensor.shape) < 0.5) | (tensor == 0)
        steps = (torch.rand(tensor.shape) < 0.01) * torch.where(up, 1, -1).short()
        return (tensor.view(torch.int16) + steps).view(tensor.dtype)

    return map_tensors(move, state)


def raw_bytes(state: Any) -> bytes:
    parts = (tensor.flatten().view(torch.uint8) for tensor in tensors(state).values())
    return b"".join(part.numpy().data for part in parts)


def weights(count: int) -> torch.Tensor:
    """Random numbers like trained weights, for the measures that need only bulk."""
    return torch.empty(count).normal_(std=0.02)


@contextmanager
def all_cores() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(Bench.cores)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def cached(bench: Bench, name: str, make: Callable[[Path], None]) -> Path:
    """The folder that `make` fills. It gets its name only when it is complete."""
    folder, unfinished = bench.cache / name, bench.cache / f"{name}.partial"
    if not folder.exists():
        say(f"Making {folder}")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        with all_cores(), redirect_stdout(sys.stderr), torch.random.fork_rng():
            torch.manual_seed(0)
            make(unfinished)
        unfinished.rename(folder)
    return folder


def small_series(bench: Bench, name: str) -> list[Path]:
    def make(folder: Path) -> None:
        command = [sys.executable, make_series.__file__, str(folder)]
        subprocess.run(command, check=True, stdout=sys.stderr)

    return sorted((cached(bench, "series", make) / name).iterdir())


def wide_series(bench: Bench) -> list[Path]:
    """pretrain-adamw-fp32 of a wider model."""

    def make(folder: Path) -> None:
        model, text = make_series.Model(WIDE), make_series.read_text("*.py")
        for step, optimizer in make_series.train(model, text, make_series.warm_cosine):
            state = {"step": step, "model": model.state_dict(), "optimizer": optimizer}
            torch.save(state, folder / f"step{step:04}.pt")

    return sorted(cached(bench, "wide", make).iterdir())


def far_series(bench: Bench, kind: str) -> list[Path]:
    """Pre-training of a narrow model, saved 2,000 steps apart. `kind` is adamw-fp32 or bf16."""

    def rate(step: int) -> float:
        return make_series.warm_cosine(step, FAR_CHECKPOINTS * FAR_STEPS_APART)

    def make(folder: Path) -> None:
        model, text = make_series.Model(FAR_WIDTH), make_series.read_text("*.py")
        (folder / "adamw-fp32").mkdir()
        (folder / "bf16").mkdir()
        for step, adam in make_series.train(model, text, rate, FAR_CHECKPOINTS, FAR_STEPS_APART):
            state = {"step": step, "model": model.state_dict(), "optimizer": adam}
            torch.save(state, folder / f"adamw-fp32/step{step:05}.pt")
            half = {key: value.bfloat16() for key, value in model.state_dict().items()}
            save_file(half, folder / f"bf16/step{step:05}.safetensors")

    return sorted((cached(bench, "far", make) / kind).iterdir())


def pretrained(bench: Bench, name: str, dtype: str) -> Path:
    """torch.save of a published model's weights. `dtype` is fp32 or bf16."""

    def make(folder: Path) -> None:
        from huggingface_hub import hf_hub_download

        download = hf_hub_download(PRETRAINED[name], "model.safetensors")
        # GPT-2's file holds its causal masks, which are no weights and would shrink to nothing.
        state = {k: v for k, v in load_file(download).items() if not k.endswith(".attn.bias")}
        torch.save({k: v.clone() for k, v in state.items()}, folder / "fp32.pt")
        half = {k: v.bfloat16() if v.is_floating_point() else v.clone() for k, v in state.items()}
        torch.save(half, folder / "bf16.pt")

    return cached(bench, name, make) / f"{dtype}.pt"


def model_and_text(name: str) -> tuple[Any, torch.Tensor]:
    """A pretrained language model, and the tokens to fine-tune it on."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).train()
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("email/*.py"))
    text = "".join(source.read_text(encoding="utf-8") for source in sources)
    return model, torch.tensor(AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids)


def fine_tune(folder: Path, name: str, full_checkpoints: int) -> None:
    model, tokens = model_and_text(name)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)
    (folder / "adamw-fp32").mkdir()
    (folder / "bf16").mkdir()

    for step in range(1, TUNE_CHECKPOINTS * TUNE_STEPS_APART + 1):
        starts = torch.randint(len(tokens) - TUNE_CONTEXT, (TUNE_BATCH, 1))
        batch = tokens[starts + torch.arange(TUNE_CONTEXT)]
        loss = model(batch, labels=batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % TUNE_STEPS_APART:
            continue
        print(f"step {step} loss {loss.item():.3f}", flush=True)
        half = {key: value.detach().bfloat16() for key, value in model.named_parameters()}
        save_file(half, folder / f"bf16/step{step:04}.safetensors")
        if step <= full_checkpoints * TUNE_STEPS_APART:
            state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, folder / f"adamw-fp32/step{step:04}.pt")


def tuned_series(bench: Bench, kind: str) -> list[Path]:
    """A real fine-tune of distilgpt2. `kind` is adamw-fp32 or bf16."""
    make = partial(fine_tune, name="distilbert/distilgpt2", full_checkpoints=TUNE_FULL_CHECKPOINTS)
    return sorted((cached(bench, "distilgpt2", make) / kind).iterdir())


def tuned_gpt2(bench: Bench) -> list[Path]:
    """The same fine-tune of GPT-2, as bf16 weights only."""
    make = partial(fine_tune, name=PRETRAINED["GPT-2"], full_checkpoints=0)
    return sorted((cached(bench, "GPT-2-tuned", make) / "bf16").iterdir())
