"""scripts/check-layers finds what breaks the layers, on small made-up trees."""

import subprocess
import sys

import pytest

from commands import write_files
from harness import ROOT

# The order of the layers is not that of the alphabet.
TREE = {
    "Makefile.am": "include src/low/local.am\nif X\ninclude src/high/local.am\nendif\n"
    "# include src/new/local.am\ninclude tests/local.am\n",
    "include/public.h": "struct public_options {\n};\n",
    "src/low/low.h": "",
    "src/low/private.h": "",
    "src/low/inner/private.h": "",
    "src/high/high.h": "",
}


@pytest.fixture
def check(tmp_path):
    """Adds files to TREE, and returns the lines that the script prints."""

    def run(files, *named):
        write_files(tmp_path, TREE | files)
        command = [sys.executable, ROOT / "scripts/check-layers", "--root", tmp_path, *named]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr) == (1 if done.stdout else 0, "")
        return done.stdout.splitlines()

    return run


def test_includes_may_point_down_or_stay_in_their_layer(check):
    assert not check(
        {
            "src/high/a.c": '#include "low/low.h"\n#include "high/high.h"\n#include <public.h>\n',
            "src/low/a.c": '#include "private.h"\n#include <stdio.h>\n#include <high/system.h>\n',
            "src/low/inner/a.c": '#include "low/private.h"\n#include "private.h"\n',
            "tests/a.c": '#include "low/private.h"\nstruct public_options {\n};\n',
        }
    )


@pytest.mark.parametrize(
    "line",
    [
        '#include "high/high.h"',
        "#include <high/high.h>",
        '#include "../high/high.h"',
        '#include "low/../high/high.h"',
        "#include <../src/high/high.h>",
        '  #  include"high/high.h" /* Why. */',
    ],
)
def test_an_include_may_not_point_up(check, line):
    assert check({"src/low/a.h": f"/* Two\n * lines. */\n\n{line}\n"}) == [
        "src/low/a.h:4: includes src/high/high.h, but high/ is a layer above low/"
    ]


def test_a_subfolder_belongs_to_the_layer_that_holds_it(check):
    files = {"src/low/inner/a.c": '#include "high/inner/b.h"\n', "src/high/inner/b.h": ""}
    assert check(files) == [
        "src/low/inner/a.c:1: includes src/high/inner/b.h, but high/ is a layer above low/"
    ]


@pytest.mark.parametrize(
    ("file", "name", "owner"),
    [
        ("src/high/a.c", '"low/private.h"', "src/low"),
        ("src/high/a.c", "<low/private.h>", "src/low"),
        ("src/high/a.c", '"../low/private.h"', "src/low"),
        ("src/low/a.c", '"inner/private.h"', "src/low/inner"),
    ],
)
def test_a_private_header_stays_in_its_folder(check, file, name, owner):
    assert check({file: f"#include {name}\n"}) == [
        f"{file}:1: includes {owner}/private.h, which is private to {owner}/"
    ]


def test_every_c_file_needs_a_layer(check):
    assert check({"src/new/a.c": "", "src/a.c": "", "src/python/a.py": ""}) == [
        "src/a.c:1: is in no layer; move it into a folder of src/",
        "src/new/a.c:1: new/ is not listed as a layer; "
        "add `include src/new/local.am` to Makefile.am",
    ]


@pytest.mark.parametrize(
    "definition",
    [
        "struct public_options {",
        "typedef union public_options\n{",
        "enum public_options { A };",
        "struct __attribute__((aligned(8))) public_options {",
        'void f(void) { char c = \'"\'; struct public_options { int a; } b; puts(""); }',
    ],
)
def test_a_tag_is_defined_once(check, definition):
    assert check({"src/low/a.c": f"\n{definition}\n"}) == [
        "include/public.h:1: the tag 'public_options' is also defined at src/low/a.c:2",
        "src/low/a.c:2: the tag 'public_options' is also defined at include/public.h:1",
    ]


def test_uses_comments_and_strings_do_not_count(check):
    text = """
struct public_options;
struct public_options make(void) { return (struct public_options){0}; }
enum { A };
enum { B };
/* struct public_options {
#include "high/high.h" */
// #include "high/high.h"
const char *text = "struct public_options {";
"""
    assert not check({"src/low/a.c": text})


def test_named_files_narrow_the_report(check):
    files = {"src/low/a.c": "struct twice {};\n", "src/low/b.c": "struct twice {};\n"}
    assert check(files, "src/low/b.c") == [
        "src/low/b.c:1: the tag 'twice' is also defined at src/low/a.c:1"
    ]
    assert not check(files, "src/low/low.h")
