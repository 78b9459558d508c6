"""The first load of a large checkpoint passes by the kernel's cache, and nothing else changes."""

import fcntl
import mmap
import os
import platform
import re
import shutil
import zipfile
from itertools import count

import pytest
import torch
from safetensors.torch import load_file, save_file

from folders import copy_range
from harness import wait_until
from space import MIB, noise, training

SIZE = 33 * MIB
# An older kernel cannot share a mapping of such a file, so there every load is cached.
STREAMS = tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (6, 6)


@pytest.fixture(scope="module")
def checkpoint():
    return next(training(0, SIZE))


@pytest.fixture
def saved(mount, checkpoint):
    (mount.path / "step1.safetensors").write_bytes(checkpoint)
    return mount.remount().path / "step1.safetensors"


def sent(mount):
    """Bytes that the daemon has given to the kernel."""
    return mount.io_count("wchar")


def reaches_the_daemon(mount, path, content, piece=MIB):
    before = sent(mount)
    with open(path, "rb", buffering=0) as file:
        assert b"".join(iter(lambda: file.read(piece), b"")) == content
    return sent(mount) - before > len(content) / 2


def test_the_second_load_is_the_one_that_is_cached(mount, saved, checkpoint):
    assert [reaches_the_daemon(mount, saved, checkpoint) for _ in range(3)] == [
        True,
        STREAMS,
        False,
    ]


def test_a_load_of_the_latest_save_is_streamed(mount, saved, checkpoint):
    before = sent(mount)
    with open(mount.path / ".epochs/latest/checkpoint.safetensors", "rb", buffering=0) as file:
        assert [os.pread(file.fileno(), 2 * SIZE, 0) for _ in range(2)] == [checkpoint] * 2
    assert round((sent(mount) - before) / SIZE) == (2 if STREAMS else 1)


def test_other_files_are_cached_at_once(mount):
    files = {"dataset.bin": noise(0, SIZE), "small.safetensors": next(training(0))}
    for name, content in files.items():
        (mount.path / name).write_bytes(content)
    mount.remount()
    for name, content in files.items():
        assert reaches_the_daemon(mount, mount.path / name, content)
        assert not reaches_the_daemon(mount, mount.path / name, content)


