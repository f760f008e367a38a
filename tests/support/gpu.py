import pytest

from interpreter.backends import open_backends


def _obstacle():
    try:
        open_backends("cuda")
    except ValueError as error:
        return str(error)
    return None


NO_GPU = _obstacle()
needs_gpu = pytest.mark.skipif(bool(NO_GPU), reason="there is no NVIDIA GPU with CuPy here")
