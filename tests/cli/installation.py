"""Installs the build into a folder, and compiles programs against what it installed."""

import os
import subprocess
from pathlib import Path

from harness import EPOCHFS, ROOT


def run(*command, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout


def make(target, stage):
    run("make", "-s", "-C", Path(EPOCHFS).parent, target, f"DESTDIR={stage}")


def install(stage):
    """Returns the prefix."""
    make("install", stage)
    return next(stage.glob("**/bin/epochfs")).parent.parent


def pkg_config(prefix, *query):
    words = ["pkg-config", f"--define-variable=prefix={prefix}", *query, "epochfs"]
    return run(*words, PKG_CONFIG_PATH=prefix / "lib/pkgconfig").split()


def build_client(prefix, name, folder):
    static = [] if (prefix / "lib/libepochfs.so").exists() else ["--static"]
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    flags += pkg_config(prefix, "--cflags", "--libs", *static)
    run("cc", ROOT / f"tests/support/clients/{name}.c", "-o", folder / name, *flags)
    return folder / name
