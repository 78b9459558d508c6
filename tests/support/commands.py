"""What the tests of the command line share. It needs no torch, so they start at once."""

import json
import os
import pty
import random
import struct
import subprocess

from harness import EPOCHFS, PATIENCE, epochfs


def weights(seed=0, count=1000):
    """A small safetensors file with one tensor, "w"."""
    header = json.dumps({"w": {"dtype": "U8", "shape": [count], "data_offsets": [0, count]}})
    return struct.pack("<Q", len(header)) + header.encode() + random.Random(seed).randbytes(count)


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def put(archive, name, content):
    epochfs("add", "--to", name, archive, "-", input=content)


def lines(*args, **kw):
    return epochfs(*args, **kw).stdout.decode().splitlines()


def log(archive):
    """The events that `log --json` lists."""
    return json.loads(epochfs("log", "--json", archive).stdout)


def assert_one_message(done, *parts):
    """Asserts that a command printed one line, to standard error, and that it has every part."""
    message = done.stderr.decode()
    assert message.startswith("epochfs: "), message
    assert message.count("\n") == 1, message
    assert [part for part in parts if str(part) not in message] == [], message
    assert not done.stdout


def fingerprint(path):
    status = path.stat()
    return path.read_bytes(), status.st_mtime_ns, status.st_ino


def assert_every_command_refuses(archive, *parts):
    before = fingerprint(archive), sorted(os.listdir())
    # scripts/check-release runs this on a release, which lacks the later commands.
    offered = {line.split()[0] for line in lines("--help") if line.startswith("  ")}
    assert {"mount", "prune", "compact"} <= offered
    for words in [
        ["mount", archive, "new/mnt"],
        ["mount", "-f", "-o", "ro", archive, "new/mnt"],
        ["run", archive, "new/mnt", "--", "touch", "ran"],
        ["ls", archive],
        ["cat", archive, "a"],
        ["add", "--to", "a", archive, "-"],
        ["get", archive, "a", "out"],
        ["rm", archive, "a"],
        ["diff", archive, "a", "a"],
        *([name, archive] for name in ["info", "saves", "log", "verify", "repair", "compact"]),
        ["compact", "--salvage", archive],
        ["prune", "--keep", "0", archive],
        ["thin", "--rest", "drop", archive],
    ]:
        if words[0] in offered:
            assert_one_message(epochfs(*words, status=1), archive.name, *parts)
        assert (fingerprint(archive), sorted(os.listdir())) == before, words


class Terminal:
    """The program with a terminal as its standard output and standard error."""

    def __init__(self, *args):
        self._master, slave = pty.openpty()
        self.process = subprocess.Popen(
            [EPOCHFS, *args],
            stdin=subprocess.PIPE,
            stdout=slave,
            stderr=slave,
            env={**os.environ, "TERM": "xterm"},
        )
        os.close(slave)

    def finish(self):
        """Ends its input, and returns all that it showed."""
        self.process.stdin.close()
        shown = b""
        try:
            while piece := os.read(self._master, 4096):
                shown += piece
        except OSError:  # How a terminal says that its other side closed.
            pass
        os.close(self._master)
        self.process.wait(PATIENCE)
        return shown
