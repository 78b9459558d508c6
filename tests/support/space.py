"""For tests that count an archive's bytes: files to store, and what `epochfs info` reports."""

import json
import random
import struct

import numpy as np

from harness import epochfs

MIB = 1 << 20


def safetensors(weights):
    entry = {"dtype": "F32", "shape": [weights.size], "data_offsets": [0, weights.nbytes]}
    header = json.dumps({"weight": entry}).encode()
    return struct.pack("<Q", len(header)) + header + weights.tobytes()


def training(seed, size=MIB):
    """Checkpoints that each differ a little from the one before."""
    rng = np.random.default_rng(seed)
    weights = rng.standard_normal(size // 4, np.float32)
    while True:
        yield safetensors(weights)
        weights += rng.standard_normal(weights.size, np.float32) * np.float32(1e-4)


def noise(seed, size=MIB):
    return random.Random(seed).randbytes(size)


def disk_use(archive):
    return archive.stat().st_blocks * 512


def info(archive):
    """The output of `info --json`, after checking that its figures add up."""
    usage = json.loads(epochfs("info", "--json", archive).stdout)
    saved = usage["saved_dedup"] + usage["saved_coding"] + usage["saved_deltas"]
    assert min(usage["saved_dedup"], usage["saved_coding"], usage["saved_deltas"]) >= 0
    assert usage["original"] - saved == usage["data"]
    assert usage["data"] + usage["bases"] + usage["metadata"] + usage["unused"] == usage["stored"]
    return usage
