"""`epochfs sync`, between disks, buckets and web servers."""

import itertools
import lzma
import os
import random
import resource
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import machines
from commands import assert_one_message, fingerprint
from damage import BARE, CHUNK, COMMIT, FIRST_RECORD_AT, FREED, flip, noise, records, spoil
from harness import EPOCHFS, PATIENCE, ROOT, wait_until
from places import Host, downloaded, methods, segments, uploaded
from proxy import FileServer
from space import MIB
from test_features import FORGET_THE_OLD_VERSION, commit, feature

SIZE = 400_000
SEEDS = itertools.count(1)


@pytest.fixture
def host(store, proxy, tmp_path):
    return Host(store, tmp_path / "home", proxy.endpoint, EPOCHFS_GRACE="0s")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "run.epochs"


@pytest.fixture(params=["disk", "bucket"])
def copy(request, tmp_path, bucket):
    return tmp_path / "copy.epochs" if request.param == "disk" else f"s3://{bucket}/run"


@pytest.fixture
def space(store, bucket, copy):
    """Tells how much the copy takes."""
    if isinstance(copy, str):
        return lambda: sum(store.list(bucket).values())
    return lambda: copy.stat().st_blocks * 512


@pytest.fixture
def state(store, bucket, copy):
    """Gives something that any change to the copy changes."""
    if isinstance(copy, str):
        return lambda: (store.list(bucket), store.get(bucket, "run"))
    return lambda: fingerprint(copy)


def fill(host, archive, names, *options, size=SIZE):
    """Adds each name with bytes that the archive never had, and returns the last of each."""
    files = {}
    for name in names:
        files[name] = noise(next(SEEDS), size)
        host.add(archive, name, files[name], *options)
    return files


def test_a_copy_is_exact_through_every_kind_of_place(host, source, bucket, tmp_path):
    places = [source, tmp_path / "a", f"s3://{bucket}/a", f"s3://{bucket}/b", tmp_path / "b"]
    with FileServer(tmp_path) as server:
        steps = [*itertools.pairwise(places), (f"{server.endpoint}/b", tmp_path / "c")]
        size = 0
        for names in "ab", "c":
            fill(host, source, names)
            added, size = source.stat().st_size - size, source.stat().st_size
            last = host.json("verify", source)["commit"]
            for step in steps:
                expected = {"copied": added, "commit": last, "replaced": False}
                assert host.json("sync", *step) == expected
            assert (tmp_path / "c").read_bytes() == source.read_bytes()


def test_only_what_is_lacking_travels(host, store, proxy, source, bucket, tmp_path):
    url, back = f"s3://{bucket}/run", tmp_path / "back.epochs"
    files = fill(host, source, "a", size=4 * MIB)
    host("sync", source, url)
    host("sync", url, back)
    files |= fill(host, source, "b")
    proxy.take()
    assert "copied" in host("sync", source, url).stdout.decode()
    requests = proxy.take()
    assert SIZE < uploaded(requests) < 2 * SIZE
    assert downloaded(requests) < MIB
    Host(store, tmp_path / "other", proxy.endpoint)("sync", url, back)
    assert SIZE < downloaded(proxy.take()) < SIZE + MIB
    host.assert_holds(back, files)


def test_nothing_to_do_disturbs_no_writer(host, store, proxy, source, copy, tmp_path):
    files = fill(host, source, "a")
    host("sync", source, copy)
    with Host(store, tmp_path / "writer").mount(copy) as mount:
        for name in "bc":  # In the second round the copy is ahead.
            proxy.take()
            assert host("sync", source, copy).stdout.endswith(b"it lacks nothing\n")
            assert host.json("sync", copy, copy)["copied"] == 0
            assert methods(proxy.take()) <= {"GET"}
            files[name] = name.encode()
            machines.save(mount.path / name, files[name], sync=True)
    host.assert_holds(copy, files)


def test_a_mounted_copy_is_not_written_to(host, source, copy):
    files = fill(host, source, "a")
    host("sync", source, copy)
    fill(host, source, "b")
    with host.mount(copy) as mount:
        assert_one_message(host("sync", source, copy, status=1), mount.path)
    host.assert_holds(copy, files)


