"""The log on Kafka, and the administration of its topics.

Appending and reading, from the top down:

- `log` implements the protocol, and says what it guarantees. Start there.
- `producer` makes appends idempotent, and `batches` encodes and decodes Kafka's record batches.
- `cluster` sends each request to the right node and retries it, over the signed-in sockets of `connection`.
- `broker` holds the user's settings: the address, TLS and SASL.

Administration:

- `topics` names and creates the topics, and `diagnose` compares existing ones with the safe settings.
- `acls` and `quotas` say what each role may do and how much, and apply that to a Kafka user.
- `definitions` writes the same topics, ACLs and quotas as the scripts in `deploy/kafka`.

Nothing here joins a consumer group. Only `callgate.worker` does.
"""
