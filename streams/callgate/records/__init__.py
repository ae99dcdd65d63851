"""The types of everything that callgate writes to its log, and how they become bytes.

The names and fields of the record classes are the wire format. `schemas/` is generated from them, and a record's bytes
start with its schema's fingerprint, so a released record never changes: add a new kind and keep reading the old.
Nothing here reads a clock or a log. Times are microseconds since the epoch.

Use `codec.encode` and `codec.decode` for records, and `payload.parse` for the JSON that travels with an event.

- `events`, `ledger`, `verdicts`, `calls`, `artifacts` and `exports` define the records of each topic or file.
- `entries` joins a ledger entry with its event and private values, and `reasons` explains an entry's code.
- `lifecycle` is the table of a call's states.
- `codec` uses `avro_writer`, `avro_reader` and `avro_cache`. `schemas` generates the files that it reads, and
  `package_data` finds them.
- `payload` parses strict JSON, and `broken_json` tells why a text was refused.
- `identifiers`, `routing` and `times` hold the rules for names, partitions and times.
"""