@pytest.mark.parametrize("size", [100_000, SIZE])
@pytest.mark.parametrize("synced", ["", "before", "halfway"])
def test_what_was_pruned_takes_no_space_in_the_copy(host, source, copy, space, synced, size):
    files = {}
    for turn in range(4):
        files |= fill(host, source, ["old"], *BARE, size=size)
        files |= fill(host, source, [f"kept{turn}"], *BARE, size=1000)
        if turn == {"halfway": 1, "before": 3}.get(synced):
            host("sync", source, copy)
    host("prune", "--keep", 0, *BARE, source)
    assert not host.json("sync", source, copy)["replaced"]
    host.assert_holds(copy, files)
    # A segment is rewritten only once half of it is dead.
    assert space() < size * (2 if isinstance(copy, str) else 1) + 100_000
    assert host.json("sync", source, copy)["copied"] == 0


def test_a_copy_made_in_the_middle_of_a_prune_is_sound(host, source, copy):
    files = fill(host, source, "aaba")
    before = source.read_bytes()
    host("prune", "--keep", 0, source)
    after, listed = source.read_bytes(), records(source, FREED)[0]
    end = next(one.end for one in records(source, COMMIT) if one.offset > listed.offset)
    source.write_bytes(before + after[len(before) : end])
    for _ in range(2):
        host("sync", source, copy)
        host.assert_holds(copy, files)
        source.write_bytes(after)


@pytest.mark.parametrize("behind", [False, True])
def test_a_compact_replaces_the_copy(host, source, copy, space, behind, tmp_path):
    files = fill(host, source, "aaaa")
    host("sync", source, copy)
    old = shutil.copy(source, tmp_path / "old.epochs")
    files |= fill(host, source, "b" * behind, size=1000)
    host("prune", "--keep", 0, source)
    host("compact", source)
    assert host.json("sync", source, copy)["replaced"]
    host.assert_holds(copy, files)
    assert space() < 2 * SIZE
    assert host.json("sync", old, copy)["copied"] == 0
    files |= fill(host, source, "c")
    assert not host.json("sync", source, copy)["replaced"]
    host.assert_holds(copy, files)


def test_a_source_that_is_written_and_pruned_meanwhile(host, source, copy):
    def save(number):
        return number.to_bytes(8, "big") + noise(number, SIZE)

    def train(folder, numbers):
        for number in numbers:
            (folder / "new").write_bytes(save(number))
            (folder / "new").rename(folder / "last")
            host("prune", "--keep", 0, folder)

    with host.mount(source, "history=0") as mount, ThreadPoolExecutor(1) as pool:
        train(mount.path, [0])
        seen = []
        for first in range(1, 16, 3):  # Endless prunes could outrun any sync.
            training = pool.submit(train, mount.path, range(first, first + 3))
            host("sync", source, copy)
            training.result()
            host("verify", copy)
            found = host.cat(copy, "last")
            seen.append(int.from_bytes(found[:8], "big"))
            assert seen[-1] >= first - 1
            assert found == save(seen[-1])
    host("sync", source, copy)
    host.assert_holds(copy, {"last": save(15)})


@pytest.mark.parametrize("kind", ["disk", "bucket"])
def test_a_prune_under_the_copying_starts_it_over(host, store, proxy, bucket, tmp_path, kind):
    url, pruner = f"s3://{bucket}/run", Host(store, tmp_path / "pruner", EPOCHFS_GRACE="0s")
    files, once = fill(pruner, url, "aaa"), threading.Lock()
    copy = tmp_path / "copy.epochs" if kind == "disk" else f"s3://{bucket}/copy"
    pruned = []

    def hook(request):
        if "/run.segments/" in request.path and "range" in request.headers:
            with once:
                pruned.append(pruned or pruner("prune", "--keep", 0, url))

    proxy.hook = hook
    host("sync", url, copy)
    assert pruned
    host.assert_holds(copy, files)


