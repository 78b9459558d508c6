"""Opening archives, and their files, folders, saves and errors, from Python."""

import errno
import gc
import json
import os
import random
import signal
import threading
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

import damage
import epochfs
from commands import write_files
from harness import epochfs as command
from harness import wait_until
from states import assert_same, state_at


def write(run, name, text, mode="w"):
    with run.open(name, mode) as file:
        file.write(text)


def stored(name):
    return command("cat", "run.epochs", name).stdout


def fails(number, call, *args, **kw):
    with pytest.raises(OSError) as caught:
        call(*args, **kw)
    assert caught.value.errno == number, caught.value
    return caught.value


def test_failures_are_the_usual_exceptions_with_the_librarys_message(run):
    write(run, "a/b.txt", "text")
    Path("other").write_text("no archive")
    assert "missing" in str(fails(errno.ENOENT, epochfs.open, "missing"))
    assert "another" in fails(errno.EBUSY, epochfs.open, "run.epochs", "a").strerror
    with pytest.raises(OSError, match="not an epochfs archive"):
        epochfs.open("other", "a")
    assert Path("other").read_text() == "no archive"
    assert fails(errno.ENOENT, run.open, "a/c").filename == "a/c"
    for mode in ("r", "w", "a"):
        fails(errno.EISDIR, run.open, "a", mode)
        fails(errno.ENOTDIR, run.open, "a/b.txt/c", mode)
    fails(errno.EEXIST, run.open, "a/b.txt", "x")
    fails(errno.ENOENT, run.open, "a/c", "r+")
    fails(errno.EXDEV, run.open, "../c", "w")
    fails(errno.ENAMETOOLONG, run.open, "x" * 256, "w")
    fails(errno.EROFS, run.open, ".history/a/b.txt/0.txt", "w")
    fails(errno.EROFS, epochfs.open("run.epochs").save, {}, "x.pt")
    fails(errno.ENOTEMPTY, run.rmdir, "a")
    assert "not a checkpoint" in fails(errno.EINVAL, run.load, "a/b.txt").strerror
    with pytest.raises(ValueError, match="null byte"):
        run.open("a/b.txt\0.tmp", "w")
    assert run.listdir() == ["a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mode": "w"}, "only grows"),
        ({"delta": 17}, "from 0 to 16"),
        ({"cache": "1M,ro"}, "cache"),
        ({"allow_other": True}, "unknown option"),
        ({"at": 1}, 'only with mode "r"'),
        ({"path": ["a", "b"]}, 'only with mode "r"'),
        ({"path": []}, "at least one"),
    ],
)
def test_a_wrong_argument_makes_no_archive(arguments, message):
    with pytest.raises(ValueError, match=message):
        epochfs.open(**{"path": "run.epochs", "mode": "a", **arguments})
    assert os.listdir() == []


def test_options_are_those_of_a_mount():
    write_files(Path("code"), {"train.py": "pass"})
    options = {"compress": False, "history": 0, "pattern": "a_{seed}_{step}.pt", "source": "code"}
    with epochfs.open("run.epochs", "a", **options) as run:
        run.save(state_at(0), "a_9_5.pt")
        run.save(state_at(1), "a_9_5.pt")
    run = epochfs.open("run.epochs")
    assert [(save.number, save.stored >= 16384) for save in run.saves(all=True)] == [(5, True)]
    assert run.open(".epochs/5/checkpoint/source/train.py").read() == "pass"
    assert epochfs.open("run.epochs", at=1).listdir() == []


def test_a_list_of_archives_is_merged():
    for epoch in (1, 2):
        with epochfs.open(f"{epoch}.epochs", "a") as run:
            run.save(state_at(epoch), f"epoch{epoch}.pt")
    merged = epochfs.open(Path().glob("*.epochs"))
    assert [(save.number, save.stored) for save in merged.saves()] == [(1, None), (2, None)]
    assert_same(merged.load(), state_at(2))


def test_an_archive_lasts_as_long_as_anything_that_was_opened_in_it():
    with epochfs.open("run.epochs", "a").open("a", "w") as file:
        gc.collect()
        file.write("text")
    del file
    with epochfs.open("run.epochs", "a") as run:
        reader = run.open("a")
    for call in (reader.read, run.saves):
        with pytest.raises(ValueError, match="closed"):
            call()
    assert stored("a") == b"text"


