"""Builds the library and the program with the project's own configure, and packs them.

EPOCHFS_CONFIGURE holds more arguments for that, such as --disable-fuse or --without-curl.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parents[2]
CONFIGURE = shlex.split(os.environ.get("EPOCHFS_CONFIGURE", ""))

# What the build needs, and the Debian package that has it.
PROGRAMS = {
    shlex.split(os.environ.get("CC") or "cc")[0]: "build-essential",
    "make": "make",
    "autoreconf": "autoconf",
    "automake": "automake",
    "libtoolize": "libtool",
    "pkg-config": "pkg-config",
}
LIBRARIES = {
    "fuse3": "libfuse3-dev",
    "libxxhash": "libxxhash-dev",
    "libzstd": "libzstd-dev",
    "zlib": "zlib1g-dev",
    "libdeflate": "libdeflate-dev",
    "libisal": "libisal-dev",
    "jansson": "libjansson-dev",
    "libcurl": "libcurl4-openssl-dev",
}
NOT_NEEDED_WITH = {"fuse3": "--disable-fuse", "libcurl": "--without-curl"}


def require_packages() -> None:
    missing = [package for program, package in PROGRAMS.items() if not shutil.which(program)]
    for module, package in LIBRARIES.items():
        if NOT_NEEDED_WITH.get(module) in CONFIGURE:
            continue
        if "pkg-config" in missing or subprocess.call(["pkg-config", "--exists", module]):
            missing.append(package)
    if missing:
        raise SystemExit(
            "epochfs cannot be built without these, as Debian and Ubuntu name them:\n\n"
            f"    apt-get install {' '.join(missing)}\n\n"
            "A wheel needs none of them. With EPOCHFS_CONFIGURE=--disable-fuse, libfuse3-dev is "
            "not needed, and all but mounting works. With --without-curl there, the same goes for "
            "libcurl4-openssl-dev and URLs."
        )


def build_in(folder: Path) -> Path:
    """Works on a copy, since the checkout may be configured already. Returns the prefix."""
    for name in ("configure.ac", "Makefile.am"):
        shutil.copy(ROOT / name, folder)
    products = shutil.ignore_patterns(".*", "*.o", "*.lo", "__pycache__")
    for name in ("include", "man", "src", "tests"):
        shutil.copytree(ROOT / name, folder / name, ignore=products)
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    for command in (
        ["autoreconf", "--install"],
        ["./configure", "--quiet", "--prefix=/usr", "--libdir=/usr/lib", *CONFIGURE],
        ["make", "-s", jobs, "install-strip", f"DESTDIR={folder}/stage"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return folder / "stage/usr"


class BuildWithLibrary(build_py):
    def run(self) -> None:
        require_packages()
        super().run()
        package = Path(self.build_lib, "epochfs")
        with tempfile.TemporaryDirectory() as folder:
            prefix = build_in(Path(folder))
            shutil.copy(prefix / "lib/libepochfs.so", package)
            shutil.copytree(prefix / "bin", package / "bin", dirs_exist_ok=True)


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


def manual() -> list[tuple[str, list[str]]]:
    pages = sorted((ROOT / "man").glob("*.[1-8]"))
    return [(f"share/man/man{page.suffix[1:]}", [os.path.relpath(page)]) for page in pages]


with tempfile.TemporaryDirectory() as scratch:
    setup(
        version=re.findall(r"AC_INIT\(\[epochfs\], \[(.*?)\]", (ROOT / "configure.ac").read_text())[
            0
        ],
        long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
        long_description_content_type="text/markdown",
        data_files=manual(),
        distclass=NativeDistribution,
        cmdclass={"build_py": BuildWithLibrary, "bdist_wheel": WheelForAnyPython},
        options={"build": {"build_base": scratch}, "egg_info": {"egg_base": scratch}},
    )