@pytest.mark.parametrize("tear", ["chunk", "commit", "block"])
def test_a_tear_is_left_out_until_it_is_abandoned(host, source, copy, tear, tmp_path):
    files = fill(host, source, "a")
    start = source.stat().st_size
    fill(host, source, ["torn"])
    data = source.read_bytes()
    end = next(one.end for one in records(source, COMMIT) if one.offset > start + SIZE)
    lost = data[: start + 1000] + bytes(512) + data[start + 1512 : end]
    source.write_bytes({"chunk": data[: start + 1001], "commit": data[: end - 9]}.get(tear, lost))
    for names in "", "b":
        files |= fill(host, source, names)
        host("sync", source, copy)
        host.assert_holds(copy, files)
    host("sync", copy, tmp_path / "back.epochs")
    assert (tmp_path / "back.epochs").read_bytes() == source.read_bytes()


def test_damage_that_can_be_repaired_stays_out_of_the_copy(host, source, tmp_path):
    fill(host, source, "a", size=20_000)
    start = source.stat().st_size
    with source.open("ab") as file:
        file.write(noise(0, 1000))
    fill(host, source, "b", size=20_000)
    sound, copy = source.read_bytes(), tmp_path / "copy.epochs"
    kinds = {one.kind: one for one in reversed(records(source))}.values()
    offsets = [one.offset + skip for one in kinds for skip in (9, 33)]
    for offset in 20, 1000, FIRST_RECORD_AT - 20, start + 500, *offsets:
        flip(source, offset)
        host("sync", source, copy)
        same = copy.read_bytes() == sound
        assert same, offset
        copy.unlink()
        source.write_bytes(sound)


def test_one_sound_header_is_enough_without_parity(host, source, copy):
    files = fill(host, source, "a", *BARE)
    flip(source, 20)
    host("sync", source, copy)
    host.assert_holds(copy, files)


def test_a_source_beyond_repair_is_refused_and_once_salvaged_needs_replace(host, source, copy):
    files = fill(host, source, "a", *BARE)
    host("sync", source, copy)
    fill(host, source, "b", *BARE)
    spoil(source, records(source, CHUNK)[-1])
    assert_one_message(host("sync", source, copy, status=1), source, "verify")
    host.assert_holds(copy, files)
    spoil(source, records(source, CHUNK)[0])
    host("compact", "--salvage", source, status=1)
    assert_one_message(host("sync", source, copy, status=1), "--replace")
    host.assert_holds(copy, files)
    assert host.json("sync", "--replace", source, copy)["replaced"]
    assert host("ls", "-R", copy).stdout == host("ls", "-R", source).stdout


def test_a_source_that_was_salvaged_whole_replaces_the_copy(host, source, copy):
    files = fill(host, source, "a")
    host("sync", source, copy)
    spoil(source, records(source, CHUNK)[0])
    host("compact", "--salvage", source)
    assert host.json("sync", source, copy)["replaced"]
    host.assert_holds(copy, files)


def test_a_copy_that_is_built_anew_takes_from_the_source_what_it_has_lost(host, source, tmp_path):
    copy = tmp_path / "copy.epochs"
    files = fill(host, source, "abc", *BARE)
    host("sync", source, copy)
    spoil(copy, records(copy, CHUNK, files["b"][:64])[0])
    files |= fill(host, source, "dd", *BARE)
    host("prune", "--keep", 0, source)
    host("sync", source, copy)
    host.assert_holds(copy, files)


@pytest.mark.parametrize("name", ["v1", "parity", "settings", "sparse"])
def test_golden_archives_travel(host, source, bucket, name, tmp_path):
    url, back = f"s3://{bucket}/run", tmp_path / "back.epochs"
    source.write_bytes(lzma.decompress((ROOT / f"tests/spec/golden/{name}.epochs.xz").read_bytes()))
    for archive, others in (source, (url, back)), (back, (url, source)):
        host("sync", archive, others[0])
        host("sync", *others)
        assert host.json("verify", url) == host.json("verify", archive)
        assert host.json("verify", others[1]) == host.json("verify", archive)
        assert host.json("log", others[1]) == host.json("log", archive)
        host.add(back, "more", b"more")
    assert host.cat(source, "more") == b"more"


@pytest.mark.parametrize("how", ["forked", "forked and pruned", "forked and compacted", "another"])
def test_a_copy_with_changes_of_its_own_needs_replace(host, source, copy, state, how):
    files = fill(host, source, "a", size=1000)
    if how != "another":
        host("sync", source, copy)
    fill(host, copy, ["own"], size=1000)
    files |= fill(host, source, "bb")
    if "pruned" in how:
        host("prune", "--keep", 0, source)
    if "compacted" in how:
        host("compact", source)
    before = state()
    assert_one_message(host("sync", source, copy, status=1), copy, source, "--replace")
    assert state() == before
    assert host.json("sync", "--replace", source, copy)["replaced"]
    host.assert_holds(copy, files)


