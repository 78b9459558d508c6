"""Reading by URL: what is fetched, what is kept, and servers that misbehave."""

import json
import os
import random
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch as torch_files
import torch
from safetensors import safe_open

from commands import assert_one_message
from damage import BARE, noise, safetensors
from harness import epochfs, wait_until
from machines import sync
from places import Host, downloaded, methods, uploaded
from proxy import FileServer, Proxy, ProxyProcess
from space import MIB, training

FILES = {name: noise(name, size) for name, size in [("a", MIB), ("b", 8 * MIB), ("c", MIB)]}


@pytest.fixture
def host(store, proxy, tmp_path):
    return Host(store, tmp_path / "home", proxy.endpoint)


@pytest.fixture
def writer(store, tmp_path):
    return Host(store, tmp_path / "writer")


@pytest.fixture
def url(bucket):
    return f"s3://{bucket}/run"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """An archive of FILES, in a folder of its own."""
    archive = tmp_path_factory.mktemp("plain") / "run"
    for name, data in FILES.items():
        epochfs("add", "--to", name, archive, "-", input=data)
    return archive


@pytest.fixture
def server(plain):
    with FileServer(plain.parent) as started:
        yield started


def assert_reads(host, archive, name):
    same = host.cat(archive, name) == FILES[name]
    assert same


@pytest.mark.parametrize("scheme", ["s3", "http", "https"])
def test_an_uploaded_file_is_read_lazily_and_never_changed(
    host, store, proxy, bucket, plain, url, scheme
):
    with ExitStack() as stack:
        server = proxy
        if scheme == "s3":
            store.put(bucket, "run", plain.read_bytes())
        else:
            server = stack.enter_context(FileServer(plain.parent, tls=scheme == "https"))
            url = f"{server.endpoint}/run"
        if scheme == "https":
            assert_one_message(host("ls", url, status=1), url, "certificate")
            assert not server.requests
            host.env["SSL_CERT_FILE"] = server.certificate
        assert_reads(host, url, "c")
        assert MIB < downloaded(server.requests) < 3 * MIB
        host.assert_holds(url, FILES)
        assert_one_message(host("rm", url, "a", status=1), url, "-o ro")
        assert methods(server.requests) == {"GET"}


def test_a_bucket_is_read_and_followed_through_a_web_server(host, writer, store, bucket, url):
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    policy = {"Statement": [statement | {"Resource": f"arn:aws:s3:::{bucket}/*"}]}
    body = json.dumps({"Version": "2012-10-17", **policy}).encode()
    store.request("PUT", f"/{bucket}", body, query={"policy": ""})
    writer.add(url, "a", FILES["a"])
    web = f"{store.endpoint}/{bucket}/run"
    with host.mount(web, "ro") as mount:
        writer.add(url, "c", FILES["c"])
        wait_until((mount.path / "c").exists, "the follower")
        assert all((mount.path / name).read_bytes() == FILES[name] for name in "ac")
    host.assert_holds(web, {name: FILES[name] for name in "ac"})


def test_a_server_that_ignores_ranges_is_named(host, server, tmp_path):
    server.ignore_ranges = True
    url = f"{server.endpoint}/run"
    for words in ["cat", url, "c"], ["verify", url], ["sync", url, tmp_path / "copy"]:
        assert_one_message(host(*words, status=1), url, "ignores requests for a range")
    assert len(server.requests) == 3


@pytest.mark.parametrize("command", ["cat", "verify", "sync"])
def test_a_file_that_changes_under_a_reader_is_never_taken_for_damaged(
    host, plain, command, tmp_path
):
    archive = Path(shutil.copy(plain, tmp_path / "run"))
    changed = []

    def hook(request):
        first, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
        if first <= 4 * MIB <= last and not changed:
            changed.append(os.utime(archive, (1, 1)))

    with FileServer(tmp_path) as server, Proxy(server.endpoint, hook=hook) as front:
        rest = {"cat": ["b"], "sync": [tmp_path / "copy"]}.get(command, [])
        done = host(command, f"{front.endpoint}/run", *rest, status=int(command != "sync"))
    if command == "sync":  # It starts over.
        host.assert_holds(tmp_path / "copy", FILES)
    else:
        assert FILES["b"].startswith(done.stdout)
        done.stdout = b""
        assert_one_message(done, "was replaced")
    assert changed


