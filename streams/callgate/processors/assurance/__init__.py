"""Assurance: an artifact for each finished run, which says whether the run did what it should have done.

An artifact is computed from the ledger alone. What the agent says it did is a statement (users call these `claims`).
Statements are checked against the calls in the ledger, and are never evidence themselves.

As entries arrive:

- `processor` routes each entry to its run, and decides when an artifact is due. Start there.
- `state` defines what is remembered of a run and of each call.
- `evidence` updates a call's history, and examines its result at once so that the values need not be kept.

When an artifact is due, `artifact` assembles it from the findings of:

- `call_checks`, on what was decided of each call and what came of it;
- `retries`, on which failures were recovered;
- `contract_checks`, on the actions, order and evidence that a contract requires;
- `statements`, on whether the ledger supports what the agent said.

The codes and messages of findings are part of an artifact's stored bytes, which a replay compares.
"""

from callgate.processors.assurance.processor import preview

__all__ = ["preview"]