def test_replace_takes_a_copy_back_to_an_earlier_state(host, source, copy):
    files = fill(host, source, "a", size=1000)
    host("sync", source, copy)
    fill(host, copy, ["later"], size=1000)
    assert host.json("sync", source, copy)["copied"] == 0
    assert host.json("sync", "--replace", source, copy)["replaced"]
    host.assert_holds(copy, files)


def test_a_fork_by_a_release_that_names_no_writers_is_seen(host, source, tmp_path):
    fill(host, source, "aa", *BARE)
    copy = tmp_path / "copy.epochs"
    shutil.copy(source, copy)
    commit(copy, FORGET_THE_OLD_VERSION)
    before = fingerprint(copy)
    for name in b"one", b"two":
        commit(source, feature(name, readable=True))
        assert_one_message(host("sync", source, copy, status=1), "--replace")
    assert fingerprint(copy) == before


@pytest.mark.parametrize("content", [b"notes", bytes(100), noise(0, 100_000)], ids=len)
def test_what_is_no_archive_is_never_overwritten(host, store, bucket, source, copy, state, content):
    fill(host, source, "a", size=1000)
    if isinstance(copy, str):
        store.put(bucket, "run", content)
    else:
        copy.write_bytes(content)
    before = state()
    for flags in [], ["--replace"]:
        assert_one_message(host("sync", *flags, source, copy, status=1), "not an epochfs archive")
    assert state() == before


def test_places_that_cannot_be_used_are_refused(host, store, source, bucket, tmp_path):
    url = f"s3://{bucket}/run"
    for missing in source, url:
        assert_one_message(host("sync", missing, tmp_path / "copy", status=1), missing)
    assert not (tmp_path / "copy").exists()
    fill(host, source, "a", size=1000)
    store.put(bucket, "run", source.read_bytes())
    fill(host, source, "b", size=1000)
    with FileServer(tmp_path) as server:
        for copy in tmp_path, tmp_path / "no/folder", f"{server.endpoint}/copy", url:
            assert_one_message(host("sync", source, copy, status=1), copy)
    assert list(store.list(bucket)) == ["run"]


def test_a_follower_of_the_copy_keeps_up(host, source, copy):
    files = fill(host, source, "a")
    host("sync", source, copy)
    with host.mount(copy, "ro") as mount:
        for name, command in ("b", ["prune", "--keep", 0]), ("c", ["compact"]):
            files |= fill(host, source, name * 2)
            host(*command, source)
            host("sync", source, copy)
            wait_until((mount.path / name).exists, "the follower")
            assert all((mount.path / each).read_bytes() == data for each, data in files.items())
        assert "damage" not in mount.take_log()


def change(host, source, how):
    """Returns the files that it adds."""
    files = fill(host, source, "bb" if how == "pruned" else "b")
    if how in ("pruned", "compacted"):
        host(*(["prune", "--keep", 0] if how == "pruned" else ["compact"]), source)
    return files


@pytest.mark.parametrize("how", ["new", "grown", "pruned", "compacted"])
def test_killed_after_each_request_that_changes_the_bucket(store, proxy, source, bucket, how):
    direct = Host(store, source.parent / "direct")
    old = fill(direct, source, "a", size=1000)
    first = shutil.copy(source, source.parent / "first.epochs")
    new = old | change(direct, source, how)

    def killed_at(number, host, url):
        changes, started = [], threading.Event()

        def hook(request):
            if request.method != "GET" and not request.path.endswith("/probe"):
                changes.append(request)
                if len(changes) == number:
                    request.after(lambda _: started.wait() and process.kill())

        proxy.hook = hook
        command = [EPOCHFS, "sync", source, url]
        with subprocess.Popen(command, env=host.env, stdout=subprocess.DEVNULL) as process:
            started.set()
            assert process.wait(PATIENCE) in (0, -signal.SIGKILL)
        proxy.take()
        proxy.hook = None
        return process.returncode

    for number in range(1, 100):
        url = f"s3://{bucket}/{number}"
        host = Host(store, source.parent / str(number), proxy.endpoint, EPOCHFS_GRACE="0s")
        if how != "new":
            direct("sync", first, url)
        if not killed_at(number, host, url):
            break
        listed = direct("ls", url, status=None)
        if listed.returncode:
            assert how == "new", listed.stderr
        else:
            direct.assert_holds(url, new if b"b" in listed.stdout else old)
        (host if number % 2 else direct)("sync", source, url)
        direct.assert_holds(url, new)
    assert 3 < number < 30


