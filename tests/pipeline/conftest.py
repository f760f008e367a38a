import pytest

from tests.support.running import Example


@pytest.fixture
def example(tmp_path):
    return Example(tmp_path)
