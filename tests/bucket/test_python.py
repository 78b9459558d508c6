"""The Python package with archives at URLs."""

import errno
import os
import pickle
import signal
import threading
import traceback
from pathlib import Path

import fsspec
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import epochfs
import unmounted_job
from commands import write_files
from epochfs._archive import idle_loans
from epochfs.distributed import ArchiveReader, ArchiveWriter, archives
from harness import wait_until
from proxy import FileServer
from states import Biases, assert_same, finish, manual_examples, start, state_at

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def move_to(store, proxy, tmp_path, monkeypatch):
    """Gives this process the settings, spool and cache of the machine with that name."""

    def move(name):
        env = store.env(tmp_path / name, proxy.endpoint)
        for variable in os.environ.keys() - env.keys():
            monkeypatch.delenv(variable)
        for variable, value in env.items():
            monkeypatch.setenv(variable, value)

    monkeypatch.chdir(tmp_path)
    move("first")
    yield move
    while idle_loans:
        idle_loans.popitem()[1]()


@pytest.fixture
def url(bucket):
    return f"s3://{bucket}/run.epochs"


@pytest.fixture
def fs():
    fsspec.register_implementation("epochfs", "epochfs.filesystem.EpochFileSystem", clobber=True)
    filesystem = fsspec.filesystem("epochfs")
    yield filesystem
    filesystem.invalidate_cache()


@pytest.fixture
def refreshes(monkeypatch):
    """Counts the refreshes of a call. The library's own polls would blur a count of requests."""
    calls, refresh = [], epochfs._lib.epochfs_refresh
    monkeypatch.setattr(epochfs._lib, "epochfs_refresh", lambda it: calls.append(1) or refresh(it))

    def count(call):
        calls.clear()
        call()
        return len(calls)

    return count


def fill(place, epochs=(0, 1, 2)):
    with epochfs.open(place, "a") as run:
        for epoch in epochs:
            run.save(state_at(epoch), f"epoch{epoch}.pt")


def on(move_to, machine, function, *arguments):
    """The exit code of a process on that machine."""
    return finish(start(lambda: (move_to(machine), function(*arguments))))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_job_resumes_on_another_machine_and_ends_bit_identical(url, move_to):
    def train_and_die(step):
        def save(run, *arguments, **options):
            plain_save(run, *arguments, **options)
            if arguments[1] == "step6.pt":
                run.sync()

        plain_save, epochfs.Archive.save = epochfs.Archive.save, save
        unmounted_job.train(url, step)

    unmounted_job.train("unbroken.epochs")
    assert on(move_to, "a", train_and_die, 10) == -signal.SIGKILL
    assert on(move_to, "b", unmounted_job.train, url) == 0
    unmounted_job.compare(url, "unbroken.epochs")


def test_urls_and_paths_merge(url, tmp_path):
    for epoch, place in enumerate([url, "web.epochs", "local.epochs"]):
        fill(place, [epoch])
    with FileServer(tmp_path) as server:
        web = f"{server.endpoint}/web.epochs"
        with epochfs.open([url, web, Path("local.epochs")]) as run:
            for epoch in range(3):
                assert_same(run.load(epoch), state_at(epoch))
        with pytest.raises(OSError) as caught:
            epochfs.open(web, "a")
        assert caught.value.errno == errno.EROFS
    with pytest.raises(FileNotFoundError):
        epochfs.open(f"{url}.missing")
    with pytest.raises(OSError, match="as a part"):
        epochfs.open(url.replace("run.epochs", "a/../run.epochs"))
    with pytest.raises(ValueError, match="not gs://"):
        epochfs.open("gs://bucket/run.epochs")


