"""Every target, briefly. `python -m tests.fuzz` does it at length."""

import random

import pytest

from tests.fuzz import targets
from tests.fuzz.mutation import mutate

TARGETS = targets()


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_takes_its_seeds_and_raises_only_its_own_error_for_their_mutations(name):
    target, rng = TARGETS[name], random.Random(name)
    seeds = target.seeds()
    for seed in seeds:
        target.parse(seed)
    for _ in range(100):
        target(mutate(rng.choice(seeds), rng))
