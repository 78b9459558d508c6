"""A store that fails now and then, goes away, or refuses. No byte is wrong, and none is lost."""

import errno
import itertools
import json
import os
import pickle
import random
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import PATIENCE, wait_until
from machines import (
    EVERY_REQUEST,
    KEY,
    KIB,
    MIB,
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

FILES = {f"epoch{step}.pt": state(step, size) for step, size in enumerate([KIB, 9 * MIB, 99 * KIB])}
SMALL = {"first.pt": state(100, 200 * KIB)}
NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


def assert_stored(machine, files):
    reader = machine("checker", direct=True)
    assert not differing(reader.read(), files)
    reader.run("verify", reader.url)


# ---- Faults that pass ----

FAULTS = {
    "slow down": lambda request, _: request.answer(503, "SlowDown"),
    "too many": lambda request, _: request.answer(429),
    "internal": lambda request, _: request.answer(500, "InternalError"),
    "gateway": lambda request, _: request.answer(404, body=b"404 page not found"),
    "reset": lambda request, _: request.reset(),
    "lost answer": lambda request, _: request.lose_answer(),
    "short body": lambda request, chance: request.cut(chance.choice([0, 9, 70 * KIB, MIB + 1])),
}


class Spoiler:
    """A hook that spoils about half of the requests, but none more than twice in a row."""

    def __init__(self, faults, seed):
        self.faults, self.chance = faults, random.Random(seed)
        self.streaks, self.count, self.lock = {}, 0, threading.Lock()

    def __call__(self, request):
        key = request.method, request.path, request.headers.get("range")
        with self.lock:
            spoils = self.streaks.get(key, 0) < 2 and self.chance.random() < 0.5
            self.streaks[key] = self.streaks.get(key, 0) + 1 if spoils else 0
            self.count += spoils
            if spoils:
                self.chance.choice(self.faults)(request, self.chance)


@pytest.mark.parametrize("fault", [*FAULTS, "all"])
def test_faults_are_retried(machine, proxy, fault):
    faults = list(FAULTS.values()) if fault == "all" else [FAULTS[fault]]
    writer, reader = machine("a", EPOCHFS_GRACE="0s"), machine("reader")
    files = FILES if fault in ("reset", "short body") else {"last.pt": state(1, 300 * KIB)}
    with hooked(proxy, Spoiler(faults, fault)) as spoiler:
        with writer.mount() as mount:
            for name, data in (SMALL | files).items():
                save(mount.path / name, data, sync=True)
            (mount.path / "first.pt").unlink()
        if fault == "all":
            writer.run("prune", "--keep", "0", writer.url)
            writer.run("compact", writer.url)
        assert not differing(reader.read(), files)
        reader.run("verify", reader.url)
    assert spoiler.count > 5


def test_the_answer_to_every_head_is_lost(machine, proxy):
    def lose(request):
        if is_head_put(request):
            request.after(lambda _: request.status == 200 and request.lose_answer())

    with hooked(proxy, lose), machine("a").mount() as mount:
        for name, data in FILES.items():
            save(mount.path / name, data, sync=True)
        assert [request for request in proxy.take() if is_head_put(request)][-1].status == 412
    assert_stored(machine, FILES)


@pytest.mark.parametrize("method", ["GET", "PUT"] if EVERY_REQUEST else ["GET"])
def test_a_request_that_stalls_is_made_again(machine, proxy, method):
    """Even if that one request has used up the patience. The first try then arrives late."""
    writer, stalled = machine("a", EPOCHFS_PATIENCE="1s"), []

    def stall(request):
        if request.method == method and request.path.endswith(KEY) and not stalled:
            stalled.append(request)
            request.hold()

    with hooked(proxy, stall), writer.mount() as mount:
        save(mount.path / "first.pt", SMALL["first.pt"], sync=True)
        proxy.release()
        wait_until(lambda: stalled[0].ended, "the first try to arrive")
        save(mount.path / "last.pt", b"last", sync=True)
    assert_stored(machine, SMALL | {"last.pt": b"last"})


# ---- A store that is away ----


@pytest.mark.parametrize("fault", ["reset", "gateway"])
def test_saves_go_on_while_the_store_is_away(machine, proxy, fault):
    with machine("a", EPOCHFS_PATIENCE="1s").mount() as mount:
        with hooked(proxy, lambda request: FAULTS[fault](request, None)):
            for name, data in FILES.items():
                save(mount.path / name, data)
            with pytest.raises(TimeoutError):
                sync(mount.path)
            save(mount.path / "first.pt", SMALL["first.pt"])
            assert not differing(files_in(mount.path), FILES | SMALL)
        wait_until(lambda: syncs(mount.path), "a sync to work")
        assert "new saves wait in" in mount.take_log()
        mount.kill()
    assert_stored(machine, FILES | SMALL)


def syncs(folder):
    try:
        sync(folder)
    except TimeoutError:
        return False
    return True


def spool_size(writer):
    return sum(path.stat().st_size for path in writer.spooled())


def test_a_full_spool_makes_a_writer_wait(machine, proxy):
    writer, large = machine("a", EPOCHFS_SPOOL_SIZE="32M"), state(0, 56 * MIB)
    with writer.mount() as mount, ThreadPoolExecutor() as pool:
        with hooked(proxy, refuse_all):
            saving = pool.submit(save, mount.path / "large.pt", large, sync=True)
            wait_until(lambda: spool_size(writer) >= 32 * MIB, "the spool to fill")
            proxy.take()
            wait_until(lambda: len(proxy.requests) >= 8, "more tries")
            assert not saving.done()
            assert spool_size(writer) < 52 * MIB
        saving.result(PATIENCE)
        assert not re.sub(r".*(out of|within) reach.*\n", "", mount.take_log())
    assert not differing(machine("reader", direct=True).read(), {"large.pt": large})


def test_a_full_spool_holds_up_nothing_but_data(machine, proxy):
    def other_work(folder):
        (folder / "logs").mkdir()
        (folder / "first.pt").chmod(0o600)
        for number in range(1500):  # Enough for an index.
            (folder / "logs" / f"{number:0200}").symlink_to("first.pt")
        assert (folder / "large.pt").stat().st_size
        return (folder / "first.pt").read_bytes()

    writer = machine("a", EPOCHFS_SPOOL_SIZE="32M")
    with writer.mount() as mount, ThreadPoolExecutor() as pool:
        save(mount.path / "first.pt", SMALL["first.pt"], sync=True)
        with hooked(proxy, refuse_all):
            saving = pool.submit(save, mount.path / "large.pt", state(0, 56 * MIB))
            wait_until(lambda: spool_size(writer) >= 32 * MIB, "the spool to fill")
            assert pool.submit(other_work, mount.path).result(PATIENCE) == SMALL["first.pt"]
            assert not saving.done()
        saving.result(PATIENCE)
        mount.stop()
        assert not re.sub(r".*(out of|within) reach.*\n", "", mount.take_log())


def test_a_spool_that_stays_full_fails_clearly(machine, proxy):
    writer = machine("a", EPOCHFS_SPOOL_SIZE="32M", EPOCHFS_PATIENCE="1s")
    with writer.mount() as mount:
        with hooked(proxy, refuse_all):
            save(mount.path / "first.pt", SMALL["first.pt"])
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                save(mount.path / "large.pt", state(0, 56 * MIB))
        assert re.search("spool is full.*HTTP 503", mount.take_log())
        wait_until(lambda: syncs(mount.path), "a sync to work")
        save(mount.path / "last.pt", state(1, MIB), sync=True)
        mount.stop()
        mount.take_log()
    assert_stored(machine, SMALL | {"last.pt": state(1, MIB)})


def test_an_unmount_fails_and_the_next_mount_sends_the_rest(machine, proxy):
    writer = machine("a", EPOCHFS_PATIENCE="1s")
    with writer.mount() as mount, hooked(proxy, refuse_all):
        for name, data in FILES.items():
            save(mount.path / name, data)
        said = writer.run("unmount", mount.path, status=1).stderr.decode()
        assert re.fullmatch(".*lacks the last saves.*next mount on this machine sends.*\n", said)
        assert mount.process.wait(PATIENCE) == 1
        mount.kill()
        assert "The newest saves wait in" in mount.take_log()
        assert "HTTP 503" in writer.refused_mount()
    # Nor does a writer that gets as far as taking over let go of them.
    writer.env["EPOCHFS_PATIENCE"] = "0s"
    with hooked(proxy, lambda request: ".segments/0" in request.path and refuse_all(request)):
        writer.run("prune", writer.url, status=1)
    writer.write({})
    assert_stored(machine, FILES)


# ---- A reader whose store goes away ----

BLOCK = 64 * KIB  # What a reader fetches at least.


def padded(step, **values):
    """JSON that is too long to lie in a commit, or in one block with its neighbours."""
    return json.dumps({**values, "pad": random.Random(-step).randbytes(BLOCK).hex()}).encode()


def whole_folders(step):
    index = padded(step, weight_map={"w": "model-1.bin"})
    return {
        f"checkpoint-{step}/model-1.bin": state(step, BLOCK),
        f"checkpoint-{step}/model.bin.index.json": index,
        f"checkpoint-{step}/trainer_state.json": padded(step + 9, global_step=step),
    }


def marked_folders(step):
    return {f"global_step{step}/model.pt": state(step, BLOCK), "latest": b"global_step%d" % step}


def appended(step):
    """One file of several checkpoints, of which the last is torn."""
    torn = state(9, 4 * BLOCK)[: 3 * BLOCK]
    return {"model.pt": b"".join(state(10 * step + i, BLOCK) for i in range(3)) + torn}


LATEST_META = ".epochs/latest/checkpoint/meta.json"
RUNS = {
    "whole folders": (whole_folders, ".epochs/latest/model-1.bin"),
    "marked folders": (marked_folders, ".epochs/latest/model.pt"),
    "single files": (lambda step: {f"epoch{step}.pt": state(step, BLOCK)}, LATEST_META),
    "appended": (appended, ".epochs/latest/model.pt"),
}


def block_is_away(segment, block):
    def hook(request):
        first, last = map(int, request.headers.get("range", "bytes=0-999999999")[6:].split("-"))
        if request.method == "GET" and request.path == segment and first <= block * BLOCK <= last:
            refuse_all(request)

    return hook


def away_from(number):
    seen = itertools.count(1)
    return lambda request: next(seen) >= number and refuse_all(request)


def outages(requests):
    """Hooks that fail every request from some point on, or all requests for one block. Reading
    ahead hides most reads from the first kind, and the second kind shows errors that are ignored.
    """
    blocks = set()
    for request in requests:
        if request.method == "GET" and ".segments/0" in request.path and request.downloaded:
            first = int(request.headers.get("range", "bytes=0-")[6:].partition("-")[0])
            starts = range(first, first + request.downloaded, BLOCK)
            blocks |= {(request.path, start // BLOCK) for start in starts}
    return [away_from(number + 1) for number in range(len(requests))] + [
        block_is_away(*block) for block in sorted(blocks)
    ]


def assert_blames_the_store(done):
    said = done.stdout.decode(errors="replace") + done.stderr.decode()
    assert "HTTP 503" in done.stderr.decode(), said
    assert not re.search("damage|No such|no save|missing|lost", said), said


def write_run(machine, run):
    with machine("a", direct=True).mount("parity=0") as mount:
        for step in 1, 2, 3:
            for name, data in RUNS[run][0](step).items():
                (mount.path / name).parent.mkdir(exist_ok=True)
                save(mount.path / name, data)
        # What an open reads is then no part of a save.
        save(mount.path / "train.log", random.Random(0).randbytes(3 * BLOCK))


@pytest.mark.parametrize("run", RUNS)
def test_a_reader_gets_the_truth_or_an_error(machine, proxy, run):
    write_run(machine, run)
    reader = machine("reader", EPOCHFS_PATIENCE="0s")
    commands = [["cat", reader.url, RUNS[run][1]], ["saves", "--json", reader.url]]
    if run == "whole folders":
        commands.append(["verify", reader.url])
    if EVERY_REQUEST:
        commands.append(["ls", "-lR", reader.url, ".epochs"])
    for words in commands:
        reader.wipe()
        proxy.take()
        truth, failures = reader.run(*words).stdout, 0
        for hook in outages(proxy.take()):
            reader.wipe()
            with hooked(proxy, hook):
                done = reader.run(*words, status=None)
            if done.returncode:
                failures += 1
                assert_blames_the_store(done)
            else:
                assert done.stdout == truth or words[0] == "verify", words
        assert failures > 1


def test_a_mount_does_not_remember_an_outage(machine, proxy):
    write_run(machine, "whole folders")
    with machine("reader", EPOCHFS_PATIENCE="0s").mount("ro") as mount:
        latest = mount.path / RUNS["whole folders"][1]
        with hooked(proxy, refuse_all), pytest.raises(TimeoutError):
            latest.read_bytes()
        assert pickle.loads(latest.read_bytes())["step"] == 3
        assert "HTTP 503" in mount.take_log()


@pytest.mark.parametrize("command", ["prune", "salvage"])
def test_tidying_drops_nothing_that_it_could_not_read(machine, store, bucket, proxy, command):
    """The newest folder is torn, so the one before it is the save that must stay."""
    with machine("a", direct=True).mount("parity=0") as mount:
        for step in 1, 2, 3:
            for name, data in list(whole_folders(step).items())[: 1 if step == 3 else None]:
                (mount.path / name).parent.mkdir(exist_ok=True)
                save(mount.path / name, data)
        for step in 1, 2:
            shutil.rmtree(mount.path / f"checkpoint-{step}")
        save(mount.path / "train.log", random.Random(0).randbytes(3 * BLOCK))
    head = store.get(bucket, f"run/{KEY}")
    user, checker = machine("user", EPOCHFS_PATIENCE="0s"), machine("checker", direct=True)
    result = user.url if command == "prune" else user.home / "new.epochs"
    words = ["prune", "--keep", "0"] if command == "prune" else ["compact", "--salvage", user.url]

    def attempt(hook):
        user.wipe()
        (user.home / "new.epochs").unlink(missing_ok=True)
        store.put(bucket, f"run/{KEY}", head)  # The grace period keeps its segments.
        with hooked(proxy, hook):
            done = user.run(*words, result, status=None)
            return done, proxy.take()

    def versions():
        return checker.run("ls", "-R", result, ".history").stdout.splitlines()

    done, requests = attempt(None)
    assert done.returncode == 0, done.stderr
    kept = set(versions())
    assert any(b"checkpoint-2/trainer_state.json" in line for line in kept)
    for hook in outages(requests):
        done, seen = attempt(hook)
        if done.returncode:
            assert_blames_the_store(done)
        if command == "salvage" and done.returncode:
            assert not result.exists()
        elif command == "salvage" or sum(map(is_head_put, seen)) > 1:  # The first only takes over.
            assert set(versions()) >= kept
            checker.run("verify", result)


# ---- Refusals ----


def assert_refused(user, cause, reading=True):
    messages = [user.refused_mount()]
    if reading:
        messages.append(user.run("ls", user.url, status=1).stderr.decode())
    for message in messages:
        assert len(message.splitlines()) == 1, message
        assert user.url in message
        assert re.search(cause, message), message


def test_a_missing_bucket_is_named_and_not_made(store, bucket, tmp_path):
    assert_refused(Machine(store, tmp_path, f"s3://{bucket}-not/{KEY}"), "bucket does not exist")
    assert f"{bucket}-not".encode() not in store.request("GET", "/")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_ACCESS_KEY_ID": "NOSUCHKEY"}, "does not know this access key"),
        ({"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, "secret key is wrong"),
        ({"AWS_SECRET_ACCESS_KEY": None}, "has no secret"),
        (NO_KEYS, "wants credentials, and none were found"),
        (NO_KEYS | {"AWS_PROFILE": "absent"}, "AWS_PROFILE is absent"),
    ],
)
def test_bad_credentials_are_named(machine, store, bucket, variables, cause):
    assert_refused(machine("a", **variables), cause)
    assert not store.list(bucket)


def test_a_key_that_may_not_write_still_reads(machine, proxy):
    machine("a").write(SMALL)
    proxy.hook = lambda request: request.method != "GET" and request.answer(403, "AccessDenied")
    assert_refused(machine("b"), "refuses this key a PUT.*s3:PutObject", reading=False)
    assert not differing(machine("b").read(), SMALL)


def test_a_wrong_region_is_named(machine, proxy):
    if os.environ.get("EPOCHFS_STORE") == "seaweedfs":  # It takes any region.
        region = {"x-amz-bucket-region": "us-east-1"}
        proxy.hook = lambda request: request.answer(301, "PermanentRedirect", region)
    assert_refused(machine("a", AWS_REGION="eu-west-3"), "region.*eu-west-3.*AWS_REGION")


def test_a_wrong_clock_is_named(machine, store, proxy):
    def set_back(request):
        then = time.gmtime(time.time() - 7200)
        request.headers["x-amz-date"] = time.strftime("%Y%m%dT%H%M%SZ", then)
        store.sign(request.method, request.path, request.headers)

    proxy.hook = set_back
    assert_refused(machine("a"), "clock is too far")


# ---- Credentials ----


def keys_text(store, token=None):
    text = f"aws_access_key_id = {store.key}\naws_secret_access_key = {store.secret}\n"
    return text + (f"aws_session_token = {token}\n" if token else "")


def process_text(store, home, token=None):
    answer = {"Version": 1, "AccessKeyId": store.key, "SecretAccessKey": store.secret}
    replace(home / "answer", json.dumps(answer | ({"SessionToken": token} if token else {})))
    return f"credential_process = cat '{home / 'answer'}'\n"


def replace(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


@pytest.mark.parametrize("profile", [None, "training"])
@pytest.mark.parametrize("source", ["credentials", "config", "process"])
def test_credentials_come_from_profiles(machine, store, source, profile):
    user = machine("a", **NO_KEYS, AWS_PROFILE=profile)
    title = f"profile {profile}" if profile and source != "credentials" else profile or "default"
    text = process_text(store, user.home) if source == "process" else keys_text(store)
    decoy = "aws_access_key_id = DECOY\naws_secret_access_key = decoy\n"
    other = "default" if profile else "other"
    file = user.home / ("aws-credentials" if source == "credentials" else "aws-config")
    file.write_text(f"[{other}]\n{decoy}\n# A comment.\n[{title}]\n{text}\n[last]\n{decoy}")
    user.write(SMALL)
    assert not differing(user.read(), SMALL)


def test_variables_come_before_profiles(machine):
    user = machine("a")
    decoy = "[default]\naws_access_key_id = DECOY\naws_secret_access_key = decoy\n"
    (user.home / "aws-credentials").write_text(decoy)
    user.write(SMALL)
    assert not differing(user.read(), SMALL)


class TokenGate:
    """A hook that takes one session token. The store knows of none, so it is taken off."""

    def __init__(self, store, token, refusal):
        self.store, self.token, self.refusal, self.refused = store, token, refusal, 0

    def __call__(self, request):
        token = request.headers.pop("x-amz-security-token", None)
        if token == self.token:
            self.store.sign(request.method, request.path, request.headers)
        else:
            self.refused += 1
            request.answer(*self.refusal, message=f"{token} of {self.store.secret} is no good")


@pytest.mark.parametrize(
    ("source", "refusal"),
    [("file", (400, "ExpiredToken")), ("process", (403, "InvalidAccessKeyId"))],
)
def test_expired_credentials_are_renewed(machine, store, proxy, source, refusal):
    machine("first", direct=True).write(SMALL)
    user, gate = machine("a", **NO_KEYS), TokenGate(store, None, refusal)

    def issue(token):
        text = keys_text(store, token)
        text = text if source == "file" else process_text(store, user.home, token)
        replace(user.home / "aws-credentials", f"[default]\n{text}")
        gate.token, gate.refused = token, 0

    issue("first-token")
    proxy.hook = gate
    with user.mount("ro") as mount:
        issue("second-token")
        assert not differing(files_in(mount.path), SMALL)
        assert gate.refused
    with user.mount() as mount:
        issue("third-token")
        save(mount.path / "last.pt", state(0, 99 * KIB), sync=True)
        assert gate.refused
    assert_stored(machine, SMALL | {"last.pt": state(0, 99 * KIB)})


def test_no_secret_is_shown_or_kept(machine, store, bucket, proxy):
    token, seen = "made-up-session-token", []
    user = machine("a", AWS_SESSION_TOKEN=token, EPOCHFS_PATIENCE="1s")
    with hooked(proxy, TokenGate(store, token, None)), user.mount() as mount:
        save(mount.path / "first.pt", SMALL["first.pt"], sync=True)
        seen += [Path("/proc/self/mountinfo").read_bytes()]
        seen += [Path(f"/proc/{mount.pid}/cmdline").read_bytes()]
        proxy.hook = TokenGate(store, "another", (403, "SignatureDoesNotMatch"))
        with pytest.raises(PermissionError):
            save(mount.path / "last.pt", b"last", sync=True)
        mount.kill()
        seen.append(mount.take_log().encode())

    user.env["EPOCHFS_PATIENCE"] = "0s"
    refusals = [(400, "ExpiredToken"), (403, "AccessDenied"), (500, "InternalError")]
    for refusal in [*refusals, (400, token), (400, store.secret), (301, "PermanentRedirect")]:
        with hooked(proxy, TokenGate(store, "another", refusal)):
            seen += [user.refused_mount().encode(), user.run("ls", user.url, status=1).stderr]

    failing = machine("b", **NO_KEYS)
    (failing.home / "aws-config").write_text(
        f"[default]\ncredential_process = echo {store.secret} {token}; false\n"
    )
    seen.append(failing.refused_mount().encode())
    assert b"credential_process" in seen[-1]

    seen += [path.read_bytes() for path in user.home.rglob("*") if path.is_file()]
    seen += [store.get(bucket, key) for key in store.list(bucket)]
    for secret in store.secret, token:
        assert not [text[:300] for text in seen if secret.encode() in text]
