"""Saving and loading through a mount, against plain files and against other mounts."""

import filecmp
import math
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

from . import inputs, peers, race, slow_disk
from .race import DEFAULTS, NO_DELTA, Race, checked_load
from .report import Row, at_least, below, figure, speedup, time_ratio
from .system import Bench, Word, fsync, in_turn, require, run, timed

REPEATS, FOLLOWED_SAVES, SLOW_SAVES = 5, 16, 4
FORMATS = (".pt", ".safetensors")

# The most time allowed, against plain files.
FP32_LOAD, BF16_LOAD, NO_DELTA_LOAD, SINGLE_LOAD, FOLLOWING_LOAD = 1.5, 2.0, 1.25, 1.75, 1.25
OTHER_TARGETS = {
    race.SAVE_SYNCED: 1.0,
    race.SAVE: 2.5,
    race.FLAT_SAVE_SYNCED: None,
    race.FLAT_SAVE: 2.5,
    race.LOAD_SECOND: None,  # It fills the cache that the first load passed by.
    race.LOAD_THIRD: 1.1,
}


def series_race(
    bench: Bench,
    states: list[Any],
    cold: dict[str, float],
    formats: Sequence[str] = FORMATS,
    reload: bool = False,
) -> list[Row]:
    """`cold` has the options to mount with, and for each the target of its cold loads."""
    contest, rows = Race(bench, *cold, reload=reload), list[Row]()
    for suffix in formats:
        contest.run(states, suffix)
    for options, target in cold.items():
        loads = dict.fromkeys([race.LOAD, race.LOAD_MAPPED, race.FLAT_LOAD], target)
        rows += contest.rows(options, options, OTHER_TARGETS | loads)
    return [*rows, contest.memory_row()]


def torch_series(bench: Bench) -> Iterator[Row]:
    """torch.save and torch.load of 16 fp32 checkpoints of 208 MiB, against plain files"""
    states = inputs.in_memory(inputs.wide_series(bench))
    cold = {DEFAULTS: FP32_LOAD, NO_DELTA: NO_DELTA_LOAD}
    yield from series_race(bench, states, cold, [".pt"], reload=True)


def safetensors_series(bench: Bench) -> Iterator[Row]:
    """the same tensors as safetensors"""
    states = inputs.in_memory(inputs.wide_series(bench))
    cold = {DEFAULTS: FP32_LOAD, NO_DELTA: NO_DELTA_LOAD}
    yield from series_race(bench, states, cold, [".safetensors"])


def bf16_series(bench: Bench) -> Iterator[Row]:
    """saving and loading 16 checkpoints of a fine-tune of GPT-2 in bf16, of 237 MiB"""
    states = inputs.in_memory(inputs.tuned_gpt2(bench))
    yield from series_race(bench, states, {DEFAULTS: BF16_LOAD, NO_DELTA: NO_DELTA_LOAD})


def pretrain_bf16(bench: Bench) -> Iterator[Row]:
    """saving and loading pretrain-bf16, widened to 200 MiB"""
    states = inputs.widened(inputs.small_series(bench, "pretrain-bf16"))
    yield from series_race(bench, states, {DEFAULTS: BF16_LOAD})


def far_fp32(bench: Bench) -> Iterator[Row]:
    """saving and loading fp32 checkpoints 2,000 steps apart, widened to 200 MiB"""
    states = inputs.widened(inputs.far_series(bench, "adamw-fp32"))
    yield from series_race(bench, states, {DEFAULTS: FP32_LOAD})


def far_bf16(bench: Bench) -> Iterator[Row]:
    """the same for their weights in bf16"""
    states = inputs.widened(inputs.far_series(bench, "bf16"))
    yield from series_race(bench, states, {DEFAULTS: BF16_LOAD})


def slow_race(bench: Bench, sources: list[Path], target: float) -> Iterator[Row]:
    states = inputs.in_memory(sources[:SLOW_SAVES])
    with slow_disk.limited(bench.work) as speeds:
        rows = series_race(bench, states, {DEFAULTS: target, NO_DELTA: NO_DELTA_LOAD})
    yield from rows + speeds


def slow_fp32(bench: Bench) -> Iterator[Row]:
    """saving and loading in fp32 on a disk limited to 200 MB/s, which needs root"""
    return slow_race(bench, inputs.wide_series(bench), FP32_LOAD)


def slow_bf16(bench: Bench) -> Iterator[Row]:
    """the same for GPT-2 in bf16"""
    return slow_race(bench, inputs.tuned_gpt2(bench), BF16_LOAD)


