"""What the planner sees of this package."""

from weakref import WeakKeyDictionary

import interpreter.backends.cuda.kernels  # noqa: F401  (registers the lowerings)
from interpreter.backends.base import Region, RegionKernel
from interpreter.backends.cuda.executor import Executor
from interpreter.backends.cuda.lowering import Lowered, lower
from interpreter.runtime.trace import Call


class CudaBackend:
    name = "cuda"
    slice_bytes = 512 << 20

    def __init__(self) -> None:
        self._claimed: WeakKeyDictionary[Call, Lowered] = WeakKeyDictionary()

    def claims(self, call: Call) -> bool:
        if (lowered := lower(call)) is not None:
            self._claimed[call] = lowered
        return lowered is not None

    def pays_off(self, region: Region) -> bool:
        return any(self._claimed[call].computes for call in region.calls)

    def compile(self, region: Region) -> RegionKernel:
        return Executor(region, [self._claimed.pop(call) for call in region.calls])
