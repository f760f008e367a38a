"""Infers from a model's graph what its outputs mean, such as that one is a softmax."""

import math
from itertools import permutations

from interpreter import TensorSpec
from interpreter.formats.metadata import TensorMetadata
from interpreter.ir import Node, Value
from interpreter.ops.contract.custom_options import flex_map
from pipeline.runners.outputs import Output

_REARRANGING = frozenset({"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "CAST", "QUANTIZE", "DEQUANTIZE"})
_MOST_STEPS = 8
_MOST_PARTS = 16


def output_of(spec: TensorSpec, value: Value, metadata: TensorMetadata) -> Output:
    computed = _computed_value(value)
    if (node := computed.producer) is None:
        return Output(spec, value.name, metadata=metadata)
    position = node.outputs.index(computed)
    is_normalized = _has_unit_length(computed)
    return Output(spec, value.name, node.label, _choices(node), position, metadata, is_normalized, _parts(value))


def is_real(value: Value) -> bool:
    """Whether it holds real numbers, as floats or as codes, rather than indices, truths or text."""
    return value.type.is_quantized or value.type.dtype.numpy.kind == "f"


def is_conversion(node: Node) -> bool:
    """Whether it gives the same real values in another encoding."""
    if node.op == "CAST":
        return all(value and value.type.dtype.numpy.kind == "f" for value in (*node.inputs, *node.outputs))
    return node.op in ("QUANTIZE", "DEQUANTIZE")


def _computed_value(value: Value) -> Value:
    """The value from which `value` comes by reshaping and converting alone."""
    while (node := value.producer) and node.op in _REARRANGING and (source := node.inputs[0]):
        value = source
    return value


def _parts(value: Value) -> tuple[int, ...]:
    """See `Output.parts`."""
    while (node := value.producer) and node.op in _REARRANGING - {"TRANSPOSE"} and (source := node.inputs[0]):
        value = source
    shape = value.type.signature
    order = list(range(len(shape)))
    if node and node.op == "TRANSPOSE" and (source := node.inputs[0]) and (permutation := node.inputs[1]):
        if permutation.data is None:
            return ()
        node = source.producer
        order = [axis % len(shape) for axis in permutation.data.tolist()]
    if not (node and node.op == "CONCATENATION" and shape and 1 < len(node.inputs) <= _MOST_PARTS):
        return ()
    axis = node.options["axis"] % len(shape)
    shapes = [part.type.signature for part in node.inputs if part]
    if any(len(part) != len(shape) for part in shapes):
        return ()
    inner = shape[order.index(axis) + 1 :]
    sizes = [part[axis] for part in shapes]
    return tuple(size * math.prod(inner) for size in sizes) if min(*sizes, *inner) > 0 else ()


def _has_unit_length(value: Value) -> bool:
    """Whether it is a vector over its own length, as one operator or as converters spell that out."""
    if (node := value.producer) is None or node.op not in ("L2_NORMALIZATION", "DIV", "MUL"):
        return False
    operands = [_computed_value(operand) for operand in node.inputs if operand]
    return node.op == "L2_NORMALIZATION" or any(_is_length_of(*pair) for pair in permutations(operands, 2))


def _is_length_of(length: Value, vector: Value) -> bool:
    reached = [length]
    passed = set[str]()
    for _ in range(_MOST_STEPS):
        nodes = [value.producer for value in reached if value.producer and value is not vector]
        passed |= {node.op for node in nodes}
        if vector in (reached := [_computed_value(value) for node in nodes for value in node.inputs if value]):
            return "SUM" in passed and bool(passed & {"SQRT", "RSQRT", "POW"})
    return False


def _choices(node: Node) -> int | None:
    if node.label == "TFLite_Detection_PostProcess":
        return int(flex_map(node.options["data"], "its options")["num_classes"])
    if node.op not in ("ARG_MAX", "ARG_MIN"):
        return None
    scores, axis = node.inputs[:2]
    if scores is None or axis is None or axis.data is None or not scores.type.shape:
        return None
    size = scores.type.signature[int(axis.data.flat[0])]
    return size if size > 0 else None
