"""Format version 1 stays readable, and its manual pages are enough to read it.

tests/spec/make_golden.py made the files in golden/. They stand for the archives that users have:
if a test here fails, mend the program, and never make them again.
"""

import json
import lzma
import os
import random
import struct
from pathlib import Path

import pytest

from harness import Mount, epochfs
from listings import KINDS, digest, read_mounted, read_plainly
from plain_codec import ELEMENTS, FLOAT, RAW, ZSTD, DamagedError
from plain_reader import Archive

GOLDEN = Path(__file__).parent / "golden"
EXPECTED = json.loads((GOLDEN / "v1.json").read_text())


@pytest.fixture(scope="module")
def data():
    unpacked = lzma.decompress((GOLDEN / "v1.epochs.xz").read_bytes())
    assert digest(unpacked) == EXPECTED["archive"]
    return unpacked


@pytest.fixture
def copy(data, tmp_path):
    (tmp_path / "v1.epochs").write_bytes(data)
    return tmp_path / "v1.epochs"


def test_the_plain_reader_gets_what_was_written_and_meets_every_feature(data):
    archive = Archive(data)
    archive.check_records()
    assert read_plainly(archive) == EXPECTED["paths"]

    wanted = {("record", kind) for kind in range(1, 7)} | {("change", kind) for kind in range(1, 8)}
    wanted |= {("chunk", FLOAT, element, based) for element in ELEMENTS for based in (False, True)}
    wanted |= {("chunk", RAW, 0, False), ("chunk", ZSTD, 0, False), ("chunk", ZSTD, 0, True)}
    wanted |= {"parent manifest", "kept spans", "hole", "kept tail", "source", "pour"}
    wanted |= {"abandoned range", "skip", "overlap"}
    assert wanted - archive.seen == set()
    assert max(depth for depth, _ in archive.chunks.values()) > 1
    assert {facts["type"] for facts in EXPECTED["paths"].values()} == set(KINDS.values())
    assert any(facts.get("links") == 2 for facts in EXPECTED["paths"].values())

    started, ended = EXPECTED["written"]
    for inode in archive.tree().inodes.values():
        assert [inode.uid, inode.gid] == EXPECTED["owner"]
        assert started <= inode.ctime <= ended


def test_the_program_verifies_it_and_shows_what_was_written(data, copy, tmp_path):
    verdict = json.loads(epochfs("verify", "--json", copy).stdout)
    assert (verdict["sound"], verdict["torn"], verdict["damage"]) == (True, 0, [])
    with Mount(copy, tmp_path / "mnt", "ro") as mount:
        assert read_mounted(mount.path) == EXPECTED["paths"]
    assert copy.read_bytes() == data


def test_both_read_it_after_the_program_appends(data, copy, tmp_path):
    with Mount(copy, tmp_path / "mnt") as mount:
        save = bytearray((mount.path / "series/step3.safetensors").read_bytes())
        save[-20_000] ^= 1
        log = (mount.path / "indexed/log").read_bytes() + b"more\n"
        (mount.path / "series/step4.safetensors").write_bytes(save)
        (mount.path / "pruned").write_bytes(b"newer")
        with open(mount.path / "indexed/log", "ab") as file:
            file.write(b"more\n")
        shown = read_mounted(mount.remount().path)
    epochfs("verify", copy)
    assert copy.read_bytes().startswith(data)
    assert read_plainly(Archive(copy.read_bytes())) == shown

    written = {"series/step4.safetensors": save, "pruned": b"newer", "indexed/log": log}
    for name, content in written.items():
        assert shown.pop(name).items() >= digest(content).items()
    assert shown.pop("pruned@6").items() <= EXPECTED["paths"]["pruned"].items()
    del shown["series"]
    unchanged = EXPECTED["paths"].keys() - {"series", *written}
    assert shown == {name: EXPECTED["paths"][name] for name in unchanged}


def test_the_plain_reader_reads_it_compacted(copy):
    epochfs("compact", copy)
    archive = Archive(copy.read_bytes())
    archive.check_records()
    assert read_plainly(archive) == EXPECTED["paths"]


def save_weights(path, values):
    size = 4 * len(values)
    entry = {"dtype": "F32", "shape": [len(values)], "data_offsets": [0, size]}
    header = json.dumps({"w": entry}).encode()
    content = struct.pack(f"<Q{len(header)}s{len(values)}f", len(header), header, *values)
    path.write_bytes(content)
    return content


def test_the_plain_reader_reads_a_new_archive(mount):
    rng = random.Random(2)
    weights = [rng.gauss(0, 1) for _ in range(70_001)]
    (mount.path / "run").mkdir()
    first = save_weights(mount.path / "run/last.safetensors", weights)
    moved = [weight + rng.gauss(0, 1e-4) for weight in weights]
    second = save_weights(mount.path / "run/last.safetensors", moved)
    edited = bytearray(rng.randbytes(300_000))
    with open(mount.path / "edited", "wb", buffering=0) as file:
        file.write(edited)
        for at in 250_000, 70_000, 100:
            os.fsync(file.fileno())
            edited[at : at + 50] = rng.randbytes(50)
            os.pwrite(file.fileno(), edited[at : at + 50], at)
    shown = read_mounted(mount.remount().path)
    mount.stop()

    archive = Archive(mount.archive.read_bytes())
    archive.check_records()
    assert read_plainly(archive) == shown
    written = {"run/last.safetensors@0": first, "run/last.safetensors": second, "edited": edited}
    for name, content in written.items():
        assert shown[name].items() >= digest(content).items()
    assert {("chunk", FLOAT, 5, False), ("chunk", FLOAT, 5, True), "place"} <= archive.seen


def test_both_find_the_same_head_before_a_torn_tail(tmp_path):
    path, rng = tmp_path / "run.epochs", random.Random(3)
    epochfs("add", "--to", "kept", path, "-", input=b"kept")
    start = path.stat().st_size
    epochfs("add", "--to", "torn", path, "-", input=rng.randbytes(5000))
    whole = Archive(path.read_bytes())
    end = start
    while "torn" not in read_plainly(Archive(whole.data[:end])):
        end = whole.record_at(end).end

    # Cut in a chunk, cut in the commit, and a commit that reached the disk before its chunk did.
    unordered = whole.data[: start + 1000] + bytes(512) + whole.data[start + 1512 : end]
    for torn in whole.data[: start + 1001], whole.data[: end - 9], unordered:
        path.write_bytes(torn)
        assert list(read_plainly(Archive(torn))) == ["kept"]
        assert epochfs("ls", path).stdout == b"kept\n"
        epochfs("add", "--to", "later", path, "-", input=b"later")
        archive = Archive(path.read_bytes())
        archive.check_records()
        assert "abandoned range" in archive.seen
        assert list(read_plainly(archive)) == ["kept", "later"]


def test_the_plain_reader_notices_damage(data):
    archive = Archive(data)
    tree = archive.tree()
    file = tree.inodes[dict(tree.walk())[b"series/noise"].ino]
    at = data.index(archive.content(file))
    with pytest.raises(DamagedError):
        Archive(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]).content(file)
