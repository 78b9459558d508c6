#!/usr/bin/env python3
"""Train a small byte-level transformer and save five kinds of checkpoint series.

Needs torch and safetensors. The text is Python's own standard library, so nothing is
downloaded. Each series holds 16 checkpoints, 25 optimizer steps apart.

  pretrain-adamw-fp32   torch.save of weights and AdamW state, lr 6e-4 with cosine decay
  pretrain-bf16         the same weights as bf16 safetensors
  finetune-adamw-fp32   training continued on other text at lr 2e-5, weights and AdamW state
  finetune-bf16         the same weights as bf16 safetensors
  frozen-fp32           only the last block and the head train; the whole state_dict is saved
"""

import argparse
import math
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn

CHECKPOINTS, STEPS_APART, CONTEXT, BATCH, DEPTH = 16, 25, 64, 8, 4


class Model(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.token = nn.Embedding(256, width)
        self.position = nn.Embedding(CONTEXT, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, 4, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(DEPTH)
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 256, bias=False)
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.normal_(weight, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        hidden = self.token(tokens) + self.position.weight
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return self.head(self.norm(hidden))


def read_text(pattern: str) -> torch.Tensor:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob(pattern))
    return torch.frombuffer(bytearray(b"".join(f.read_bytes() for f in files)), dtype=torch.uint8)


def train(
    model: Model,
    text: torch.Tensor,
    rate: Callable[[int], float],
    checkpoints: int = CHECKPOINTS,
    steps_apart: int = STEPS_APART,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield (step, optimizer state) at every checkpoint."""
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    for step in range(1, checkpoints * steps_apart + 1):
        optimizer.param_groups[0]["lr"] = rate(step)
        starts = torch.randint(len(text) - CONTEXT - 1, (BATCH, 1))
        window = text[starts + torch.arange(CONTEXT + 1)].long()
        loss = nn.functional.cross_entropy(
            model(window[:, :-1]).flatten(0, 1), window[:, 1:].flatten()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % steps_apart == 0:
            print(f"step {step} loss {loss.item():.3f}", flush=True)
            yield step, optimizer.state_dict()


def warm_cosine(step: int, steps: int = CHECKPOINTS * STEPS_APART) -> float:
    return 6e-4 * min(step / 20, 0.55 + 0.45 * math.cos(math.pi * step / steps))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    model = Model(args.width)

    def path(series: str, name: str) -> Path:
        (args.out / series).mkdir(parents=True, exist_ok=True)
        return args.out / series / name

    phases = [("pretrain", "*.py", warm_cosine), ("finetune", "email/*.py", lambda _: 2e-5)]
    for phase, pattern, rate in phases:
        for step, state in train(model, read_text(pattern), rate):
            weights = model.state_dict()
            full = {"step": step, "model": weights, "optimizer": state}
            torch.save(full, path(f"{phase}-adamw-fp32", f"step{step:04}.pt"))
            half = {name: weight.bfloat16() for name, weight in weights.items()}
            save_file(half, path(f"{phase}-bf16", f"step{step:04}.safetensors"))

    for module in (model.token, model.position, *model.blocks[:-1]):
        module.requires_grad_(False)
    for step, _ in train(model, read_text("asyncio/*.py"), lambda _: 1e-4):
        torch.save(model.state_dict(), path("frozen-fp32", f"step{step:04}.pt"))


if __name__ == "__main__":
    main()
