"""Every command, on an archive in a bucket."""

import json
import os
import signal
import struct
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

from commands import assert_one_message, weights
from damage import BARE, noise
from harness import EPOCHFS, PATIENCE, ROOT, epochfs, is_mounted, wait_until
from listings import read_mounted
from machines import save
from places import Host, methods, segments
from proxy import FileServer
from samples import torch_bytes
from space import MIB, training

SIZE = 400_000
STRAY = "0000000000001040-00000000000000a1"


@pytest.fixture
def host(store, tmp_path):
    return Host(store, tmp_path / "home", EPOCHFS_GRACE="0s")


@pytest.fixture
def other(store, proxy, tmp_path):
    """Another machine, behind the proxy, and with the usual grace."""
    return Host(store, tmp_path / "other", proxy.endpoint)


@pytest.fixture
def url(bucket):
    return f"s3://{bucket}/run"


def overwritten(host, url, *options):
    """Leaves one file with three old versions, and returns the files."""
    for seed in range(4):
        host.add(url, "a", noise(seed, SIZE), *options)
    return {"a": noise(3, SIZE)}


def test_commands_say_what_they_say_of_a_file(host, other, url, tmp_path):
    saves = dict(zip(["step1.safetensors", "step2.safetensors"], training(0, SIZE)))
    for name, data in saves.items():
        (tmp_path / name).write_bytes(data)
    host("add", url, *(tmp_path / name for name in saves))
    host.add(url, "notes", b"notes")
    host("rm", url, "notes")
    local = tmp_path / "run.epochs"
    host("sync", url, local)
    for command, *rest in [
        ["ls", "-lR"],
        ["cat", ".history/notes/0"],
        ["saves", "--check", "--json"],
        ["info", "--json"],
        ["log"],
        ["diff", *saves],
        ["verify", "--json"],
        ["prune", "--dry-run", "--keep", 0],
    ]:
        here, there = (other(command, archive, *rest, status=None) for archive in (local, url))
        assert here.stdout and not there.stderr, command
        if command == "info":
            here, there = json.loads(here.stdout), json.loads(there.stdout)
            assert [here[key] for key in ("original", "data")] == [
                there[key] for key in ("original", "data")
            ]
        else:
            assert (here.returncode, here.stdout) == (there.returncode, there.stdout)
    other("get", url, "step2.safetensors", tmp_path / "got")
    assert (tmp_path / "got").read_bytes() == saves["step2.safetensors"]
    other.assert_holds(url, saves)


def test_a_16_bit_copy_is_read_and_counted_without_its_master(host, other, url, tmp_path):
    master = torch.randn(SIZE, generator=torch.Generator().manual_seed(0))
    copy = torch_bytes(master.bfloat16())
    host.add(url, "master", torch_bytes(master))
    host.add(url, "copy", copy)
    host("rm", url, "master")
    host("rm", "-r", url, ".history/master")
    other.assert_holds(url, {"copy": copy})
    host("sync", url, tmp_path / "run.epochs")
    here, there = (other.json("info", archive) for archive in (tmp_path / "run.epochs", url))
    assert here["bases"] == there["bases"] > len(copy) > 100 * there["data"]


def test_only_add_and_mount_make_an_archive(host, store, bucket, url):
    for command in "ls", "cat", "rm", "verify", "repair", "prune", "compact":
        paths = ["a"] if command in ("cat", "rm") else []
        assert_one_message(host(command, url, *paths, status=1), url)
    assert store.list(bucket) == {}


@pytest.mark.parametrize("key", ["a b/lr=1e-3+x", "100%/%41?q#f", "größe/模型 &<'*(1)"])
def test_a_key_is_taken_as_it_stands(host, other, store, bucket, key):
    url = f"s3://{bucket}/{key}"
    host.add(url, "a", noise(0, SIZE))
    store.put(bucket, f"{key}.segments/{STRAY}", b"stray")
    with host.mount(url) as mount:
        (mount.path / "b").write_bytes(b"b")
        host("prune", mount.path)
    assert not any(name.endswith(STRAY) for name in store.list(bucket))
    host("compact", url)
    other.assert_holds(url, {"a": noise(0, SIZE), "b": b"b"})
    assert {name.partition(".segments/")[0] for name in store.list(bucket)} == {key}


