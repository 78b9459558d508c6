"""Writers that are killed, lose their disks, or race for one archive.

EPOCHFS_EVERY_REQUEST=1 makes the runs longer, and kills prune and compact at every request too.
"""

import errno
import itertools
import os
import re
import shutil
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness import PATIENCE, wait_until
from machines import (
    EVERY_REQUEST,
    KEY,
    KIB,
    MIB,
    Killer,
    Machine,
    differing,
    files_in,
    hooked,
    is_head_put,
    refuse_all,
    save,
    state,
    sync,
)
from stores import rclone_s3

# The size of each save, and whether it is synced. The smallest travel inside a head.
PLAN = [(2 * KIB, True), (8 * MIB + 300 * KIB, True), (100 * KIB, False)]
if EVERY_REQUEST:
    PLAN += [(20 * MIB, False), (KIB, True), (KIB, False), (9 * MIB, True), (300 * KIB, False)]
SAVES = {f"epoch{step}.pt": state(step, size) for step, (size, _) in enumerate(PLAN)}
FIRST = {"first.pt": state(100, 100 * KIB)}
NEXT = {"next.pt": state(101, KIB)}

both_moments = pytest.mark.parametrize("before", [True, False], ids=["before", "after"])


def train_until_killed(writer, proxy, killer, plan=PLAN):
    """Returns the saves that were closed, and those that the bucket was said to have."""
    closed, synced = {}, {}
    mount = writer.mount()
    killer.aim(lambda: wait_until(lambda: mount.process, "the daemon to start"))
    with hooked(proxy, killer):
        try:
            mount.start()
            for (name, data), (_, syncs) in zip(SAVES.items(), plan):
                save(mount.path / name, data, syncs)
                closed[name] = data
                synced = dict(closed) if syncs else synced
            # Unmounting also succeeds on what a daemon that was already dead has left.
            if not writer.run("unmount", mount.path, status=None).returncode and not killer.fired:
                synced = closed
            assert mount.process.wait(PATIENCE) == 0, mount.take_log()
        except (OSError, AssertionError):
            if not killer.fired:
                raise
        finally:
            mount.kill()
    return closed, synced


def assert_prefix(found):
    """Only the last save may be unfinished, and what it has is right."""
    names = list(SAVES)[: len(found)]
    assert sorted(found) == names
    assert not differing(found, {name: SAVES[name] for name in names[:-1]})
    assert all(SAVES[name].startswith(found[name]) for name in names[-1:])


@both_moments
@pytest.mark.parametrize("turn", [0, 1] if EVERY_REQUEST else [0])
def test_a_writer_is_killed_at_every_request(machine, proxy, tmp_path, before, turn):
    """The disk is wiped and kept by turns. A kill after one request leaves the bucket as a kill
    before the next does, so each state of the bucket gets both."""
    for number in itertools.count(1):
        disk = "kept" if (number + turn) % 2 else "wiped"
        folder, killer = f"run{number}", Killer(number, before)
        closed, synced = train_until_killed(machine("a", folder), proxy, killer)
        heir = machine("a" if disk == "kept" else "b", folder, direct=disk == "wiped")
        reader = machine("reader", folder, direct=True)
        verified = reader.run("verify", reader.url, status=0 if synced else None)
        assert not verified.returncode or re.search(b"no such|nothing yet", verified.stderr)
        assert not synced or not differing(reader.read(), synced), number
        heir.write(NEXT)
        found = reader.read()
        assert not differing(found, NEXT | (closed if disk == "kept" else synced)), number
        del found["next.pt"]
        assert_prefix(found)
        reader.run("verify", reader.url)
        assert not heir.spooled()
        shutil.rmtree(tmp_path / folder)
        if not killer.fired:
            break
    assert number > 8


