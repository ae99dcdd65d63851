"""How events reach the gate, and how its answers come back.

A transport seals each event once, so that sending it again can never make it count twice. An answer from another
process is believed only if the gate sealed it for that very event and key.

`protocol.py` has the interface, and `envelope.py` what it carries. `embedded.py` reaches a gate in this process.
`kafka.py` and `http.py` reach one elsewhere, through the queues of `send_queue.py`. `http_log.py` reads the log
through a server.
"""
