"""The cryptography that lets anyone check a ledger offline, with one public key.

All trust starts at the root key in a deployment's genesis record. The root certifies the keys of gates and admins, a
gate seals blocks, and each block extends its partition's Merkle tree. Every seal names its domain, so one made for one
kind of record is worthless for another. Nothing here does I/O or reads a clock.

A reader makes a `Trust` from the genesis record, and passes each record of the ledger to `chain.extend`.

- `keys` and `seals` sign and verify records, and `trust` decides whose keys count.
- `chain` holds the rule for which blocks count.
- `merkle` builds trees, and `merkle_proofs` proves inclusion and consistency.
- `checkpoints` signs a tree's head, and `receipts` proves one entry to someone who has no ledger.
- `outputs` describes the sealed topics that are computed from the ledger.
"""
