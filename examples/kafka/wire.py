"""The parts of docs/protocol.md that the two examples share. Nothing here imports callgate."""

import base64
import io
import json
from hashlib import sha256
from pathlib import Path

import fastavro
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.partitioner import murmur2
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

SCHEMAS, HEADERS = {}, {}
for path in (Path(__file__).parents[2] / "schemas").rglob("*.avsc"):
    schema = fastavro.parse_schema(json.loads(path.read_bytes()))
    fingerprint = fastavro.schema.fingerprint(fastavro.schema.to_parsing_canonical_form(schema), "CRC-64-AVRO")
    SCHEMAS[path.stem], HEADERS[path.stem] = schema, b"\xc3\x01" + bytes.fromhex(fingerprint)


def encode(kind, record):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, SCHEMAS[kind], record)
    return HEADERS[kind] + out.getvalue()


def decode(raw):
    """The record, with its schema's name under "kind"."""
    kind = next(name for name, header in HEADERS.items() if raw.startswith(header))
    return {"kind": kind, **fastavro.schemaless_reader(io.BytesIO(raw[10:]), SCHEMAS[kind], None)}


def verify(key, signature, domain, data):
    Ed25519PublicKey.from_public_bytes(key).verify(signature, f"callgate/v1/{domain}\0".encode() + data)


class Deployment:
    """What a credentials file says."""

    def __init__(self, path):
        file = json.loads(Path(path).read_bytes())
        genesis = base64.b64decode(file["genesis"])
        self.id, self.root = sha256(genesis).digest(), decode(genesis)["root"]
        self.address, self.prefix, self.scope = file["address"], file["prefix"], file["scope"]
        self.partition = (murmur2(self.scope.encode()) & 0x7FFFFFFF) % decode(genesis)["partitions"]
        self.secret = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(file["key"].removeprefix("callgate-secret-")))
        self.key = self.secret.public_key().public_bytes_raw()

    def seal(self, event):
        """A batch of one: its root is its leaf, and its path is empty."""
        root = sha256(b"\0" + event).digest()
        return b"\1" + self.key + self.secret.sign(b"callgate/v1/event\0" + root) + b"\0\0"

    def unseal(self, message):
        """The verdict or grant in a Kafka message, or None unless this deployment's gate sealed it."""
        seal = dict(message.headers).get("seal") or b""
        end = 99 + int.from_bytes(seal[97:99])
        certificate, node = seal[99:end], sha256(b"\0" + (message.value or b"")).digest()
        for at in range(end, len(seal), 33):
            sibling = seal[at + 1 : at + 33]
            node = sha256(b"\1" + (node + sibling if seal[at] else sibling + node)).digest()
        try:
            verify(self.root, certificate[-64:], "certificate", certificate[:-64])
            verify(seal[1:33], seal[33:97], "verdict", node)
        except (InvalidSignature, ValueError):
            return None
        holder, verdict = decode(certificate[:-64]), decode(message.value)
        certified = (holder["deployment"], holder["role"], holder["key"]) == (self.id, "gate", seal[1:33])
        return (
            verdict
            if certified and (verdict["deployment"], verdict["partition"]) == (self.id, self.partition)
            else None
        )

    async def verdicts(self, from_start):
        """A started consumer of this scope's partition, and the offset at which that partition ends now."""
        place = TopicPartition(f"{self.prefix}.verdicts", self.partition)
        consumer = AIOKafkaConsumer(bootstrap_servers=self.address, enable_auto_commit=False)
        await consumer.start()
        consumer.assign([place])
        first, end = (await consumer.beginning_offsets([place]))[place], (await consumer.end_offsets([place]))[place]
        consumer.seek(place, first if from_start else end)
        return consumer, end if first < end else 0
