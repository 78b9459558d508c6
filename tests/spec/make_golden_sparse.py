#!/usr/bin/env python3
"""Make a small archive with every kind of sparse delta, and a list of what it must show.

Writes FOLDER/sparse.epochs.xz and FOLDER/sparse.json, in the manner of make_golden.py. The pair in
tests/spec/golden is never made again. It has no parity, so codec2 is its only feature.

Needs numpy and FUSE. EPOCHFS names the program.
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "support"))
from harness import Mount
from make_golden import Facts, Writer, main, npy, safetensors


def make(archive: Path) -> dict[str, Facts]:
    out, rng = Writer(archive.parent / "ckpt"), np.random.default_rng(1)
    weights = rng.normal(0, 0.5, 8192)
    long = rng.integers(1, 3, 80_000).astype("<f2")
    cut = rng.normal(0, 1, 4000).astype("<f4")

    with Mount(archive, out.root, "parity=0,delta=4"):
        # Few changes give raw lists, small ones differences, and one value for all no base.
        for step, (count, spread) in enumerate([(3, 0.5), (600, 0.01), (600, 0), (0, 0)]):
            out.write(f"step{step}.safetensors", safetensors(weights))
            moved = rng.choice(len(weights), count, replace=False)
            weights[moved] = weights[moved] + rng.normal(0, spread, count) if spread else 0.25
        # A run of changes, and then a gap too long for one entry.
        out.write("long.npy", npy(long))
        long[100:400] += 1
        long[-1] = 7
        out.write("long.npy", npy(long))
        # Only the bytes after the last whole element change.
        out.write("cut.npy", npy(cut)[:-1])
        out.write("cut.npy", npy(cut)[:-4] + b"end")
    return out.expected()


if __name__ == "__main__":
    main("sparse", make, __doc__)
