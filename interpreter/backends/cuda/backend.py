"""The CUDA backend's entry point, which the planner calls."""

import interpreter.backends.cuda.kernels  # noqa: F401  (registers the lowerings)
from interpreter.backends.base import Region, RegionKernel
from interpreter.backends.claiming import Claiming
from interpreter.backends.cuda.executor import Executor
from interpreter.backends.cuda.lowering import Lowered, lower
from interpreter.trace.calls import Call


class CudaBackend(Claiming[Lowered]):
    name = "cuda"
    slice_bytes = 512 << 20

    def _lower(self, call: Call) -> Lowered | None:
        return lower(call)

    def compile(self, region: Region) -> RegionKernel:
        return Executor(region, self._take(region))
