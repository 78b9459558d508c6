"""Archive bytes over original bytes. Every archive is read back before its size counts."""

import filecmp
import json
import random
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from . import inputs, peers
from .report import Row, at_most, figure
from .system import MIB, Bench, disk_size, require, run

SERIES_TARGETS = dict(zip(inputs.SMALL_SERIES, [0.765, 0.74, 0.425, 0.27, 0.225]))
FOUR_HOP_TARGETS = dict(zip(inputs.SMALL_SERIES, [0.746, 0.720, 0.384, 0.243, 0.221]))
DENSE_TARGETS = {"fp32": 0.84, "bf16": 0.67}
WITH_PARITY = 1.02  # Those targets are for the coding, and the default parity may add so much.
RANKS, SPARSE_CHECKPOINTS, VARIANTS = 8, 64, 200


def total_size(files: list[Path]) -> int:
    return sum(map(disk_size, files))


def checked_size(bench: Bench, archive: Path, files: list[Path]) -> int:
    """Compares the archive with the files, and removes it."""
    with bench.mount(archive, "ro") as mount:
        for file in files:
            same = filecmp.cmp(file, mount.path / file.name, shallow=False)
            require(same, f"{file} came back changed")
    size = disk_size(archive)
    archive.unlink()
    return size


def store(bench: Bench, files: list[Path], options: str) -> Path:
    """A new archive, to whose mount the files were copied in order."""
    archive = bench.work / "run.epochs"
    with bench.mount(archive, options) as mount:
        for file in files:
            shutil.copyfile(file, mount.path / file.name)
    return archive


def stored_size(bench: Bench, files: list[Path], options: str = "") -> int:
    return checked_size(bench, store(bench, files, options), files)


def tar_gz_ratio(series: list[Path]) -> float:
    """gzip is slow and sees no further back than 32 KiB, so every fourth file tells its ratio."""
    files = series[1::4] or series
    command = ["tar", "-cz", *(file.name for file in files)]
    with subprocess.Popen(command, cwd=files[0].parent, stdout=subprocess.PIPE) as tar:
        size = 0
        while tar.stdout and (block := tar.stdout.read(MIB)):
            size += len(block)
    require(tar.returncode == 0, "tar failed")
    return size / total_size(files)


def peer_ratios(bench: Bench, label: str, files: list[Path]) -> dict[str, str]:
    """They depend on the files alone and take minutes, so they are kept."""

    def make(folder: Path) -> None:
        borg, _ = peers.borg_store(bench, files)
        ratios = {"tar.gz": tar_gz_ratio(files), "borg": disk_size(borg) / total_size(files)}
        shutil.rmtree(borg)
        dtype = "bfloat16" if "bf16" in label else "float32"
        ratios.update(json.loads(peers.run_zipnn(bench, "size", dtype, *files)))
        if len(files) == 1:
            del ratios["+XOR"]
        (folder / "ratios.json").write_text(json.dumps(ratios))

    name = f"peer-sizes/{label.replace(' ', '-')}-{files[0].stat().st_mtime_ns}"
    ratios = json.loads((inputs.cached(bench, name, make) / "ratios.json").read_text())
    return {peer: f"{ratio:.3f}" for peer, ratio in ratios.items()}


def size_row(bench: Bench, label: str, files: list[Path], target: float | None) -> Row:
    ratio = stored_size(bench, files) / total_size(files)
    bound = target and round(target * WITH_PARITY, 3)
    return Row(label, ratio, "", at_most(bound), peer_ratios(bench, label, files))


def series(bench: Bench) -> Iterator[Row]:
    """the size of the five series of make_series.py, beside tar.gz, borg and ZipNN"""
    for name, target in SERIES_TARGETS.items():
        yield size_row(bench, name, inputs.small_series(bench, name), target)

    archive, files = bench.work / "added.epochs", inputs.small_series(bench, "finetune-bf16")
    for file in files:
        run(bench.program, "add", archive, file)
    ratio = checked_size(bench, archive, files) / total_size(files)
    target = round(SERIES_TARGETS["finetune-bf16"] * WITH_PARITY, 3)
    yield Row("finetune-bf16, one add for each", ratio, "", at_most(target))


def coding_row(bench: Bench, name: str, files: list[Path], delta: str) -> Row:
    """Without parity, beside the release, which has none. An empty `delta` is the default."""
    ours = stored_size(bench, files, f"parity=0,{delta}".rstrip(",")) / total_size(files)
    release = stored_size(peers.release(bench), files, delta) / total_size(files)
    return Row(f"{name}, {delta or 'defaults'}", ours, beside={peers.RELEASE: figure(release)})


def chains(bench: Bench) -> Iterator[Row]:
    """the size of the five series without parity: at defaults, with delta=4 and after compact"""
    for name in inputs.SMALL_SERIES:
        files = inputs.small_series(bench, name)
        yield replace(coding_row(bench, name, files, ""), target=at_most(SERIES_TARGETS[name]))

        row = coding_row(bench, name, files, "delta=4")
        # These targets are what the release reaches, to three digits.
        yield replace(row, value=round(row.value, 3), target=at_most(FOUR_HOP_TARGETS[name]))

        archive = store(bench, files, "parity=0")
        run(bench.program, "compact", "-o", "parity=0", archive)
        yield Row(f"{name}, compacted", checked_size(bench, archive, files) / total_size(files))


