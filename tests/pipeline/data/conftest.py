import itertools

import pytest

from tests.support.feeding import echo_model


@pytest.fixture
def model(tmp_path_factory):
    """`model(x=tensor(...))` is the path of a model that gives its inputs back. They are called m0, m1, ..."""
    folder, numbers = tmp_path_factory.mktemp("models"), itertools.count()
    return lambda **inputs: echo_model(folder / f"m{next(numbers)}.circle", **inputs)
