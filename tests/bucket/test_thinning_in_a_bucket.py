"""Thinning at an s3:// URL."""

import io
import itertools

import pytest
import torch

from machines import EVERY_REQUEST, Killer, hooked
from samples import torch_bytes
from states import assert_same
from thinned import becoming, expected, thin, trained

STATES = trained(5, width=256)
FILES = {f"epoch{state['epoch']}.pt": torch_bytes(state) for state in STATES}


def count_thinned(reader):
    """Each save must be whole, one way or the other."""
    reader.run("verify", reader.url)
    found = reader.read()
    thinned = [(name, state) for name, state in zip(FILES, STATES) if found[name] != FILES[name]]
    for name, state in thinned:
        assert_same(torch.load(io.BytesIO(found[name])), expected(state, "round-all"))
    return len(thinned)


@pytest.mark.parametrize("mounted", [False, True])
def test_the_bucket_gets_its_space_back(machine, store, bucket, mounted):
    writer = machine("a", direct=True, EPOCHFS_GRACE="0s")
    writer.write(FILES)
    before = sum(store.list(bucket).values())
    if mounted:
        with writer.mount():
            report = thin(writer.url, "--rest", "round-all", run=writer.run)
    else:
        report = thin(writer.url, "--rest", "round-all", run=writer.run)
    assert becoming(report, "round-all") == [1, 2, 3, 4]
    assert count_thinned(machine("b", direct=True)) == 4
    assert sum(store.list(bucket).values()) < 0.55 * before


def test_a_machine_dies_while_it_thins(machine, proxy):
    for number in itertools.count(6, 1 if EVERY_REQUEST else 9):
        victim = machine("a", f"run{number}", EPOCHFS_GRACE="0s")
        heir = machine("b", f"run{number}", direct=True)
        heir.write(FILES)
        with hooked(proxy, Killer(number, number % 2)) as killer:
            killer.run(victim, "thin", "--rest", "round-all", victim.url)
        left = 4 - count_thinned(heir)
        assert thin(heir.url, "--rest", "round-all", run=heir.run)["changed"] == left
        assert count_thinned(heir) == 4
        if not killer.fired:
            break
    assert number > 6
