"""Help, suggestions and completion, and that the manual keeps up with them."""

import os
import re
import shlex
import subprocess

import pytest

from commands import assert_one_message, lines, put
from harness import EPOCHFS, ROOT, epochfs

COMPLETION = ROOT / "src/cli/completion"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_command_has_help_with_an_example_and_is_in_the_manual():
    page = (ROOT / "man/epochfs.1").read_text().replace("\\-", "-")
    overview = epochfs("--help").stdout.decode()
    names = re.findall(r"^  (\w+) ", overview.split("Example:")[0], re.MULTILINE)
    assert names == lines("--complete", "")
    for name in names:
        text = epochfs(name, "--help").stdout.decode()
        assert text == epochfs("help", name).stdout.decode()
        assert text.startswith(f"Usage: epochfs {name} ")
        assert max(map(len, text.splitlines())) <= 80, name
        example = shlex.split(text.split("\nExample:\n")[1].splitlines()[0], comments=True)
        assert example[:2] == ["epochfs", name]
        # --help ends the parsing, so everything before it was understood.
        end = example.index("--") if "--" in example else len(example)
        epochfs(*example[1:end], "--help")
        assert f"\\fBepochfs {name}\\fR" in page
        section = re.search(rf"^\.SS {name}\n(.*?)^\.S[SH]", page, re.MULTILINE | re.DOTALL)[1]
        for flag in set(lines("--complete", name, "--")) - {"--help", "--options"}:
            assert flag in section, f"{name} {flag}"
        for option in lines("--complete", name, "-o", ""):
            assert option in page.split(".SH OPTIONS")[1]


def test_no_command_is_wrong_usage_and_the_version_is_plain():
    assert epochfs(status=2).stderr == epochfs("--help").stdout
    assert re.fullmatch(r"epochfs \d+\.\d+\.\d+", *lines("--version"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("moutn run.epochs ckpt", "did you mean 'mount'?"),
        ("mnt run.epochs -o ro", "unknown command 'mnt'"),
        ("--verison", "did you mean '--version'?"),
        ("ls --jsno run.epochs", "did you mean '--json'?"),
        ("ls -json run.epochs", "did you mean '--json'?"),
        ("mount -o atomic_save run.epochs ckpt", "did you mean 'atomic_saves'?"),
        ("mount -o delta=17 run.epochs ckpt", "from 0 to 16"),
        ("mount -o cache=lots run.epochs ckpt", "such as 512M"),
        ("mount -o history=3y run.epochs ckpt", "such as 90s"),
        ("mount -o at=2025-02-30 run.epochs ckpt", "is not a time"),
        ("mount -o threads run.epochs ckpt", "needs a value"),
        ("mount a.epochs b.epochs ckpt", "only with -o ro"),
        ("ls -o delta=1 run.epochs", "does not apply"),
        ("get run.epochs a", "too few arguments"),
        ("run run.epochs ckpt true", "-- COMMAND"),
        ("run run.epochs ckpt python -u train.py", "-- COMMAND"),
        ("run -o ro --source . run.epochs ckpt -- true", "read-only"),
    ],
)
def test_wrong_usage_is_explained_and_makes_nothing(line, expected):
    assert_one_message(epochfs(*line.split(), status=2), expected, "--help")
    assert os.listdir() == []


def test_sizes_and_times_read_as_people_write_them():
    put("run.epochs", "a", b"text")
    sizes = [f"cache={size}" for size in ["0", "512M", "1.5GiB", "64kb", "2 GB"]]
    times = [f"at={time}" for time in ["0s", "2200-01-31", "2200-01-31 14:30", "2200-01-31T14:30Z"]]
    for option in sizes + times:
        assert epochfs("cat", "-o", option, "run.epochs", "a").stdout == b"text"


COMPLETIONS = [
    ("mou", ["mount"]),
    ("help un", ["unmount"]),
    ("ls --r", ["--recursive"]),
    ("mount -o ro,atom", ["ro,atomic_saves"]),
    ("mount -o ro,thr", ["ro,threads="]),
    ("ls run.ep", []),
]


def shell(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def test_bash_completes():
    script = """
        . "$1"
        COMP_LINE="epochfs $3" COMP_POINT=${#COMP_LINE}
        _epochfs "$2"
        echo "${COMPREPLY[@]}"
    """
    for line, expected in [*COMPLETIONS, ("mount -o delta=2,li", ["2,list_views"])]:
        assert shell("bash", "-c", script, "-", COMPLETION / "epochfs", EPOCHFS, line) == expected


def test_zsh_completes():
    script = """
        compadd() { shift $argv[(i)--]; print -r -- $@ }
        _files() { print FILES }
        fpath=($1) && autoload _epochfs
        words=($2 ${=3}) && CURRENT=$#words
        _epochfs
    """
    for line, expected in COMPLETIONS:
        assert shell("zsh", "-fc", script, "-", COMPLETION, EPOCHFS, line) == (
            expected or ["FILES"]
        )
