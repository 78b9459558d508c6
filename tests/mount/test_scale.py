"""Many clients and many files. EPOCHFS_LOAD_SECONDS and EPOCHFS_FILES set the sizes."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from harness import Mount, epochfs, wait_until
from workload import Appender, Crowd, Overwriter, Renamer, Rotator

SECONDS = float(os.environ.get("EPOCHFS_LOAD_SECONDS", "2"))
FILES = int(os.environ.get("EPOCHFS_FILES", "5000"))
PER_FOLDER = 1000
MIB = 1 << 20


def memory_of(mount):
    status = Path(f"/proc/{mount.pid}/status").read_text()
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1])


def test_32_writers_and_32_readers_all_get_on_in_flat_memory(tmp_path):
    archive, folder = tmp_path / "run.epochs", tmp_path / "mnt"
    with Mount(archive, folder, "cache=32M", lifetime=int(SECONDS) + 600) as mount:
        savers = [
            kind(folder, name.format(letter), count)
            for letter, count in zip("abcdefgh", [3_000, 20_000, 40_000, 280_000] * 2, strict=True)
            for kind, name in [
                (Overwriter, "last-{}.pt"),
                (Renamer, "model-{}.safetensors"),
                (Rotator, "run-{}"),
                (Appender, "events-{}.log"),
            ]
        ]
        for saver in savers:
            saver.save()
        crowd, peaks = Crowd([act for saver in savers for act in (saver.save, saver.read)]), []
        try:
            for _ in range(4):
                before, samples = [saver.returned for saver in savers], []
                end = time.monotonic() + SECONDS / 4
                while not samples or time.monotonic() < end:
                    samples.append(memory_of(mount))
                    time.sleep(0.1)
                peaks.append(max(samples))
                for saver, count in zip(savers, before, strict=True):
                    wait_until(lambda s=saver, n=count: crowd.errors or s.returned > n, saver.path)
        finally:
            errors = crowd.stop()
        assert errors == []
        mount.remount()
        for saver in savers:
            saver.check()
    print(f"{sum(saver.returned for saver in savers)} saves in {SECONDS:.0f} s;", end=" ")
    print("peak MiB in each quarter:", *(peak // MIB for peak in peaks))
    # The caches take a while to fill.
    assert peaks[3] < (1.15 * peaks[1] if SECONDS >= 300 else 512 * MIB)


def timed(action):
    start = time.monotonic()
    action()
    return time.monotonic() - start


def test_many_files_mount_at_a_small_cost_for_each(tmp_path):
    plain, archive, folder = tmp_path / "plain", tmp_path / "run.epochs", tmp_path / "mnt"
    names = [f"shard{n // PER_FOLDER:04}/sample{n:07}.pt" for n in range(FILES)]
    for name in names[::PER_FOLDER]:
        (plain / name).parent.mkdir(parents=True)
    for name in names:
        os.mknod(f"{plain}/{name}")
    with Mount(archive, folder) as mount:
        empty = memory_of(mount)
    epochfs("add", archive, plain, timeout=None)

    def find():
        subprocess.run(["find", plain, "-ls"], stdout=subprocess.DEVNULL, check=True)

    finds, mounts = [], []
    for _ in range(3):
        finds.append(timed(find))
        mount = Mount(archive, folder)
        mounts.append(timed(mount.start))
        with mount:
            each = (memory_of(mount) - empty) / FILES
            assert all((folder / "plain" / name).is_file() for name in names[::97])
    shutil.rmtree(plain)
    with Mount(archive, folder):
        assert sum(len(os.listdir(shard)) for shard in (folder / "plain").iterdir()) == FILES
    print(f"{FILES} files: mount {min(mounts):.2f} s, find -ls {min(finds):.2f} s;", end=" ")
    print(f"{each:.0f} bytes of memory and {archive.stat().st_size // FILES} of archive for each")
    assert each < 1024
