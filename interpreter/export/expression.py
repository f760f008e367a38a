"""A small builder for replacing one node with several."""

from typing import Any

import numpy as np

from interpreter.errors import UnsupportedError
from interpreter.ir.graph import Node, Value
from interpreter.ir.types import DType, Shape, TensorType
from interpreter.passes.operators import ACTIVATION
from interpreter.passes.rewriter import Rewriter


class Expression:
    """Emits nodes ahead of `node`, until `finish` puts the last in its place."""

    def __init__(self, node: Node, edit: Rewriter) -> None:
        self._node = node
        self._edit = edit

    def __call__(self, op: str, *inputs: Any, shape: Shape, dtype: DType = DType.FLOAT32, **options: Any) -> Value:
        """An input that is not a value becomes a constant: float32 if it is a float, else int32."""
        kind = TensorType(dtype, (), has_rank=True).with_shape(shape)
        return self._edit.emit(self._node, op, [self._value(operand) for operand in inputs], kind, options)

    def finish(self, op: str, *inputs: Any, **options: Any) -> None:
        self._edit.replace(self._node, op, [self._value(operand) for operand in inputs], options)

    @property
    def activation(self) -> dict[str, str]:
        return {ACTIVATION: self._node.options[ACTIVATION]}

    def signature(self, value: Value) -> Shape:
        """The value's shape with its free dimensions.

        Where the shape rules cannot tell, it is the one that the file states.
        """
        signature = self._edit.facts.signature(value)
        return value.type.signature if signature is None else signature

    def require(self, condition: object, what: str) -> None:
        if not condition:
            raise UnsupportedError(f".tflite cannot express {self._node}, because of {what}; save it as .circle")

    def _value(self, operand: Any) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        dtype = DType.FLOAT32 if np.asarray(operand).dtype.kind == "f" else DType.INT32
        return self._edit.constant(self._node.outputs[0], operand, dtype)