def following(bench: Bench) -> Iterator[Row]:
    """loading each save after the one before, when 1% of GPT-2's bf16 weights move between them"""
    states = inputs.in_memory([inputs.pretrained(bench, "GPT-2", "bf16")])
    while len(states) < FOLLOWED_SAVES:
        states.append(inputs.moved(states[-1]))
    contest = Race(bench, DEFAULTS)
    for suffix in FORMATS:
        contest.follow(states, suffix)
    targets = dict.fromkeys([race.FOLLOW, race.FLAT_FOLLOW], FOLLOWING_LOAD)
    yield from contest.rows(DEFAULTS, "Following", targets)
    yield contest.memory_row()


def single_checkpoints(bench: Bench) -> Iterator[Row]:
    """saving and loading GPT-2, ResNet-50 and small checkpoints, which have no base"""
    targets = OTHER_TARGETS | {race.SAVE: None, race.LOAD: SINGLE_LOAD, race.LOAD_MAPPED: None}
    for name in inputs.PRETRAINED:
        contest = Race(bench, DEFAULTS)
        states = inputs.in_memory([inputs.pretrained(bench, name, "fp32")])
        for _ in range(REPEATS):
            contest.run(states, ".pt")
        yield from contest.rows(DEFAULTS, name, targets)
    contest = Race(bench, NO_DELTA)
    contest.run(inputs.in_memory(inputs.small_series(bench, "finetune-adamw-fp32")), ".pt")
    yield from contest.rows(NO_DELTA, "38 MiB, delta=0", targets)


def load_from(folder: Path, name: str, expected: Any) -> float:
    return checked_load(torch.load, folder / name, expected)


def peer_race(
    bench: Bench, rivals: Iterable[peers.Mounter], sample: list[Path], *options: str
) -> Iterator[Row]:
    """The archives hold the whole wide series, and the rivals only `sample`, which is timed."""
    ours: dict[tuple[str, str], peers.Mounter] = {}
    for name, program in ((race.BUILD, bench), (peers.RELEASE, peers.release(bench))):
        for each in options:
            archive, folder = bench.work / f"{name}-{each}.epochs", bench.work / "peer"
            flags = [] if each == DEFAULTS else ["-o", each]
            run(program.program, "add", *flags, archive, *inputs.wide_series(bench))
            command: list[Word] = [program.program, "mount", "-f", archive]
            ours[name, each] = peers.Mounter(archive.stem, archive, folder, command)

    for rival in rivals:
        times = defaultdict(list)
        for turn, source in enumerate(sample):
            load = partial(load_from, name=source.name, expected=inputs.load(source))
            for mounter in in_turn([rival, *ours.values()], turn):
                times[mounter.name].append(mounter.cold_time(load))
        theirs = median(min(seconds, peers.TIME_LIMIT) for seconds in times[rival.name])
        label = rival.name + (", cut off" if math.inf in times[rival.name] else "")
        for each in options:
            build, release = (
                median(times[ours[n, each].name]) for n in (race.BUILD, peers.RELEASE)
            )
            row = time_ratio(f"{each} / {label}", build, theirs, below(1))
            row.beside[peers.RELEASE] = f"{figure(release / theirs)}x"
            yield row


def against_squashfuse(bench: Bench) -> Iterator[Row]:
    """cold torch.load against squashfuse"""
    sample = inputs.wide_series(bench)[::3]
    return peer_race(bench, [peers.squashfuse(bench, sample)], sample, DEFAULTS, NO_DELTA)


def against_peers(bench: Bench) -> Iterator[Row]:
    """cold torch.load against archivemount, fuse-zip, ratarmount, borg and restic"""
    sample = inputs.wide_series(bench)[::5]  # These peers take minutes to fill and to read.
    return peer_race(bench, peers.mounters(bench, sample), sample, DEFAULTS)


def worker_threads(bench: Bench) -> Iterator[Row]:
    """two worker threads against one, in add and get"""
    sources = inputs.wide_series(bench)[:4]
    archive, copy = bench.work / "run.epochs", bench.work / "copy"
    times = defaultdict(list)
    for source in sources:
        source.read_bytes()  # The disk is not to set the pace.
    for turn in range(REPEATS):
        for threads in in_turn([1, 2], turn):
            options = ["-o", f"threads={threads}"]
            add = [bench.program, "add", *options, "--to", "run/", archive, *sources]
            times["add", threads].append(timed(run, *add)[0])
            get = [bench.program, "get", *options, archive, "run", copy]
            times["get", threads].append(timed(run, *get)[0])
            same = all(filecmp.cmp(source, copy / source.name, False) for source in sources)
            require(same, "get gave other bytes than add took")
            archive.unlink()
            shutil.rmtree(copy)
            fsync(bench.work)
    for command in ("add", "get"):
        two, one = median(times[command, 2]), median(times[command, 1])
        yield speedup(f"{command}: speed of threads=2 over threads=1", two, one, at_least(1.7))
