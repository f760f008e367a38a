import sys
from types import SimpleNamespace

import pytest

from interpreter import Interpreter
from tests.support.builder import Builder


def without_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


class WithoutToolkit:
    def Device(self):
        return SimpleNamespace(compute_capability="90")

    @property
    def nvrtc(self):
        raise RuntimeError("Failure finding libnvrtc.so")


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, "needs CuPy; install the extra"),
        (SimpleNamespace(cuda=SimpleNamespace(Device=without_driver)), "no usable NVIDIA GPU .*InsufficientDriver"),
        (SimpleNamespace(cuda=SimpleNamespace(Device=lambda: SimpleNamespace(compute_capability="60"))), "6.1"),
        (SimpleNamespace(cuda=WithoutToolkit()), "needs CUDA's compiler NVRTC .*libnvrtc.* install the extra"),
    ],
)
def test_without_a_gpu_the_backend_is_refused_and_nothing_runs_on_the_cpu(cupy, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    b = Builder()
    with pytest.raises(ValueError, match=message):
        Interpreter(b.finish(b.op("RELU", b.input((2,)))), "cuda")
