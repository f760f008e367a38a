import numpy as np
import pytest

from interpreter import ModelError, load
from tests.support.mutation import mutated, seed_models, survives


@pytest.mark.parametrize(("backend", "rounds"), [("numpy", 10), ("auto", 1)])
def test_a_damaged_model_runs_or_gives_a_model_error(backend, rounds):
    rng = np.random.default_rng(rounds)
    outcomes = [survives(mutated(content, rng), backend) for content in seed_models() * rounds]
    assert 0.1 < np.mean(outcomes) < 0.9, "the damage should both get through and be caught"


def test_every_truncation_is_a_model_error():
    content = seed_models()[0]
    for size in range(len(content.rstrip(b"\0"))):
        with pytest.raises(ModelError):
            load(content[:size])
    with pytest.raises(ModelError, match="list of operator codes is truncated or damaged; the file has 1,000 bytes"):
        load(content[:1000])