def test_no_password_or_query_is_shown(fs, tmp_path):
    fill("run.epochs")
    with FileServer(tmp_path) as server:
        base = server.endpoint.replace("//", "//me:hush@")
        web, missing = f"{base}/run.epochs?key=hush", f"{base}/none.epochs?key=hush"
        run = epochfs.open(web)
        shown = [repr(run), run._repr_html_(), repr(run[0]), repr(run.open("epoch0.pt"))]
        assert f"{server.endpoint}/run.epochs" in shown[0]
        for call in (
            lambda: run.load(9),
            lambda: run.save({}, "a.pt"),
            lambda: run.load(web),
            lambda: epochfs.open(web, "a"),
            lambda: epochfs.open([web, missing]),
            lambda: epochfs.open(web + "\0"),
            lambda: epochfs.sync(missing, "copy.epochs"),
            lambda: epochfs.sync("run.epochs", missing),
            lambda: ArchiveReader(missing),
            lambda: fs.ls(f"epochfs://{web}"),
            lambda: fs.ls(f"epochfs://{base}/run.epochs/none"),
        ):
            with pytest.raises((OSError, ValueError)) as caught:
                call()
            shown += [repr(caught.value), *traceback.format_exception(caught.value)]
        assert not [text for text in shown if "hush" in text]
        assert_same(pickle.loads(pickle.dumps(run)).load(), state_at(2))
        signed = {"auth": "me:hush", "query": "key=hush", "skip_instance_cache": True}
        with fsspec.open(f"epochfs://{server.endpoint}/run.epochs/epoch1.pt", **signed) as file:
            assert_same(torch.load(file), state_at(1))
        assert all(each.path.endswith("?key=hush") for each in server.requests)
        assert all("authorization" in each.headers for each in server.requests)


def test_no_call_refreshes_twice(url, fs, refreshes):
    fill(url)
    with epochfs.open(url) as run:
        row, checkpoint, top = run.saves()[1], run[2], f"epochfs://{url}"
        fs.ls(top)
        for call in (
            run.load,
            run.saves,
            run._repr_html_,
            lambda: run.load(row),
            lambda: run[1]["model/0.bias"],
            lambda: run.exists("epoch1.pt"),
            lambda: run.get(".epochs/latest", "copy"),
            lambda: run.open("epoch1.pt", "rb").read(),
            lambda: fs.ls(top),
            lambda: fs.glob(f"{top}/*.pt"),
            lambda: fs.cat(f"{top}/epoch1.pt"),
            lambda: fs.get(top, "all", recursive=True),
        ):
            assert refreshes(call) == 1
        assert refreshes(lambda: (dict(checkpoint), checkpoint.load())) == 0


def test_follow_asks_once_a_second(url, refreshes):
    fill(url)
    with epochfs.open(url) as run:
        saves = run.follow(existing=True, timeout=1.5)
        assert refreshes(lambda: [next(saves) for _ in range(3)]) == 0
        fill(url, [3])
        assert next(saves).number == 3
        assert 1 <= refreshes(lambda: list(saves)) <= 3


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_read_and_leave_the_writer_its_lock_and_connections(url, context, caplog):
    fill(url, [0])
    with epochfs.open(url, "a") as run:
        loader = torch.utils.data.DataLoader(
            Biases(run), num_workers=1, multiprocessing_context=context, persistent_workers=True
        )
        for epoch in (1, 2):
            run.save(state_at(epoch), f"epoch{epoch}.pt")
            run.sync()
            assert torch.cat(list(loader)).tolist() == list(range(epoch + 1))
        assert finish(start(run.close)) == 0
        with pytest.raises(OSError) as caught:
            epochfs.open(url, "a")
        assert caught.value.errno == errno.EBUSY
        run.save(state_at(3), "epoch3.pt")
    fill(url, [4])  # The worker is still there.
    with epochfs.open(url) as run:
        assert len(run.saves()) == 5
    assert not caplog.records


