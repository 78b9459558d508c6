"""Archive.thin()."""

import errno

import pytest

import epochfs
from states import assert_same
from thinned import expected, trained


def test_thin(run):
    states = trained(4)
    for state in states:
        run.save(state | {"loss": abs(state["epoch"] - 2)}, f"a/epoch{state['epoch']}.pt")
    rules = {"best": ["min-loss"], "folder": "a"}
    with epochfs.open("run.epochs") as reader:
        plan = reader.thin("round-all", **rules, dry_run=True)
        with pytest.raises(OSError) as caught:
            reader.thin("round-all")
        assert caught.value.errno == errno.EROFS
    assert not any(save.thinned for save in run.saves())

    done = run.thin("round-all", **rules)
    wanted = ["round-all", "exact", "round-all", "exact"]
    assert [save.becomes for save in done.saves] == [save.becomes for save in plan.saves] == wanted
    assert done.saves[0][:2] == ("a/epoch1.pt", 1)
    assert (done.changed, done.needs_compact) == (2, False)
    assert done.saves[0].after < done.saves[0].before / 2
    assert [save.thinned for save in run.saves()] == [True, False, True, False]
    assert run._repr_html_().count("thinned") == 2
    run.close()
    with epochfs.open("run.epochs") as reader:
        for state, rest in zip(states, wanted):
            loaded = reader.load(state["epoch"])
            del loaded["loss"]
            assert_same(loaded, expected(state, rest))


def test_bad_rules(run):
    with pytest.raises(OSError, match="round-all"):
        run.thin("half")
    for rules in ({"last": -1}, {"every": 0}, {"last": 1 << 64}):
        with pytest.raises(ValueError, match="counts from"):
            run.thin("drop", **rules)