@pytest.mark.parametrize("mode", ["w", "wb", "a", "ab", "r+", "w+b"])
@pytest.mark.parametrize("end", ["exception", "forgotten", "archive closed"])
def test_a_file_that_is_not_closed_well_leaves_the_old_one(run, mode, end, caplog):
    write(run, "a", "old")
    file = run.open("a", mode)
    file.write(b"new" * 99999 if "b" in mode else "new" * 99999)
    if end == "exception":
        with pytest.raises(KeyboardInterrupt), file:
            raise KeyboardInterrupt
    elif end == "archive closed":
        run.close()
        with pytest.raises((ValueError, OSError), match="closed"):
            file.close()
    del file
    assert ("never closed" in caplog.text) == (end == "forgotten")
    run.close()
    assert stored("a") == b"old"
    assert epochfs.open("run.epochs").listdir(".history/a") == ["0"]


def test_a_rename_commits_no_half_of_an_append(run):
    write(run, "a", "old")
    with pytest.raises(KeyError), run.open("a", "a") as file:
        file.write("x" * 200_000)
        file.flush()
        run.rename("a", "b")
        raise KeyError
    assert stored("b") == b"old"


@pytest.mark.parametrize("mode", ["a", "x"])
def test_of_two_who_create_one_file_the_second_is_told(run, mode):
    with pytest.raises(FileExistsError), run.open("a", mode) as second:
        second.write("second")
        write(run, "a", "first", mode)
    assert stored("a") == b"first"


def test_a_file_that_is_being_replaced_reads_as_it_was(run):
    write(run, "a", "old")
    with run.open("a") as early:
        with run.open("a", "w") as file:
            file.write("new")
            file.flush()
            assert run.open("a").read() == "old"
        assert (early.read(), run.open("a").read()) == ("old", "new")


@pytest.mark.parametrize("seed", range(4))
def test_files_behave_as_the_built_in_ones(run, seed):
    def outcome(file, name, arguments):
        return getattr(file, name)(*arguments), file.tell()

    rng = random.Random(seed)
    for mode in ["w+b", *rng.choices(["w+b", "r+b", "a+b"], k=8)]:
        with open("plain", mode) as plain, run.open("a", mode) as ours:
            for _ in range(12):
                size = rng.choice([0, 1, 70, 70_000, 1_200_000])
                name, *arguments = rng.choice(
                    [("write", rng.randbytes(size)), ("read", size), ("read",), ("readline",)]
                    + [("seek", size), ("seek", 0, 2), ("truncate", size)] * ("a" not in mode)
                )
                assert outcome(ours, name, arguments) == outcome(plain, name, arguments)
        assert stored("a") == Path("plain").read_bytes()


def test_names_of_any_bytes_and_number_are_listed(run):
    names = [os.fsdecode(b"\xff\n"), *(f"{'n' * 200}{number}" for number in range(400))]
    for name in names:
        write(run, f"d/{name}", "é")
    assert run.listdir("d") == [*names[1:], names[0]]
    run.rename("d", "e")
    assert run.stat(f"e/{names[0]}").st_size == 2
    run.remove("e", recursive=True)
    run.makedirs("f/g/")
    assert (run.listdir(), "f/g" in run, "e" in run) == (["f"], True, False)


def test_a_folder_goes_in_and_a_save_comes_out_as_it_was(run):
    write_files(Path("out/checkpoint-500"), {"trainer_state.json": "{}"})
    torch.save(state_at(1), "out/checkpoint-500/model.pt")
    run.add("out/checkpoint-500")
    os.mkdir("empty")
    for dest in ("resume", "empty"):
        run.get(".epochs/latest", dest)
        assert sorted(os.listdir(dest)) == ["model.pt", "trainer_state.json"]
        assert_same(torch.load(f"{dest}/model.pt"), state_at(1))
    fails(errno.EEXIST, run.get, ".epochs/latest", "resume")
    run.get("checkpoint-500", "resume")
    assert os.path.isfile("resume/checkpoint-500/model.pt")
    assert "missing" in str(fails(errno.ENOENT, run.add, ["missing", "empty"]))
    assert run.listdir() == ["checkpoint-500", "empty"]


def test_ctrl_c_stops_a_copy_and_leaves_the_old_file(run):
    write(run, "a", "old")
    Path("a").write_bytes(damage.noise(0, 64 << 20))
    before = os.path.getsize("run.epochs")

    def interrupt():
        wait_until(lambda: os.path.getsize("run.epochs") > before + 100_000, "the copy to begin")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        run.add(["a", *["a"] * 1000])
    signal.signal(signal.SIGINT, previous)
    assert stored("a") in (b"old", Path("a").read_bytes())
    assert len(run.listdir(".history/a")) < 100


