import contextlib
import io
import json
from hashlib import sha256
from pathlib import Path

import avro.io
import avro.schema
import fastavro
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import convert, to_builtins

from callgate.records.avro_reader import reader
from callgate.records.codec import Decoder, Unreadable, decode, encode, schema_path
from callgate.records.events import Gap, Intent, Result, RunEnd, RunStart, Submission
from callgate.records.package_data import SCHEMAS
from callgate.records.payload import MAX_PAYLOAD, BadPayload, parse
from callgate.records.schemas import KINDS, schema_text
from tests.records import vectors

seeded = settings(max_examples=300, derandomize=True, deadline=None)
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
LONG = st.integers(-(2**63), 2**63 - 1)
FLAT = [kind for kind in KINDS if reader(json.loads(schema_text(kind)), kind, 10)]


@every_kind
def test_the_schema_file_is_current(kind):
    assert schema_path(kind).read_text() == schema_text(kind), "run: python -m callgate.records.schemas"


def test_every_schema_that_was_released_can_still_be_read():
    """A changed schema needs its old file under schemas/format-N, and a line in records/earlier_formats.py."""
    released = json.loads(Path(__file__).with_name("released_fingerprints.json").read_text())
    for name, fingerprint in (pair for schemas in released.values() for pair in schemas.items()):
        with pytest.raises(Unreadable, match="not a whole"):
            Decoder(*KINDS).read(b"\xc3\x01" + bytes.fromhex(fingerprint))
        # Clients in other languages write the events and read the outputs, so those never change.
        if name not in ("entry", "private"):
            [kind] = [each for each in KINDS if schema_path(each) == SCHEMAS / f"{name}.avsc"]
            assert encode(vectors.sample(kind))[2:10].hex() == fingerprint


def test_the_vectors_are_current():
    assert vectors.PATH.read_text() == vectors.text(), "run: python -m tests.records.vectors"


@every_kind
def test_an_independent_library_reads_and_writes_the_same_bytes(kind):
    record, schema = vectors.sample(kind), avro.schema.parse(schema_path(kind).read_text())
    raw, fields, out = encode(record), to_builtins(record, builtin_types=(bytes,)), io.BytesIO()
    assert avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(io.BytesIO(raw[10:]))) == fields
    avro.io.DatumWriter(schema).write(fields, avro.io.BinaryEncoder(out))
    assert raw == b"\xc3\x01" + raw[2:10] + out.getvalue()
    assert Decoder(*KINDS).read(raw) == record


def test_the_exchange_verifies_by_the_protocol_alone():
    exchange = json.loads(vectors.PATH.read_text())["exchange"]
    sealed = [("event", exchange["event"], exchange["seal"])]
    sealed += [("verdict", each["value"], each["seal"]) for each in exchange["verdict_batch"]]
    for domain, value, seal in sealed:
        seal, node = bytes.fromhex(seal), sha256(b"\0" + bytes.fromhex(value)).digest()
        for at in range(99 + int.from_bytes(seal[97:99]), len(seal), 33):
            sibling = seal[at + 1 : at + 33]
            node = sha256(b"\1" + (node + sibling if seal[at] else sibling + node)).digest()
        Ed25519PublicKey.from_public_bytes(seal[1:33]).verify(seal[33:97], f"callgate/v1/{domain}\0".encode() + node)
    assert sha256(bytes.fromhex(exchange["genesis"])).hexdigest() == exchange["deployment"]


@seeded
@given(st.builds(RunStart, run=st.text(), time=LONG, digest=st.binary(), tools=st.lists(st.text()), ttl=LONG))
def test_a_record_round_trips(record):
    assert decode(encode(record), RunStart) == record


@seeded
@given(st.sampled_from(KINDS), st.data())
def test_damaged_bytes_are_a_record_or_unreadable(kind, data):
    raw = encode(vectors.sample(kind))
    at = data.draw(st.integers(0, len(raw) - 1))
    with pytest.raises(Unreadable):
        decode(raw[:at], kind)
    try:
        assert type(decode(raw[:at] + data.draw(st.binary(max_size=12)) + raw[at + 1 :], kind)) is kind
    except Unreadable:
        return


def by_fastavro(raw, kind):
    source = io.BytesIO(raw[10:])
    record = convert(fastavro.schemaless_reader(source, json.loads(schema_path(kind).read_text())), kind)
    assert not source.read()
    return record


@seeded
@given(st.sampled_from(FLAT), st.data())
def test_a_flat_record_is_read_only_as_fastavro_reads_it(kind, data):
    raw = encode(vectors.sample(kind))
    for at in data.draw(st.lists(st.integers(10, len(raw) - 1), min_size=20, max_size=20)):
        # The last choice writes the same number in one more byte, which Avro allows.
        odd = st.binary(max_size=2) | st.sampled_from([b"\1", b"\xff" * 9 + b"\1", bytes([raw[at] | 128, 0])])
        changed = raw[:at] + data.draw(odd) + raw[at + 1 :]
        with contextlib.suppress(Unreadable):
            assert decode(changed, kind) == by_fastavro(changed, kind)


@pytest.mark.parametrize("size", [0, 1, 63, 64, 8191, 8192, 2**20 - 1, 2**20])
def test_content_of_any_length_is_read_whole_or_not_at_all(size):
    record = Submission(b"\x80" * size, b"", b"\xff" * size)
    raw = encode(record)
    assert decode(raw, Submission) == by_fastavro(raw, Submission) == record
    for wrong in (raw[:-1], raw + b"\0", raw[:10] + b"\1" + raw[11:]):
        with pytest.raises(Unreadable):
            decode(wrong, Submission)


def test_a_negative_length_is_refused_even_where_the_record_would_end_in_the_right_place():
    with pytest.raises(Unreadable):
        decode(encode(Submission(b"\x08ab", b"", b""))[:-2] + b"\x89\0", Submission)


@seeded
@given(st.builds(Result, run=st.text(), time=LONG, digest=st.binary(), elapsed=LONG, oversize=LONG))
def test_a_flat_record_round_trips(record):
    assert decode(encode(record), Result) == record


def test_one_kind_is_never_read_as_another():
    with pytest.raises(Unreadable):
        decode(encode(RunEnd(run="r")), Intent)


@seeded
@given(
    st.recursive(
        st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    )
)
def test_a_payload_means_what_the_standard_library_reads(value):
    assert parse(json.dumps(value).encode()).value == value


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b'{"a":1,"\\u0061":2}', "unique keys"),
        (b"[-1e999]", "out of range"),
        (b"\xef\xbb\xbf{}", "strict JSON"),
        (b"{} {}", "strict JSON"),
        (b"[" * 65 + b"]" * 65, "64 levels"),
        (b"[" * 10**6, "64 levels"),
        (b" " * MAX_PAYLOAD + b"1", "8 MiB"),
    ],
    ids=lambda each: repr(each[:12]),
)
def test_a_bad_payload_names_its_cause(raw, cause):
    with pytest.raises(BadPayload, match=cause):
        parse(raw)


@seeded
@given(
    LONG | st.integers(-300, 20_000) | st.builds(lambda bits, by: 2**bits + by, st.integers(0, 62), st.integers(-1, 1))
)
def test_numbers_are_written_as_the_independent_library_writes_them(number):
    out = io.BytesIO()
    avro.io.BinaryEncoder(out).write_long(number)
    assert encode(Gap(number))[10:] == out.getvalue()
