"""`epochfs run --source` keeps the code with the weights."""

import argparse
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from commands import assert_one_message, lines, weights, write_files
from harness import Mount, epochfs


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder, with a checkpoint to save beside it."""
    (tmp_path / "weights").write_bytes(weights(count=8))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    return Path()


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *identity, *words], text=True).strip()


def train(name="a", source=".", **kw):
    save = ["cp", "../weights", f"ckpt/{name}.safetensors"]
    return epochfs("run", "--source", source, "run.epochs", "ckpt", "--", *save, **kw)


def recorded(name="a"):
    done = epochfs("ls", "-R", "--json", "run.epochs", f".tensors/{name}.safetensors/source")
    return {entry["path"] for entry in json.loads(done.stdout) if entry["type"] != "folder"}


def description():
    return json.loads(epochfs("cat", "run.epochs", ".tensors/a.safetensors/source.json").stdout)


def test_a_repository_is_recorded_by_its_ignore_rules(project):
    git("init", "-q")
    kept = {".gitignore": "*.log\n/data\n.env\n", "train.py": "1", "forced.log": "2", "gone": "3"}
    write_files(project, kept)
    git("add", "-f", ".")
    git("commit", "-qm", "Start")
    os.unlink("gone")
    write_files(project, {"train.py": "edited", "new/é x.py": "4", "lib/.gitignore": "x\n"})
    write_files(project, dict.fromkeys([".env", "a.log", "data/set", "lib/x", "inner/y"], "secret"))
    git("init", "-q", "inner")
    write_files(project, {"inner/.git/info/exclude": "y\n", "inner/z.py": "5"})
    assert train().stderr == b""
    assert recorded() == {*kept, "new/é x.py", "lib/.gitignore", "inner/z.py"} - {"gone"}
    assert lines("cat", "run.epochs", ".tensors/a.safetensors/source/train.py") == ["edited"]
    assert description() == {
        "command": ["cp", "../weights", "ckpt/a.safetensors"],
        "commit": git("rev-parse", "HEAD"),
    }
    train("b", source="lib")
    assert recorded("b") == {".gitignore"}


def test_a_folder_whose_files_are_all_ignored_gives_none_away(project):
    git("init", "-q")
    write_files(project, {".gitignore": ".env\n", "conf/.env": "secret"})
    train(source="conf")
    assert recorded() == set()


def test_an_ignored_folder_is_recorded_when_it_is_named(project):
    git("init", "-q")
    write_files(project, {".gitignore": "scratch/\n", "scratch/try.py": "1"})
    train(source="scratch")
    assert recorded() == {"try.py"}


def test_a_broken_repository_is_not_recorded_on_a_guess(project):
    git("init", "-q")
    write_files(project, {".git/index": "broken", "sub/.env": "secret", ".gitignore": ".env\n"})
    for source in [".", "sub"]:
        assert_one_message(train(source=source, status=1), "git cannot list", "git status")
    assert not os.path.exists("run.epochs")


def test_a_plain_folder_is_recorded_without_what_is_not_code(project):
    junk = ["__pycache__/a.pyc", "env/pyvenv.cfg", "env/lib/a.py"]
    write_files(project, {**dict.fromkeys(junk, "x"), "run.sh": "1", "big": bytes((4 << 20) + 1)})
    write_files(project, {"fits": bytes(4 << 20)})
    os.chmod("run.sh", 0o755)
    os.symlink("run.sh", "link")
    os.mkfifo("pipe")
    for name in "ab":  # The second time, the archive is there to be found.
        assert_one_message(train(name), "big is not recorded", "the limit is 4.0 MiB")
        assert recorded(name) == {"run.sh", "link", "fits"}
    assert description()["commit"] is None
    epochfs("get", "run.epochs", ".tensors/a.safetensors/source", "../out")
    assert os.readlink("../out/link") == "run.sh"
    assert os.access("../out/run.sh", os.X_OK)


def test_what_the_mount_hides_is_reported_and_not_recorded(project):
    write_files(project, {"train.py": "1", "ckpt/old.pt": "2"})
    assert_one_message(train(), "hides what ckpt holds", "epochfs add run.epochs ckpt/.")
    assert recorded() == {"train.py"}
    assert os.listdir("ckpt") == ["old.pt"]


def test_too_much_or_missing_source_stops_the_job_before_it_starts():
    for number in range(65):
        with open(f"data{number}", "wb") as file:
            file.truncate(4 << 20)
    assert_one_message(train(status=1), "more than 256 MiB", "only code")
    assert_one_message(train(source="missing", status=1), "missing", "No such file")
    assert not {"run.epochs", "ckpt"} & set(os.listdir())


def test_each_checkpoint_imports_the_code_that_made_it(project):
    save = "echo 'WIDTH = 0' >net/model.py; cp ../weights ckpt/$0.safetensors"
    for width in "12":
        write_files(project, {"net/__init__.py": "", "net/model.py": f"WIDTH = {width}\n"})
        epochfs("run", "--source=.", "run.epochs", "ckpt", "--", "sh", "-c", save, width)
    with Mount("run.epochs", "ckpt") as mount:
        (mount.path / "3.safetensors").write_bytes(weights())
        first, second, third = (f"ckpt/.tensors/{n}.safetensors/source" for n in "123")
        assert not os.path.exists(third)
        load = "import sys; sys.path.insert(0, sys.argv[1]); from net.model import *; print(WIDTH)"
        for folder, width in [(first, b"1\n"), (second, b"2\n")]:
            assert subprocess.check_output([sys.executable, "-BSc", load, folder]) == width
        done = subprocess.run(["diff", "-r", first, second], stdout=subprocess.PIPE, check=False)
        assert done.stdout.splitlines()[1:] == [b"1c1", b"< WIDTH = 1", b"---", b"> WIDTH = 2"]


def test_two_hundred_variants_cost_a_twentieth_or_less(project):
    """Each variant has new text on one line in a hundred of a real program."""
    original = Path(argparse.__file__).read_text().splitlines(keepends=True)
    chance, total, variants = random.Random(0), 0, []
    for number in range(200):
        text = list(original)
        for line in chance.sample(range(len(text)), len(text) // 100):
            text[line] = f"    rate_{chance.randrange(999)} = {chance.random()}\n"
        variants.append({f"part{i}.py": "".join(text[i * 700 : i * 700 + 700]) for i in range(5)})
        write_files(project, variants[-1])
        total += sum(map(len, variants[-1].values()))
        train(f"v{number}")
    assert os.path.getsize("run.epochs") <= 0.05 * total
    with Mount("run.epochs", "ckpt") as mount:
        for number, files in enumerate(variants):
            folder = mount.path / f".tensors/v{number}.safetensors/source"
            assert {path.name: path.read_text() for path in folder.iterdir()} == files
