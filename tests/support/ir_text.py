"""Graphs as a few lines of Python syntax, to state a test's before and after.

x: int8[1, -1, 4](0.5, 3)          an input; -1 is free, and the call gives scale and zero point
w = float32[2, 4]                  a constant of seeded values, which may also stand among the arguments
y = TRANSPOSE(x, [0, 2, 1])        a result has its first computed input's element type, and an inferred shape
z: float32 = DEQUANTIZE(y)
return z
"""

import ast
import textwrap
from dataclasses import dataclass, replace

import numpy as np

from interpreter import infer_shapes
from interpreter.ir import DType, Quantization, TensorType, Value
from interpreter.ir.options import DEFAULT_OPTIONS
from tests.support.builder import Builder


@dataclass(frozen=True)
class _Type:
    kind: TensorType

    def __getitem__(self, shape):
        return _Type(self.kind.with_shape(shape if isinstance(shape, tuple) else (shape,)))

    def __call__(self, *parameters):
        return _Type(replace(self.kind, quantization=Quantization(*parameters)))


def parse(text, **given):
    """`given` are more names for the text to use, such as subgraphs."""
    b, rng = Builder(), np.random.default_rng(0)
    names = {str(dtype): _Type(TensorType(dtype, ())) for dtype in DType} | {"np": np} | given

    def evaluate(expression):
        return eval(compile(ast.Expression(expression), "<ir>", "eval"), names)

    def operand(expression, name=None):
        item = evaluate(expression)
        if not isinstance(item, _Type):
            return item if item is None or isinstance(item, Value) else b.constant(item, name=name)
        dtype, shape = item.kind.dtype, item.kind.shape
        low, high = (max(dtype.bounds[0], -127), min(dtype.bounds[1], 127)) if dtype.is_integer else (0, 0)
        data = rng.integers(low, high, shape, endpoint=True) if dtype.is_integer else rng.standard_normal(shape)
        constant = b.constant(data, dtype, name=name)
        constant.type = item.kind
        return constant

    for line in ast.parse(textwrap.dedent(text)).body:
        if isinstance(line, ast.Return):
            outputs = evaluate(line.value)
            return infer_shapes(b.finish(*(outputs if isinstance(outputs, tuple) else [outputs])))
        annotated = isinstance(line, ast.AnnAssign)
        target = line.target if annotated else line.targets[0] if isinstance(line, ast.Assign) else ast.Tuple([])
        targets = [name.id for name in getattr(target, "elts", [target])]
        stated = evaluate(line.annotation).kind if annotated else None
        if line.value is None:
            results = [Value(targets[0], stated)]
            b.graph.inputs += results
        elif isinstance(line.value, ast.Call) and getattr(line.value.func, "id", "").isupper():
            inputs = [operand(argument) for argument in line.value.args]
            options = {}
            for keyword in line.value.keywords:
                options |= {keyword.arg: evaluate(keyword.value)} if keyword.arg else evaluate(keyword.value)
            kind = stated or next((x for x in inputs if x and x.data is None), inputs[0]).type
            results = b.op(line.value.func.id, *inputs, out=[Value(name, kind) for name in targets], **options)
        else:
            results = [operand(line.value, targets[0])]
        names.update(zip(targets, results))
    raise AssertionError("the text has no return")


def outline(graph):
    """The nodes in the same syntax, without types. Integer constants of up to eight elements are spelled out."""

    def argument(value):
        if value is None or value.data is None:
            return value and value.name
        if value.data.size <= 8 and value.type.dtype in (DType.INT32, DType.INT64) and not value.type.quantization:
            return value.data.tolist()
        return f"{value.type.dtype}{list(value.type.shape)}"

    def options(node):
        changed = {name: x for name, x in node.options.items() if x != DEFAULT_OPTIONS[node.op][name]}
        return [f"{name}={option!r}" for name, option in changed.items() if name not in _UNSHOWN]

    def line(node):
        call = f"{node.op}({', '.join([*(str(argument(value)) for value in node.inputs), *options(node)])})"
        return f"{', '.join(value.name for value in node.outputs)} = {call}" if node.outputs else call

    return "\n".join([*map(line, graph), f"return {', '.join(str(argument(value)) for value in graph.outputs)}"])


_UNSHOWN = ("stride_h", "stride_w", "new_shape", "in_data_type", "out_data_type", "data")
