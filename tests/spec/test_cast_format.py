"""Casts are as epochfs-codec(5) says, and no archive has one without stating the feature.

tests/spec/make_golden_cast.py made golden/cast.*. If a test here fails, mend the program, and never
make them again.
"""

import pytest

from damage import BARE, CHUNK, COMMIT, records, verify
from harness import Mount, epochfs
from listings import golden, read_mounted, read_plainly
from plain_codec import BFLOAT16, CAST, FLOAT, FLOAT16, FLOAT32, SPARSE
from plain_reader import Archive

DATA, PATHS = golden("cast")
STATED = b"\4cast"  # With its length, since a file's name could hold the word.


@pytest.fixture
def path(tmp_path):
    (tmp_path / "run.epochs").write_bytes(DATA)
    return tmp_path / "run.epochs"


def casts(path):
    return [record for record in records(path, CHUNK) if record.payload[0] == CAST]


def test_the_plain_reader_gets_what_was_written_and_meets_every_kind(path):
    archive = Archive(DATA)
    archive.check_records()
    assert read_plainly(archive) == PATHS
    met = {(record.payload[1], *record.payload[44:46]) for record in casts(path)}
    for narrow in (FLOAT16, BFLOAT16):
        assert met > {(FLOAT32, narrow, FLOAT), (FLOAT32, narrow, SPARSE)}
        assert (narrow, FLOAT32, SPARSE) in met


def test_the_program_verifies_it_and_shows_what_was_written(path, tmp_path):
    verify(path, 0)
    with Mount(path, tmp_path / "mnt", "ro") as mount:
        assert read_mounted(mount.path) == PATHS
    assert path.read_bytes() == DATA


def test_the_feature_is_stated_once_before_the_first_cast(path):
    epochfs("compact", *BARE, path)
    (stated,) = records(path, COMMIT, STATED)
    assert len(casts(path)) == 6
    assert stated.offset < casts(path)[0].offset
    assert read_plainly(Archive(path.read_bytes())) == PATHS


def test_compact_without_deltas_drops_the_feature(path):
    epochfs("compact", "-o", "parity=0,delta=0", path)
    assert not casts(path)
    assert STATED not in path.read_bytes()
    assert read_plainly(Archive(path.read_bytes())) == PATHS
