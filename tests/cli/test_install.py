"""`make install` gives a program, its manual, and a library that other programs can build on."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import EPOCHFS, ROOT


def run(*command, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout


def make(target, stage):
    run("make", "-s", "-C", Path(EPOCHFS).parent, target, f"DESTDIR={stage}")


@pytest.fixture
def prefix(tmp_path):
    make("install", tmp_path / "stage")
    return next(tmp_path.glob("stage/**/bin/epochfs")).parent.parent


def test_a_program_builds_against_the_installed_library(prefix, tmp_path):
    def pkg_config(*query):
        words = ["pkg-config", f"--define-variable=prefix={prefix}", *query, "epochfs"]
        return run(*words, PKG_CONFIG_PATH=prefix / "lib/pkgconfig").split()

    static = [] if (prefix / "lib/libepochfs.so").exists() else ["--static"]
    client, archive = tmp_path / "client", tmp_path / "x.epochs"
    flags = [
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        "-Werror",
        *pkg_config("--cflags", "--libs", *static),
    ]
    run("cc", ROOT / "tests/support/clients/installed_client.c", "-o", client, *flags)
    printed = run(client, archive, LD_LIBRARY_PATH=prefix / "lib")
    assert printed.split() == ["hello", *pkg_config("--modversion")]
    assert run(prefix / "bin/epochfs", "cat", archive, "greeting") == "hello"


def test_the_library_has_every_function_of_its_header_and_exports_no_other(prefix):
    header = (prefix / "include/epochfs.h").read_text()
    declared = set(re.findall(r"^(?!typedef)\w[\w *]*\b(epochfs_\w+)\(", header, re.MULTILINE))
    shared = prefix / "lib/libepochfs.so"
    listing = ["-D", shared] if shared.exists() else [prefix / "lib/libepochfs.a"]
    defined = set(re.findall(r" T (\w+)", run("nm", *listing)))
    assert declared == defined if shared.exists() else declared <= defined


def test_every_page_is_installed_and_uninstall_leaves_nothing(prefix, tmp_path):
    pages = {page.name for page in ROOT.glob("man/*.[1-8]")}
    assert {page.name for page in prefix.glob("share/man/man?/*")} == pages
    make("uninstall", tmp_path / "stage")
    assert [path for path in prefix.rglob("*") if not path.is_dir()] == []
