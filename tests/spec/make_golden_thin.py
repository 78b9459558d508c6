#!/usr/bin/env python3
"""Make a small archive with every kind of thinned version, and a list of what it must show.

Writes FOLDER/thin.epochs.xz and FOLDER/thin.json, in the manner of make_golden.py. The pair in
tests/spec/golden is never made again. It has no parity, so thin is its only feature.

Needs torch and FUSE. EPOCHFS names the program.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "support"))
from harness import Mount
from listings import digest
from make_golden import Facts, Writer, main
from samples import torch_bytes
from thinned import assert_became, thin, trained


def make(archive: Path) -> dict[str, Facts]:
    out = Writer(archive.parent / "ckpt")

    with Mount(archive, out.root, "parity=0"):
        for rest, name in ("weights", "epoch{}.pt"), ("round-all", "last.pt"):
            out.folder(rest)
            states = trained(4, width=24, seed=len(rest))
            names = [f"{rest}/{name.format(epoch)}" for epoch in range(4)]
            for each, state in zip(names, states):
                out.write(each, torch_bytes(state))
            thin(archive, "--every", 2, "--rest", rest, rest)
            number = 1 if name == "last.pt" else 0
            path = out.root / f".history/{names[1]}/{number}.pt"
            assert_became(path, states[1], rest)
            out.versions[names[1]][number] |= digest(path.read_bytes())
        out.stamp_folders("")
    return out.expected()


if __name__ == "__main__":
    main("thin", make, __doc__)
