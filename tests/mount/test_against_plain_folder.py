"""Random operations and remounts do the same to a mount as to a plain folder.

EPOCHFS_EXAMPLES sets the number of runs, and makes them differ each time.
"""

import contextlib
import errno
import hashlib
import mmap
import os
import random
import stat
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from folders import EXCHANGE, NOREPLACE, copy_range, rename, snapshot
from harness import Mount, epochfs
from workload import safetensors_file, torch_file

MIB = 1 << 20

files = st.sampled_from(["a", "b.pt", "d/a", "d/epoch1.pt"])
paths = files | st.sampled_from(["d", "e", "d/e", "e/a", "d/e/a"])
handles = st.integers(0, 5)
sizes = st.integers(0, 9000) | st.sampled_from([65536, 300_001, MIB - 1, MIB, MIB + 1, 2 * MIB + 5])
seeds = st.integers(0, 3)
contents = st.one_of(
    st.tuples(st.sampled_from(["noise", "text", "zeros"]), seeds, sizes),
    st.tuples(
        st.sampled_from(["torch", "safetensors", "half"]), seeds, st.sampled_from([99, 300_000])
    ),
)
open_flags = st.builds(
    lambda access, extra: access | sum(extra),
    st.sampled_from([os.O_RDWR, os.O_WRONLY, os.O_RDWR | os.O_CREAT, os.O_RDONLY]),
    st.sets(st.sampled_from([os.O_APPEND, os.O_TRUNC]), max_size=1),
)
with_handles = precondition(lambda self: self.sides[0].handles)


