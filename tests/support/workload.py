"""Savers and readers that imitate real clients without importing torch.

What a saver writes follows from its name and a generation number, so any file can be checked alone.
"""

import contextlib
import io
import json
import os
import random
import re
import struct
import threading
import zipfile

EXPONENTS = bytes(0x3C + byte % 3 + (byte & 0x80) for byte in range(256))


def weights(name, generation, count):
    """Floats that differ from other generations in their low bits, as trained weights do."""
    data = bytearray(random.Random(name).randbytes(4 * count))
    data[3::4] = data[3::4].translate(EXPONENTS)
    data[0::4] = random.Random(f"{name}/{generation}").randbytes(count)
    return bytes(data)


def tensors(name, generation, count):
    return {
        "bias": weights(f"{name}.bias", generation, 16),
        "frozen": weights(f"{name}.frozen", 0, count // 4),
        "weight": weights(f"{name}.weight", generation, count),
    }


def safetensors_file(name, generation, count):
    header, body = {"__metadata__": {"note": f"generation={generation};"}}, b""
    for key, data in tensors(name, generation, count).items():
        span = [len(body), len(body) + len(data)]
        header[key] = {"dtype": "F32", "shape": [len(data) // 4], "data_offsets": span}
        body += data
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


class Unseekable(io.BytesIO):
    """Makes zipfile put each member's size after its data, as torch does."""

    def seek(self, *_):
        raise OSError


def torch_file(name, generation, count):
    def text(value):
        return b"X" + struct.pack("<I", len(value)) + value.encode()

    storages = tensors(name, generation, count)
    pickle = b"\x80\x02}(" + text("note") + text(f"generation={generation};")
    for index, (key, data) in enumerate(storages.items()):
        length = b"J" + struct.pack("<i", len(data) // 4)
        pickle += text(key) + b"ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage")
        pickle += b"ctorch\nFloatStorage\n" + text(str(index)) + text("cpu") + length + b"tQK\x00"
        pickle += length + b"\x85K\x01\x85\x89ccollections\nOrderedDict\n)RtR"
    members = {"data.pkl": pickle + b"u.", "byteorder": b"little"}
    members |= {f"data/{index}": data for index, data in enumerate(storages.values())}
    members["version"] = b"3\n"
    file = Unseekable()
    with zipfile.ZipFile(file, "w") as archive:
        for member, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{member}"), data)
    return file.getvalue()


def generation_of(data):
    match = re.search(rb"generation=(\d+);", data[:400])
    assert match, f"a file of {len(data)} bytes has no header"
    return int(match[1])


@contextlib.contextmanager
def opened(path, flags):
    descriptor = os.open(path, flags, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def write_all(descriptor, data, piece=200_000):
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest[:piece]) :]


class Saver:
    """Saves generation after generation. `returned` is the last one that the mount acknowledged."""

    build = staticmethod(torch_file)

    def __init__(self, folder, name, count):
        self.path, self.count, self.returned = folder / name, count, 0

    def content(self, generation):
        return self.build(self.path.name, generation, self.count)

    def whole(self, data):
        """Asserts that `data` is one generation exactly, and says which."""
        generation = generation_of(data)
        same = data == self.content(generation)
        assert same, f"{self.path}: generation {generation} is torn, at {len(data)} bytes"
        return generation

    def stored(self):
        return self.whole(self.path.read_bytes()) if self.path.exists() else 0

    def check(self):
        """With the saver stopped: the last save that returned is there, or the one under way."""
        found = self.stored()
        assert self.returned <= found <= self.returned + 1, (
            f"{self.path}: save {self.returned} had returned, but {found} is there"
        )
        self.returned = found

    def read(self):
        """With the saver running: nothing older than the last save that returned, and not torn."""
        returned = self.returned
        assert self.stored() >= returned, f"{self.path}: save {returned} is not there"


class Overwriter(Saver):
    """Like torch.save over one name."""

    def save(self):
        with opened(self.path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
            write_all(file, self.content(self.returned + 1))
        self.returned += 1

    def read(self):
        # A file that is being rewritten may hold anything, but reading it must still work.
        if self.returned:
            self.path.read_bytes()


class Renamer(Saver):
    """Like safetensors, which sizes a temporary file first and renames it before closing it."""

    build = staticmethod(safetensors_file)

    def save(self):
        data = self.content(self.returned + 1)
        temporary = self.path.with_name(f".tmp-{self.path.name}")
        temporary.unlink(missing_ok=True)
        with opened(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL) as file:
            os.ftruncate(file, len(data))
            write_all(file, data)
            temporary.rename(self.path)
            self.returned += 1


class Rotator(Saver):
    """Like a trainer that numbers its checkpoints, syncs some, and keeps the last two."""

    removed = 0

    def numbered(self, generation):
        return self.path / f"epoch{generation}.pt"

    def save(self):
        generation = self.returned + 1
        self.path.mkdir(exist_ok=True)
        with opened(self.numbered(generation), os.O_WRONLY | os.O_CREAT | os.O_EXCL) as file:
            write_all(file, self.content(generation))
            if generation % 4 == 0:
                os.fsync(file)
        self.returned = generation
        while self.removed < generation - 2:
            self.numbered(self.removed + 1).unlink(missing_ok=True)
            self.removed += 1

    def stored(self):
        found = sorted(self.whole(path.read_bytes()) for path in self.path.glob("*.pt"))
        assert all(generation > self.removed for generation in found), "a deleted file is back"
        assert self.returned < 2 or self.returned - 1 in found
        return max(found, default=0)

    def read(self):
        generation = self.returned
        try:
            assert self.whole(self.numbered(generation).read_bytes()) == generation
            os.listdir(self.path)
        except FileNotFoundError:
            assert generation == 0 or generation <= self.returned - 2


class Appender(Saver):
    """Like TensorBoard, which opens its log for each event."""

    def record(self, number):
        return b"%41d\n" % number

    def save(self):
        with opened(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as file:
            write_all(file, self.record(self.returned + 1))
        self.returned += 1

    def whole(self, data):
        count = len(data) // 42
        same = data == b"".join(map(self.record, range(1, count + 1)))
        assert same, f"{self.path} is torn, at {len(data)} bytes"
        return count

    def read(self):
        if returned := self.returned:
            assert self.whole(self.path.read_bytes()[: 42 * returned]) == returned


def savers_in(folder):
    """Each kind of saver, with files on both sides of the size of a chunk."""
    return [
        Overwriter(folder, "last.pt", 300_000),
        Overwriter(folder, "small.pt", 3_000),
        Renamer(folder, "model.safetensors", 280_000),
        Rotator(folder, "run", 40_000),
        Appender(folder, "events.log", 0),
    ]


class Crowd:
    """Repeats each action in a thread of its own, until it fails or stop() is called."""

    def __init__(self, actions):
        self.errors = []
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._repeat, args=(a,)) for a in actions]
        for thread in self._threads:
            thread.start()

    def _repeat(self, action):
        try:
            while not self._stopping.is_set():
                action()
        except Exception as error:
            self.errors.append(error)

    def stop(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        return self.errors
