"""What is written to the log: record types, their Avro codec and strict JSON payloads."""
