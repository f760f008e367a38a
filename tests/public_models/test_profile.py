"""What `profile` computes without a runtime, against what the runtimes report."""

import pytest

from interpreter import ModelError
from pipeline import JobRefused
from pipeline.job.model_options import ModelSpec
from pipeline.profiling.measure import profile_models
from pipeline.profiling.subject import Subject
from tests.support.arena import measured_head
from tests.support.micro import needs_micro
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
MODELS = sorted(SHARED.glob("models/*.tflite"))
CASES = sorted(SHARED.glob("conformance/*.tflite"))


def profile_of(path, target, seconds):
    try:
        subject = Subject.read(ModelSpec(path=str(path), name="model", target=target))
        return subject, profile_models([subject], seconds, by_operator=False)[0]
    except (JobRefused, ModelError):
        return None, None


@needs_micro
def test_the_arenas_head_is_the_wheels_to_the_byte():
    heads = {}
    for path in [*MODELS, *CASES]:
        _, profile = profile_of(path, "tflite-micro", 0)
        if profile and profile.arena_head_bytes is not None and (measured := measured_head(path)) is not None:
            heads[path.name] = profile.arena_head_bytes, measured
    assert len(heads) > 60
    assert {name: pair for name, pair in heads.items() if pair[0] != pair[1]} == {}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.name)
def test_the_operators_on_the_fast_path_are_those_that_litert_delegates(path):
    subject, profile = profile_of(path, "litert", 0.001)
    if not (profile and profile.timed_on):
        pytest.skip("LiteRT does not run it on made-up inputs")
    predicted = [cost.why_slow is None for cost in subject.costs]
    differing = [op.op for op, is_fast in zip(profile.operators, predicted) if op.fast_path != is_fast]
    assert differing == []
