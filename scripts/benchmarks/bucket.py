"""An archive in a bucket, against plain checkpoint objects that s3fs and rclone move.

The store is MinIO, behind a proxy that delays and counts requests. BUCKET_PARTS=save,load picks
some of PARTS, and BUCKET_TRACE=1 prints the requests of epochfs that each figure comes from.
"""

import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any
from unittest.mock import patch

import torch

from proxy import ProxyProcess, Record
from stores import Store, find_program, minio

from . import inputs, peers
from .package import open_archive, save_plain, save_synced
from .race import checked_load
from .report import Row, at_most, duration, time_ratio
from .system import MIB, PATIENCE, Bench, Mounted, evict, in_turn, require, run, say, serving, timed
from .views import REPEATS, TENSOR_SIZE, TENSORS

S3FS = "s3fs==2026.9.0"
BUCKET, DELAY = "bench", 0.03
PART_SIZE, PARTS_AT_ONCE = 16 * MIB, 16
SMALL_SAVES, SMALL_SIZE = 1000, MIB // 4
FOLLOWED_SAVES, FOLLOWED_TENSORS = 40, 16  # The saves span a whole period of the chain of bases.
STARTS = 300
MOUNT, MOUNTING, PACKAGE = "mount", "mounting too", "package"

Environment = dict[str, str]
Times = dict[str, list[float]]


@dataclass
class Site:
    """A store, and the machines that use it."""

    bench: Bench
    store: Store
    proxy: ProxyProcess

    def url(self, name: str) -> str:
        return f"s3://{BUCKET}/{name}.epochs"

    @contextmanager
    def machine(self, direct: bool = False) -> Iterator[Environment]:
        """One with an empty spool and cache. If `direct`, it is neither delayed nor counted."""
        with tempfile.TemporaryDirectory(dir=self.bench.work) as home:
            yield self.store.env(home, None if direct else self.proxy.endpoint)

    @contextmanager
    def mount(self, name: str, options: str = "", direct: bool = False) -> Iterator[Mounted]:
        """Mounts on a new machine."""
        folder = Path(tempfile.mkdtemp(dir=self.bench.work))
        flags = ["-o", options] if options else []
        with self.machine(direct) as env:
            words = "mount", "-f", *flags, self.url(name)
            with serving(folder, self.bench.program, *words, folder, env=env) as mounted:
                yield mounted

    @contextmanager
    def open(self, name: str, mode: Any) -> Iterator[Any]:
        """Opens with the Python package, as a new machine."""
        with (
            self.machine() as env,
            patch.dict(os.environ, env, clear=True),
            open_archive(self.url(name), mode) as archive,
        ):
            yield archive

    def settle(self) -> None:
        """Lets the last turn's requests and writes end, and starts counting anew."""
        self.proxy.take()
        run("sync", "--file-system", self.bench.work)

    def requests(self, label: str) -> list[Record]:
        """Those since settle()."""
        records = self.proxy.take()
        if os.environ.get("BUCKET_TRACE"):
            say(f"-- {label}")
            for each in records:
                start, end = (1e3 * (t - records[0].started) for t in (each.started, each.ended))
                what = f"{each.method} {each.path} {each.headers.get('range', '')}"
                sizes = f"{each.uploaded} up, {each.downloaded} down"
                say(f"{start:6.0f} to {end:6.0f} ms  {what}: {each.status}, {sizes}")
        return records

    def fetched(self, label: str) -> int:
        return sum(record.downloaded for record in self.requests(label))


class Plain:
    """The ways to move a plain object. Optional checksums are off, and no copy is synced."""

    def __init__(self, site: Site) -> None:
        folder = peers.install_python(site.bench, S3FS)["PYTHONPATH"].split(":")[0]
        with patch.object(sys, "path", [folder, *sys.path]):
            import s3fs

        self.env = site.store.env(site.bench.work / "peer", site.proxy.endpoint)
        self.copy = site.bench.work / "peer/copy.pt"
        settings = {
            "max_pool_connections": PARTS_AT_ONCE,
            "request_checksum_calculation": "when_required",
            "response_checksum_validation": "when_required",
            "s3": {"payload_signing_enabled": False},
        }
        with patch.dict(os.environ, self.env, clear=True):
            self.fs = s3fs.S3FileSystem(
                endpoint_url=site.proxy.endpoint,
                max_concurrency=PARTS_AT_ONCE,
                config_kwargs=settings,
                skip_instance_cache=True,
            )
            self.fs.ls(BUCKET)  # This makes the client, which reads the environment.
        self.savers = {"s3fs": self.s3fs_save, "rclone": self.rclone_save}
        self.loaders = {"s3fs": self.s3fs_load, "rclone": self.rclone_load}

    def s3fs_save(self, state: Any, key: Path) -> None:
        """A file of fs.open() would send its parts one at a time."""
        torch.save(state, self.copy)
        self.fs.put_file(str(self.copy), f"{BUCKET}/{key}", chunksize=PART_SIZE)

    def s3fs_load(self, key: Path) -> Any:
        self.fs.get_file(f"{BUCKET}/{key}", str(self.copy), chunksize=PART_SIZE)
        return torch.load(self.copy)

    def rclone(self, source: str | Path, target: str | Path) -> None:
        flags = f"""
            --config= --s3-provider=Minio --s3-env-auth --s3-endpoint={self.env["AWS_ENDPOINT_URL"]}
            --no-check-dest --s3-no-check-bucket --s3-no-head --inplace
            --ignore-checksum --s3-disable-checksum --s3-use-unsigned-payload=true
            --s3-upload-cutoff={PART_SIZE}B --s3-chunk-size={PART_SIZE}B
            --s3-upload-concurrency={PARTS_AT_ONCE} --multi-thread-streams={PARTS_AT_ONCE}
            --multi-thread-cutoff={PART_SIZE}B --multi-thread-chunk-size={PART_SIZE}B
        """
        program = find_program("rclone", "rclone", "need_rclone_server")
        run(program, "copyto", *flags.split(), source, target, env=self.env)

    def rclone_save(self, state: Any, key: Path) -> None:
        torch.save(state, self.copy)
        self.rclone(self.copy, f":s3:{BUCKET}/{key}")

    def rclone_load(self, key: Path) -> Any:
        self.rclone(f":s3:{BUCKET}/{key}", self.copy)
        return torch.load(self.copy)

    def row(self, measure: str, ours: str, times: Times, target: float | None) -> Row:
        theirs = {name: median(times[name]) for name in self.savers}
        row = time_ratio(measure, median(times[ours]), min(theirs.values()), at_most(target))
        del row.beside["against"]
        row.beside.update({name: duration(seconds) for name, seconds in theirs.items()})
        return row


