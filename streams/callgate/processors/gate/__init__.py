"""The gate: it decides every event, and each decision becomes one entry of the ledger.

The gate is a state machine for one partition, in two halves. `decide` reads the state and gives an entry, and `evolve`
applies an entry to the state. A gate that restarts only evolves the stored entries. An auditor also decides each one
again, and compares. So three rules hold throughout this package:

* Nothing does I/O, reads a clock or draws a random number. The time is passed in.
* Deciding changes nothing that a later decision can see. Every effect is written in the entry.
* Whatever a record holds, it gets an entry and the stream goes on. Every failure is a refusal.

`pipeline.py` has the steps in order, and is what both the ledger's writer and the simulation run. From there:

* `admission.py` checks who sent an event, and that it is fresh, new and whole.
* `inspection.py` turns an admitted event's payload into findings.
* `decide.py` hands the event and its findings to the rules, and builds the entry. The rules are in `calls.py` (may
  this call run), `approvals.py`, `results.py`, `runs.py` and `control.py` (policies, keys and freezes).
* `rights.py` has delegations and freezes, `facts.py` and `meter.py` the facts and limits, and `contracts.py` the bound
  on retries. `run_view.py` is what a policy's conditions see.
* `state.py` is what the gate remembers, and `evolve.py` changes it. `retention.py` keeps it bounded, `timers.py` orders
  its deadlines, and `clock.py` says what happens when the clock steps.
* `verdicts.py` makes the answer that is published for an entry, and `replay.py` decides a recorded event again.
"""
