"""Lists what an archive shows, by the second reader or through a mount, as the golden lists do."""

import hashlib
import json
import lzma
import os
import stat
from collections import Counter
from pathlib import Path

from plain_reader import signed

KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
KINDS |= {stat.S_IFIFO: "fifo", stat.S_IFSOCK: "socket"}


def digest(content):
    return {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def golden(stem):
    """A golden archive's bytes, and what it must show."""
    folder = Path(__file__).parent / "golden"
    expected = json.loads((folder / f"{stem}.json").read_text())
    data = lzma.decompress((folder / f"{stem}.epochs.xz").read_bytes())
    assert digest(data) == expected["archive"]
    return data, expected["paths"]


def describe(mode, atime, mtime, content):
    facts = {"type": KINDS[stat.S_IFMT(mode)], "mode": stat.S_IMODE(mode)}
    facts |= {"atime": atime, "mtime": mtime}
    return facts | digest(content) if facts["type"] in ("file", "link") else facts


def without_atime(facts):
    """The views show no access time of their own, so old versions are compared without."""
    return {key: value for key, value in facts.items() if key != "atime"}


def read_state(archive, state):
    facts = describe(state.mode, signed(state.atime), signed(state.mtime), archive.content(state))
    if source := archive.source(state):
        commit, command, files = source
        facts["source"] = {
            "commit": commit.decode(),
            "command": [word.decode() for word in command],
            "files": {
                name.decode(): {"mode": mode, **digest(content)}
                for name, (mode, content) in files.items()
            },
        }
    return facts


def read_plainly(archive):
    """What stands at each path, and at PATH@NUMBER each retired version."""
    tree, found = archive.tree(), {}
    links = Counter(path.ino for _, path in tree.walk())
    for raw_name, path in tree.walk():
        name = os.fsdecode(raw_name)
        if path.ino:
            found[name] = read_state(archive, tree.inodes[path.ino])
            if found[name]["type"] == "file":
                found[name] |= {"version": path.number, "links": links[path.ino]}
        for number, version in path.versions.items():
            found[f"{name}@{number}"] = without_atime(read_state(archive, version))
    return found


def read_path(path):
    status = path.lstat()
    content = path.read_bytes() if stat.S_ISREG(status.st_mode) else b""
    if stat.S_ISLNK(status.st_mode):
        content = os.readlink(bytes(path))
    return describe(status.st_mode, status.st_atime_ns, status.st_mtime_ns, content)


def below(root):
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            yield Path(folder, name)


def read_mounted_source(opened):
    files = {}
    for path in below(opened / "source"):
        facts = read_path(path)
        if facts["type"] != "folder":
            name = str(path.relative_to(opened / "source"))
            files[name] = {"size": facts["size"], "sha256": facts["sha256"]}
            files[name]["mode"] = path.lstat().st_mode
    return {**json.loads((opened / "source.json").read_text()), "files": files}


def read_mounted(root):
    """The same as read_plainly(), through a mount."""
    found = {str(path.relative_to(root)): read_path(path) for path in below(root)}
    history = root / ".history"
    for folder, _, files in os.walk(history):
        name = os.path.relpath(folder, history)
        versions = {
            int(file.split(".")[0]): without_atime(read_path(Path(folder, file))) for file in files
        }
        if versions and name in found:
            current = max(versions)
            assert versions.pop(current) == without_atime(found[name])
            found[name] |= {"version": current, "links": (root / name).stat().st_nlink}
            if (root / ".tensors" / name / "source.json").exists():
                found[name]["source"] = read_mounted_source(root / ".tensors" / name)
        found |= {f"{name}@{number}": facts for number, facts in versions.items()}
    return found