@both_moments
@pytest.mark.parametrize("command", [["prune", "--keep", "0"], ["compact"]], ids=lambda w: w[0])
def test_tidying_is_killed(machine, store, bucket, proxy, before, command):
    size = 5 * MIB if EVERY_REQUEST else 200 * KIB
    files = {f"epoch{step}.pt": state(step, size) for step in range(4)}
    with machine("a", direct=True).mount() as mount:
        for name, data in files.items():
            save(mount.path / name, data, sync=True)
        for name in "epoch0.pt", "epoch2.pt":
            (mount.path / name).unlink()
            del files[name]
    objects = {key[len("run/") :]: store.get(bucket, key) for key in store.list(bucket)}

    stride = 1 if EVERY_REQUEST else {"prune": 11, "compact": 23}[command[0]]
    for number in itertools.count(1 if EVERY_REQUEST else 5 + stride // 2 * before, stride):
        folder = f"run{number}"
        for key, data in objects.items():
            store.put(bucket, f"{folder}/{key}", data)
        victim = machine("a", folder, EPOCHFS_GRACE="0s")
        with hooked(proxy, Killer(number, before)) as killer:
            killer.run(victim, *command, victim.url)
        if not killer.fired:
            break
        reader = machine("reader", folder, direct=True)
        reader.run("verify", reader.url)
        assert not differing(reader.read(), files), number

        if number % 2:
            victim.wipe()
        victim.run("prune", "--keep", "0", victim.url)
        victim.run("compact", victim.url)
        reader.run("verify", reader.url)
        assert not differing(reader.read(), files), number
        assert sum(store.list(bucket, f"{folder}/").values()) < 2.9 * size, number
    assert number > 10


# ---- What the spool keeps ----


def kill_in_outage(mount):
    mount.kill()
    assert all("out of reach" in line for line in mount.take_log().splitlines())


def strand(writer, proxy, files):
    """Closes saves while the store is away, and kills the daemon."""
    with writer.mount() as mount, hooked(proxy, refuse_all):
        for name, data in files.items():
            save(mount.path / name, data)
        kill_in_outage(mount)


def test_a_daemon_is_killed_again_while_it_sends_the_spool(machine, proxy):
    files = {"epoch0.pt": state(0, 200 * KIB), "epoch1.pt": state(1, KIB)}
    for number in itertools.count(1) if EVERY_REQUEST else itertools.count(4, 3):
        writer = machine("a", f"run{number}")
        strand(writer, proxy, files)
        killers = [Killer(number, before) for before in (number % 2, not number % 2)]
        for killer in killers:
            train_until_killed(writer, proxy, killer, plan=[])
        writer.write(NEXT)
        reader = machine("reader", f"run{number}", direct=True)
        assert not differing(reader.read(), files | NEXT), number
        reader.run("verify", reader.url)
        if not killers[0].fired:
            break
    assert number > 5


def zero(path, start, size):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(min(size, path.stat().st_size - start)))


def forget_offers(spool):
    """Puts the state back to what a writer syncs when it takes over."""
    writers = (spool / "state").read_bytes()[:16]
    (spool / "state").write_bytes(writers + struct.pack("=QQ", 0, 0))


TEARS = {
    "the first is empty": lambda files: os.truncate(files[0], 0),
    "the first is missing": lambda files: files[0].unlink(),
    "the first is short": lambda files: os.truncate(files[0], 3 * MIB + 5),
    "the first has a gap": lambda files: zero(files[0], MIB, 4 * KIB),
    "the last is missing": lambda files: files[-1].unlink(),
    "the last is short": lambda files: os.truncate(files[-1], files[-1].stat().st_size - 9),
    "the last is zeros": lambda files: zero(files[-1], 0, 8 * MIB),
    "all are zeros": lambda files: [zero(file, 0, 8 * MIB) for file in files],
    "the state is old": lambda files: forget_offers(files[0].parent),
}


