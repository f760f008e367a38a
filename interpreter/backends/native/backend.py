"""The native backend's entry point, which the planner calls."""

from interpreter.backends.base import Region, RegionKernel
from interpreter.backends.claiming import Claiming
from interpreter.backends.native import cache, permute
from interpreter.backends.native.bands import in_bands
from interpreter.backends.native.composition import Compositions
from interpreter.backends.native.driver import Executable
from interpreter.backends.native.fusion import fused, without_unread
from interpreter.backends.native.kernels.attention import with_attention  # its package registers the lowerings
from interpreter.backends.native.lowering import Lowered, lower
from interpreter.backends.native.memory import NO_BORDER, Arena, Border
from interpreter.backends.native.program import Program
from interpreter.backends.native.targets import Target
from interpreter.ops.contract.context import Tensor
from interpreter.trace.calls import Call


class NativeBackend(Claiming[Lowered]):
    name = "native"
    slice_bytes = 16 << 20

    def __init__(self, target: Target) -> None:
        self._target = target
        self._arena = Arena()
        super().__init__()

    def _lower(self, call: Call) -> Lowered | None:
        return lower(call)

    def compile(self, region: Region) -> RegionKernel:
        nodes = self._take(region)
        borders: dict[Tensor, Border] = {}
        for tensor, border in (wish for node in nodes for wish in node.borders.items()):
            borders[tensor] = borders.get(tensor, NO_BORDER).union(border)
        program = Program(self._target, borders)
        inputs = [permute.enter(program, tensor) for tensor in region.inputs]
        compositions = Compositions(program)
        for call, node in zip(region.calls, nodes):
            if not compositions.builds(call):
                node.build(program)
            program.close_meter()
        outputs = [permute.leave(program, tensor) for tensor in region.outputs]
        meters = range(len(inputs), len(inputs) + len(region.calls))
        program.steps = in_bands(with_attention(fused(without_unread(program.steps, meters), meters)))
        executable = Executable(program, inputs, outputs, self._arena)
        cache.current().evict()
        return executable