@pytest.mark.parametrize("hidden", [[], ["ETag"], ["ETag", "Last-Modified"]], ids=len)
def test_the_cache_never_serves_the_file_that_a_url_had_before(host, hidden, tmp_path):
    archive = tmp_path / "run"
    with FileServer(tmp_path) as server:
        server.headers = dict.fromkeys(hidden)
        for seed in range(2):
            archive.unlink(missing_ok=True)
            host.add(archive, "a", noise(seed, MIB), *BARE)
            os.truncate(archive, MIB + 20_000)
            os.utime(archive, (seed, seed))
            host.assert_holds(f"{server.endpoint}/run", {"a": noise(seed, MIB)})


def test_a_redirect_is_kept_until_it_lapses(host, server, tmp_path):
    with (
        FileServer(tmp_path) as hub,
        Proxy(server.endpoint) as first,
        Proxy(server.endpoint) as second,
    ):
        hub.redirect = first.endpoint
        with host.mount(f"{hub.endpoint}/run", "ro") as mount:
            assert (mount.path / "a").read_bytes() == FILES["a"]
            assert len(hub.requests) == 1 < len(first.requests)
            hub.redirect = second.endpoint
            first.hook = lambda request: request.answer(403)
            same = (mount.path / "b").read_bytes() == FILES["b"]
            assert same
            asked = len(hub.requests)
            assert (mount.path / "c").read_bytes() == FILES["c"]
            assert len(hub.requests) == asked
        second.hook = first.hook
        assert_one_message(host("ls", f"{hub.endpoint}/run", status=1), "refuses access")


def test_a_redirect_to_a_server_that_fails_is_asked_for_again(host, server, tmp_path):
    host.env["EPOCHFS_PATIENCE"] = "5s"
    with FileServer(tmp_path) as hub, Proxy(server.endpoint) as first:
        hub.redirect = first.endpoint
        with host.mount(f"{hub.endpoint}/run", "ro") as mount:
            hub.redirect = server.endpoint
            first.hook = lambda request: request.answer(503)
            same = (mount.path / "b").read_bytes() == FILES["b"]
            assert same


def test_a_hub_alone_gets_the_token_and_its_revision_is_pinned(host, server, plain, tmp_path):
    revision, token = "0123456789abcdef" * 2, "hf_madeup"

    def resolve(request):
        request.answer(302, headers={"Location": place, "X-Repo-Commit": revision})

    def lapse_once(request):
        if request.number == 2:
            request.answer(403)

    with Proxy(server.endpoint, hook=resolve) as hub, Proxy(server.endpoint) as files:
        place, files.hook = f"{files.endpoint}/run", lapse_once
        host.env |= {"HF_ENDPOINT": hub.endpoint, "HF_TOKEN": token}
        assert_reads(host, f"{hub.endpoint}/user/model/resolve/main/run", "c")
        assert_reads(host, place, "a")
    assert {request.headers["authorization"] for request in hub.requests} == {f"Bearer {token}"}
    assert [request.path for request in hub.requests[:2]] == [
        f"/user/model/resolve/{name}/run" for name in ("main", revision)
    ]
    assert not any("authorization" in request.headers for request in files.requests)


