#!/usr/bin/env python3
"""Make a small archive with every kind of cast, and a list of what it must show.

Writes FOLDER/cast.epochs.xz and FOLDER/cast.json, in the manner of make_golden.py. The pair in
tests/spec/golden is never made again. It has no parity, so cast is its only feature.

Needs torch, safetensors and FUSE. EPOCHFS names the program.
"""

import itertools
import math
import sys
from pathlib import Path

import torch
from safetensors.torch import save

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "support"))
from harness import Mount
from make_golden import Facts, Writer, main

# Zeros, numbers that are too large or subnormal for one type or the other, and ties.
EDGES = [0.0, math.inf, 65519.0, 65520.0, 3.4e38, 1e-40, 2**-25, 3 * 2**-25, 1e-6, 6.1e-5]
EDGES += [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]


def make(archive: Path) -> dict[str, Facts]:
    out, kinds = Writer(archive.parent / "ckpt"), ("after", "before", "widened")
    torch.manual_seed(1)

    with Mount(archive, out.root, "parity=0"):
        for dtype, kind in itertools.product(("float16", "bfloat16"), kinds):
            edges = torch.tensor([*EDGES, math.nan])
            master = torch.cat([edges, -edges, 0.02 * torch.randn(2000)])
            copy = master.to(getattr(torch, dtype))
            twins = {"master": copy.float() if kind == "widened" else master, "copy": copy}
            copy[100] = 7
            for name in sorted(twins, reverse=kind == "after"):
                out.write(f"{dtype}-{kind}-{name}.safetensors", save({name: twins[name]}))
    return out.expected()


if __name__ == "__main__":
    main("cast", make, __doc__)
