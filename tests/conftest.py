"""Fixtures and rules for every test."""

import os
import sys
from pathlib import Path

import pytest

# The folders of shared modules. They are set here because a bare `pytest` in the top folder of the
# project does not read pytest.ini.
sys.path[:0] = [
    str(Path(__file__).parent / name) for name in ("spec", "support", "support/clients")
]

from harness import EPOCHFS, ROOT, Mount, detach, mount_points  # noqa: E402

# The Python package, here and in child processes, with the library beside the program under test.
sys.path.insert(0, str(ROOT / "src/python"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    [*sys.path[:4], os.environ.get("PYTHONPATH", "")]
).rstrip(":")
os.environ.setdefault("EPOCHFS_LIBRARY", str(Path(EPOCHFS).with_name(".libs") / "libepochfs.so"))

# Tests run side by side, and bit-identical training needs a fixed number of threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def mount(tmp_path):
    """A mount of a new archive."""
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt") as started:
        yield started


@pytest.fixture
def bare_mount(tmp_path):
    """The same without parity, for tests of damage or of a few bytes' growth."""
    with Mount(tmp_path / "run.epochs", tmp_path / "mnt", "parity=0") as started:
        yield started


@pytest.fixture(scope="session", autouse=True)
def no_mount_is_left(tmp_path_factory):
    """Clears what a failed test left mounted. Each xdist worker has a folder of its own."""
    yield
    base = tmp_path_factory.getbasetemp()
    left = [folder for folder in mount_points() if base in folder.parents]
    for folder in reversed(left):
        detach(folder)
    assert not left, "a test left these mounted"


def fail_if_skipped(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))
