"""Finds the tensors whose values are too far apart for one 8-bit range."""

import numpy as np

from interpreter.ir import DType, Graph, Node, Value
from interpreter.ops.contract.registry import Trait, find_operator, has_trait
from pipeline.quantization.calibration.sweep import Calibration
from pipeline.quantization.layers import is_real, learned_constants
from pipeline.quantization.precisions import W4A8, W8A16, Precision
from pipeline.quantization.rewriting import ranges

_UNLIKE_SPANS = 32
"""A part that spans this much less than the whole is left with eight codes."""
_FEWEST_STEPS = 3
"""Between zero and a tensor's median size."""
_MOST_DECODING_WEIGHTS = 64
"""A product with no more weights, such as YOLO's mean over 16 distances, belongs to the decoding of a head."""
_JOINED = "joins values of unlike scale"


def wide_tensors(
    graph: Graph, calibration: Calibration, precision: Precision, *, has_float_outputs: bool
) -> dict[Value, str]:
    """Why the codes of that precision would spoil each, as a phrase on the tensor."""
    dtype = precision.activations
    # A layer in float has 8-bit weights, which is not what a user of four bits is after.
    minds_tails = has_float_outputs and precision.weights.numpy.itemsize == 1 and precision not in (W4A8, W8A16)
    has_bytes = dtype.numpy.itemsize == 1
    found = _decoded_heads(graph) if has_float_outputs and has_bytes else {}
    for node in graph:
        for result in filter(is_real, node.outputs):
            is_unlike = _joins_unlike_spans(node, calibration, _UNLIKE_SPANS * (1 if has_bytes else 256))
            reads_unlike = any(value and found.get(value) == _JOINED for value in node.inputs)
            if is_unlike or (reads_unlike and _keeps_parts(node, result)):
                found[result] = _JOINED
            elif minds_tails and _has_long_tail(result, calibration, dtype):
                found[result] = "has a few values so far out that the others would share a few codes"
    return found


def is_decisive(value: Value, graph: Graph) -> bool:
    """Whether it is a result or the scores behind one. Their rare extremes are the answer, and must not clip."""
    return value in graph.outputs or any(
        not is_real(node.outputs[0]) or is_decisive(node.outputs[0], graph)
        for node, _ in value.uses
        if has_trait(node, Trait.MOVES | Trait.JOINS) or result_range(node) or _ranks(node)
    )


def result_range(node: Node) -> tuple[float, float] | None:
    entry = find_operator(node)
    return entry.result_range if entry else None


def _ranks(node: Node) -> bool:
    """Whether it gives the positions of its operand's extremes."""
    return has_trait(node, Trait.PICKS) and not all(map(is_real, node.outputs))


def _decoded_heads(graph: Graph) -> dict[Value, str]:
    """All that follows from a join behind the last layers. It is little work, and boxes need more than 256 places."""
    ahead_of_a_layer = set[Node]()
    for node in reversed(list(graph)):
        is_layer = sum(value.type.size for value in learned_constants(node)) > _MOST_DECODING_WEIGHTS
        if is_layer or any(use.node in ahead_of_a_layer for value in node.outputs for use in value.uses):
            ahead_of_a_layer.add(node)
    found: dict[Value, str] = {}
    behind_a_layer = set[Value]()
    for node in graph:
        if learned_constants(node) or behind_a_layer.intersection(node.inputs):
            behind_a_layer.update(node.outputs)
            is_head = has_trait(node, Trait.JOINS) or any(value in found for value in node.inputs)
            if is_head and node not in ahead_of_a_layer:
                found |= dict.fromkeys(filter(is_real, node.outputs), "is made of the results of several heads")
    return found


def _joins_unlike_spans(node: Node, calibration: Calibration, factor: float) -> bool:
    if not has_trait(node, Trait.JOINS):
        return False
    spreads = [calibration.spreads[value] for value in node.inputs if value in calibration.spreads]
    spans = [span for spread in spreads if 0 < (span := max(spread.high, 0) - min(spread.low, 0)) < np.inf]
    return bool(spans) and max(spans) >= factor * min(spans)


def _keeps_parts(node: Node, result: Value) -> bool:
    """Whether all that its operands are joined from is still side by side in its result."""
    if not has_trait(node, Trait.MOVES | Trait.JOINS | Trait.PICKS | Trait.ELEMENTWISE) or result_range(node):
        return False
    is_cut = has_trait(node, Trait.MOVES) and any(x and x.type.size > result.type.size for x in node.inputs)
    return not is_cut


def _has_long_tail(value: Value, calibration: Calibration, dtype: DType) -> bool:
    spread = calibration.spreads.get(value)
    maker = value.producer
    if not (spread and maker and maker.graph and has_trait(maker, Trait.PRODUCT)):
        return False
    values, counts = spread.histogram()
    if not counts.size or not np.isfinite([spread.low, spread.high]).all():
        return False
    median = np.quantile(np.abs(values), 0.5, weights=counts, method="inverted_cdf")
    step = float(ranges.calibrated(spread, dtype, may_clip=not is_decisive(value, maker.graph)).scale)
    return bool(median < _FEWEST_STEPS * step)