def make_content(kind, seed, size):
    if kind == "noise":
        return random.Random(seed).randbytes(size)
    if kind == "text":
        return (b"loss %d\n" % seed * size)[:size]
    if kind == "zeros":
        return bytes(size)
    data = (safetensors_file if kind == "safetensors" else torch_file)("model", seed, size)
    return data[: len(data) // 2] if kind == "half" else data


def digest(data):
    return len(data), hashlib.sha1(data).hexdigest()


class Side:
    """A folder and the files open in it."""

    def __init__(self, root):
        self.root, self.handles = root, []

    def handle(self, index):
        return self.handles[index % len(self.handles)]

    def close_all(self):
        while self.handles:
            os.close(self.handles.pop())


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = contextlib.ExitStack()
        base = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        (base / "plain").mkdir()
        self.mount = self.cleanup.enter_context(Mount(base / "run.epochs", base / "mnt"))
        self.sides = [Side(base / "plain"), Side(self.mount.path)]
        for side in self.sides:
            self.cleanup.callback(side.close_all)

    def teardown(self):
        with self.cleanup:
            self.remount(kill=False)
            self.mount.stop()
            epochfs("verify", self.mount.archive)

    def both(self, action):
        def outcome(side):
            try:
                return action(side)
            except OSError as error:
                return errno.errorcode[error.errno]

        plain, mounted = map(outcome, self.sides)
        assert mounted == plain

    @initialize()
    def populate(self):
        self.mkdir("d")
        self.save("b.pt", ("torch", 0, 300_000))
        self.open("a", os.O_RDWR | os.O_CREAT)

    @rule(path=files, flags=open_flags)
    def open(self, path, flags):
        def action(side):
            if not (side.root / path).is_dir():
                side.handles.append(os.open(side.root / path, flags, 0o644))

        self.both(action)

    @with_handles
    @rule(index=handles)
    def close(self, index):
        self.both(lambda side: os.close(side.handles.pop(index % len(side.handles))))

    @with_handles
    @rule(index=handles, sync=st.booleans())
    def flush(self, index, sync):
        call = os.fsync if sync else lambda file: os.close(os.dup(file))
        self.both(lambda side: call(side.handle(index)))

    @rule(path=files, content=contents, mode=st.sampled_from(["wb", "ab"]))
    def save(self, path, content, mode="wb"):
        data = make_content(*content)

        def action(side):
            with open(side.root / path, mode) as file:
                file.write(data)

        self.both(action)

    @with_handles
    @rule(index=handles, content=contents)
    def write(self, index, content):
        data = make_content(*content)
        self.both(lambda side: os.write(side.handle(index), data))

    @with_handles
    @rule(index=handles, content=contents, offset=sizes)
    def write_at(self, index, content, offset):
        data = make_content(*content)
        self.both(lambda side: os.pwrite(side.handle(index), data, offset))

    @with_handles
    @rule(index=handles, size=sizes, offset=sizes, cold=st.booleans())
    def read_at(self, index, size, offset, cold):
        def action(side):
            if cold:
                os.posix_fadvise(side.handle(index), 0, 0, os.POSIX_FADV_DONTNEED)
            return digest(os.pread(side.handle(index), size, offset))

        self.both(action)

    @with_handles
    @rule(index=handles)
    def read_whole(self, index):
        def action(side):
            status = os.fstat(side.handle(index))
            os.posix_fadvise(side.handle(index), 0, 0, os.POSIX_FADV_DONTNEED)
            data = os.pread(side.handle(index), status.st_size + 1, 0)
            return status.st_size, status.st_nlink, status.st_mode, digest(data)

        self.both(action)

    @with_handles
    @rule(index=handles, size=sizes)
    def truncate_handle(self, index, size):
        self.both(lambda side: os.ftruncate(side.handle(index), size))

    @rule(path=files, size=sizes)
    def truncate(self, path, size):
        self.both(lambda side: os.truncate(side.root / path, size))

    @with_handles
    @rule(index=handles, offset=sizes, content=contents, shared=st.booleans())
    def write_mapped(self, index, offset, content, shared):
        data = make_content(*content)

        def action(side):
            size = os.fstat(side.handle(index)).st_size
            if size == 0:
                return None
            start = offset % size
            flags = mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE
            with mmap.mmap(side.handle(index), size, flags) as view:
                view[start : start + len(data)] = data[: size - start]
                return digest(view)

        self.both(action)

    @with_handles
    @rule(source=files, index=handles, size=sizes, start=sizes, offset=sizes)
    def copy(self, source, index, size, start, offset):
        def action(side):
            with open(side.root / source, "rb") as file:
                return copy_range(file.fileno(), side.handle(index), size, start, offset)

        self.both(action)

    @rule(path=files)
    def holes_hide_no_data(self, path):
        """Where holes begin is each filesystem's own choice, but they must read as zeros."""

        def action(side):
            with open(side.root / path, "rb", buffering=0) as file:
                copy, end = bytearray(os.fstat(file.fileno()).st_size), 0
                while end < len(copy):
                    try:
                        start = file.seek(end, os.SEEK_DATA)
                    except OSError as error:
                        assert error.errno == errno.ENXIO
                        break
                    end = file.seek(start, os.SEEK_HOLE)
                    copy[start:end] = os.pread(file.fileno(), end - start, start)
                return digest(copy)

        self.both(action)

    @rule(path=paths)
    def mkdir(self, path):
        self.both(lambda side: os.mkdir(side.root / path))

    @rule(path=paths, remove=st.sampled_from([os.unlink, os.rmdir]))
    def remove(self, path, remove):
        self.both(lambda side: remove(side.root / path))

    @rule(old=paths, new=paths, flags=st.sampled_from([0, NOREPLACE, EXCHANGE]))
    def rename(self, old, new, flags):
        self.both(lambda side: rename(side.root / old, side.root / new, flags))

    @rule(old=files, new=paths)
    def link(self, old, new):
        self.both(lambda side: os.link(side.root / old, side.root / new, follow_symlinks=False))

    @rule(text=paths, path=paths)
    def symlink(self, text, path):
        self.both(lambda side: os.symlink(text, side.root / path))

    @rule(path=paths, mode=st.sampled_from([0o700, 0o755, 0o777]))
    def chmod(self, path, mode):
        self.both(lambda side: os.chmod(side.root / path, mode))

    @rule(path=paths, time=st.integers(0, 1 << 60))
    def utime(self, path, time):
        def action(side):
            os.utime(side.root / path, ns=(time, time), follow_symlinks=False)
            status = os.lstat(side.root / path)
            return status.st_mtime_ns, stat.S_IFMT(status.st_mode)

        self.both(action)

    @rule()
    def prune(self):
        epochfs("prune", "--keep", "0", self.mount.archive)

    @rule()
    def compare(self):
        self.both(lambda side: snapshot(side.root))

    @rule(kill=st.booleans())
    def remount(self, kill):
        """Every file is closed first, so even a kill may lose nothing."""
        for side in self.sides:
            side.close_all()
        self.compare()
        before = snapshot(self.mount.path, times=True)
        if kill:
            self.mount.kill()
            self.mount.start()
        else:
            self.mount.remount()
        assert snapshot(self.mount.path, times=True) == before


TestMachine = Machine.TestCase
TestMachine.settings = settings(
    max_examples=int(os.environ.get("EPOCHFS_EXAMPLES", "25")),
    derandomize="EPOCHFS_EXAMPLES" not in os.environ,
    stateful_step_count=50,
    deadline=None,
    database=None,
    report_multiple_bugs=False,
    phases=[Phase.generate] if os.environ.get("CI") else [Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
