"""Thinned versions are as epochfs(5) says.

tests/spec/make_golden_thin.py made golden/thin.*. If a test here fails, mend the program, and never
make them again.
"""

import json

from damage import BARE, verify
from harness import Mount, epochfs
from listings import golden, read_mounted, read_plainly
from plain_reader import Archive

DATA, PATHS = golden("thin")
MARKS = {("mark", 1), ("mark", 2), ("mark", 4)}


def test_the_plain_reader_gets_what_was_written_and_meets_every_kind():
    archive = Archive(DATA)
    archive.check_records()
    assert read_plainly(archive) == PATHS
    assert MARKS | {"thinned version", "recoded version"} <= archive.seen


def test_the_program_shows_it_with_its_marks_before_and_after_a_compact(tmp_path):
    path = tmp_path / "run.epochs"
    path.write_bytes(DATA)
    for _ in range(2):
        verify(path, 0)
        with Mount(path, tmp_path / "mnt", "ro") as mount:
            assert read_mounted(mount.path) == PATHS
        saves = json.loads(epochfs("saves", "--all", "--json", path).stdout)
        assert [save["thinned"] for save in saves] == [False, True, False, False] * 2
        epochfs("compact", *BARE, path)
    archive = Archive(path.read_bytes())
    assert read_plainly(archive) == PATHS
    assert MARKS | {("change", 8)} <= archive.seen
