"""The offline verifier, which checks an export or a receipt with nothing but the deployment's root public key.

An auditor has to trust this package and the pure ones below it, and no more. It imports no log, ledger, client or
worker, and it treats the file as hostile. Start with `verifier`, which lists the steps in order with the threat that
each one stops.

- `export_file` reads and writes the file's records.
- `partition` feeds a partition's entries to `decisions`, which decides them again, and to `outputs`, which rebuilds
  their artifacts. `callgate.audit.replay` uses the same two on a live log.
- `saved_heads` holds the checkpoints that an auditor keeps in order to detect a cut tail or a fork.
- `report` holds the result, and `call_reports` gathers what the export says about single calls.
- `receipts` checks the proof of a single entry.
"""
