"""Parity is as epochfs(5) says: the program and the second reader compute and mend the same bytes.

tests/spec/make_golden_parity.py made golden/parity.*. If a test here fails, mend the program, and
never make them again.
"""

import json
import random

import pytest

from commands import put
from damage import BARE, cat, noise, verify
from harness import Mount, epochfs
from listings import digest, golden, read_mounted, read_plainly
from plain_codec import DamagedError
from plain_parity import check_parity, groups_in_force, mend, newest_group, without_parity
from plain_reader import DESCRIPTOR, Archive

KIB, MIB = 1 << 10, 1 << 20

DATA, PATHS = golden("parity")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.epochs"


def spoiled(data, ranges):
    """Every byte in the ranges is changed, except freed ones, which no repair puts back."""
    changed = bytearray(data)
    for start, length in ranges:
        changed[start : start + length] = bytes(
            ~byte & 255 for byte in data[start : start + length]
        )
    for start, length in Archive(data).freed():
        changed[start : start + length] = data[start : start + length]
    assert changed != data
    return bytes(changed)


def agree_on(path):
    """Checks all of a sound archive with both, and returns the second reader's Archive."""
    archive = Archive(path.read_bytes())
    archive.check_records()
    check_parity(archive)
    bare = sum(length for _, length in without_parity(archive))
    assert verify(path, 0)["unprotected"] == bare
    return archive


def assert_both_mend(path, data, ranges):
    damaged = spoiled(data, ranges)
    assert digest(mend(damaged)) == digest(data)
    path.write_bytes(damaged)
    assert verify(path, 1)["repairable"]
    epochfs("repair", path)
    assert digest(path.read_bytes()) == digest(data)


def test_the_plain_reader_gets_what_was_written_and_meets_every_feature():
    archive = Archive(DATA)
    archive.check_records()
    assert read_plainly(archive) == PATHS
    assert "parity after the head" in archive.seen

    groups = check_parity(archive)
    starts = {group.start for group in groups}
    assert sum(group.parent in starts for group in groups) > 1
    (kept,) = (group for group in groups if any((group.start, 1) in one.kept for one in groups))
    assert kept.parent in dict(archive.freed())
    assert kept.rows > 1
    assert kept.shards % kept.columns
    assert {group.share for group in groups} == {2, 10, 50}
    assert any(len(group.covered) > 1 for group in groups)
    assert any(group.owed for group in groups)

    head = archive.commit(archive.head)
    (exempt,) = without_parity(archive)
    assert (exempt[0], sum(exempt)) == (groups[1].end, head.exempt)
    assert head.area == groups[1].start


def test_the_program_verifies_it_and_shows_what_was_written(path, tmp_path):
    path.write_bytes(DATA)
    agree_on(path)
    with Mount(path, tmp_path / "mnt", "ro") as mount:
        assert read_mounted(mount.path) == PATHS
    epochfs("repair", path)
    assert path.read_bytes() == DATA


def golden_damage():
    archive = Archive(DATA)
    groups = groups_in_force(archive)
    yield pytest.param([(0, 64 * KIB)], id="both headers")
    yield pytest.param([(len(DATA) - 64 * KIB, 64 * KIB)], id="the end")
    yield pytest.param([(archive.head[0], 8 * KIB)], id="the head and its first descriptor")
    everything = [one for group in groups for one in group.covered if group.rows <= group.pieces]
    yield pytest.param(everything, id="all that is covered")
    for group in groups:
        copies = [(at, 40) for at, kind, *_ in group.layout if kind == DESCRIPTOR]
        yield pytest.param([*group.covered, *copies[:-1]], id=f"one descriptor at {group.start}")


@pytest.mark.parametrize("ranges", list(golden_damage()))
def test_both_mend_it(path, ranges):
    assert_both_mend(path, DATA, ranges)


def test_the_program_shows_it_while_it_is_damaged(path, tmp_path):
    covered = [one for group in groups_in_force(Archive(DATA)) for one in group.covered]
    path.write_bytes(spoiled(DATA, covered))
    with Mount(path, tmp_path / "mnt", "ro") as mount:
        assert read_mounted(mount.path) == PATHS
        assert "parity" in mount.take_log()