def test_a_password_and_a_query_are_sent_and_never_shown(host, plain, tmp_path):
    damaged = bytearray(plain.read_bytes())
    damaged[100_000] ^= 1
    (tmp_path / "run").write_bytes(damaged)
    (tmp_path / "text").write_bytes(b"no archive")
    with FileServer(tmp_path) as server:
        start = server.endpoint.replace("//", "//user:hidden1@")
        url, shown = f"{start}/run?sign=hidden2&key=a:hidden3,", []
        for words in [
            *([name, url] for name in ["ls", "info", "saves", "log", "verify", "repair", "prune"]),
            *([name, "--json", url] for name in ["ls", "info", "saves", "log", "verify"]),
            *(["ls", url.replace("/run", name)] for name in ["/missing", "/text"]),
            ["cat", url, "missing"],
            ["get", url, "a", tmp_path / "got"],
            ["ls", url, url, url],
            ["compact", url],
            ["compact", url, tmp_path / "new"],
            ["sync", url, url],
            ["sync", url, tmp_path / "copy"],
            ["sync", plain, url.replace("/run", "/missing")],
            ["mount", url, tmp_path / "mnt"],
        ]:
            done = host(*words, status=None)
            shown.append((words[0], done.stdout + done.stderr))
            if words[0] == "mount" and not done.returncode:
                host("unmount", tmp_path / "mnt")
        for archives in url, [url, plain]:
            with host.mount(archives, "ro") as mount:
                assert (mount.path / "a").read_bytes() == FILES["a"]
                done = host("info", mount.path, status=None)
                shown += [("info", done.stdout + done.stderr), ("log", mount.take_log().encode())]
                shown.append(("table", Path("/proc/self/mountinfo").read_bytes()))
        assert "sign=hidden2" in server.requests[0].path
        assert "authorization" in server.requests[0].headers
    assert [each for each in shown if b"hidden" in each[1]] == []


def test_a_mount_of_many_saves_takes_few_requests(host, writer, proxy, url):
    def assert_mounts_quickly(count):
        proxy.take()
        with host.mount(url, "ro") as mount:
            assert len(list(mount.path.glob("step*"))) == count
            assert sum(request.status != 304 for request in proxy.take()) <= 10  # Less its polls.
        shutil.rmtree(host.cache)

    with writer.mount(url) as mount:
        for step, data in zip(range(400), training(0, 16_000)):
            (mount.path / f"step{step}.safetensors").write_bytes(data)
            if step % 50 == 49:
                sync(mount.path)
        mount.kill()
        assert_mounts_quickly(400)
        (mount.start().path / "step400").write_bytes(b"more")
    assert_mounts_quickly(401)


