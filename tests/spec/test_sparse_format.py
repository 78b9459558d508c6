"""Sparse deltas are as epochfs-codec(5) says, and no archive has one without stating the feature.

tests/spec/make_golden_sparse.py made golden/sparse.*. If a test here fails, mend the program, and
never make them again.
"""

import json
import random
import struct

import pytest

from damage import BARE, CHUNK, COMMIT, add, cat, records, safetensors, spoil, verify
from harness import Mount, epochfs, wait_until
from listings import golden, read_mounted, read_plainly
from plain_codec import ELEMENTS, SPARSE, Cursor, sparse_lists
from plain_reader import Archive

DATA, PATHS = golden("sparse")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.epochs"


def saves(count):
    """From each to the next, one weight in a hundred moves."""
    rng = random.Random(1)
    weights = [rng.gauss(0, 1) for _ in range(20_000)]
    for _ in range(count):
        yield safetensors({"w": struct.pack(f"<{len(weights)}f", *weights)})
        for at in rng.sample(range(len(weights)), len(weights) // 100):
            weights[at] += rng.gauss(0, 1e-3)


def sparse_chunks(path):
    return [record for record in records(path, CHUNK) if record.payload[0] == SPARSE]


def feature_commits(path):
    return records(path, COMMIT, b"codec2")


def assert_stated_first(path):
    (stated,) = feature_commits(path)
    assert stated.offset < sparse_chunks(path)[0].offset


def test_the_plain_reader_gets_what_was_written_and_meets_every_kind(path):
    archive = Archive(DATA)
    archive.check_records()
    assert read_plainly(archive) == PATHS
    assert {("chunk", SPARSE, element, True) for element in ELEMENTS} <= archive.seen

    path.write_bytes(DATA)
    met = set()
    for record in sparse_chunks(path):
        element, size = struct.unpack_from("<xBxxI", record.payload)
        _, tail, lists = sparse_lists(element, size, Cursor(record.payload[44:]))
        met |= {(which, form) for which, (form, _) in enumerate(lists)}
        met.add((bool(tail), len(lists), "tail and lists"))
    assert met >= {(0, 0), (0, 2), (1, 0), (1, 1), (1, 2), (True, 0, "tail and lists")}


def test_the_program_verifies_it_and_shows_what_was_written(path, tmp_path):
    path.write_bytes(DATA)
    verify(path, 0)
    with Mount(path, tmp_path / "mnt", "ro") as mount:
        assert read_mounted(mount.path) == PATHS
    assert path.read_bytes() == DATA


def test_the_feature_is_stated_once_and_only_when_needed(path):
    first, *later = saves(4)
    add(path, "w", first)
    assert not feature_commits(path)
    for save in later:
        add(path, "w", save)
        assert cat(path, "w") == save
    assert len(sparse_chunks(path)) == 3
    assert_stated_first(path)
    Archive(path.read_bytes()).check_records()
    verify(path, 0)


def test_info_prune_and_compact_handle_sparse_deltas(path):
    contents = list(saves(4))
    for number, save in enumerate(contents):
        add(path, f"step{number}", save)
    stored = json.loads(epochfs("info", "--json", path).stdout)["stored"]
    assert stored < 1.25 * len(contents[0])

    epochfs("compact", *BARE, path)
    assert_stated_first(path)
    shown = read_plainly(Archive(path.read_bytes()))
    assert [shown[f"step{n}"]["size"] for n in range(4)] == list(map(len, contents))

    epochfs("rm", *BARE, path, "step0", "step1", "step2")
    epochfs("prune", *BARE, "--keep", "0", path)
    verify(path, 0)
    assert cat(path, "step3") == contents[3]

    epochfs("compact", *BARE, path)
    assert b"codec2" not in path.read_bytes()
    assert cat(path, "step3") == contents[3]


def test_compact_without_deltas_drops_the_feature(path):
    path.write_bytes(DATA)
    epochfs("compact", "-o", "parity=0,delta=0", path)
    assert b"codec2" not in path.read_bytes()
    assert read_plainly(Archive(path.read_bytes())) == PATHS


def test_verify_names_the_file_of_a_damaged_sparse_delta(path):
    for number, save in enumerate(saves(2)):
        add(path, f"step{number}", save)
    spoil(path, *sparse_chunks(path))
    assert {one.get("path") for one in verify(path, 1)["damage"]} - {None} == {"step1"}


def test_a_running_follower_reads_the_first_sparse_delta(path, tmp_path):
    first, second = saves(2)
    with Mount(path, tmp_path / "writer") as writer:
        (writer.path / "step0").write_bytes(first)
        with Mount(path, tmp_path / "follower", "ro") as follower:
            (writer.path / "step1").write_bytes(second)
            wait_until((follower.path / "step1").exists, "the second save")
            assert (follower.path / "step1").read_bytes() == second
    assert_stated_first(path)
    assert verify(path, 0)["unprotected"] == 0
