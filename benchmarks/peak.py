"""The most multiply-adds that this core does in a second with exact instructions, when it does nothing else."""

from dataclasses import dataclass

import numpy as np

from benchmarks.peers import Runner
from interpreter.backends.native import host_target, simd
from interpreter.backends.native.cache import Cache
from interpreter.backends.native.code import Code, Expr, Routine
from interpreter.backends.native.compiler import Library, function_at
from interpreter.backends.native.targets import host_architecture
from interpreter.backends.native.types import FLOAT32, INT8, INT16, INT32, Type

_SUMS = 12
_STEPS = 100_000


@dataclass(frozen=True)
class Products(Routine):
    """Argument: memory for the operands and then the sums."""

    element: Type

    def emit(self, code: Code) -> None:
        (memory,) = code.arguments(self.element)
        lanes = code.target.lanes
        width = lanes * simd.dot_depth(code.target, self.element)
        total = FLOAT32 if self.element.is_float else INT32
        sums = [code.variable(code.constant(total.times(lanes), 0)) for _ in range(_SUMS)]
        inputs = code.variable(memory.load(width))
        weights = (memory + width).load(width)
        for _ in code.loop(code.rows):
            for total_sum in sums:
                inputs.set(_opaque(inputs.get()))
                total_sum.set(_opaque(simd.dot(total_sum.get(), inputs.get(), weights)))
        for at, total_sum in enumerate(sums):
            (memory.cast(total) + at * lanes).store(total_sum.get())


def _opaque(x: Expr) -> Expr:
    """The same register, with a content that LLVM does not know, so that no product can be left out."""
    register = "v" if host_architecture() == "x86_64" else "w"
    return x.code.value(x.type, f'call {x.type} asm sideeffect "", "={register},0"({x})')


def multiply_adds(*, floats: bool) -> Runner:
    """Its rows are multiply-adds."""
    target = host_target()
    memory = np.zeros(4096, np.uint8)
    element = FLOAT32 if floats else INT8 if target.byte_dot else INT16
    library = Library([Products(element)], target, Cache(None))
    arguments = np.array([memory.ctypes.data])
    function = function_at(library.linked[0][0])
    function.kept = library, memory
    products = _STEPS * _SUMS * target.lanes * simd.dot_depth(target, element)
    return Runner(lambda: function(arguments.ctypes.data, _STEPS), products)
