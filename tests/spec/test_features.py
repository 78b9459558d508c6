"""An archive that uses an unknown feature is refused or only read, and never harmed.

The commits of a later release are written here by hand, from epochfs(5). refused_by_release.py has
the tests for release 1.0.0.
"""

import lzma
import struct

import pytest
from xxhash import xxh3_64_intdigest as xxh3

from commands import assert_every_command_refuses, assert_one_message, fingerprint, put
from damage import BARE, CHUNK, add, cat, noise, records
from harness import ROOT, Mount, epochfs, wait_until
from plain_codec import DamagedError
from plain_reader import COMMIT, FEATURE, Archive


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def fields(values):
    return b"".join(
        varint(2 * tag + 1) + varint(len(value)) + value
        if isinstance(value, bytes)
        else varint(2 * tag) + varint(value)
        for tag, value in values.items()
    )


def change(kind, body):
    return struct.pack("<BH", kind, len(body)) + body


def feature(name, readable):
    return change(FEATURE, fields({3: name, 23: int(readable)}))


FORGET_THE_OLD_VERSION = change(4, fields({1: 2, 5: 0}))


def commit(path, changes):
    archive = Archive(path.read_bytes())
    (offset, tag), head, end = archive.head, archive.commit(archive.head), len(archive.data)
    parent = varint(offset // 8) + struct.pack("<I", tag)
    blob = fields({1: head.sequence + 1, 2: head.time, 3: parent, 4: end, 5: changes})
    payload = varint(0) + blob
    header = struct.pack("<IIQQ", 0xE9F5C0D3, len(payload) << 8 | COMMIT, offset, xxh3(payload))
    header += struct.pack("<Q", xxh3(header, end) ^ archive.salt)
    with path.open("ab") as file:
        file.write(header + payload + bytes(-len(payload) % 8))


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """It has a retired version, so a prune would have something to free."""
    monkeypatch.chdir(tmp_path)
    for seed in range(2):
        add(tmp_path / "run.epochs", "a", noise(seed, 50_000))
    return tmp_path / "run.epochs"


def test_every_command_refuses_an_unknown_feature(archive):
    commit(archive, feature(b"coding", readable=False))
    assert_every_command_refuses(archive, "newer epochfs")


@pytest.mark.parametrize(
    ("stated", "shown"),
    [
        (feature(b"coding", readable=False), '"coding"'),
        (feature(b"\x1b[2J\n", readable=False), "[2J"),
        (feature(b"x" * 60_000, readable=False), '"' + "x" * 64 + '"'),
        (change(FEATURE, b"\xff"), '""'),
        (feature(b"notes", readable=True) + feature(b"coding", readable=False), '"coding"'),
    ],
    ids=["plain", "control characters", "long", "malformed", "after a readable one"],
)
def test_the_refusal_names_the_feature(archive, stated, shown):
    commit(archive, stated)
    done = epochfs("ls", archive, status=1)
    assert_one_message(done, shown, "does not know")
    assert b"\x1b" not in done.stderr
    with pytest.raises(DamagedError):
        Archive(archive.read_bytes()).tree()


def test_a_readable_feature_forbids_only_writing_and_pruning(archive, tmp_path):
    commit(archive, feature(b"notes", readable=True) + change(0x81, b"\xff of its own"))
    before = fingerprint(archive)
    assert cat(archive, "a") == noise(1, 50_000)
    assert [name for name, _ in Archive(archive.read_bytes()).tree().walk()] == [b"a"]
    for name in "info", "log", "verify":
        epochfs(name, archive)
    with Mount(archive, tmp_path / "mnt", "ro") as mount:
        assert (mount.path / ".history/a/0").read_bytes() == noise(0, 50_000)
    for words in [
        ["mount", archive, "mnt"],
        ["add", "--to", "b", archive, "-"],
        ["prune", "--keep", "0", archive],
        ["compact", archive],
        ["compact", "--salvage", archive],
    ]:
        assert_one_message(epochfs(*words, status=1), '"notes"', "can only read")
    assert b"can only read" in epochfs("prune", "--keep=0", "--dry-run", archive, status=1).stderr
    assert fingerprint(archive) == before


def test_the_log_shows_what_follows_a_skipped_change(archive):
    commit(
        archive, feature(b"notes", readable=True) + change(0x81, b"\xff") + FORGET_THE_OLD_VERSION
    )
    assert b"pruned" in epochfs("log", archive).stdout.splitlines()[-1]


def test_a_follower_stops_before_an_unknown_feature_and_says_so(archive, tmp_path):
    with Mount(archive, tmp_path / "mnt", "ro") as mount:
        commit(archive, feature(b"coding", readable=False) + FORGET_THE_OLD_VERSION)
        assert '"coding"' in wait_until(mount.take_log, "a warning")
        assert (mount.path / ".history/a/0").read_bytes() == noise(0, 50_000)


def test_prune_keeps_the_base_of_a_chunk_with_an_unknown_method(tmp_path):
    archive, first = tmp_path / "run.epochs", noise(0, 50_000)
    for content in first, first + b"more":
        add(archive, "a", content)
    (delta,) = (record for record in records(archive, CHUNK) if record.payload[2])
    whole = archive.read_bytes()

    def set_method(method):
        with archive.open("r+b") as file:
            file.seek(delta.offset + 32)
            file.write(bytes([method]))

    set_method(99)
    epochfs("prune", "--keep", "0", archive)
    set_method(whole[delta.offset + 32])
    assert cat(archive, "a") == first + b"more"


def states_feature(archive):
    tree = Archive(archive.read_bytes())
    tree.tree()
    return ("change", FEATURE) in tree.seen


def test_a_pattern_makes_an_archive_state_its_feature(archive):
    epochfs("ls", "-o", "pattern=G_{step}.pt", archive)
    assert not states_feature(archive)
    for pattern, after_compact in [("G_{step}.pt", True), ("none", False)]:
        add(archive, "b", b"", "-o", f"pattern={pattern}")
        assert states_feature(archive)
        epochfs("compact", *BARE, archive)
        assert states_feature(archive) == after_compact


def test_so_does_parity_once_something_is_written(archive, tmp_path):
    before = archive.read_bytes()
    with Mount(archive, tmp_path / "mnt"):
        pass
    epochfs("repair", archive)
    assert archive.read_bytes() == before
    put(archive, "b", b"")
    assert states_feature(archive)
    epochfs("compact", *BARE, archive)
    assert not states_feature(archive)


def test_the_golden_archive_with_settings_reads_as_it_did(tmp_path):
    """It has a pattern, and a last save that a job settled with one rank fewer."""
    archive = tmp_path / "run.epochs"
    archive.write_bytes(
        lzma.decompress((ROOT / "tests/spec/golden/settings.epochs.xz").read_bytes())
    )
    assert cat(archive, ".epochs/latest/r0.npy") == cat(archive, "3_20_r0.npy")
    assert len(list(Archive(archive.read_bytes()).tree().walk())) == 3
    epochfs("verify", archive)
