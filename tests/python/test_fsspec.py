"""The filesystem epochfs://, with fsspec's own tests."""

import os
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.tests import abstract

import epochfs
from harness import epochfs as command
from harness import wait_until

pytestmark = pytest.mark.usefixtures("fs")


@pytest.fixture
def url(tmp_path):
    return f"epochfs://{tmp_path}/new/run.epochs"


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, fs):
        return fs

    @pytest.fixture
    def fs_path(self, tmp_path_factory):
        """The archive stays open, which spares a sync for each file."""
        with epochfs.open(tmp_path_factory.mktemp("remote") / "run.epochs", "a") as run:
            yield run.paths[0]


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass


def test_the_lock_is_held_only_while_something_is_written(fs, url):
    assert not fs.exists(url)
    with pytest.raises(FileNotFoundError):
        fs.rm(f"{url}/a")
    assert os.listdir() == []
    with fsspec.open(f"{url}/a/b.txt", "w") as first, fs.open(f"{url}/c", "wb") as second:
        first.write("one")
        second.write(b"two")
        command("add", "new/run.epochs", __file__, status=1)
    command("add", "--to", "d", "new/run.epochs", "-", input=b"three")
    assert fs.cat(url, recursive=True, on_error="omit") == {
        os.path.abspath(f"new/run.epochs/{name}"): text
        for name, text in [("a/b.txt", b"one"), ("c", b"two"), ("d", b"three")]
    }
    assert fs.cat_file("epochfs://new/run.epochs/d", -3, -1) == b"re"


def test_a_path_with_no_archive_in_it_is_explained(fs, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"ends in \.epochs"):
        fs.open(f"epochfs://{tmp_path}/run/.epochs/a", "wb")
    Path("torn.epochs").write_text("no archive")
    with pytest.raises(OSError, match="not an epochfs archive"):
        fs.exists("torn.epochs/.epochs/latest")
    epochfs.open("any name", "a").close()
    fs.pipe("any name/a.epochs/b", b"text")
    assert epochfs.open("any name").listdir() == ["a.epochs"]


@pytest.mark.parametrize("mode", ["w", "wb", "a"])
@pytest.mark.parametrize("opener", ["fs.open", "fsspec.open", "transaction"])
def test_an_exception_leaves_the_old_file(fs, url, opener, mode):
    fs.pipe(f"{url}/a", b"old")
    data = b"new" if "b" in mode else "new"
    with pytest.raises(KeyboardInterrupt):
        if opener == "transaction":
            with fs.transaction:
                with fs.open(f"{url}/a", mode) as file:
                    file.write(data)
                raise KeyboardInterrupt
        with (fs if opener == "fs.open" else fsspec).open(f"{url}/a", mode) as file:
            file.write(data)
            raise KeyboardInterrupt
    assert fs.cat(f"{url}/a") == b"old"
    epochfs.open("new/run.epochs", "a").close()


def test_a_save_on_the_way_out_of_an_exception_counts(fs, url):
    with pytest.raises(KeyboardInterrupt):
        try:
            raise KeyboardInterrupt
        finally:
            with fsspec.open(f"{url}/a.gz", "w", compression="infer") as file:
                file.write("last words")
    assert fs.read_text(f"{url}/a.gz", compression="infer") == "last words"


def test_a_transaction_shows_only_at_its_end(fs, url):
    with fs.transaction:
        fs.pipe(f"{url}/a", b"1")
        fs.write_text(f"{url}/b", "2")
        assert fs.ls(url) == []
    assert [fs.cat(f"{url}/{name}") for name in "ab"] == [b"1", b"2"]


def test_moving_renames_and_removing_follows_no_link(fs, url):
    fs.pipe({f"{url}/d/a[1]": b"1", f"{url}/d/b": b"2"})
    os.symlink("d", "link")
    command("add", "new/run.epochs", "link")
    assert [Path(name).name for name in fs.find(url)] == ["a[1]", "b", "link"]
    fs.rm(f"{url}/link", recursive=True)
    fs.mv(f"{url}/d", f"{url}/e/f", recursive=True)
    fs.rm(f"{url}/e/f/a[1]")
    fs.mv(f"{url}/e/f/b", "other.epochs/b")
    assert (fs.find(url), fs.cat("other.epochs/b")) == ([], b"2")
    assert not fs.exists(f"{url}/.history/d")


def test_storage_options_reach_the_archive(url):
    for text in (b"1", b"2"):
        with fsspec.open(f"{url}/a", "wb", history=0) as file:
            file.write(text * 9999)
    assert epochfs.open("new/run.epochs").listdir(".history/a") == ["1"]


def test_a_log_costs_little_and_lets_the_lock_go_in_the_end(fs, url, monkeypatch):
    def log(count):
        for _ in range(count):
            with fs.open(f"{url}/log", "a") as file:
                file.write("loss 0.25\n")

    log(100)
    epochfs.open("new/run.epochs", "a").close()
    assert os.path.getsize("new/run.epochs") < 200_000
    monkeypatch.setattr("epochfs._borrow.LINGER_SECONDS", 0.1)
    log(1)
    wait_until(lambda: not command("add", "new/run.epochs", __file__, status=None).returncode, "it")
    assert fs.size(f"{url}/log") == 1010


def test_moving_a_file_to_where_it_is_keeps_it(fs, url):
    fs.pipe(f"{url}/d/a", b"kept")
    for source, target in [("d/a", "d"), ("d/a", "d/"), ("d/*", "d")]:
        with pytest.raises(shutil.SameFileError):
            fs.mv(f"{url}/{source}", f"{url}/{target}", recursive=True)
    fs.mv(f"{url}/d/a", f"{url}/d/a")
    assert fs.cat(f"{url}/d/a") == b"kept"


@pytest.mark.parametrize("name", ["a.gz", "a.xz", "a.zip", "a.txt"])
def test_compressed_files_are_whole_or_absent_too(fs, url, name):
    with fs.open(f"{url}/{name}", "w", compression="infer") as file:
        file.write("old")
    with pytest.raises(KeyError), fs.open(f"{url}/{name}", "wb", compression="infer") as file:
        file.write(b"half")
        raise KeyError
    with fs.open(f"{url}/{name}", "r", compression="infer") as file:
        assert file.read() == "old"


def test_what_this_process_is_writing_can_be_read_back(fs, run):
    run.save(np.zeros(1 << 22), "epoch1.npy", wait=False)
    assert fs.exists("run.epochs/.epochs/latest")
    with fs.open("run.epochs/a", "w+") as file:
        file.write("one\ntwo")
        file.seek(0)
        assert file.readlines() == ["one\n", "two"]
