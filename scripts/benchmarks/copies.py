"""What a 16-bit copy of the weights adds to a series that holds them in fp32."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from . import inputs, peers
from .report import Row, at_most
from .sizes import checked_size, store
from .system import Bench, run

TARGET = 1.03
TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Layout:
    dtype: str
    copy_first: bool
    one_file: bool

    def __str__(self) -> str:
        order = "before" if self.copy_first else "after"
        return f"{self.dtype} {order}, {'one file' if self.one_file else 'two files'}"


def write_series(bench: Bench, series: list[Weights], layout: Layout | None) -> list[Path]:
    """The masters go through torch.save, and a copy in a file of its own through safetensors."""
    files = []
    for step, master in enumerate(series):
        parts = [(".pt", master)]
        if layout:
            copy = {f"module.{name}": w.to(TYPES[layout.dtype]) for name, w in master.items()}
            parts.insert(0 if layout.copy_first else 1, (".safetensors", copy))
        if layout and layout.one_file:
            parts = [(".pt", parts[0][1] | parts[1][1])]
        for suffix, state in parts:
            files.append(bench.work / f"step{step:02}{suffix}")
            inputs.save(state, files[-1])
    return files


def series_size(bench: Bench, files: list[Path], compacted: bool) -> int:
    archive = store(bench, files, "")
    if compacted:
        run(bench.program, "compact", archive)
    return checked_size(bench, archive, files)


def layout_rows(
    bench: Bench,
    name: str,
    series: list[Weights],
    layouts: list[Layout],
    compacted: bool = False,
) -> Iterator[Row]:
    def sizes(layout: Layout | None) -> list[int]:
        files = write_series(bench, series, layout)
        return [series_size(each, files, compacted) for each in (bench, peers.release(bench))]

    alone = sizes(None)
    for layout in layouts:
        ours, release = (size / without for size, without in zip(sizes(layout), alone))
        yield Row(
            f"{name}, {layout}", ours, "x", at_most(TARGET), {peers.RELEASE: f"{release:.2f}x"}
        )


def beside_masters(bench: Bench) -> Iterator[Row]:
    """the size of fp32 weights with a 16-bit copy before or after them, over that without"""
    pretrain, finetune = (
        [inputs.load(file)["model"] for file in inputs.small_series(bench, f"{phase}-adamw-fp32")]
        for phase in ("pretrain", "finetune")
    )
    every = [Layout(*choice) for choice in itertools.product(TYPES, (False, True), (True, False))]
    apart = [Layout("bf16", copy_first, one_file=False) for copy_first in (False, True)]
    # The model's own tensors take one chunk each.
    joined = [{"all": torch.cat([w.flatten() for w in state.values()])} for state in finetune]

    yield from layout_rows(bench, "finetune", finetune, every)
    yield from layout_rows(bench, "pretrain", pretrain, apart)
    yield from layout_rows(bench, "as one tensor", joined, apart)
    yield from layout_rows(bench, "compacted", finetune, apart, compacted=True)

    # Most steps are now less than the copy's last place, as they are late in a fine-tune.
    slow = [
        {name: finetune[0][name].lerp(w, 0.1) for name, w in state.items()} for state in finetune
    ]
    yield from layout_rows(bench, "steps / 10", slow, apart)
