"""The append-only log that everything runs on: one protocol, implemented on SQLite and on Kafka.

A log has a fixed set of topics, each with numbered partitions of records. It stores bytes and checks no seal, so a
reader trusts a record only once it has checked the seal itself. Nor does a log keep a second writer out:
`callgate.proof.chain` decides which blocks count.

- `protocol` defines `Log`, the topics, and what both implementations promise. Start there.
- `search` finds records in any log.
- `sqlite` is the log in one file, and `kafka` is the log on a cluster.
- `background` is the event loop on which blocking callers use Kafka.
"""
