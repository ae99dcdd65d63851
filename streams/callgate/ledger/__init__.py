"""Reading, following and writing a partition's ledger, over any log.

This package joins the pure processors to the log. It is the same on Kafka and on SQLite, and it keeps three rules:

* A block counts only if it is the first to extend the chain, so two writers can race without harm.
* A data key is durable before the block that needs it, and a block counts before any of its verdicts is published.
* Verdicts, calls and artifacts are functions of the ledger, with dense numbers. So a processor that starts publishes
  whichever are missing, and nothing depends on a consumer's offsets.

`reader.py` reads the blocks that count, and `follower.py` runs a processor over them and hands its outputs to
`publisher.py`. `writer.py` is the follower that also decides events and appends blocks, with `block_builder.py` and
`limit_history.py`; `pipelined_writer.py` lets it decide while the last block is being stored. `keyring.py` encrypts
private values, and `snapshots.py` saves a processor's state so that a start stays quick.
"""
