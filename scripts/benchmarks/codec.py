"""The codec alone, on one core, against ZipNN."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch

from . import inputs, peers
from .report import Row, at_least, figure
from .system import Bench, run

TURNS = 3
DTYPES = {"f32": "float32", "bf16": "bfloat16"}


def compare(bench: Bench, element: str, files: list[Path], label: str) -> Iterator[Row]:
    best: dict[tuple[str, str], float] = defaultdict(float)
    for _ in range(TURNS):
        speeds = json.loads(run(bench.program.with_name("codec_bench"), element, *files))
        speeds["ZipNN"] = json.loads(peers.run_zipnn(bench, "speed", DTYPES[element], *files))
        names = [name for name in ("vector", "portable", "ZipNN") if name in speeds]
        for name in names:
            for way, speed in speeds[name].items():
                best[name, way] = max(best[name, way], speed)
    for way in ("encode", "decode"):
        beside = {name: f"{figure(best[name, way] / 1e9)} GB/s" for name in names}
        ratio = best[names[0], way] / best["ZipNN", way]
        yield Row(f"{element} {way}, {label}", ratio, "x", at_least(1.5), beside)


def against_zipnn(bench: Bench) -> Iterator[Row]:
    """the codec's speed on one core against ZipNN's on one thread"""
    run("make", "-s", "-C", bench.program.parent, "codec_bench")
    series = inputs.wide_series(bench)
    sources = {bench.work / "data": series[9], bench.work / "base": series[8]}
    for element, dtype in DTYPES.items():
        for file, source in sources.items():
            model = inputs.load(source)["model"]
            cast = {name: tensor.to(getattr(torch, dtype)) for name, tensor in model.items()}
            file.write_bytes(inputs.raw_bytes(cast))
        yield from compare(bench, element, list(sources)[:1], "no base")
        yield from compare(bench, element, list(sources), "with a base")
