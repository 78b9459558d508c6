"""A second reader of archives, written from epochfs(5), -codec(5) and -source(5) alone.

It shows that those pages are enough, so mend it from them and never from the program's code.
It is slow, holds everything in memory, and stops at damage instead of working around it.
plain_parity.py checks parity, and mends damage before this reads.
"""

import re
import stat
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as xxh3
from xxhash import xxh3_128_intdigest as xxh128

from plain_codec import Cursor, DamagedError, decode, require

FIRST_RECORD, MAGIC = 4160, 0xE9F5C0D3
CHUNK, MANIFEST, COMMIT, INDEX, PART, FREED = range(1, 7)
DESCRIPTOR, PIECE, END = PARITY_TYPES = range(0x87, 0x8A)
INODE, PATH, VERSION, FORGET, MOVE, SWAP, COUNTERS, FEATURE = range(1, 9)
MAY_SKIP = 0x80

# The names of fields, from tag 1 up. Those that hold bytes end in "*".
MANIFEST_FIELDS = "size parent* kept kept_spans table* extents* spans* overlap places*"
COMMIT_FIELDS = "sequence time parent* synced changes* index* freed* abandoned area exempt"
CHANGE_FIELDS = """id parent name* ino number next mode uid gid atime mtime ctime size holes
    checkpoints incomplete manifest* source* tail* tail_kept tail_sum continues readable
    value* thinned"""