def test_a_mount_shows_the_past_and_merges(host, other, bucket, url, tmp_path):
    host.add(url, "a", b"first")
    first = host.json("verify", url)["commit"]
    host.add(url, "a", b"second")
    with other.mount(url, f"at={first}") as mount:
        assert (mount.path / "a").read_bytes() == b"first"
    archives = [url, f"s3://{bucket}/b", tmp_path / "c.epochs", tmp_path / "d.epochs"]
    for archive, name in zip(archives[1:], "bcd"):
        host.add(archive, name, weights(name))
    with FileServer(tmp_path) as server:
        archives[-1] = f"{server.endpoint}/d.epochs"
        with other.mount(archives, "ro") as mount:
            assert (mount.path / "a").read_bytes() == b"second"
            assert all((mount.path / name).read_bytes() == weights(name) for name in "bcd")


def test_a_mount_point_stands_for_its_url(host, url):
    with host.mount(url) as mount:
        for name in mount.path, url:
            for seed in range(2):
                save(mount.path / "a", noise(seed, SIZE), sync=True)
            save(mount.path / "b", b"b", sync=True)
            host("rm", name, "b")
            assert not (mount.path / "b").exists()
            assert host.json("prune", "--keep", 0, name)["freed"] >= SIZE
            host.assert_holds(name, {"a": noise(1, SIZE)})
            for command in "compact", "repair":
                assert_one_message(host(command, name, status=1), mount.path)
        save(mount.path / "c", b"c", sync=True)
    host.assert_holds(url, {"a": noise(1, SIZE), "c": b"c"})


TRAIN = """
import hashlib, os, pathlib, sys, time
folder = pathlib.Path("ckpt")
last = max((int(path.stem) for path in folder.glob("*.bin")), default=0)
state = (folder / f"{last}.bin").read_bytes() if last else b""
for step in range(last + 1, 7):
    state = hashlib.shake_128(state).digest(200_000)
    with open(folder / "new", "wb") as file:
        file.write(state[:100_000])
        file.flush()
        if str(step) == os.environ.get("STALL_AT"):
            print("stalled", flush=True)
            sys.stdin.read()
        file.write(state[100_000:])
    os.rename(folder / "new", folder / f"{step}.bin")
    os.fsync(os.open(folder, os.O_RDONLY))
print(last, hashlib.sha256(state).hexdigest())
"""


def test_a_killed_run_resumes_on_another_machine(host, other, url, tmp_path):
    def line(archive):
        return ["run", archive, "ckpt", "--", sys.executable, "-S", "-c", TRAIN]

    def descendants(pid):
        for task in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{task}/children") as file:
                for child in file.read().split():
                    yield int(child)
                    yield from descendants(child)

    _, expected = host(*line(tmp_path / "run.epochs"), cwd=tmp_path).stdout.split()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = host.env | {"STALL_AT": "4"}
    with subprocess.Popen([EPOCHFS, *line(url)], cwd=host.home, env=env, **pipes) as process:
        try:
            assert process.stdout.readline() == b"stalled\n"
        finally:
            for pid in [process.pid, *descendants(process.pid)]:
                os.kill(pid, signal.SIGKILL)
    if is_mounted(host.home / "ckpt"):
        epochfs("unmount", host.home / "ckpt", env=host.env, status=None)
    assert other(*line(url), cwd=other.home).stdout.split() == [b"3", expected]
    assert other.json("verify", url)["sound"]


def test_compact_in_place_keeps_the_old_segments_for_the_grace(host, other, store, bucket, url):
    files = overwritten(host, url)
    host("rm", url, *(f".history/a/{number}" for number in range(3)))
    old = segments(store, bucket)
    assert b"EPOCHFS_GRACE" in other("compact", url).stdout
    assert old.keys() < segments(store, bucket).keys()
    host.assert_holds(url, files)
    assert [name for name in store.list(bucket) if "/" not in name] == ["run"]


