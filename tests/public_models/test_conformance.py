"""Small models from the real converters, against the outputs that LiteRT and PyTorch gave for them."""

import pytest

from interpreter import ModelError
from tests.support.conformance import assert_conforms
from tests.support.gpu import needs_gpu
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
FOLDERS = ("conformance", "conformance_circle")
MODELS = [
    path
    for folder in FOLDERS
    for path in sorted((SHARED / folder).glob("*.*"))
    if path.suffix in (".tflite", ".circle")
]
SHARDS, GPU_SHARDS = 4, 32


def faults(models, **options):
    assert models
    found = {}
    for model in models:
        try:
            assert_conforms(model, **options)
        except (AssertionError, ModelError) as fault:
            found[model.name] = str(fault)
    return found


@pytest.mark.parametrize("passes", ["none", "exact", "all"])
def test_on_numpy(passes):
    assert faults(MODELS, backend="numpy", passes=passes) == {}


@pytest.mark.parametrize("shard", range(SHARDS))
def test_on_native(shard):
    assert faults(MODELS[shard::SHARDS], backend="native", passes="exact") == {}


@needs_gpu
@pytest.mark.parametrize("shard", range(GPU_SHARDS))
def test_on_cuda(shard):
    assert faults(MODELS[shard::GPU_SHARDS], backend="cuda", passes="exact") == {}
