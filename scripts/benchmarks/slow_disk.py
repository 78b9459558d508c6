"""A limit on the disk's speed for this process and its children, and for no others."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .report import Row
from .system import MIB, Word, evict, require, run, timed

RATE = 200_000_000  # Bytes a second, for reads and for writes.
PROBE_MIB = 400
# A probe may start with a burst, and an fsync also waits for the disk to flush its own cache.
SLOWEST, FASTEST = 0.75 * RATE, 1.1 * RATE


def disk_number(folder: Path) -> str:
    """MAJOR:MINOR of the whole disk, since a limit cannot be set on a partition."""
    number = folder.stat().st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    require(device.exists(), f"{folder} is not on a block device; name another with --dir")
    disk = device.parent if (device / "partition").exists() else device
    return (disk / "dev").read_text().strip()


def cgroup_limits(disk: str) -> tuple[Path, Path, dict[str, str]]:
    """The root of the hierarchy that limits disks, our cgroup in it, and the settings by file."""
    root = Path("/sys/fs/cgroup")
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    ours = {controller: path.lstrip("/") for _, controller, path in entries}
    if "blkio" in ours:
        files = "blkio.throttle.read_bps_device", "blkio.throttle.write_bps_device"
        return (
            root / "blkio",
            root / "blkio" / ours["blkio"],
            dict.fromkeys(files, f"{disk} {RATE}"),
        )
    control = root / "cgroup.subtree_control"
    require("io" in control.read_text().split(), f"to limit the disk, write +io to {control}")
    return root, root / ours[""], {"io.max": f"{disk} rbps={RATE} wbps={RATE}"}


def probe(file: Path) -> list[Row]:
    """Requires that the limit holds for each way in which the contestants reach the disk."""
    copy = "dd", "bs=1M", f"count={PROBE_MIB}"
    run("sync", "--file-system", file.parent)  # Or the kernel may write it out, past the limit.
    # The write only fills the page cache, at the pace of memory. It is the fsync that is timed.
    run(*copy, "if=/dev/zero", f"of={file}")
    ways: dict[str, list[Word]] = {
        "fsync after a write": ["sync", file],
        "read": [*copy, f"if={file}", "of=/dev/null"],
        "O_DIRECT read": [*copy, f"if={file}", "of=/dev/null", "iflag=direct"],
    }
    rows = []
    for way, command in ways.items():
        rate = PROBE_MIB * MIB / timed(run, *command)[0]
        failure = f"{way} gets {rate / 1e6:.0f} MB/s under a limit of {RATE / 1e6:.0f}"
        require(SLOWEST <= rate <= FASTEST, failure)
        rows.append(Row(f"The disk: {way}", rate / 1e6, " MB/s"))
        evict(file)
    file.unlink()
    return rows


@contextmanager
def limited(folder: Path) -> Iterator[list[Row]]:
    """Moves this process to a new cgroup for which the disk of `folder` is slow.

    Gives the speeds that it measured there.
    """
    require(os.geteuid() == 0, "limiting the disk's speed needs root")
    root, home, limits = cgroup_limits(disk_number(folder))
    require(home.is_dir(), f"this process could not return to its cgroup, {home}")
    group = root / f"epochfs-bench-{os.getpid()}"
    with ExitStack() as stack:
        group.mkdir()
        stack.callback(group.rmdir)
        for file, limit in limits.items():
            (group / file).write_text(limit)
        stack.callback((home / "cgroup.procs").write_text, str(os.getpid()))
        (group / "cgroup.procs").write_text(str(os.getpid()))
        yield probe(folder / "probe")