@pytest.mark.parametrize("tear", TEARS)
def test_a_power_loss_tears_the_spool(machine, proxy, tear):
    writer, reader = machine("a"), machine("reader", direct=True)
    first, *rest = list(SAVES)[:3]
    with writer.mount() as mount:
        save(mount.path / first, SAVES[first], sync=True)
        with hooked(proxy, refuse_all):
            for name in rest:
                save(mount.path / name, SAVES[name])
            kill_in_outage(mount)
    assert len(writer.spooled()) > 1
    TEARS[tear](writer.spooled())

    writer.write(NEXT)
    found = reader.read()
    assert not differing(found, {first: SAVES[first]} | NEXT)
    del found["next.pt"]
    assert_prefix(found)
    reader.run("verify", reader.url)


@pytest.mark.parametrize(("closed", "heir"), [(False, "a"), (True, "a"), (True, "b")])
def test_a_save_larger_than_the_spool_is_under_way(machine, proxy, closed, heir):
    writer, reader = machine("a", EPOCHFS_SPOOL_SIZE="32M"), machine("reader", direct=True)
    large = state(0, 44 * MIB)
    with writer.mount() as mount:
        save(mount.path / "first.pt", FIRST["first.pt"], sync=True)
        descriptor = os.open(mount.path / "large.pt", os.O_WRONLY | os.O_CREAT)
        assert os.write(descriptor, large[:-MIB]) == len(large) - MIB
        wait_until(
            lambda: all(int(file.name, 16) > 20 * MIB for file in writer.spooled()),
            "the spool to drain",
        )
        with hooked(proxy, refuse_all):
            if closed:
                os.write(descriptor, large[-MIB:])
                os.close(descriptor)
            kill_in_outage(mount)
        if not closed:
            with suppress(OSError):
                os.close(descriptor)

    machine(heir, direct=heir == "b").write(NEXT)
    found = reader.read()
    assert not differing(found, FIRST | NEXT)
    assert large.startswith(found.get("large.pt", b""))
    if closed and heir == "a":
        assert len(found["large.pt"]) == len(large)
    reader.run("verify", reader.url)
    if closed and heir == "b":  # Most of it is in segments that the heir has no use for.
        with writer.mount() as mount:
            unsent = unsent_name(mount.take_log())
        assert not differing(writer.read(unsent), FIRST | {"large.pt": large})


# ---- Two writers ----


def unsent_name(log):
    (name,) = set(re.findall(r"unsent://\S+", log))
    return name


def assert_opens(writer, unsent, files):
    assert not differing(writer.read(unsent), files)
    copy = writer.home / "rescued.epochs"
    writer.run("sync", unsent, copy)
    writer.run("verify", copy)
    assert not differing(writer.read(copy), files)


@pytest.mark.parametrize("size", [KIB, 9 * MIB])
def test_the_loser_keeps_its_saves_and_says_where(machine, size):
    loser, winner, reader = machine("a"), machine("b"), machine("reader")
    late = {"late.pt": state(0, size)}
    with loser.mount() as mount:
        save(mount.path / "first.pt", FIRST["first.pt"], sync=True)
        winner.write(NEXT)
        save(mount.path / "late.pt", late["late.pt"])
        for refused in lambda: sync(mount.path), lambda: save(mount.path / "later.pt", b"later"):
            with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
                refused()
        assert not differing(files_in(mount.path), FIRST | late)
        log = mount.take_log()
        (message,) = {line[line.index("s3://") :] for line in log.splitlines()}
        assert "has taken over" in message
        assert b"another writer" in loser.run("unmount", mount.path, status=1).stderr
        assert mount.process.wait(PATIENCE) == 1
        mount.kill()
        mount.take_log()
    assert sorted(reader.read()) == ["first.pt", "next.pt"]
    reader.run("verify", reader.url)
    assert_opens(loser, unsent_name(log), FIRST | late)

    with loser.mount() as mount:
        assert unsent_name(mount.take_log()) == unsent_name(log)
        assert not differing(files_in(mount.path), FIRST | NEXT)
    shutil.rmtree(unsent_name(log).removeprefix("unsent://"))
    loser.write({})