def fine_tune(bench: Bench) -> dict[str, Any]:
    states = inputs.in_memory(inputs.tuned_gpt2(bench))
    return {f"step{number:04}.pt": state for number, state in enumerate(states)}


def durable_saves(site: Site) -> Iterator[Row]:
    """Both archives stay open for the whole series, as they would in training."""
    plain = Plain(site)
    times: Times = defaultdict(list)
    with site.mount("saved") as mount, site.open("package", "a") as archive, mount.stopped():
        for turn, (name, state) in enumerate(fine_tune(site.bench).items()):
            for who in in_turn([MOUNT, PACKAGE, *plain.savers], turn):
                site.settle()
                if who == MOUNT:
                    with mount.resumed():
                        site.settle()
                        seconds, _ = timed(save_plain, state, mount.path / name)
                        site.requests(f"{who}: save {name}")
                elif who == PACKAGE:
                    seconds, _ = timed(save_synced, archive, state, name)
                    site.requests(f"{who}: save {name}")
                else:
                    seconds, _ = timed(plain.savers[who], state, Path(who, name))
                    plain.copy.unlink()
                    site.store.delete(BUCKET, f"{who}/{name}")
                times[who].append(seconds)
    yield plain.row("torch.save + fsync", MOUNT, times, 0.7)
    yield plain.row("run.save + sync", PACKAGE, times, 0.7)


def cold_loads(site: Site) -> Iterator[Row]:
    """Each load is a new machine's. Bytes count from before the mount, and time only if so said."""
    plain, files, shares = Plain(site), fine_tune(site.bench), []
    times: Times = defaultdict(list)
    with site.mount("loaded", direct=True) as mount:
        for name, state in files.items():
            save_plain(state, mount.path / name)
            plain.rclone_save(state, Path(name))
            plain.copy.unlink()
    for turn, (name, state) in enumerate(files.items()):
        for who in in_turn([MOUNT, PACKAGE, *plain.loaders], turn):
            site.settle()
            if who == MOUNT:
                with ExitStack() as stack:
                    mounting, mount = timed(stack.enter_context, site.mount("loaded", "ro"))
                    seconds = checked_load(torch.load, mount.path / name, state)
                    size = (mount.path / name).stat().st_size
                times[MOUNTING].append(mounting + seconds)
                shares.append(site.fetched(f"{who}: load {name}") / size)
            elif who == PACKAGE:
                with site.open("loaded", "r") as archive:
                    seconds = checked_load(archive.load, Path(name), state)
                site.requests(f"{who}: load {name}")
            else:
                seconds = checked_load(plain.loaders[who], Path(name), state)
                plain.copy.unlink()
            times[who].append(seconds)
    yield plain.row("torch.load, cold", MOUNT, times, 1.25)
    yield plain.row("the same with mounting", MOUNTING, times, None)
    yield plain.row("run.load, cold", PACKAGE, times, None)
    yield Row("Cold load: fetched / the save, median", median(shares), "x")
    yield Row("Cold load: fetched / the save, most", max(shares), "x")