def test_a_part_that_is_mapped_again_and_again_gets_cached(mount, saved, checkpoint):
    def is_cached():
        before = sent(mount)
        with open(saved, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            assert mapped[: 2 * MIB] == checkpoint[: 2 * MIB]
        return sent(mount) - before < MIB

    wait_until(is_cached, "a mapping that is cached", seconds=20)


def test_a_loader_that_first_visits_each_tensor_has_each_chunk_decoded_once(mount):
    """So safetensors loads, and the kernel reads up to 8 MiB around each visit."""
    state = {f"{n:02}": torch.randn(13 * MIB // 2, dtype=torch.bfloat16) for n in range(12)}
    save_file(state, mount.path / "large.safetensors")
    before = mount.remount().io_count("rchar")
    loaded = load_file(mount.path / "large.safetensors")
    assert all(torch.equal(loaded[name], state[name]) for name in state)
    assert mount.io_count("rchar") - before < 1.1 * mount.archive.stat().st_size


def test_ranks_that_load_one_file_share_the_cache(mount, saved, checkpoint):
    with open(saved, "rb"):
        assert reaches_the_daemon(mount, saved, checkpoint)
        assert not reaches_the_daemon(mount, saved, checkpoint)


def in_small_pieces(mount, saved, checkpoint):
    assert reaches_the_daemon(mount, saved, checkpoint, piece=10240)


def by_many_mappings(_, saved, checkpoint):
    with open(saved, "rb") as file:
        for _ in range(3):
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
                assert mapped[:] == checkpoint


@pytest.mark.parametrize("read", [in_small_pieces, by_many_mappings])
def test_who_loses_by_streaming_gets_the_cache_for_the_next_file(mount, saved, checkpoint, read):
    read(mount, saved, checkpoint)
    # The release that tells the daemon comes some time after the close.
    names = (saved.with_name(f"copy{n}.safetensors") for n in count())

    def next_file_is_cached():
        other = shutil.copyfile(saved, next(names))
        return [reaches_the_daemon(mount, other, checkpoint) for _ in range(2)] == [True, False]

    wait_until(next_file_is_cached, "a first load that is cached", seconds=20)


@pytest.mark.parametrize("access", [mmap.ACCESS_READ, mmap.ACCESS_COPY], ids=["shared", "private"])
def test_a_streamed_file_can_be_mapped_and_shows_later_writes(mount, saved, checkpoint, access):
    with open(saved, "rb") as file, mmap.mmap(file.fileno(), 0, access=access) as mapped:
        assert mapped[:] == checkpoint
        with open(saved, "r+b") as writer:
            os.pwrite(writer.fileno(), b"patch", 5 * MIB)
        assert mapped[5 * MIB : 5 * MIB + 5] == os.pread(file.fileno(), 5, 5 * MIB) == b"patch"
    mount.remount()
    assert saved.read_bytes() == checkpoint[: 5 * MIB] + b"patch" + checkpoint[5 * MIB + 5 :]


def test_a_streamed_reader_sees_what_a_mapping_has_changed(saved):
    with (
        open(saved, "rb") as reader,
        open(saved, "r+b") as writer,
        mmap.mmap(writer.fileno(), 0) as mapped,
    ):
        mapped[MIB : MIB + 5] = b"dirty"
        assert os.pread(reader.fileno(), 5, MIB) == b"dirty"


def by_sendfile(source, target):
    while os.sendfile(target, source, None, SIZE):
        pass


def by_copy_file_range(source, target):
    copy_range(source, target, 2 * SIZE, 0, 0)


def by_splice(source, target):
    out, into = os.pipe()
    with open(out, "rb", buffering=0) as pipe, open(into, "wb"):
        while size := os.splice(source, into, MIB):
            os.write(target, pipe.read(size))


def by_direct_reads(source, target):
    fcntl.fcntl(source, fcntl.F_SETFL, os.O_DIRECT)
    with mmap.mmap(-1, 3 * MIB) as aligned:
        while size := os.readv(source, [aligned]):
            os.write(target, aligned[:size])


@pytest.mark.parametrize("copy", [by_sendfile, by_copy_file_range, by_splice, by_direct_reads])
def test_a_streamed_file_can_be_copied_in_every_way(saved, checkpoint, copy):
    with open(saved, "rb") as source, open(saved.with_name("copy"), "wb") as target:
        copy(source.fileno(), target.fileno())
    assert saved.with_name("copy").read_bytes() == checkpoint


def test_a_streamed_reader_finds_the_end_wherever_it_moves(saved, checkpoint):
    end = len(checkpoint)
    with open(saved, "rb") as file:

        def tail():
            return [os.pread(file.fileno(), MIB, at) for at in (end - 3, end, end + MIB)]

        assert tail() == [checkpoint[-3:], b"", b""]
        with open(saved, "ab") as writer:
            writer.write(b"more")
        assert tail() == [checkpoint[-3:] + b"more", b"more", b""]
        os.truncate(saved, end - 1)
        assert tail() == [checkpoint[-3:-1], b"", b""]


def test_a_reader_that_visits_each_header_finds_the_next_ones_fetched(mount):
    tensors, visited, head = 32, 8, 80 << 10
    torch.save([torch.randn(MIB // 2) for _ in range(tensors)], mount.path / "model.pt")
    with zipfile.ZipFile(mount.path / "model.pt") as archive:
        headers = [member.header_offset for member in archive.infolist() if member.file_size > MIB]
    mount.remount()
    with open(mount.path / "model.pt", "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        before = mount.io_count("rchar")
        for offset in headers[:visited]:
            assert os.pread(file.fileno(), 64 << 10, offset).startswith(b"PK")
        wait_until(lambda: mount.io_count("rchar") - before > (visited + 3) * head, "reads ahead")
    assert mount.io_count("rchar") - before < tensors * head