@pytest.mark.parametrize("how", ["new", "grown", "pruned", "compacted"])
def test_stopped_at_any_size_on_a_disk(host, source, how, tmp_path):
    copy, old = tmp_path / "copy.epochs", fill(host, source, "a", size=1000)
    first = source.read_bytes()
    new = old | change(host, source, how)
    ends = [one.end for one in records(source)]
    for size in 0, 30, 4100, len(first) + 99, len(first) + SIZE, ends[-3] - 4, ends[-1] - 4:
        copy.unlink(missing_ok=True)
        if how != "new":
            copy.write_bytes(first)

        def limit(size=size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        assert_one_message(host("sync", source, copy, status=1, preexec_fn=limit), copy)
        if copy.stat().st_size > FIRST_RECORD_AT:
            host.assert_holds(copy, new if b"b" in host("ls", copy).stdout else old)
        host("sync", source, copy)
        host.assert_holds(copy, new)
        assert not list(tmp_path.glob("*.tmp"))


def test_a_copy_that_was_killed_while_it_was_built_is_cleared_away(
    store, host, proxy, bucket, tmp_path
):
    url, copy, other = f"s3://{bucket}/run", tmp_path / "copy", Host(store, tmp_path / "other")
    old = fill(other, url, "a")
    other("sync", url, copy)
    new = old | change(other, url, "compacted")
    working = tmp_path / "copy.compacting.tmp"
    proxy.hook = lambda request: working.exists() and request.hold()
    with subprocess.Popen([EPOCHFS, "sync", url, copy], env=host.env) as process:
        try:
            wait_until(proxy.held, "a request")
        finally:
            process.kill()
    proxy.hook = None
    host.assert_holds(copy, old)
    host("sync", url, copy)
    host.assert_holds(copy, new)
    assert not working.exists()


@pytest.mark.parametrize("seed", range(int(os.environ.get("EPOCHFS_SYNC_SEEDS", "1"))))
def test_random_work_in_three_places_follows_a_model(store, bucket, tmp_path, seed):
    """A place has files, and the list of the changes that led to them."""
    host, rng = Host(store, tmp_path / "home", EPOCHFS_GRACE="0s"), random.Random(seed)
    places = [tmp_path / "a", tmp_path / "b", f"s3://{bucket}/run"]
    files = dict.fromkeys(places, fill(host, places[0], "a"))
    past, here = dict.fromkeys(places, ()), places[0]
    for place in places[1:]:
        host("sync", here, place)
    for step in range(40):
        action = rng.choice(["save"] * 3 + ["sync"] * 4 + ["prune", "compact", "stray"])
        if action == "sync":
            source, copy = rng.sample(places, 2)
            if past[copy][: len(past[source])] == past[source]:
                host("sync", source, copy)
            else:
                forked = past[source][: len(past[copy])] != past[copy]
                host("sync", source, copy, status=int(forked))
                if forked:
                    host.assert_holds(copy, files[copy])
                    host("sync", "--replace", source, copy)
                files[copy], past[copy], here = files[source], past[source], copy
            host.assert_holds(copy, files[copy])
            continue
        place = rng.choice(places) if action == "stray" else here
        if action == "prune":
            if not host.json("prune", "--keep", rng.randrange(2), place)["versions"]:
                continue
        elif action == "compact":
            host("compact", place)
        else:
            size = rng.choice([100, 50_000, SIZE])
            files[place] = files[place] | fill(host, place, rng.choice("ab"), size=size)
        past[place] += (step,)
    for place in places:
        host.assert_holds(place, files[place])
    assert sum(segments(store, bucket).values()) < 40 * SIZE
