"""The append-only log that everything runs on: one protocol, SQLite and Kafka."""