def far_apart(bench: Bench) -> Iterator[Row]:
    """the size without parity of saves 2,000 steps apart"""
    for kind in ("adamw-fp32", "bf16"):
        for delta in ("", "delta=4", "delta=0"):
            yield coding_row(bench, kind, inputs.far_series(bench, kind), delta)


def dense(bench: Bench) -> Iterator[Row]:
    """the size of one checkpoint: of the series, of GPT-2 and of ResNet-50"""
    for dtype, name in (("fp32", "finetune-adamw-fp32"), ("bf16", "finetune-bf16")):
        last = inputs.small_series(bench, name)[-1:]
        yield size_row(bench, f"last of {name}", last, DENSE_TARGETS[dtype])
    for name in inputs.PRETRAINED:
        for dtype, target in DENSE_TARGETS.items():
            yield size_row(
                bench, f"{name} {dtype}", [inputs.pretrained(bench, name, dtype)], target
            )


def fine_tune(bench: Bench) -> Iterator[Row]:
    """the size of a real fine-tune of distilgpt2, in fp32 with AdamW and as bf16 weights"""
    for kind in ("adamw-fp32", "bf16"):
        yield size_row(bench, f"distilgpt2 {kind}", inputs.tuned_series(bench, kind), None)


def sparse_updates(bench: Bench) -> Row:
    state = inputs.load(inputs.small_series(bench, "finetune-bf16")[-1])
    files = [bench.work / f"step{n:02}.safetensors" for n in range(SPARSE_CHECKPOINTS)]
    for file in files:
        inputs.save(state, file)
        state = inputs.moved(state)
    ours, release = (
        100 * (stored_size(each, files) - stored_size(each, files[:1])) / total_size(files[1:])
        for each in (bench, peers.release(bench))
    )
    label = "1% of bf16 weights move: checkpoints 2 to 64"
    return Row(label, ours, "%", at_most(2), {peers.RELEASE: f"{figure(release)}%"})


def interleaved_ranks(bench: Bench, name: str) -> Row:
    """Each rank saves an eighth of every tensor, under the tensor's name."""
    files = []
    for source in inputs.small_series(bench, name):
        whole = inputs.tensors(inputs.load(source))
        for rank in random.sample(range(RANKS), RANKS):
            shard = {k: v.flatten().tensor_split(RANKS)[rank].clone() for k, v in whole.items()}
            files.append((rank, bench.work / f"{source.stem}-rank{rank}{source.suffix}"))
            inputs.save(shard, files[-1][1])
    together = stored_size(bench, [file for _, file in files])
    apart = sum(stored_size(bench, [f for r, f in files if r == rank]) for rank in range(RANKS))
    return Row(f"8 ranks of {name} / 8 archives", together / apart, "x", at_most(1.05))


def write_variant(folder: Path, originals: dict[str, list[str]]) -> None:
    """Scrambles one line in a hundred."""
    folder.mkdir()
    for name, lines in originals.items():
        edited = (
            "".join(random.sample(line, len(line))) if random.random() < 0.01 else line
            for line in lines
        )
        (folder / name).write_text("\n".join(edited), encoding="utf-8")


def source_variants(bench: Bench) -> Iterator[Row]:
    sources = Path(sysconfig.get_path("stdlib")).glob("asyncio/*.py")
    originals = {f.name: f.read_text(encoding="utf-8").split("\n") for f in sorted(sources)}
    variants = [bench.work / f"variant{n}" for n in range(VARIANTS)]
    archive, folder, tiny = bench.work / "source.epochs", bench.work / "job", bench.work / "tiny.pt"
    torch.save({"weight": torch.zeros(1)}, tiny)
    for variant in variants:
        write_variant(variant, originals)
        job = ["cp", str(tiny), f"{folder}/{variant.name}.pt"]
        run(bench.program, "run", "--source", variant, archive, folder, "--", *job)
    with bench.mount(archive, "ro") as mount:
        for variant in variants:
            run("diff", "-r", variant, mount.path / f".tensors/{variant.name}.pt/source")
    share = 100 * disk_size(archive) / total_size(variants)
    yield Row("200 variants of a source tree, by --source", share, "%")
    run(bench.program, "prune", archive)
    stored = json.loads(run(bench.program, "info", "--json", archive))["stored"]
    share = 100 * stored / total_size(variants)
    yield Row("The same, once prune has joined their parity", share, "%", at_most(5))

    name = max(originals, key=lambda name: len(originals[name]))
    files = [(variant / name).rename(variant.with_suffix(".py")) for variant in variants]
    share = 100 * stored_size(bench, files) / total_size(files)
    yield Row("200 variants of its longest file, copied in", share, "%", at_most(5))


def patterns(bench: Bench) -> Iterator[Row]:
    """the size of sparse updates, of interleaved ranks and of variants of source code"""
    yield sparse_updates(bench)
    for name in ("finetune-bf16", "finetune-adamw-fp32"):
        yield interleaved_ranks(bench, name)
    yield from source_variants(bench)
