"""The gate, the correlator and assurance: everything that callgate computes from a ledger.

Each processor folds one partition's entries, in order, into a state and a densely numbered stream of outputs. None does
I/O or reads a clock, so the same entries give the same outputs in every process. That is what lets a restarted worker
publish the outputs that are missing, and an auditor compute them again and compare.

- `gate` decides each event, which makes the entry, and turns each entry into a verdict.
- `correlator` joins the entries about a call into one record of that call.
- `assurance` checks each finished run against its contract, and makes an artifact.
- `processor` is the shape that the three share, by which `callgate.ledger.follower` drives any of them.
"""
