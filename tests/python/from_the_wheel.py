"""The installed wheel, as a user without root or /dev/fuse has it. scripts/check-install runs this.

EPOCHFS_USER_ENVIRONMENT is an environment outside the checkout, with torch, fsspec and the wheel.
"""

import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest

import unmounted_job
from machine import NOBODY, Machine
from proxy import FileServer
from stores import minio

PREFIX = os.environ["EPOCHFS_USER_ENVIRONMENT"]
SET_PATH = f"PATH={PREFIX}/bin:$PATH\n"


HIDE_LIBCURL = """
for library in $(ldconfig -p | sed -n 's/.*libcurl.* => //p'); do
    mount -n --bind /dev/null "$(realpath "$library")"
done
"""
SYSTEM_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def python(machine, text, settings=""):
    script = f"{SET_PATH}{settings}python - <<'END'\nif True:{text}\nEND"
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
    def needs(files):
        listing = machine.run(
            f"cd {PREFIX}/lib/python3.10/site-packages/epochfs; test -e py.typed\nldd {files}",
            NOBODY,
        ).stdout.decode()
        found = [line.split()[::2][:2] for line in listing.splitlines() if "=>" in line]
        return found, {name.split(".")[0] for name, path in found if "/epochfs.libs/" not in path}

    with Machine(tmp_path, "none") as machine:
        found, outside = needs("libepochfs.so bin/epochfs")
        _, outside_curl = needs("../epochfs.libs/libcurl-*")
    assert outside <= {"libc", "libm", "libpthread", "libdl", "librt"}
    assert outside_curl <= {"libc", "libm", "libpthread", "libdl", "librt", "libresolv"}
    assert len(found) > 12
    assert not [name for name, _ in found if "curl" in name]  # It is loaded on demand.


def test_it_has_the_licences_of_its_libraries():
    (folder,) = Path(PREFIX).glob("lib/python3.10/site-packages/epochfs-*.dist-info/licenses")
    packages = {each.name.rpartition("-")[0] for each in folder.iterdir()}
    assert {"libcurl", "openssl", "libssh2", "libnghttp2", "krb5", "libzlib"} <= packages


def test_it_saves_to_a_bucket_and_loads_with_no_libcurl_but_its_own(tmp_path):
    def settings(home):
        env = store.env(tmp_path / "unused")
        env = {name: value for name, value in env.items() if name.startswith("AWS_")}
        env |= {"AWS_CONFIG_FILE": "/mnt/none", "AWS_SHARED_CREDENTIALS_FILE": "/mnt/none"}
        env["HOME"] = f"/mnt/{home}"
        return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())

    with minio(tmp_path / "store") as store, Machine(tmp_path, "none") as machine:
        store.make_bucket("runs")
        machine.run(HIDE_LIBCURL)
        python(
            machine,
            """
            import ctypes, epochfs, torch
            try:
                ctypes.CDLL("libcurl.so.4")
                raise SystemExit("there is another libcurl")
            except OSError:
                assert "libcurl" not in open("/proc/self/maps").read()
            with epochfs.open("s3://runs/run.epochs", "a") as run:
                run.save({"x": torch.arange(9.0)}, "epoch1.pt")
            assert "epochfs.libs/libcurl" in open("/proc/self/maps").read()
            """,
            settings("a"),
        )
        printed = python(
            machine,
            """
            import epochfs
            epochfs.sync("s3://runs/run.epochs", "copy.epochs")
            for place in ("s3://runs/run.epochs", "copy.epochs"):
                print(epochfs.open(place).load()["x"][8])
            """,
            settings("b"),
        )
        assert printed == "tensor(8.)\n" * 2
        listing = machine.run(f"{SET_PATH}{settings('c')}epochfs ls s3://runs/run.epochs", NOBODY)
        assert listing.stdout == b"epoch1.pt\n"


def test_it_reads_over_https_only_with_a_certificate_that_the_system_trusts(tmp_path):
    with Machine(tmp_path, "none") as machine, FileServer(machine.home, tls=True) as server:
        machine.run(HIDE_LIBCURL)
        machine.run(f"{SET_PATH}echo text >notes; epochfs add run.epochs notes", NOBODY)
        url = f"{server.endpoint}/run.epochs"
        readers = [
            f"{SET_PATH}HOME=/mnt epochfs cat {url} notes",
            f"{SET_PATH}HOME=/mnt python -c 'import epochfs, sys\n"
            f'sys.stdout.write(epochfs.open("{url}").open("notes").read())\'',
        ]
        for reader in readers:
            assert b"certificate" in machine.run(reader, NOBODY, status=1).stderr
        assert not server.requests
        (machine.home / "trusted.pem").write_bytes(Path(server.certificate).read_bytes())
        machine.run(f"chmod 644 trusted.pem; mount -n --bind trusted.pem {SYSTEM_CERTIFICATES}")
        for reader in readers:
            assert machine.run(reader, NOBODY).stdout == b"text\n"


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
