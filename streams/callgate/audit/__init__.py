"""Reads a deployment's log back, for operators and auditors. The offline checks are in `callgate.verify`.

The ledger is the only source of truth here. Private values are decrypted when they are asked for and are never cached
on disk, so an erasure leaves nothing to clear.

- `index` and `history` look up runs, calls and policies. `explain`, `stats` and `tail` answer the commands of those
  names, and `json_views` turns records into JSON.
- `replay` checks a live log, and `published` reads the output topics for it.
- `export`, `checkpoints`, `receipts` and `ccs` produce evidence for other people.
- `erase` deletes a run's values, `backup` copies an embedded deployment, and `doctor` examines its configuration.
"""
