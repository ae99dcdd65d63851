"""Every target, briefly. `python -m tests.fuzz` does it at length."""

import random

import pytest

from callgate.errors import PolicyError, UsageError
from callgate.verify.saved_heads import read_heads
from tests.fuzz import targets
from tests.fuzz.mutation import mutate
from tests.fuzz.target import saved

TARGETS = targets()


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_takes_its_seeds_and_raises_only_its_own_error_for_their_mutations(name):
    target, rng = TARGETS[name], random.Random(name)
    seeds = target.seeds()
    for seed in seeds:
        target.parse(seed)
    for _ in range(100):
        target(mutate(rng.choice(seeds), rng))


def test_a_condition_whose_fault_is_inside_a_character_fails_with_its_line():
    with pytest.raises(PolicyError, match=r":7: .*not valid CEL"):
        TARGETS["conditions"].parse('"\\éééééééé" == args.s'.encode())


@pytest.mark.parametrize("read", [TARGETS["credentials-files"].parse, lambda data: read_heads(saved(data))])
def test_a_json_file_that_is_nested_too_deeply_is_named(read):
    with pytest.raises(UsageError, match=r"input\.json is not a"):
        read(b'{"x":' + b"[" * 100_000)