def small_save(path: Path) -> None:
    save_plain({f"layer{n}": inputs.weights(SMALL_SIZE // 16) for n in range(4)}, path)


def mount_requests(site: Site) -> Iterator[Row]:
    """Each save was synced. Requests count until a new machine has listed the saves."""
    for ending in ("unmounted", "killed"):
        with suppress(InterruptedError), site.mount(ending, direct=True) as mount:
            for number in range(SMALL_SAVES):
                small_save(mount.path / f"step{number}.pt")
            if ending == "killed":
                raise InterruptedError  # serving() answers any exception with SIGKILL.
        for way, options in (("read-only", "ro"), ("writable", "")):
            label = f"Requests to mount 1,000 saves: {ending}, {way}"
            site.settle()
            with site.mount(ending, options) as mount:
                listed = len(list(mount.path.glob("step*.pt")))
                count = len(site.requests(label))
            require(listed == SMALL_SAVES, f"the {ending} archive lists {listed} saves")
            yield Row(label, count, "", at_most(10))


def one_tensor(site: Site) -> Iterator[Row]:
    """The most of several tensors, each fetched by a new machine, with opening counted."""
    state = {f"layer{n}": inputs.weights(TENSOR_SIZE // 4) for n in range(TENSORS)}
    with site.mount("large", direct=True) as mount:
        torch.save(state, mount.path / "large.pt")

    def with_cat(view: str) -> Any:
        command, copy = (
            (site.bench.program, "cat", site.url("large"), view),
            site.bench.work / "cat",
        )
        with site.machine() as env:
            run("sh", "-c", '"$@" >"$0"', copy, *command, env=env)
        return torch.load(copy)

    def with_mount(view: str) -> Any:
        with site.mount("large", "ro") as mount:
            tensor = torch.load(mount.path / view)
            time.sleep(0.5)  # Prefetching counts too.
        return tensor

    for way, load in (("epochfs cat", with_cat), ("a mount", with_mount)):
        label, fetched = f"4 MiB tensor of 2 GiB: fetched by {way}", []
        for turn in range(REPEATS):
            name = f"layer{(2 * turn + 1) * TENSORS // (2 * REPEATS)}"
            site.settle()
            tensor = load(f".tensors/large.pt/{name}.pt")
            require(torch.equal(tensor, state[name]), f"the view of {name} differs")
            fetched.append(site.fetched(f"{way}: {name}") / MIB)
        yield Row(label, max(fetched), " MiB", at_most(16))


def follower(site: Site) -> Iterator[Row]:
    """It loads each save as it appears. The first, which it must fetch whole, is left out."""
    count = TENSOR_SIZE // 2
    state = {f"layer{n}": inputs.weights(count).bfloat16() for n in range(FOLLOWED_TENSORS)}
    shares = []
    with site.mount("followed", direct=True) as writer:
        small_save(writer.path / "start.pt")  # So that the bucket has an archive to follow.
        with site.mount("followed", "ro") as reader:
            for number in range(FOLLOWED_SAVES):
                name, deadline = f"step{number:04}.pt", time.monotonic() + PATIENCE
                save_plain(state, writer.path / name)
                size, path = (writer.path / name).stat().st_size, reader.path / name
                while not path.exists() or path.stat().st_size < size:
                    require(time.monotonic() < deadline, f"the follower does not see {name}")
                    time.sleep(0.01)
                checked_load(torch.load, path, state)
                evict(path)
                state = inputs.moved(state)
                shares.append(100 * site.fetched(f"follow {name}") / size)
    label = "Following as 1% of weights move: fetched"
    yield Row(f"{label}, median", median(shares[1:]), "%", at_most(3))
    yield Row(f"{label}, mean", mean(shares[1:]), "%", at_most(3))
    yield Row(f"{label}, most", max(shares[1:]), "%", at_most(3))


def start_up(site: Site) -> Iterator[Row]:
    build = "build bench-without-curl --disable-shared --without-curl"
    bare = Path(run("bash", "-c", f'. "$0" && {build} && echo "$EPOCHFS"', peers.SETUP).strip())
    archive = site.bench.work / "local.epochs"
    with site.bench.mount(archive) as mount:
        small_save(mount.path / "step0.pt")
    times: list[list[float]] = [[], []]
    for turn in range(STARTS):
        for program, seconds in in_turn(list(zip((site.bench.program, bare), times)), turn):
            seconds.append(timed(run, program, "ls", archive)[0])
    ours, theirs = map(median, times)
    row = time_ratio("Local epochfs ls / a build without libcurl", ours, theirs, at_most(1.05))
    del row.beside["against"]  # The table has no room for another column.
    yield row


PARTS: dict[str, Callable[[Site], Iterator[Row]]] = {
    "save": durable_saves,
    "load": cold_loads,
    "mount": mount_requests,
    "tensor": one_tensor,
    "follow": follower,
    "start": start_up,
}


def in_a_bucket(bench: Bench) -> Iterator[Row]:
    """saves, loads and requests with MinIO 30 ms away, against s3fs and rclone"""
    names = os.environ.get("BUCKET_PARTS", "").replace(",", " ").split() or list(PARTS)
    require(set(names) <= set(PARTS), f"BUCKET_PARTS takes only {', '.join(PARTS)}")
    run("bash", "-c", '. "$0" && need_minio && need_rclone_server', peers.SETUP)
    folder = bench.work / "store"
    for name in names:
        with minio(folder) as store, ProxyProcess(store.endpoint, DELAY) as proxy:
            store.make_bucket(BUCKET)
            yield from PARTS[name](Site(bench, store, proxy))
        shutil.rmtree(folder)