def test_sync_copies_both_ways_and_replaces_only_when_told(url):
    with epochfs.open("run.epochs", "a") as run:
        run.save(state_at(0), "epoch0.pt", wait=False)
        assert epochfs.sync(Path("run.epochs"), url).copied > 0
        assert epochfs.sync("run.epochs", url).copied == 0
    fill(url, [1])
    fill("run.epochs", [2])
    with pytest.raises(FileExistsError):
        epochfs.sync(url, "run.epochs")
    assert epochfs.sync(url, "run.epochs", replace=True).replaced
    assert_same(epochfs.open("run.epochs").load(), state_at(1))


def test_ctrl_c_stops_a_sync_and_harms_nothing(url, proxy):
    fill("run.epochs", [0])
    epochfs.sync("run.epochs", url)
    fill("run.epochs", [1])

    def hold(request):
        if request.method == "PUT" and ".segments/" in request.path and "probe" not in request.path:
            request.hold()

    def interrupt():
        wait_until(proxy.held, "an upload")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    proxy.hook = hold
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            epochfs.sync("run.epochs", url)
    finally:
        signal.signal(signal.SIGINT, handler)
    proxy.hook = None
    proxy.release()
    with epochfs.open(url) as run:
        assert_same(run.load(), state_at(0))
        epochfs.sync("run.epochs", url)
        assert_same(run.load(), state_at(1))


def test_an_fsspec_path_survives_os_path(url, fs):
    fs.pipe(f"epochfs://{url}/a/b.txt", b"b")
    with fs.open(f"epochfs://{url}/a/b.txt", "ab") as file:
        file.write(b"c")
    (path,) = fs.ls(f"epochfs://{url}/a", detail=False)
    for change in (os.path.normpath, os.path.abspath, os.path.realpath, Path, fs.unstrip_protocol):
        assert fs.cat_file(change(path)) == b"bc"
    assert fs.cat_file(f"epochfs://{os.path.normpath(url)}/a/b.txt") == b"bc"
    fs.mv(path, os.path.join(os.path.dirname(path), "c.txt"))
    assert fs.glob(f"epochfs://{url}/a/?.txt") == [path.replace("b.txt", "c.txt")]
    assert not fs.exists(f"epochfs://{url}2.epochs/a")
    assert os.listdir() == ["first"]


def test_fsspec_stores_many_files_with_one_sync(url, fs, proxy):
    write_files(Path("many"), {f"{number}.txt": b"text" for number in range(20)})
    fs.put("many", f"epochfs://{url}/many", recursive=True)
    assert sum(each.method == "PUT" for each in proxy.take()) < 20
    with epochfs.open(url) as run:
        assert len(run.listdir("many")) == 20


def test_fsspec_takes_over_only_to_write_and_never_takes_back(url, fs, proxy, move_to):
    top = f"epochfs://{url}"
    fill(url)
    proxy.take()
    fs.makedirs(top, exist_ok=True)
    for missing in ("none", "none*"):
        with pytest.raises(FileNotFoundError):
            fs.rm(f"{top}/{missing}")
    assert {each.method for each in proxy.take()} == {"GET"}
    fs.pipe(f"{top}/mine", b"1")
    assert on(move_to, "other", fill, url, [3]) == 0
    for _ in range(2):
        with pytest.raises(OSError):
            fs.pipe(f"{top}/late", b"2")
    assert [fs.exists(f"{top}/{name}") for name in ("mine", "epoch3.pt", "late")] == [1, 1, 0]


