import json
import tarfile
from base64 import b64decode

import pytest

from callgate.proof.merkle import Frontier, leaf_hash
from callgate.proof.merkle_proofs import (
    BadProof,
    check_consistency,
    check_inclusion,
    consistency_proof,
    inclusion_proof,
)
from tests.support.data import outside


def inclusion(case, proof):
    leaf, root = b64decode(case["leafHash"] or ""), b64decode(case["root"] or "")
    check_inclusion(leaf, case["leafIdx"], case["treeSize"], proof, root)


def consistency(case, proof):
    old, new = b64decode(case["root1"] or ""), b64decode(case["root2"] or "")
    check_consistency(case["size1"], old, case["size2"], new, proof)


@pytest.mark.parametrize("check", [inclusion, consistency])
def test_the_rfc_6962_vectors(check):
    expected, found = {}, {}
    with tarfile.open(outside("vectors/rfc6962.tar.gz")) as archive:
        for member in archive:
            if member.isfile() and member.name.startswith(f"testdata/{check.__name__}/"):
                case = json.load(archive.extractfile(member))
                expected[member.name], found[member.name] = case["wantErr"], False
                try:
                    check(case, [b64decode(each) for each in case["proof"] or []])
                except BadProof:
                    found[member.name] = True
    assert len(expected) == 98
    assert found == expected


def test_every_proof_in_small_trees_holds_and_only_for_its_own_place():
    hashes = [leaf_hash(bytes([n])) for n in range(35)]
    roots = [Frontier().with_hashes(hashes[:size]).root() for size in range(36)]
    for size in range(1, 36):
        for index in range(size):
            path, bridge = inclusion_proof(hashes, index, size), consistency_proof(hashes, index + 1, size)
            check_inclusion(hashes[index], index, size, path, roots[size])
            check_consistency(index + 1, roots[index + 1], size, roots[size], bridge)
            with pytest.raises(BadProof):
                check_inclusion(hashes[index], index + 1, size, path, roots[size])
            with pytest.raises(BadProof):
                check_consistency(index + 1, roots[index], size, roots[size], bridge)