def test_compact_goes_from_any_place_to_any(host, store, bucket, url, tmp_path):
    local, back, new = tmp_path / "run.epochs", tmp_path / "back.epochs", f"s3://{bucket}/new"
    host.add(local, "a", noise(0, SIZE))
    with FileServer(tmp_path) as server:
        web = f"{server.endpoint}/back.epochs"
        for step in (local, url), (url, new), (new, back), (web, tmp_path / "last"), (new,):
            host("compact", *step)
            host.assert_holds(step[-1], {"a": noise(0, SIZE)})
        assert_one_message(host("compact", web, status=1), web)
    before = store.list(bucket)
    assert sum(before.values()) < 4 * SIZE
    assert_one_message(host("compact", local, url, status=1), url, "never overwritten")
    assert store.list(bucket) == before


@contextmanager
def held_compact(host, proxy, url, is_wanted):
    """Runs a compact up to a request. The context gives what lets it end, and gives its status."""
    held = []

    def hook(request):
        if not held and is_wanted(request):
            held.append(request)
            request.hold()

    def finish():
        held[0].release()
        return process.wait(PATIENCE)

    proxy.hook = hook
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([EPOCHFS, "compact", url], env=host.env, **quiet) as process:
        try:
            wait_until(lambda: held, "the request")
            yield finish
        finally:
            process.kill()


def test_a_compact_that_was_overtaken_deletes_nothing_of_the_other(
    host, other, store, proxy, url, tmp_path
):
    host.add(url, "a", noise(0, SIZE))
    heads = []

    def stores_segment(request):
        return request.method == "PUT" and int(request.headers["content-length"]) > SIZE

    def installs(request):
        heads.append(request.method == "PUT" and request.path.endswith("/run"))
        return sum(heads) == 2

    second = Host(store, tmp_path / "second", proxy.endpoint)
    with (
        held_compact(other, proxy, url, stores_segment) as finish_first,
        held_compact(second, proxy, url, installs) as finish_second,
    ):
        assert finish_first() == 1
        assert finish_second() == 0
    host.assert_holds(url, {"a": noise(0, SIZE)})


def test_prune_rewrites_segments_that_are_mostly_dead(host, other, store, bucket, url):
    files = {"big": noise("big", 2 * SIZE)}
    host.add(url, "big", files["big"], *BARE)
    untouched = segments(store, bucket)
    with host.mount(url, "parity=0") as mount:
        for number in range(4):
            files |= {"a": noise(number, SIZE), f"log{number}": noise(-number - 1, 5000)}
            (mount.path / "a").write_bytes(files["a"])
            save(mount.path / f"log{number}", files[f"log{number}"], sync=True)
    host("prune", "--keep", 0, *BARE, url)
    assert untouched.keys() < segments(store, bucket).keys()
    assert sum(store.list(bucket).values()) < 3 * SIZE + 100_000
    other.assert_holds(url, files)


def test_old_segments_go_once_the_grace_is_over(host, other, store, bucket, url):
    files = overwritten(host, url)
    old = segments(store, bucket)
    other.env["EPOCHFS_GRACE"] = "3s"
    assert b"EPOCHFS_GRACE" in other("prune", "--keep", 0, url).stdout
    assert old.keys() <= segments(store, bucket).keys()
    with host.mount(url):
        wait_until(lambda: sum(segments(store, bucket).values()) < 2 * SIZE, "the grace to end")
    host.assert_holds(url, files)


def test_prune_sweeps_what_a_killed_writer_left_and_nothing_else(
    host, other, store, proxy, bucket, url
):
    for key in "run", "run2", "run.segments/inner":
        host.add(f"s3://{bucket}/{key}", "a", noise(0, SIZE))
    for key in "run.segments/notes", f"run.segments/x{STRAY}", f"run.segments/{STRAY}.bak":
        store.put(bucket, key, b"a neighbour's")
    before = store.list(bucket).keys()
    with other.mount(url) as mount:
        proxy.hook = lambda request: request.path.endswith("/run") and request.reset()
        (mount.path / "lost").write_bytes(noise(1, SIZE))
        wait_until(lambda: store.list(bucket).keys() > before, "a segment")
        mount.kill()
    host("prune", url)
    assert store.list(bucket).keys() == before
    host.assert_holds(url, {"a": noise(0, SIZE)})


