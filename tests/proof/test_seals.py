import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate.proof import seals
from callgate.proof.keys import SecretKey, is_sound
from callgate.proof.seals import BadSeal, Signer
from callgate.proof.trust import Trust
from callgate.records.codec import encode
from callgate.records.ledger import Genesis

seeded = settings(max_examples=200, derandomize=True, deadline=None)
ROOT = SecretKey(bytes([1]) * 32)
TRUST = Trust(encode(Genesis(ROOT.public, 1, 0, b"")))
GATE = TRUST.certify(ROOT, "gate", "gate", secret=SecretKey(bytes([2]) * 32))


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 127, 128, 129, 300])
def test_each_seal_of_a_batch_fits_its_own_record_alone(size):
    values = [b"%d" % number for number in range(size)]
    made = GATE.seal("verdict", values)
    seals._good.clear()
    assert [TRUST.from_gate("verdict", *pair) for pair in zip(values, made, strict=True)] == [GATE.key] * size
    for value, seal in zip(values[1:9], made, strict=False):
        with pytest.raises(BadSeal):
            TRUST.from_gate("verdict", value, seal)


@seeded
@given(st.lists(st.binary(max_size=70), min_size=1, max_size=9), st.data())
def test_any_changed_byte_of_a_seal_or_its_record_fails(values, data):
    whole = bytearray(values[-1] + GATE.seal("verdict", values)[-1])
    at = data.draw(st.integers(0, len(whole) - 1))
    whole[at] ^= data.draw(st.integers(1, 255))
    # Swapping the sides of two equal hashes changes nothing that was signed.
    if len(set(values)) == len(values):
        with pytest.raises(BadSeal):
            TRUST.from_gate("verdict", bytes(whole[: len(values[-1])]), bytes(whole[len(values[-1]) :]))


@seeded
@given(st.integers(2, 20), st.randoms(use_true_random=False))
def test_what_was_verified_before_changes_no_answer(size, draw):
    values = [b"%d" % number for number in range(size)]
    made = GATE.seal("verdict", values)
    seals._good.clear()
    for _ in range(40):
        value, seal = draw.choice(list(zip(values, made, strict=True)))
        other, cut = draw.choice(made), len(seal) - 33 * draw.randrange(2)
        tried = draw.choice([seal, seal, other, seal[:cut], seal[:cut] + other[-33:]])
        if tried == seal:
            assert seals.verify("verdict", value, tried) == GATE.key
        else:
            with pytest.raises(BadSeal):
                seals.verify("verdict", value, tried)


@seeded
@given(st.binary(max_size=300))
def test_noise_is_no_seal(noise):
    with pytest.raises(BadSeal):
        seals.verify("event", b"x", b"\1" + noise)


def test_a_signature_holds_for_one_domain_role_and_deployment():
    other = Trust(encode(Genesis(ROOT.public, 1, 0, b"another")))
    signers = [Signer(ROOT), TRUST.certify(ROOT, "admin", "a"), other.certify(ROOT, "gate", "g")]
    signers.append(TRUST.certify(SecretKey(), "gate", "g"))
    for seal in [*GATE.seal("call", [b"x"]), *(signer.seal("verdict", [b"x"])[0] for signer in signers)]:
        with pytest.raises(BadSeal):
            TRUST.from_gate("verdict", b"x", seal)


def test_keys_of_low_order_are_unsound():
    order_eight = bytes.fromhex("c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a")
    assert not any(map(is_sound, [bytes(32), b"\1" + bytes(31), order_eight, ROOT.public[:31]]))
    assert is_sound(ROOT.public)
