"""The installed wheel, as a user without root or /dev/fuse has it. scripts/check-install runs this.

EPOCHFS_USER_ENVIRONMENT is an environment outside the checkout, with torch, fsspec and the wheel.
"""

import json
import os
import shutil
import signal

import pytest

import unmounted_job
from machine import NOBODY, Machine

PREFIX = os.environ["EPOCHFS_USER_ENVIRONMENT"]
SET_PATH = f"PATH={PREFIX}/bin:$PATH\n"


def python(machine, text):
    script = f"{SET_PATH}python - <<'END'\nif True:{text}\nEND"
    return machine.run(script, NOBODY).stdout.decode()


def test_a_job_is_killed_and_resumes_with_no_fuse(tmp_path):
    with Machine(tmp_path, "600") as machine:
        shutil.copy(unmounted_job.__file__, machine.home)
        job = f"{SET_PATH}python unmounted_job.py"
        machine.run("cat /dev/fuse", NOBODY, status=1)
        machine.run(f"{job} unbroken.epochs", NOBODY)
        for step in (8, 18):
            machine.run(f"{job} run.epochs {step} || exit $?", NOBODY, 128 + signal.SIGKILL)
        machine.run(f"{job} run.epochs", NOBODY)
        printed = python(
            machine,
            """
            import epochfs, fsspec, json, torch, unmounted_job
            unmounted_job.compare("run.epochs", "unbroken.epochs")
            with fsspec.open("epochfs:///mnt/run.epochs/.epochs/latest/checkpoint.pt") as file:
                assert torch.load(file)["step"] == 27
            print(json.dumps(epochfs.open("run.epochs").saves()))
            """,
        )
        rows = machine.run(f"{SET_PATH}epochfs saves --json run.epochs", NOBODY).stdout
        assert json.loads(printed) == json.loads(rows)
        refusal = machine.run(f"{SET_PATH}epochfs mount run.epochs ckpt", NOBODY, status=1).stderr
        assert b"/dev/fuse" in refusal


def test_it_brings_all_its_libraries_but_those_of_glibc(tmp_path):
    with Machine(tmp_path, "none") as machine:
        listing = machine.run(
            f"cd {PREFIX}/lib/python3.10/site-packages/epochfs; test -e py.typed\n"
            "ldd libepochfs.so bin/epochfs",
            NOBODY,
        ).stdout.decode()
    found = [line.split()[::2][:2] for line in listing.splitlines() if "=>" in line]
    outside = {name.split(".")[0] for name, path in found if "/epochfs.libs/" not in path}
    assert outside <= {"libc", "libm", "libpthread", "libdl", "librt"}
    assert len(found) > 12


@pytest.mark.parametrize("user", [0, NOBODY], ids=["root", "user"])
def test_its_command_mounts_what_python_wrote_and_python_opens_the_rest(tmp_path, user):
    with Machine(tmp_path) as machine:
        python(
            machine,
            """
            import epochfs, torch
            epochfs.open("run.epochs", "a").save({"x": torch.arange(9.0)}, "epoch1.pt")
            """,
        )
        copy = "torch.save({'x': torch.load('ckpt/epoch1.pt')['x'] + 1}, 'ckpt/epoch2.pt')"
        machine.run(
            f'{SET_PATH}epochfs run run.epochs ckpt -- python -c "import torch; {copy}"', user
        )
        ignored = machine.run(
            f"{SET_PATH}epochfs run run.epochs ckpt -- grep SigIgn /proc/self/status", user
        )
        assert int(ignored.stdout.split()[1], 16) >> (signal.SIGPIPE - 1) & 1 == 0
        assert (
            python(machine, ' import epochfs; print(epochfs.open("run.epochs")[2]["x"][8])')
            == "tensor(9.)\n"
        )
