"""What may run a model beside our own interpreter."""

from typing import Literal, NamedTuple

RuntimeName = Literal["circleval", "litert", "litert-reference", "onert"]


class Runtime(NamedTuple):
    extra: str
    package: str
    kernels: str


RUNTIMES = {
    "litert": Runtime("litert", "ai-edge-litert", "LiteRT's default kernels, with XNNPACK"),
    "litert-reference": Runtime("litert", "ai-edge-litert", "LiteRT's reference kernels"),
    "onert": Runtime("onert", "onert", "onert's cpu backend"),
}
INTERPRETER_KEYS = ("backend", "passes", "weight_mode", "fake_quantize", "max_loop_iterations")
"""They mean nothing to those."""