@pytest.mark.parametrize("parity", [0, 2])
def test_damage_is_raised_or_mended_with_a_warning(parity, caplog):
    noise = torch.frombuffer(bytearray(damage.noise(0, 1 << 20)), dtype=torch.uint8)
    with epochfs.open("run.epochs", "a", parity=parity) as run:
        run.save({"x": noise}, "a.pt")
    damage.flip(Path("run.epochs"), 500_000)
    with epochfs.open("run.epochs") as run:
        if parity:
            assert_same(run.load("a.pt"), {"x": noise})
            assert "repair" in caplog.text
        else:
            fails(errno.EBADMSG, run.load, "a.pt")
            fails(errno.EBADMSG, run["a.pt"].__getitem__, "x")


# ---- Saves ----


def test_the_rows_are_those_of_the_command(run):
    for epoch in range(3):
        run.save({**state_at(epoch), "odd": torch.tensor(float("nan"))}, f"job/epoch{epoch}.pt")
        run.save(state_at(epoch), "last.pt")
    run.remove("job/epoch0.pt")
    for folder, flags in [("", []), ("job", ["all"]), ("", ["all", "check"])]:
        rows = run.saves(folder, **dict.fromkeys(flags, True))
        printed = command("saves", "--json", *(f"--{flag}" for flag in flags), "run.epochs", folder)
        assert json.loads(json.dumps(rows)) == rows == json.loads(printed.stdout) != []
    assert set(rows[0]) == {name for name in epochfs.Save.__annotations__ if name[0] != "_"}


def test_a_follower_gets_each_complete_save_once_and_can_load_it(run):
    def news():
        return [(save.paths[0], reader.load(save)["epoch"]) for save in reader.follow(**rest)]

    run.save(state_at(0), "job/epoch0-step0.pt")
    reader, rest = epochfs.open("run.epochs"), {"timeout": 0, "existing": True}
    assert news() == [("job/epoch0-step0.pt", 0)]
    following, elsewhere = reader.follow(), reader.follow("later")
    for step in (1, 2):
        run.save(state_at(step), f"job/epoch0-step{step}.pt")
        run.remove(f"job/epoch0-step{step - 1}.pt")
    write(run, "job/epoch0-step3.pt", b"PK\3\4", "wb")
    assert [reader.load(next(following))["epoch"] for _ in range(2)] == [1, 2]

    run.close()
    command("compact", "run.epochs")
    with epochfs.open("run.epochs", "a") as run:
        for step in (4, 5):
            with run.open("later/all.pt", "ab") as file:
                torch.save(state_at(step), file)
            for saves in (following, elsewhere):
                assert reader.load(next(saves))["epoch"] == step
        threading.Timer(0.2, run.save, (state_at(6), "job/epoch1-step6.pt")).start()
        assert next(following).step == 6
    assert list(reader.follow(timeout=0.1)) == []


@pytest.mark.parametrize(
    ("name", "old", "new"), [("last.pt", "last.pt", "prev.pt"), ("job/epoch1.pt", "job", "old{}")]
)
def test_a_name_that_a_rename_has_freed_makes_a_new_save(run, name, old, new):
    reader = epochfs.open("run.epochs")
    following, rows = reader.follow(timeout=0), []
    for epoch in range(3):
        run.save(state_at(epoch), name)
        rows.append(next(following))
        assert [reader.load(row)["epoch"] for row in rows] == list(range(epoch + 1))
        run.rename(old, new.format(epoch))
    assert list(following) == []


def test_the_row_of_a_forgotten_save_loads_no_other(run):
    following = run.follow(timeout=0)
    run.save(state_at(1), "epoch1.pt")
    first = next(following)
    for path in ("epoch1.pt", ".history/epoch1.pt"):
        run.remove(path, recursive=True)
    run.save(state_at(2), "epoch1.pt")
    assert run.load(next(following))["epoch"] == 2
    fails(errno.ESTALE, run.load, first)


def test_a_notebook_shows_the_saves_with_their_names_as_text(run):
    class Cells(HTMLParser):
        def handle_starttag(self, tag, _):
            tags.add(tag)

        def handle_data(self, text):
            cells.append(text)

    tags, cells, odd = set(), [], os.fsdecode(b"\xff")
    for epoch in range(52):
        run.save({"<b>loss": epoch / 8, odd: -epoch, "lr": 0.1}, f"<img src=x>/epoch{epoch}.pt")
    Cells().feed(run._repr_html_().encode().decode())
    assert tags == {"table", "caption", "thead", "tbody", "tr", "th", "td"}
    assert cells[0].endswith("52 saves, the last 50 shown")
    assert {"<img src=x>/epoch51.pt", "<b>loss", "6.375", "-51"} <= set(cells)
    assert "lr" not in cells
