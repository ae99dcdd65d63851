"""What the paired cases say most often."""

import pytest

from callgate import ApprovalPending, NotPermitted


def refused(world, run, tool, args, code=None, id=None):
    """The call has no effect, and the ledger gives this reason."""
    before = world.effects()
    with pytest.raises(NotPermitted):
        world.call(run, tool, args, id=id)
    assert world.effects() == before
    if code:
        assert world.last_code() == code


def works(world, run, tool, args, result="done", id=None):
    """The call has exactly one effect, and its result comes back."""
    before = len(world.effects())
    assert world.call(run, tool, args, result, id) == result
    assert len(world.effects()) == before + 1


def hold(world, run, tool, args, id=None):
    before = world.effects()
    with pytest.raises(ApprovalPending) as pending:
        world.call(run, tool, args, id=id)
    assert world.effects() == before
    return pending.value
