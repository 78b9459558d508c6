"""What the package repeats of the C project, and its build when packages are missing."""

import ctypes
import os
import re
import subprocess
import sys

import epochfs
from epochfs import _library
from harness import ROOT
from harness import epochfs as command

STRUCTURES = {
    "options": _library.Options,
    "stat": _library.Stat,
    "copy_options": _library.CopyOptions,
    "synced": _library.Synced,
    "metric": _library.Metric,
    "save_info": _library.SaveInfo,
    "item": _library.Item,
}


def test_the_declarations_agree_with_the_header():
    facts = [
        f"offsetof(struct epochfs_{tag}, {name}) == {getattr(structure, name).offset}"
        for tag, structure in STRUCTURES.items()
        for name, _ in structure._fields_
    ]
    facts += [
        f"sizeof(struct epochfs_{tag}) == {ctypes.sizeof(structure)}"
        for tag, structure in STRUCTURES.items()
        if tag != "save_info"
    ]
    facts += [
        f"EPOCHFS_{name} == {value}"
        for name, value in vars(_library).items()
        if isinstance(value, int) and name != "PATH_MAX"
    ]
    text = "#include <epochfs.h>\n" + "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    compiler = ["cc", "-fsyntax-only", f"-I{ROOT}/include", "-xc", "-"]
    assert subprocess.run(compiler, input=text, text=True).returncode == 0
    header = re.sub(r"/\*.*?\*/", "", (ROOT / "include/epochfs.h").read_text(), flags=re.DOTALL)
    for name, (_, *parameters) in _library._FUNCTIONS.items():
        declared = re.search(rf"\bepochfs_{name}\((.*?)\);", header, re.DOTALL)[1]
        assert len(parameters) == (declared != "void") + declared.count(","), name
    assert epochfs.__version__ in command("--version").stdout.decode()


def test_a_build_names_every_package_that_it_lacks(tmp_path):
    done = subprocess.run(
        [sys.executable, "setup.py", "--quiet", "build"],
        cwd=ROOT / "src/python",
        env={**os.environ, "PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": "", "CC": "none"},
        capture_output=True,
        text=True,
    )
    needed = set(re.findall(r"`(\S+-dev)`", (ROOT / "README.md").read_text())) - {"libcmocka-dev"}
    assert done.returncode == 1
    assert set(re.search(r"apt-get install (.*)", done.stderr)[1].split()) == needed | {
        "build-essential"
    }
