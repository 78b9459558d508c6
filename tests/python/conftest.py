import pytest


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run():
    """A new archive, run.epochs, open for writing."""
    import epochfs

    with epochfs.open("run.epochs", "a") as opened:
        yield opened


@pytest.fixture
def fs():
    """The filesystem, registered as the wheel's entry point does it."""
    import fsspec

    fsspec.register_implementation("epochfs", "epochfs.filesystem.EpochFileSystem", clobber=True)
    yield fsspec.filesystem("epochfs")
    from epochfs._archive import idle_loans

    while idle_loans:  # Or they would outlast the test's folder.
        idle_loans.popitem()[1]()
