"""Replaces a chain of nodes on one 8-bit tensor, such as x * logistic(x), with a single look-up table.

The numpy kernels fill the table, one after another, so it holds the reference's result for each of the 256 codes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from interpreter.backends import tabulation
from interpreter.backends.native.kernels.tables import translate
from interpreter.backends.native.memory import is_byte_coded
from interpreter.backends.native.program import Program
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Tensor
from interpreter.ops.contract.registry import Trait, has_trait
from interpreter.ops.numerics.tables import all_codes
from interpreter.trace.calls import Call

_SLOW_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV", "PRELU", "SQUARED_DIFFERENCE")
"""Worth a look-up even as the first node, whose other operand is then one number or the same tensor."""


class _Function(NamedTuple):
    source: Tensor
    table: Array


class Compositions:
    """Follows the calls of one region in their order."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._functions = dict[Tensor, _Function]()

    def builds(self, call: Call) -> bool:
        """Append the call as a look-up if that is possible and pays. Results in between are left unread."""
        if (function := self._function_of(call)) is None:
            return False
        output = call.outputs[0]
        follows = any(x in self._functions for x in call.inputs)
        self._functions[output] = function
        if not is_byte_coded(output) or not (follows or call.node.op in _SLOW_ARITHMETIC):
            return False
        translate(self._program, function.table, [function.source], output, self._program.result(output))
        return True

    def _function_of(self, call: Call) -> _Function | None:
        if not has_trait(call.node, Trait.ELEMENTWISE):
            return None
        sources = {self._functions[x].source if x in self._functions else x for x in call.inputs if not x.is_constant}
        if len(sources) != 1 or any(x.is_constant and x.size != 1 for x in call.inputs):
            return None
        if not is_byte_coded(source := sources.pop()) or source.shape != call.outputs[0].shape:
            return None
        codes = all_codes(source.dtype)

        def column(x: Tensor) -> Array:
            if x.is_constant:
                return np.full(codes.shape, x.constant().ravel()[0])
            return self._functions[x].table if x in self._functions else codes

        table = tabulation.tabulated(replace(call.op, outputs=call.outputs), list(map(column, call.inputs)))
        return None if table is None else _Function(source, table)
