import pytest

from interpreter.ops.contract import registry
from pipeline.job.plugins import Plugins
from tests.support.evaluating import Bench
from tests.support.running import Example


@pytest.fixture
def example(tmp_path, monkeypatch):
    """What its plugin registers in this process is undone afterwards."""
    monkeypatch.setattr(registry, "_OPERATORS", dict(registry._OPERATORS))
    yield Example(tmp_path)
    Plugins().load()


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
