import os

import pytest

from interpreter.backends import open_backends
from tests.support import cupy_stand_in

if os.environ.get("CIRCLEVAL_TEST_CUPY") == "stand-in":
    cupy_stand_in.install()


def _obstacle():
    try:
        open_backends("cuda")
    except ValueError as error:
        return str(error)
    return None


NO_GPU = _obstacle()
needs_gpu = pytest.mark.skipif(bool(NO_GPU), reason="there is no NVIDIA GPU with CuPy here")
