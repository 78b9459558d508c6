"""For the tests of commands on URLs: the program as one machine runs it."""

import json

from harness import Mount, epochfs


class Host:
    """A machine with its own spool and cache, in `home`. `settings` are environment variables."""

    def __init__(self, store, home, endpoint=None, **settings):
        self.home = home
        self.env = store.env(home, endpoint) | {"EPOCHFS_PATIENCE": "20s"} | settings
        self.cache = home / "cache/epochfs/objects"

    def __call__(self, *words, **kw):
        return epochfs(*words, env=self.env, **kw)

    def json(self, command, *words, **kw):
        return json.loads(self(command, "--json", *words, **kw).stdout)

    def add(self, archive, name, data, *options):
        self("add", *options, "--to", name, archive, "-", input=data)

    def cat(self, archive, name):
        return self("cat", archive, name).stdout

    def mount(self, archive, *options, folder="mnt"):
        return Mount(archive, self.home / folder, *options, env=self.env)

    def assert_holds(self, archive, files):
        """Asserts that an archive is sound, and has these files and no others."""
        assert self.json("verify", archive)["sound"]
        assert self("ls", archive).stdout.decode().splitlines() == sorted(files)
        found = self("cat", archive, *files).stdout if files else b""
        same = found == b"".join(files.values())  # A failure must not print them.
        assert same, f"{archive} has other bytes"


def downloaded(requests):
    return sum(request.downloaded for request in requests)


def uploaded(requests):
    return sum(request.uploaded for request in requests)


def methods(requests):
    return {request.method for request in requests}


def segments(store, bucket, key="run"):
    """The sizes of an archive's segments and packs, by their keys, in the order of the log."""
    found = store.list(bucket, f"{key}.segments/")
    return {name: size for name, size in found.items() if not name.endswith("/probe")}
