"""Real S3 stores on loopback, with made-up keys. It needs only the standard library."""

from __future__ import annotations

import hashlib
import hmac
import http.client
import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from harness import PATIENCE, wait_until

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "epochfs"
REGION = "us-east-1"

# Ends a server once the pipe closes, which it also does when the test process dies.
WATCHDOG = 'read -r; kill -KILL "$1"'


class StoreError(OSError):
    def __init__(self, status, body):
        super().__init__(f"the store answered {status}: {body[:500]!r}")
        self.status = status


@dataclass
class Store:
    endpoint: str
    key: str = field(default_factory=lambda: "TEST" + secrets.token_hex(8).upper())
    secret: str = field(default_factory=lambda: secrets.token_hex(20))

    def env(self, home, endpoint=None):
        """The environment of one machine, which keeps its files in `home`."""
        home = Path(home).absolute()
        home.mkdir(parents=True, exist_ok=True)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AWS_", "HF_")) and not name.lower().endswith("_proxy")
        }
        return inherited | {
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_ENDPOINT_URL": endpoint or self.endpoint,
            "AWS_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(home / "aws-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(home / "aws-credentials"),
            "XDG_STATE_HOME": str(home / "state"),
            "XDG_CACHE_HOME": str(home / "cache"),
        }

    def sign(self, method, target, headers):
        """Sets the authorization in `headers`, whose names are in lower case. `target` is encoded.

        A proxy's hook can call it after changing a header that the client had signed.
        """
        path, _, query = target.partition("?")
        pairs = sorted(pair.partition("=")[::2] for pair in query.split("&") if pair)
        names = sorted(name for name in headers if name == "host" or name.startswith("x-amz-"))
        lines = [method, path, "&".join(map("=".join, pairs))]
        lines += [f"{name}:{headers[name]}" for name in names]
        lines += ["", ";".join(names), headers["x-amz-content-sha256"]]
        scope = f"{headers['x-amz-date'][:8]}/{REGION}/s3/aws4_request"
        digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        text = "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, digest])
        signature = f"AWS4{self.secret}".encode()
        for part in [*scope.split("/"), text]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.key}/{scope}, "
            f"SignedHeaders={';'.join(names)}, Signature={signature.hex()}"
        )

    def request(self, method, path, body=b"", headers=None, query=None):
        """Returns the body of the answer. Raises StoreError unless that tells of success."""
        target = quote(path) + (f"?{urlencode(query, quote_via=quote)}" if query else "")
        headers = {name.lower(): value for name, value in (headers or {}).items()} | {
            "host": self.endpoint.removeprefix("http://"),
            "x-amz-content-sha256": hashlib.sha256(body).hexdigest(),
            "x-amz-date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()),
        }
        self.sign(method, target, headers)
        connection = http.client.HTTPConnection(headers["host"], timeout=PATIENCE)
        try:
            connection.request(method, target, body or None, headers)
            response = connection.getresponse()
            answer = response.read()
        finally:
            connection.close()
        if response.status >= 300:
            raise StoreError(response.status, answer)
        return answer

    def make_bucket(self, bucket):
        self.request("PUT", f"/{bucket}")

    def put(self, bucket, key, data, headers=None):
        self.request("PUT", f"/{bucket}/{key}", data, headers)

    def get(self, bucket, key, headers=None):
        return self.request("GET", f"/{bucket}/{key}", headers=headers)

    def delete(self, bucket, key):
        self.request("DELETE", f"/{bucket}/{key}")

    def list(self, bucket, prefix=""):
        """The size of each object, by its key."""
        sizes, query = {}, {"list-type": "2", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self.request("GET", f"/{bucket}", query=query))
            for entry in page.iterfind("{*}Contents"):
                sizes[entry.findtext("{*}Key")] = int(entry.findtext("{*}Size"))
            if page.findtext("{*}IsTruncated") != "true":
                return sizes
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")


def find_program(folder, name, function):
    found = shutil.which(name, path=CACHE / folder / "bin") or shutil.which(name)
    if not found:
        raise FileNotFoundError(f"no {name}; run: bash -c '. scripts/setup.sh && {function}'")
    return found


@contextmanager
def reserved_ports(count):
    """Ports that the kernel gives to nobody else, but on which a server can still listen."""
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.socket()) for _ in range(count)]
        for holder in holders:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
        yield [holder.getsockname()[1] for holder in holders]


@contextmanager
def running(store, folder, command, **variables):
    """Runs a server in `folder`, from when it can store an object. It inherits no settings."""
    folder = Path(folder).absolute()
    (folder / "data").mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("ab") as log:
        server = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env={"PATH": os.environ["PATH"], "HOME": str(folder), **variables},
            start_new_session=True,
        )
    watchdog = subprocess.Popen(
        ["bash", "-c", WATCHDOG, "watchdog", str(server.pid)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )

    def ready():
        assert server.poll() is None, f"{command[0]} ended: {(folder / 'log').read_text()[-2000:]}"
        with suppress(OSError):
            store.make_bucket("ready")
        with suppress(OSError):
            store.put("ready", "ready", b"ready" * 1000)
            return True
        time.sleep(0.01)
        return False

    try:
        wait_until(ready, f"{command[0]} to start")
        yield store
    finally:
        watchdog.communicate()
        server.wait(PATIENCE)


@contextmanager
def minio(folder):
    program = find_program("minio", "minio", "need_minio")
    with reserved_ports(1) as (port,):
        store = Store(f"http://127.0.0.1:{port}")
        command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", "data"]
        settings = {
            "MINIO_ROOT_USER": store.key,
            "MINIO_ROOT_PASSWORD": store.secret,
            "MINIO_SITE_REGION": REGION,  # Without one, it takes a signature for any region.
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        with running(store, folder, command, **settings):
            yield store


@contextmanager
def seaweedfs(folder):
    program = find_program("seaweedfs", "weed", "need_seaweedfs")
    parts = "s3", "master", "volume", "filer"
    flags = [f"-{part}.{kind}" for part in parts for kind in ("port", "port.grpc")]
    with reserved_ports(len(flags)) as ports:
        store = Store(f"http://127.0.0.1:{ports[0]}")
        keys = {"accessKey": store.key, "secretKey": store.secret}
        user = {"name": "test", "credentials": [keys], "actions": ["Admin"]}
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        command = [program, "server", "-dir=data", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += [f"{flag}={port}" for flag, port in zip(flags, ports)]
        command += ["-master.telemetry=false", "-master.peers=none"]
        command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
        command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
        # Each bucket takes volumes of its own, and by default there are only eight.
        command += ["-volume.max=100000", "-master.volumeSizeLimitMB=1024"]
        try:
            with running(store, folder, command, WEED_MASTER_VOLUME_GROWTH_COPY_1="1"):
                # The first PUT to a second bucket stalls until the server is about 15 s old.
                store.make_bucket("second")
                store.put("second", "ready", b"ready" * 1000)
                yield store
        finally:
            for part, port in zip(parts, ports[1::2]):  # No flag moves these.
                Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


@contextmanager
def rclone_s3(folder):
    """`rclone serve s3`, which ignores the conditions of a PUT."""
    program = find_program("rclone", "rclone", "need_rclone_server")
    with reserved_ports(1) as (port,):
        store = Store(f"http://127.0.0.1:{port}")
        command = [program, "serve", "s3", "--addr", f"127.0.0.1:{port}"]
        command += ["--auth-key", f"{store.key},{store.secret}", "data"]
        with running(store, folder, command):
            yield store