def test_neither_mends_exempt_bytes(path):
    ((start, length),) = without_parity(Archive(DATA))
    path.write_bytes(spoiled(DATA, [(start + length // 2, 1)]))
    with pytest.raises(DamagedError):
        mend(path.read_bytes())
    assert {one.get("path") for one in verify(path, 1)["damage"]} == {None, "exempt"}


def test_the_plain_reader_notices_a_wrong_byte_in_each_kind_of_record():
    for at in {kind: at for at, kind, *_ in newest_group(Archive(DATA)).layout}.values():
        with pytest.raises(DamagedError):
            check_parity(Archive(spoiled(DATA, [(at + 40, 1)])))


def test_both_read_it_after_the_program_appends_and_prunes(path):
    path.write_bytes(DATA)
    for seed in range(2):
        put(path, "later", noise(seed, 30_000))
        agree_on(path)
    assert path.read_bytes().startswith(DATA)
    epochfs("prune", "--keep", 0, path)
    found = read_plainly(agree_on(path))
    assert found.pop("later").items() >= digest(noise(1, 30_000)).items()
    assert found == PATHS


@pytest.mark.parametrize(
    ("share", "size"), [(2, 0), (2, 300 * KIB), (1, 9 * MIB), (10, 3 * MIB), (50, MIB)]
)
def test_both_agree_on_a_new_archive(path, share, size):
    epochfs("add", "-o", f"parity={share}", "--to", "a", path, "-", input=noise(size, size))
    archive = agree_on(path)
    assert not without_parity(archive)
    assert {group.share for group in groups_in_force(archive)} == {share}
    assert read_plainly(archive)["a"].items() >= digest(noise(size, size)).items()
    rng, length = random.Random(size), len(archive.data)
    blocks = [(at, 4 * KIB) for at in rng.sample(range(0, length, 4 * KIB), 4)]
    for ranges in blocks, [(rng.randrange(length - 64 * KIB), 64 * KIB)]:
        assert_both_mend(path, archive.data, ranges)


@pytest.mark.parametrize("seed", range(3))
def test_both_agree_after_each_of_some_random_commands(path, seed):
    rng, files = random.Random(seed), {}
    for _ in range(12):
        share = ("-o", f"parity={rng.choice([0, 1, 2, 2, 2, 10, 50])}")
        if files and rng.random() < 0.3:
            epochfs("prune", "--keep", 0, *share, path)
        else:
            name = rng.choice("abc")
            files[name] = rng.randbytes(rng.choice([10, 9000, 200_000]))
            epochfs("add", *share, "--to", name, path, "-", input=files[name])
        found = read_plainly(agree_on(path))
    assert all(found[name].items() >= digest(data).items() for name, data in files.items())


def test_one_shard_more_than_there_are_pieces_is_beyond_both(path):
    put(path, "a", noise(0, 300 * KIB))
    data = path.read_bytes()
    (group,) = groups_in_force(Archive(data))
    column = [((3 + row * group.columns) * group.shard, 1) for row in range(group.pieces + 1)]
    assert_both_mend(path, data, column[1:])
    path.write_bytes(spoiled(data, column))
    with pytest.raises(DamagedError):
        mend(path.read_bytes())
    assert not verify(path, 1)["repairable"]


def test_both_know_a_whole_area_from_one_that_was_cut_short(path):
    put(path, "a", noise(0, 9000))
    put(path, "b", noise(1, 9000))
    data = path.read_bytes()
    last, first = groups_in_force(Archive(data))
    for torn, newest in [
        (data[: last.start + 8], first),
        (data[: last.end_record - 5001], first),
        (data[: last.end_record], first),
        (data[: last.end_record + 16], first),
        (data[: last.end_record + 100], first),
        (data[: last.end_record].ljust(last.end, b"\0"), last),
        (data[: last.end_record].ljust(last.end + 1000, b"\0"), last),
    ]:
        path.write_bytes(torn)
        archive = Archive(torn)
        assert list(read_plainly(archive)) == ["a", "b"]
        assert newest_group(archive).start == newest.start
        verdict = json.loads(epochfs("verify", "--json", path, status=None).stdout)
        assert verdict["unprotected"] == sum(length for _, length in without_parity(archive))

        # The next writer abandons what is torn, and pays what is owed.
        put(path, "c", b"c")
        assert not without_parity(agree_on(path))
        assert_both_mend(path, path.read_bytes(), [(first.end, last.start - first.end)])


def test_compact_gives_the_first_golden_archive_parity(path):
    data, paths = golden("v1")
    path.write_bytes(data)
    assert not groups_in_force(agree_on(path))
    epochfs("compact", path)
    archive = agree_on(path)
    assert not without_parity(archive)
    assert_both_mend(path, archive.data, [(100 * KIB, 64 * KIB)])
    assert read_plainly(archive) == paths


def test_what_is_appended_to_the_first_golden_archive_has_parity(path):
    data, _ = golden("v1")
    path.write_bytes(data)
    epochfs("add", *BARE, "--to", "bare", path, "-", input=b"bare")
    assert not groups_in_force(agree_on(path))

    path.write_bytes(data)
    put(path, "later", noise(0, 200 * KIB))
    archive = agree_on(path)
    assert archive.data.startswith(data)
    assert all(sum(gap) <= len(data) for gap in without_parity(archive))
    assert_both_mend(path, archive.data, [(len(data), 64 * KIB)])
    assert cat(path, "later") == noise(0, 200 * KIB)