class Fields:
    def __init__(self, data, names):
        cursor, found = Cursor(data), {}
        while cursor:
            key = cursor.varint()
            found[key // 2] = cursor.take(cursor.varint()) if key % 2 else cursor.varint()
        for tag, name in enumerate(names.split(), 1):
            kind, value = bytes if name.endswith("*") else int, found.get(tag)
            setattr(self, name.rstrip("*"), value if isinstance(value, kind) else kind())


def read_ref(cursor):
    """An offset and a tag, or None."""
    offset = 8 * cursor.varint()
    return (offset, cursor.number(4)) if offset else None


def ref_in(data):
    return read_ref(Cursor(data)) if data else None


def signed(time):
    return (time + 2**63) % 2**64 - 2**63


def read_places(cursor, depth):
    """The places of one entry's bases, or none if they are not given."""
    places = []
    while cursor and len(places) < depth and (back := cursor.varint()):
        places.append((back, cursor.varint()))
    return places


def read_entries(manifest):
    table, places, entries = Cursor(manifest.table), Cursor(manifest.places), []
    while table:
        entry = read_ref(table), table.varint(), table.varint()
        entry += struct.unpack("<IQBB36x", table.take(50))
        entries.append((*entry, read_places(places, depth=entry[-1])))
    return entries


def read_ranges(data, columns=2, end=0):
    """Rows of varints that begin with a gap and a length, with the start in place of the gap."""
    cursor, rows = Cursor(data), []
    while cursor:
        gap, length, *more = (cursor.varint() for _ in range(columns))
        rows.append((end + gap, length, *more))
        end += gap + length
    return rows


class Record(NamedTuple):
    type: int
    commit_before: int
    tag: int
    payload: bytes
    end: int
    valid: bool


@dataclass
class TreePath:
    parent: int
    name: bytes
    ino: int = 0
    number: int = 0
    next: int = 0
    versions: dict = field(default_factory=dict)
    children: dict = field(default_factory=dict)


class Tree:
    """Paths and inodes by number. An inode or a version is the change that made it."""

    def __init__(self, seen):
        self.seen = seen
        self.paths = {1: TreePath(0, b"", ino=1)}
        self.inodes = {1: Fields(b"", CHANGE_FIELDS)}
        self.inodes[1].mode = stat.S_IFDIR

    def apply(self, changes):
        cursor = Cursor(changes)
        while cursor:
            kind = cursor.number(1)
            body = cursor.take(cursor.number(2))
            if not kind & MAY_SKIP:
                self.change(kind, Fields(body, CHANGE_FIELDS))
            self.seen.add(("change", kind))

    def change(self, kind, change):
        if kind == INODE:
            if change.tail_kept:
                kept = self.inodes[change.id].tail[: change.tail_kept]
                require(zlib.crc32(kept) == change.tail_sum, "the kept tail differs")
                change.tail = kept + change.tail
                self.seen.add("kept tail")
            self.inodes[change.id] = change
        elif kind == PATH:
            if change.id not in self.paths:
                self.paths[change.id] = TreePath(change.parent, change.name)
                self.attach(change.id, change.parent, change.name)
            path = self.paths[change.id]
            path.ino, path.number, path.next = change.ino, change.number, change.next
        elif kind == VERSION:
            versions = self.paths[change.id].versions
            if change.number in versions:
                require(change.thinned or change.continues, "a version is retired twice")
                self.seen.add("recoded version" if change.continues else "thinned version")
            versions[change.number] = change
        elif kind == FORGET:
            del self.paths[change.id].versions[change.number]
        elif kind == MOVE:
            self.detach(change.id)
            self.pour(change.id, change.parent, change.name)
        elif kind == SWAP:
            first, second = self.detach(change.id), self.detach(change.next)
            self.attach(change.id, *second)
            self.attach(change.next, *first)
        elif kind == FEATURE:
            known = change.name in (b"codec2", b"cast", b"thin")
            require(change.readable == 1 or known, "an unknown feature")
        else:
            require(kind == COUNTERS, "an unknown change")

    def attach(self, number, parent, name):
        require(name not in self.paths[parent].children, "a name is taken")
        self.paths[number].parent, self.paths[number].name = parent, name
        self.paths[parent].children[name] = number

    def detach(self, number):
        path = self.paths[number]
        del self.paths[path.parent].children[path.name]
        return path.parent, path.name

    def pour(self, number, parent, name):
        """Moves a path to a place, or pours it into the one that is there."""
        there = self.paths[parent].children.get(name)
        if there is None:
            self.attach(number, parent, name)
            return
        self.seen.add("pour")
        a, b = self.paths.pop(number), self.paths[there]
        for child_name, child in a.children.items():
            self.pour(child, there, child_name)
        n = b.next
        b.versions |= {old + n: version for old, version in a.versions.items()}
        b.ino, b.number, b.next = a.ino, a.number + n, a.next + n

    def sweep(self, number=1):
        """Removes the paths that hold nothing. Inodes without a path do no harm here."""
        path = self.paths[number]
        for child in list(path.children.values()):
            self.sweep(child)
        if not (path.ino or path.versions or path.children):
            self.detach(number)
            del self.paths[number]

    def walk(self, number=1, prefix=b""):
        """The full name of every path below the root, with the path."""
        for name, child in self.paths[number].children.items():
            yield prefix + name, self.paths[child]
            yield from self.walk(child, prefix + name + b"/")


def salt_in_header(data):
    """None if both copies of the header are damaged."""
    for offset in (0, 4096):
        magic, version, _, _, incompatible, salt, _, _, checksum = struct.unpack_from(
            "<8sIIQQQqQQ", data, offset
        )
        if magic == b"\x89epochfs" and checksum == xxh3(data[offset : offset + 56]):
            require(version == 1 and not incompatible, "a newer format")
            return salt
    return None


class Log:
    """An archive's records. `seen` gathers the features of the format that reading has met."""

    def __init__(self, data, salt):
        require(salt is not None, "no header")
        self.data, self.salt, self.seen = data, salt, set()

    def record_at(self, offset):
        """The record, or None where there is no valid record header."""
        header = self.data[offset : offset + 32]
        if len(header) < 32:
            return None
        magic, word, before, payload_sum, header_sum = struct.unpack("<IIQQQ", header)
        if magic != MAGIC or header_sum != xxh3(header[:24], offset) ^ self.salt:
            return None
        size, padding = word >> 8, -(word >> 8) % 8
        end = offset + 32 + size
        payload = self.data[offset + 32 : end]
        valid = xxh3(payload) == payload_sum and self.data[end : end + padding] == bytes(padding)
        return Record(word & 255, before, payload_sum % 2**32, payload, end + padding, valid)

    def payload(self, ref, kind):
        record = self.record_at(ref[0])
        require(record and record.valid, f"no valid record at {ref[0]}")
        require((record.type, record.tag) == (kind, ref[1]), f"another record at {ref[0]}")
        self.seen.add(("record", kind))
        return record.payload

    def blob(self, ref, kind):
        cursor = Cursor(self.payload(ref, kind))
        parts = [read_ref(cursor) for _ in range(cursor.varint())]
        return b"".join(self.payload(part, PART) for part in parts) + cursor.rest()

    def commit(self, ref):
        return Fields(self.blob(ref, COMMIT), COMMIT_FIELDS)

    def records_from(self, start):
        for offset in range(start, len(self.data), 8):
            if record := self.record_at(offset):
                yield offset, record

    def records_before(self, end):
        for offset in range(end // 8 * 8 - 8, FIRST_RECORD - 1, -8):
            if record := self.record_at(offset):
                yield offset, record

    def last_commit(self, end):
        for offset, record in self.records_before(end):
            with suppress(DamagedError):
                self.commit((offset, record.tag))
                return offset, record.tag
        return None

    def parity_after(self, commit):
        """The parity records with a valid header that come after a commit, which may be None."""
        records = self.records_from(commit[0] if commit else FIRST_RECORD)
        return (record for _, record in records if record.type in PARITY_TYPES)

    @cached_property
    def head(self):
        last = self.last_commit(len(self.data))
        if synced := {record.commit_before for record in self.parity_after(last)}:
            require(last and synced == {last[0]}, "commits are lost")
            self.seen.add("parity after the head")
            return last
        if last is None:
            return None
        offset = max(self.commit(last).synced, FIRST_RECORD)
        while offset < last[0]:
            record = self.record_at(offset)
            if not (record and record.valid):
                return self.head_before_tear(offset)
            offset = record.end
        return last

    def head_before_tear(self, tear):
        head = self.last_commit(tear)
        offset, record = next(self.records_before(tear), (0, None))
        if record and record.end == tear:
            named = offset if record.type == COMMIT else record.commit_before
            require(named <= (head[0] if head else 0), "commits are lost")
        return head


class Archive(Log):
    def __init__(self, data):
        super().__init__(data, salt_in_header(data))
        self.chunks = {}

    def tree(self):
        ref, runs = self.head, []
        while ref:
            commit = self.commit(ref)
            if ref_in(commit.index):
                runs.append(self.blob(ref_in(commit.index), INDEX))
                break
            runs.append(commit.changes)
            ref = ref_in(commit.parent)
        tree = Tree(self.seen)
        for changes in reversed(runs):
            tree.apply(changes)
            tree.sweep()
        return tree

    def freed(self):
        ref = ref_in(self.commit(self.head).freed)
        return read_ranges(self.blob(ref, FREED)) if ref else []

    def check_records(self):
        """Checks that valid records, freed ranges and abandoned ones fill all up to the head."""
        ranges = self.freed()
        skips = {start: start + length for start, length in ranges}
        ref = self.head
        while ref and not any(0 <= ref[0] - start < length for start, length in ranges):
            commit = self.commit(ref)
            if commit.abandoned:
                skips.setdefault(commit.abandoned, ref[0])
                self.seen.add("abandoned range")
            ref = ref_in(commit.parent)
        offset = FIRST_RECORD
        while offset < self.head[0]:
            if offset in skips:
                offset = skips[offset]
                continue
            record = self.record_at(offset)
            require(record and record.valid, f"no valid record at {offset}")
            offset = record.end

    def chunk(self, ref):
        """The depth and the content."""
        if ref not in self.chunks:
            cursor = Cursor(self.payload(ref, CHUNK))
            method, element, depth, _, size = struct.unpack("<BBBBI", cursor.take(8))
            checksum, base = cursor.number(16), None
            if depth:
                offset, tag, _, _ = struct.unpack("<QIII", cursor.take(20))
                base_depth, base = self.chunk((offset, tag))
                require(depth == base_depth + 1 <= 16, "a chunk's depth")
            content = decode(method, element, size, cursor.rest(), base)
            require(len(content) == size and xxh128(content) == checksum, "a chunk's content")
            self.seen.add(("chunk", method, element, bool(depth)))
            self.chunks[ref] = depth, content
        return self.chunks[ref]

    def entry(self, entry):
        ref, payload_size, size, crc, low_sum, _, depth, places = entry
        found_depth, content = self.chunk(ref)
        found = len(self.record_at(ref[0]).payload), len(content), found_depth
        require(found == (payload_size, size, depth), "an entry's sizes or depth")
        require((zlib.crc32(content), xxh128(content) % 2**64) == (crc, low_sum), "an entry's sums")
        offset = ref[0]
        for back, base_size in places:
            (base,) = struct.unpack_from("<Q", self.record_at(offset).payload, 24)
            found = offset - base, len(self.record_at(base).payload)
            require((back, base_size) == found, "the place of a base")
            self.seen.add("place")
            offset = base
        return content

    def manifest(self, ref):
        """The bytes. The newest manifest goes first: what it hides may lie in freed chunks."""
        manifest = Fields(self.blob(ref, MANIFEST), MANIFEST_FIELDS)
        content, wanted = bytearray(manifest.size), bytearray(b"?" * manifest.size)
        while True:
            entries = read_entries(manifest)
            first = manifest.kept - manifest.overlap
            if manifest.overlap:
                self.seen.add("overlap")
            for start, length, entry, skip in read_ranges(manifest.extents, 4, first):
                for run in re.finditer(rb"\?+", wanted[start : start + length]):
                    low, high = run.span()
                    piece = self.entry(entries[entry])[skip + low : skip + high]
                    content[start + low : start + high] = piece
                    wanted[start + low : start + high] = bytes(high - low)
                    if skip:
                        self.seen.add("skip")
            if b"?" in wanted[manifest.kept :]:
                self.seen.add("hole")
            if not manifest.kept:
                return bytes(content)
            del wanted[manifest.kept :]
            manifest = Fields(self.blob(ref_in(manifest.parent), MANIFEST), MANIFEST_FIELDS)
            self.seen.add("parent manifest")

    def spans(self, ref):
        """The start, length and kind of each checkpoint."""
        if ref is None:
            return []
        manifest = Fields(self.blob(ref, MANIFEST), MANIFEST_FIELDS)
        kept = self.spans(ref_in(manifest.parent))[: manifest.kept_spans]
        if kept:
            self.seen.add("kept spans")
        return kept + read_ranges(manifest.spans, 3, sum(kept[-1][:2]) if kept else 0)

    def content(self, state):
        """The bytes of an inode or a version."""
        ref = ref_in(state.manifest)
        content = (self.manifest(ref) if ref else b"") + state.tail
        require(len(content) == state.size, "a file's size")
        spans = self.spans(ref)
        require(len(spans) == state.checkpoints, "the count of checkpoints")
        require(any(kind % 2 == 0 for *_, kind in spans) == state.incomplete, "incomplete")
        marks = {bit for *_, kind in spans for bit in (1, 2, 4) if kind // 1024 & bit}
        require(sum(marks) == state.thinned, "the marks")
        self.seen.update(("mark", bit) for bit in marks)
        return content

    def source(self, state):
        """The git commit, the command, and each path's mode and content; or None."""
        if not ref_in(state.source):
            return None
        pack = self.manifest(ref_in(state.source))
        start = len(pack) - 8 - int.from_bytes(pack[-8:], "little")
        data, table, files = Cursor(pack[:start]), Cursor(pack[start:-8]), {}
        require(data.take(8) == b"EFSSRC1\n", "a pack's magic")
        commit = table.string()
        command = [table.string() for _ in range(table.number(4))]
        while table:
            path = table.string()
            files[path] = table.number(4), data.take(table.number(8))
        require(not data, "a pack's sizes do not add up")
        self.seen.add("source")
        return commit, command, files