def test_a_loser_that_was_killed_is_told_at_its_next_mount(machine, proxy):
    loser, late = machine("a"), {"late.pt": state(0, 300 * KIB)}
    loser.write(FIRST)
    strand(loser, proxy, late)
    machine("b").write(NEXT)
    with loser.mount() as mount:
        log = mount.take_log()
        assert sorted(files_in(mount.path)) == ["first.pt", "next.pt"]
    assert len(log.splitlines()) == 1, log
    assert_opens(loser, unsent_name(log), FIRST | late)


def test_a_killed_writer_that_had_sent_everything_is_told_nothing(machine):
    writer = machine("a")
    with writer.mount() as mount:
        save(mount.path / "first.pt", FIRST["first.pt"], sync=True)
        wait_until(lambda: (writer.spool / "head").stat().st_size > KIB, "the head to be noted")
        mount.kill()
    machine("b").write(NEXT)
    with writer.mount() as mount:
        assert not differing(files_in(mount.path), FIRST | NEXT)


@pytest.mark.parametrize("exists", [False, True], ids=["new", "old"])
def test_of_two_that_start_together_one_wins(machine, proxy, exists):
    if exists:
        machine("first").write(FIRST)
    arrivals, together = itertools.count(), threading.Barrier(2)

    def meet(request):
        if is_head_put(request) and next(arrivals) < 2:
            request.body()
            together.wait(PATIENCE)

    mounts = {name: machine(name).mount() for name in ("a", "b")}
    won = []
    try:
        with hooked(proxy, meet), ThreadPoolExecutor() as pool:
            starts = {name: pool.submit(mount.start) for name, mount in mounts.items()}
        for name, mount in mounts.items():
            with suppress(OSError):
                if not starts[name].exception():
                    save(mount.path / name, name.encode(), sync=True)
                    won.append(name)
        assert len(won) == 1
        mounts[won[0]].stop()
    finally:
        for mount in mounts.values():
            mount.kill()
    reader = machine("reader")
    assert sorted(reader.read()) == [*won, *(FIRST if exists else ())]
    reader.run("verify", reader.url)


def test_a_head_that_arrives_after_a_takeover_changes_nothing(machine, proxy):
    with machine("a").mount() as mount:
        save(mount.path / "first.pt", FIRST["first.pt"], sync=True)
        proxy.hook = lambda request: is_head_put(request) and request.hold()
        save(mount.path / "late.pt", state(0, KIB))
        (late,) = wait_until(proxy.held, "a head")
        mount.kill()
    machine("b", direct=True).write(NEXT)
    late.release()
    wait_until(lambda: late.ended, "the head to arrive")
    assert late.status == 412
    assert sorted(machine("reader").read()) == ["first.pt", "next.pt"]


def test_a_second_writer_on_one_machine_is_refused(machine):
    writer = machine("a")
    with writer.mount() as mount:
        (other := writer.home / "other").mkdir()
        for words in ["mount", "-f", writer.url, other], ["compact", writer.url]:
            assert re.search(b"is mounted at|in use", writer.run(*words, status=1).stderr)
        save(mount.path / "first.pt", FIRST["first.pt"], sync=True)
    assert not differing(writer.read(), FIRST)


def test_a_store_that_ignores_conditions_is_only_read(machine, store, bucket, tmp_path):
    machine("a").write(FIRST)
    with rclone_s3(tmp_path / "rclone") as careless:
        careless.make_bucket(bucket)
        user = Machine(careless, tmp_path / "user", f"s3://{bucket}/run/{KEY}")
        assert "ignores the conditions" in user.refused_mount()
        assert not careless.list(bucket)

        objects = {key: store.get(bucket, key) for key in store.list(bucket) if "probe" not in key}
        for key, data in objects.items():
            careless.put(bucket, key, data)
        assert "ignores the conditions" in user.refused_mount()
        assert not differing({key: careless.get(bucket, key) for key in objects}, objects)
        assert sorted(careless.list(bucket)) == sorted(objects)
        assert not differing(user.read(), FIRST)
        user.run("verify", user.url)
