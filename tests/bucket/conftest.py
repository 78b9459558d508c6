"""A real store for the tests of object storage: MinIO, or with EPOCHFS_STORE=seaweedfs that."""

import os
import shutil
import uuid

import pytest

from machines import KEY, Machine
from proxy import Proxy
from stores import minio, seaweedfs

STORES = {"minio": minio, "seaweedfs": seaweedfs}


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Each xdist worker has its own."""
    folder = tmp_path_factory.mktemp("store")
    with STORES[os.environ.get("EPOCHFS_STORE") or "minio"](folder) as started:
        yield started
    shutil.rmtree(folder / "data")


@pytest.fixture
def bucket(store):
    """The name of a new, empty bucket."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    store.make_bucket(name)
    return name


@pytest.fixture
def proxy(store):
    """A proxy in front of the store. A machine uses it with store.env(home, proxy.endpoint)."""
    with Proxy(store.endpoint) as started:
        yield started


@pytest.fixture
def machine(store, bucket, proxy, tmp_path):
    """Makes a machine. Unless it is `direct`, its requests go through the proxy."""

    def make(name, folder="run", direct=False, **variables):
        url, endpoint = f"s3://{bucket}/{folder}/{KEY}", None if direct else proxy.endpoint
        return Machine(store, tmp_path / folder / name, url, endpoint, **variables)

    return make