def sparse_training(size):
    """Checkpoints in which one weight in a hundred moves."""
    rng = np.random.default_rng(0)
    weights = rng.standard_normal(size // 4, np.float32)
    while True:
        yield safetensors({"w": weights.tobytes()})
        weights[rng.integers(weights.size, size=weights.size // 100)] += np.float32(1e-3)


def test_merged_urls_share_their_connections(host, writer, url):
    names = [f"rank{rank}" for rank in range(16)]
    for name in names:
        writer.add(url + name, name, name.encode())
    with host.mount([url + name for name in names], "ro") as mount:
        assert all((mount.path / name).read_text() == name for name in names)
        descriptors = Path(f"/proc/{mount.pid}/fd").iterdir()
        assert sum(descriptor.is_socket() for descriptor in descriptors) < len(names)


def test_a_follower_fetches_little_more_than_each_delta(host, writer, proxy, url):
    saves, size = sparse_training(8 * MIB), 8 * MIB
    with writer.mount(url) as writing, ExitStack() as stack:
        for step in range(4):
            name, data = f"step{step}.safetensors", next(saves)
            (writing.path / name).write_bytes(data)
            sync(writing.path)
            if not step:
                mount = stack.enter_context(host.mount(url, "ro"))
            wait_until((mount.path / name).exists, "the follower")
            same = (mount.path / name).read_bytes() == data
            assert same
            requests = proxy.take()
            assert not any("list-type" in request.path for request in requests)
            assert methods(requests) == {"GET"}
            assert downloaded(requests) < (size // 16 if step else size * 3 // 2)


def test_a_machine_that_resumes_fetches_one_save_and_adds_a_delta(host, writer, proxy, url):
    saves, size = sparse_training(4 * MIB), 4 * MIB
    with writer.mount(url) as mount:
        for step in range(4):  # No save is a base of the next.
            (mount.path / f"step{step}.safetensors").write_bytes(next(training(step + 1, size)))
        for step in 4, 5:
            (mount.path / f"step{step}.safetensors").write_bytes(last := next(saves))
    with host.mount(url) as mount:
        same = (mount.path / "step5.safetensors").read_bytes() == last
        assert same
        (mount.path / "step6.safetensors").write_bytes(last := next(saves))
    requests = proxy.take()
    assert downloaded(requests) < size * 3 // 2
    assert uploaded(requests) < size // 8
    same = writer.cat(url, "step6.safetensors") == last
    assert same


def test_a_load_takes_large_ranges_and_one_tensor_little_more_than_itself(
    store, writer, url, tmp_path
):
    torch.manual_seed(0)
    state = {f"layer{n:02}": torch.randn(MIB // 2 + 64) for n in range(40)}
    writer.add(url, "a.safetensors", data := torch_files.save(state), *BARE)

    def fetched(read):
        # A page fault may hold the GIL, which a proxy in this process would need.
        with ProxyProcess(store.endpoint) as proxy:
            with Host(store, tmp_path / read.__name__, proxy.endpoint).mount(url, "ro") as mount:
                assert read(mount.path / "a.safetensors")
            return proxy.take()

    def copied(path):
        return path.read_bytes() == data

    def mapped(path):
        return all(torch.equal(it, state[name]) for name, it in torch_files.load_file(path).items())

    def one(path):
        with safe_open(path, "pt") as file:
            return torch.equal(file.get_tensor("layer20"), state["layer20"])

    for read in copied, mapped:
        requests = fetched(read)
        assert downloaded(requests) < len(data)
        assert downloaded(each for each in requests if each.downloaded > 3 * MIB) > len(data) // 3
    assert downloaded(fetched(one)) < 12 * MIB


@pytest.mark.parametrize("fate", ["kept", "flipped", "cut", "swapped", "deleted", "unwritable"])
def test_whatever_becomes_of_the_cache_no_byte_is_wrong(host, writer, proxy, url, fate):
    for name in "ac":
        writer.add(url, name, FILES[name])
    for name in "ac":
        assert_reads(host, url, name)
    proxy.take()
    files = sorted(host.cache.iterdir(), key=lambda path: -path.stat().st_size)[:2]
    contents = [bytearray(path.read_bytes()) for path in files]
    for path, data, others in zip(files, contents, reversed(contents)):
        if fate == "flipped":
            for at in 9, *random.Random(0).sample(range(len(data)), 5):
                data[at] ^= 1
        path.write_bytes({"cut": data[: len(data) // 2], "swapped": others}.get(fate, data))
    if fate in ("deleted", "unwritable"):
        shutil.rmtree(host.cache)
    if fate == "unwritable":  # Permissions would not stop root.
        host.cache.write_bytes(b"")
    for turn in range(2):
        for name in "ac":
            assert_reads(host, url, name)
        fetched = downloaded(each for each in proxy.take() if ".segments/" in each.path)
        assert (fetched > 0) == (fate == "unwritable" or (fate != "kept" and not turn))
        assert fetched < 6 * MIB


def test_the_cache_stays_within_its_size(host, writer, url):
    data = np.random.default_rng(0).bytes(40 * MIB)
    host.env["EPOCHFS_CACHE_SIZE"] = writer.env["EPOCHFS_CACHE_SIZE"] = "32M"
    writer.add(url, "a", data, *BARE, "-o", "compress=no")
    same = host.cat(url, "a") == data
    assert same
    for cache in host.cache, writer.cache:
        assert 8 * MIB < sum(path.stat().st_blocks * 512 for path in cache.iterdir()) <= 33 * MIB


def test_only_a_url_loads_libcurl(host, server, plain):
    host.env["LD_DEBUG"] = "files"
    assert b"libcurl" not in host("ls", plain).stderr
    assert b"libcurl" in host("ls", f"{server.endpoint}/run").stderr
