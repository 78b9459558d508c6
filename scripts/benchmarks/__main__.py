"""Measures epochfs beside plain files and its peers, and compares each figure with its target."""

import argparse
import os
import platform
import random
import re
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from . import (
    bucket,
    codec,
    copies,
    frameworks,
    joined,
    package,
    parity,
    saves,
    scale,
    sizes,
    speed,
    thinning,
    views,
)
from .report import Report, Row
from .system import Bench, BenchError, run, say

SECTIONS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "speed": speed.torch_series,
    "safetensors": speed.safetensors_series,
    "bf16": speed.bf16_series,
    "pretrain": speed.pretrain_bf16,
    "far-fp32": speed.far_fp32,
    "far-bf16": speed.far_bf16,
    "follow": speed.following,
    "python": package.without_a_mount,
    "slow-fp32": speed.slow_fp32,
    "slow-bf16": speed.slow_bf16,
    "squashfuse": speed.against_squashfuse,
    "single": speed.single_checkpoints,
    "peers": speed.against_peers,
    "threads": speed.worker_threads,
    "parity": parity.costs,
    "codec": codec.against_zipnn,
    "series": sizes.series,
    "chains": sizes.chains,
    "far": sizes.far_apart,
    "dense": sizes.dense,
    "finetune": sizes.fine_tune,
    "patterns": sizes.patterns,
    "copies": copies.beside_masters,
    "frameworks": frameworks.no_parser,
    "other-files": frameworks.other_files,
    "thin": thinning.sizes,
    "rounding": thinning.resumed_losses,
    "growth": scale.growth,
    "saves": saves.long_runs,
    "huge": scale.huge_checkpoint,
    "views": views.parts,
    "joined": joined.shards,
    "bucket": bucket.in_a_bucket,
}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:<12} {section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog=f"sections:\n{listing}\n\nexit status: 0 all targets met, 1 otherwise",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "epochfs/bench"
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="what to measure (default: everything)")
    add("--dir", type=Path, default=cache, help="where to work and keep inputs (%(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the results to FILE")
    add("--page", type=Path, metavar="FILE", help="update the tables that this manual page has")
    add("--replay", type=Path, metavar="FILE", help="take the results from an earlier --json")
    arguments = parser.parse_args()
    for name in arguments.sections:
        if name not in SECTIONS:
            parser.error(f"no section '{name}'; there are {', '.join(SECTIONS)}")
    return arguments


def describe_machine(folder: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    facts = [
        f"{Bench.cores} cores of {model[1] if model else platform.machine()}",
        f"{memory:.0f} GiB of memory",
        run("findmnt", "-no", "FSTYPE", "--target", folder).split()[-1],
        f"Linux {platform.release().split('-')[0]}",
        f"torch {torch.__version__}",
        "run as root" if os.geteuid() == 0 else "run without root",
    ]
    return "; ".join(facts)


def measure(name: str, folder: Path) -> list[Row]:
    rows = []
    random.seed(0)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(prefix="work-", dir=folder) as work:
        bench = Bench(Path(os.environ["EPOCHFS"]).resolve(), folder, Path(work))
        for row in SECTIONS[name](bench):
            print(row.text(), flush=True)
            rows.append(row)
    os.sync()  # Otherwise the next section would be timed while these files are being deleted.
    return rows


def measure_all(names: list[str], folder: Path, json: Path | None) -> tuple[Report, list[str]]:
    """Returns the results, and the sections that failed."""
    folder.mkdir(parents=True, exist_ok=True)
    report, failed, start = Report(describe_machine(folder)), [], time.monotonic()
    print(report.machine)
    for name in names:
        print(f"\n== {name}, after {time.monotonic() - start:.0f} s: {SECTIONS[name].__doc__}")
        sys.stdout.flush()
        try:
            report.sections[name] = measure(name, folder)
        except (BenchError, OSError, RuntimeError) as error:
            say(f"bench: {name} failed: {error}")
            failed.append(name)
        if json:
            report.write_json(json)
    return report, failed


def main() -> int:
    arguments = parse_arguments()
    # Treat SIGTERM as Ctrl-C, so that mounts and temporary files are cleaned up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    torch.set_num_threads(1)  # Idle workers spin, and would take a core from whatever is timed.
    failed: list[str] = []
    if arguments.replay:
        report = Report.read_json(arguments.replay)
        for name, rows in report.sections.items():
            print(f"\n== {name}", *(row.text() for row in rows), sep="\n")
    else:
        names = arguments.sections or list(SECTIONS)
        report, failed = measure_all(names, arguments.dir.resolve(), arguments.json)
    if arguments.page:
        report.update_page(arguments.page)

    verdicts = [row.met for rows in report.sections.values() for row in rows]
    print(f"\n{verdicts.count(True)} targets met, {verdicts.count(False)} missed")
    if failed:
        print(f"Failed sections: {' '.join(failed)}")
    return 1 if failed or False in verdicts else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