def test_prune_lists_more_than_one_page(host, other, store, proxy, bucket, url):
    def three_at_a_time(request):
        if "list-type" in request.path:
            request.path = request.path.replace("&prefix=", "&max-keys=3&prefix=")
            store.sign(request.method, request.path, request.headers)

    host.add(url, "a", noise(0, SIZE))
    before = store.list(bucket).keys()
    for number in range(10):
        store.put(bucket, f"run.segments/{number:016x}-{number:016x}", b"stray")
    proxy.hook = three_at_a_time
    other("prune", url)
    assert sum("list-type" in request.path for request in proxy.take()) >= 4
    assert store.list(bucket).keys() == before
    host.assert_holds(url, {"a": noise(0, SIZE)})


def test_history_keeps_a_bucket_bounded(host, other, store, bucket, url):
    with host.mount(url, "history=1") as mount:
        for seed in range(16):
            save(mount.path / "a", noise(seed, SIZE), sync=True)
            if seed % 8 == 7:
                wait_until(lambda: sum(store.list(bucket).values()) < 5 * SIZE, "a prune")
    other.assert_holds(url, {"a": noise(15, SIZE)})


@pytest.mark.parametrize("command", ["prune", "compact"])
def test_a_follower_in_the_middle_of_a_file_reads_on(host, other, proxy, store, url, command):
    kept = noise("kept", 3 * MIB)
    with host.mount(url, "parity=0") as mount:  # Mostly, the two share a segment.
        (mount.path / "new").write_bytes(noise("dead", 4 * MIB))
        (mount.path / "kept").write_bytes(kept)
        (mount.path / "new").unlink()
    host("sync", url, f"{url}2")
    url += "2"
    with other.mount(url, "ro") as mount, (mount.path / "kept").open("rb", buffering=0) as file:
        with ThreadPoolExecutor(1) as pool:
            proxy.hook = lambda request: ".segments/" in request.path and request.hold()
            read = pool.submit(file.readall)
            try:
                wait_until(proxy.held, "the read")
                if command == "prune":
                    host("prune", "--keep", 0, url)
                else:
                    Host(store, host.home)("compact", url)
            finally:
                proxy.hook = None
                wait_until(lambda: proxy.release() or read.done(), "the read to end")
            same = read.result() == kept
        assert same
        assert (404 in {request.status for request in proxy.take()}) == (command == "prune")
        host.add(url, "later", b"later")
        wait_until((mount.path / "later").exists, "the follower")
        assert "damage" not in mount.take_log()


def test_a_reader_that_may_not_list_reads_on_after_a_prune(host, other, proxy, store, bucket, url):
    def as_s3_does(request):
        if ".segments/" in request.path:
            request.hold()
            if request.path.removeprefix(f"/{bucket}/") not in segments(store, bucket):
                request.answer(403, "AccessDenied")

    kept = noise("kept", 3 * MIB)
    with host.mount(f"{url}0", "parity=0") as mount:
        (mount.path / "dead").write_bytes(noise("dead", 4 * MIB))
        (mount.path / "kept").write_bytes(kept)
        (mount.path / "dead").unlink()
    host("sync", f"{url}0", url)
    proxy.hook = as_s3_does
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(other.cat, url, "kept")
        try:
            wait_until(proxy.held, "the read")
            host("prune", "--keep", 0, url)
        finally:
            wait_until(lambda: proxy.release() or read.done(), "the read to end")
        same = read.result() == kept
    assert same
    assert 403 in {request.status for request in proxy.take()}


