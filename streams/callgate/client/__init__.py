"""The SDK: what agents, approvers, executors and admins call.

A client decides nothing. It signs events, sends them to the gate and acts on the gate's answers. A tool runs only
through the guard, and a model is never told the reason for a refusal. Clients import nothing from `processors`: they
read the gate's state through `ledger/gate_view.py`.

- `gate.py` has `connect`, and `run.py` the runs that it starts. `base.py` opens the deployment for both.
- `guard.py` is the one route for starting a call, and `started_call.py` the one for finishing it.
- `decorator.py`, `tools.py`, `signature.py` and `results.py` turn a Python function into a guarded tool.
- `principals.py`, `admin.py`, `executor.py` and `authorizers/` serve those who are not agents.
- `connection.py`, `credentials.py`, `state_directory.py` and `transport/` reach a deployment, and `feeds.py` reads
  what it publishes.
- `modes.py` lets the same code serve blocking and async callers.
"""
