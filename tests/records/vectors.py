"""Writes schemas/vectors.json: `python -m tests.records.vectors`."""

import json
from hashlib import sha256

from msgspec import convert, inspect, to_builtins

from callgate.proof.keys import SecretKey
from callgate.proof.merkle import Frontier
from callgate.proof.seals import Signer
from callgate.proof.trust import Trust
from callgate.records.codec import encode, schema_path
from callgate.records.events import Intent, Submission, payload_digest
from callgate.records.ledger import Genesis
from callgate.records.package_data import SCHEMAS
from callgate.records.routing import partition_of
from callgate.records.schemas import KINDS
from callgate.records.verdicts import Grant

PATH = SCHEMAS / "vectors.json"


def sample(kind):
    """A record in which every field has a value of its own."""
    return convert(_fill(inspect.type_info(kind), kind.__name__), kind)


def _fill(shape, name):
    digest = sha256(name.encode()).digest()
    match shape:
        case inspect.StructType():
            return {field.encode_name: _fill(field.type, f"{name}.{field.name}") for field in shape.fields}
        case inspect.ListType():
            return [_fill(shape.item_type, f"{name}[{index}]") for index in range(2)]
        case inspect.UnionType():
            return _fill(shape.types[0], name)
        case inspect.LiteralType():
            return shape.values[digest[0] % len(shape.values)]
        case inspect.IntType():
            return int.from_bytes(digest[: 1 + digest[0] % 6], signed=True)
        case inspect.BoolType():
            return bool(digest[0] % 2)
        case inspect.BytesType():
            return digest[:6]
        case inspect.StrType():
            return name.rpartition(".")[2] + " é"
    raise TypeError(shape)


def _exchange():
    """One claim and its grant, from the seeds of the keys on."""
    seeds = {"root": bytes([1]) * 32, "gate": bytes([2]) * 32, "agent": bytes([3]) * 32}
    root, agent = SecretKey(seeds["root"]), Signer(SecretKey(seeds["agent"]))
    trust = Trust(encode(Genesis(root.public, 4, 1_800_000_000_000_000, bytes(16))))
    gate = trust.certify(root, "gate", "gate", secret=SecretKey(seeds["gate"]))
    salt, payload, nonce, time = bytes([4]) * 32, b'{"order":"o-17"}', bytes([5]) * 16, 1_800_000_001_000_000
    where = {"deployment": trust.deployment, "scope": "acme", "run": "r-1", "call": "c-1", "time": time}
    intent = Intent(**where, id="e-1", digest=payload_digest(salt, payload), tool="find_order", nonce=nonce)
    claim = {"event": "e-1", "signer": agent.key, "tool": intent.tool, "digest": intent.digest, "nonce": nonce}
    grant = encode(Grant(**where, **claim, partition=partition_of("acme", 4), sequence=7, duration=30_000_000))
    batch = [b"a", grant, b"c"]
    return {
        "seeds": seeds,
        "genesis": trust.genesis,
        "deployment": trust.deployment,
        "salt": salt,
        "payload": payload,
        "intent": intent,
        "event": encode(intent),
        "value": encode(Submission(encode(intent), salt, payload)),
        "seal": agent.seal("event", [encode(intent)])[0],
        "gate_certificate": gate.certificate,
        "verdict_batch": [{"value": v, "seal": s} for v, s in zip(batch, gate.seal("verdict", batch), strict=True)],
    }


def text():
    vectors = {
        "about": "Bytes are in hex. See docs/protocol.md.",
        "records": [
            {
                "schema": str(schema_path(kind).relative_to(SCHEMAS)),
                "fields": sample(kind),
                "encoded": encode(sample(kind)),
            }
            for kind in KINDS
        ],
        "exchange": _exchange(),
        "partitions": [
            {"scope": scope, "of": count, "partition": partition_of(scope, count)}
            for scope in ("default", "acme", "a", "team-42@example")
            for count in (4, 12)
        ],
        "roots": [
            {"leaves": leaves, "root": Frontier().extended(leaves).root()}
            for leaves in ([bytes([n]) for n in range(size)] for size in (0, 1, 2, 3, 7))
        ],
    }
    return json.dumps(to_builtins(vectors, builtin_types=(bytes,)), indent=1, default=bytes.hex) + "\n"


if __name__ == "__main__":
    PATH.write_text(text())