def spoil_segment(store, bucket, name, how):
    data = bytearray(store.get(bucket, name))
    data[len(data) // 2] ^= 1
    if how == "missing":
        store.delete(bucket, name)
    else:
        store.put(bucket, name, bytes(data[: len(data) // 2] if how == "short" else data))


@pytest.mark.parametrize("how", ["flipped", "short", "missing"])
def test_verify_reads_the_store_and_repair_tells_what_it_cannot_mend(host, store, bucket, url, how):
    for name in "ab":
        host.add(url, name, noise(name, SIZE), *BARE)
    host.assert_holds(url, {name: noise(name, SIZE) for name in "ab"})
    spoil_segment(store, bucket, next(iter(segments(store, bucket))), how)
    damage = host.json("verify", url, status=1)["damage"]
    assert {each["path"] for each in damage if each.get("path")} == {"a"}
    assert b"--salvage" in host("repair", url, status=1).stderr
    host("compact", "--salvage", url, f"{url}2", status=1)
    assert host.cat(f"{url}2", "b") == noise("b", SIZE)


@pytest.mark.parametrize("how", ["flipped", "short", "missing"])
@pytest.mark.parametrize("number", [0, 1])
def test_repair_mends_a_segment(host, other, store, bucket, url, how, number, tmp_path):
    files = {name: noise(name, size) for name, size in zip("abc", [70_000, 70_000, 4 * MIB])}
    with host.mount(url, "parity=25") as mount:
        for name, data in files.items():
            save(mount.path / name, data, sync=True)
    host("sync", url, tmp_path / "before")
    spoil_segment(store, bucket, list(segments(store, bucket))[number], how)
    assert all(each["repairable"] for each in host.json("verify", url, status=1)["damage"])
    host("repair", url)
    other.assert_holds(url, files)
    assert not other("sync", url, tmp_path / "after").stderr
    assert (tmp_path / "after").read_bytes().startswith((tmp_path / "before").read_bytes())


@pytest.mark.parametrize("how", ["flipped", "short", "newer"])
def test_a_bad_head_is_refused_and_left_alone(other, host, store, proxy, bucket, url, how):
    host.add(url, "a", noise(0, SIZE))
    host("sync", url, host.home / "local")
    head = store.get(bucket, "run")
    if how == "newer":
        at = head.index(struct.pack("<I", 1) + b"\x28\xb5\x2f\xfd")
        store.put(bucket, "run", head[:at] + b"\2" + head[at + 1 :])
    else:
        spoil_segment(store, bucket, "run", how)
    for words in [
        ["ls", url],
        ["add", "--to", "b", url, "-"],
        ["prune", url],
        ["compact", url],
        ["repair", url],
        ["sync", "--replace", host.home / "local", url],
    ]:
        cause = "newer epochfs" if how == "newer" else "head is damaged"
        assert_one_message(other(*words, status=1), url, cause)
    assert methods(proxy.take()) == {"GET"}


def test_the_golden_bucket_is_read_and_written(host, other, store, bucket, url, tmp_path):
    """tests/spec/make_golden_bucket.py made it. It is never made again."""
    golden = ROOT / "tests/spec/golden"
    expected = json.loads((golden / "bucket.json").read_text())["paths"]
    with tarfile.open(golden / "bucket.tar.xz") as packed:
        for member in packed:
            data = packed.extractfile(member).read()
            store.put(bucket, member.name, data)
            (tmp_path / member.name).parent.mkdir(exist_ok=True)
            (tmp_path / member.name).write_bytes(data)
    with FileServer(tmp_path) as server:
        with other.mount(f"{server.endpoint}/run", "ro") as mount:
            whole = [each for each in server.requests if "range" not in each.headers]
            assert [each.status for each in whole[:1]] == [200]  # Its pack.
            assert read_mounted(mount.path) == expected
        assert other.json("verify", f"{server.endpoint}/run")["sound"]
    host.add(url, "more", noise(0, SIZE))
    host("prune", url)
    with other.mount(url, "ro") as mount:
        assert read_mounted(mount.path).items() > expected.items()
    assert other.json("verify", url)["sound"]