@pytest.mark.parametrize("logger", ["CSVLogger", "TensorBoardLogger"])
def test_lightning_resumes_on_another_machine(url, fs, move_to, logger):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.demos import BoringModel

    def fit(place, first_step, die_at=None):
        class Model(BoringModel):
            def on_train_start(self):
                assert self.global_step == first_step

            def on_train_batch_start(self, *_):
                if self.global_step == die_at:
                    die()

        torch.manual_seed(0)
        top = f"epochfs://{place}"
        latest = f"{top}/.epochs/ckpt/latest/checkpoint.ckpt"
        lightning.Trainer(
            max_epochs=4,
            limit_val_batches=0,
            callbacks=[ModelCheckpoint(f"{top}/ckpt")],
            logger=getattr(lightning.pytorch.loggers, logger)(top),
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(
            Model(),
            torch.utils.data.DataLoader(torch.randn(2, 32)),
            ckpt_path=latest if fs.exists(latest) else None,
        )

    assert on(move_to, "a", fit, url, 0, 5) == -signal.SIGKILL
    assert on(move_to, "b", fit, url, 4) == 0
    fit("unbroken.epochs", 0)
    with epochfs.open(url) as run:
        assert run.listdir("ckpt") == ["epoch=3-step=8.ckpt"]
        assert run.listdir("lightning_logs") == ["version_0", "version_1"]
        assert_same(
            dict(run.load()["state_dict"]),
            dict(epochfs.open("unbroken.epochs").load()["state_dict"]),
        )
    assert sorted(os.listdir()) == ["a", "b", "first", "unbroken.epochs"]


def save_by_ranks(move_to, count, folder, step, members=None):
    def rank(number):
        move_to(f"node{number}")
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{meeting}", rank=number, world_size=count)
        group = members and dist.new_group(members)
        if not members or number in members:
            state = {f"part{number}": torch.full([9], step + number)}
            dcp.save(
                state, storage_writer=ArchiveWriter(folder, f"step-{step}"), process_group=group
            )
        dist.barrier()

    meeting = os.path.abspath(f"meeting{step}")
    assert [finish(each) for each in [start(rank, n) for n in range(count)]] == [0] * count


def load_parts(reader, numbers):
    state = {f"part{number}": torch.zeros(9, dtype=torch.int64) for number in numbers}
    dcp.load(state, storage_reader=reader)
    return [int(part[0]) for part in state.values()]


def test_ranks_save_to_a_bucket_that_readers_may_not_list(bucket, store, proxy, move_to, refreshes):
    folder = f"s3://{bucket}/shards"
    with pytest.raises(FileNotFoundError):
        ArchiveReader(folder)
    save_by_ranks(move_to, 3, folder, 10)
    save_by_ranks(move_to, 2, folder, 20)
    keys = {f"/{bucket}/{key}" for key in store.list(bucket)}
    # Without the right to list, a missing key is refused too.
    proxy.hook = lambda request: request.path in keys or request.answer(403, "AccessDenied")
    assert archives(folder) == [f"{folder}/rank{n}.epochs" for n in range(3)]
    assert load_parts(ArchiveReader(folder), range(2)) == [20, 21]
    assert load_parts(ArchiveReader(folder, 10), range(3)) == [10, 11, 12]
    assert refreshes(lambda: load_parts(ArchiveReader(folder), range(2))) == 2


def test_ranks_are_found_after_a_copy_from_disk_and_with_gaps(bucket, move_to):
    folder = f"s3://{bucket}/shards"
    save_by_ranks(move_to, 2, "shards", 10)
    for path in archives("shards"):
        epochfs.sync(path, f"{folder}/{os.path.basename(path)}")
    assert load_parts(ArchiveReader(folder), range(2)) == [10, 11]
    save_by_ranks(move_to, 1, folder, 20)
    assert load_parts(ArchiveReader(folder, 10), range(2)) == [10, 11]
    save_by_ranks(move_to, 4, folder, 30, members=[0, 3])
    assert load_parts(ArchiveReader(folder), [0, 3]) == [30, 33]


def test_the_examples_of_the_manual_run_as_printed(bucket, fs):
    scope = {}
    exec(manual_examples()[0], scope)
    for block in manual_examples(with_urls=True):
        exec(block.replace("s3://bucket/", f"s3://{bucket}/"), scope)
    assert scope["notes"] == b"moved"
    assert_same(scope["weight"], epochfs.open("run.epochs")[4]["model/0.weight"])
