"""Finds biases that were quantized for another input range than their layer has.

Kernels assume that a bias is in units of the input's scale times the weights' scale. So a tool that changes only a
tensor's range also spoils the biases of the layers that read it, and those layers would be blamed for the error.
"""

from dataclasses import replace

import numpy as np

from interpreter.ir import Graph, Node, Quantization, Value
from interpreter.ops.contract.registry import bias_of

_TOLERANCE = 0.02


def stale_biases(graph: Graph) -> list[tuple[Node, Value, float]]:
    """Finds the layers whose bias has a stale scale.

    Each comes with its bias, and with the factor by which the kernel underestimates that bias.
    """
    found = []
    for node in graph:
        operands = [value for value in node.inputs[:3] if value and value.type.is_quantized]
        if len(operands) < 3 or operands[2] is not bias_of(node) or not operands[2].is_constant:
            continue
        x, weights, bias = (value.type.quantization.scale for value in operands if value.type.quantization)
        if x.ndim or weights.shape != bias.shape or not (weights * x > 0).all():
            continue
        factors = bias / (weights * x)
        factor = float(factors.flat[0])
        if factor > 0 and abs(factor - 1) > _TOLERANCE and np.allclose(factors, factor, _TOLERANCE, 0):
            found.append((node, operands[2], factor))
    return found


def refresh_biases(graph: Graph) -> None:
    """Quantize them again, so that they have the real values that the file states."""
    for node, bias, factor in stale_biases(graph):
        kind = bias.type
        assert kind.quantization is not None and bias.data is not None
        quantization = Quantization(kind.quantization.scale / factor, 0, kind.quantization.axis)
        codes = np.clip(np.rint(bias.data * factor), *kind.dtype.bounds).astype(bias.data.dtype)
        node.set_input(2, Value(bias.name, replace(kind, quantization=quantization), codes))
