"""The gate: `decide(state, event, now)` gives an entry, and `evolve(state, entry)` applies it.

Read `arrivals.py`, `decide.py`, `door.py` and `calls.py`, in that order, to see how a call is decided.
"""
