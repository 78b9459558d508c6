#!/usr/bin/env python3
"""Make a small archive in a bucket, and a list of what it must show.

Writes FOLDER/bucket.tar.xz, with the objects, and FOLDER/bucket.json, in the manner of
make_golden.py. The pair in tests/spec/golden is never made again. The head has a segment that a
prune has left with several parts, retired segments, a pack, and the end of the log.

Needs numpy, FUSE and MinIO. EPOCHFS names the program.
"""

import argparse
import io
import json
import random
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "support"))
from harness import Mount, epochfs
from make_golden import Facts, Writer
from stores import minio

URL = "s3://golden/run"


def make(folder: Path, env: dict[str, str]) -> dict[str, Facts]:
    out = Writer(folder)
    # Stored as they are, these fill segments and still pack to little.
    pattern, options = random.Random(1).randbytes(251), "parity=0,compress=no"
    with Mount(URL, folder, options, env=env):
        for turn in range(3):
            out.write("pruned", pattern[turn:] * 200)
            out.write(f"kept{turn}", pattern[turn:] * 2)
        out.write("pruned", b"last")
    epochfs("prune", "--keep", 0, "-o", "parity=0", URL, env=env)
    out.versions["pruned"][:3] = [None] * 3
    with Mount(URL, folder, options, env=env):
        out.write("large", pattern * 400)
        for number in range(24):  # Their commits are too large for the head.
            out.symlink(f"link{number}", "long/" * 700)
    with Mount(URL, folder, options, env=env):
        out.write("end", b"end")
    return out.expected()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where to write the two files")
    folder = parser.parse_args().folder
    packed, listed = folder / "bucket.tar.xz", folder / "bucket.json"
    if packed.exists() or listed.exists():
        parser.error(f"{folder} already has a golden archive; name another folder")
    with tempfile.TemporaryDirectory() as work, minio(Path(work, "store")) as store:
        store.make_bucket("golden")
        paths = make(Path(work, "ckpt"), store.env(Path(work, "home")))
        with tarfile.open(packed, "w:xz") as out:
            for key, size in store.list("golden").items():
                member = tarfile.TarInfo(key)
                member.size = size
                out.addfile(member, io.BytesIO(store.get("golden", key)))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in paths.items())
    listed.write_text(f'{{"paths": {{\n{lines}\n}}}}\n')


if __name__ == "__main__":
    main()
