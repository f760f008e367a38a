"""Calibration data that cannot be what the model is for."""

import math
from collections.abc import Iterator

import numpy as np

from interpreter.ir import Node, Value
from interpreter.ir.module import EntryPoint
from interpreter.ops.contract.registry import Trait, bias_of, has_trait
from pipeline.errors import JobRefused
from pipeline.quantization.calibration.observer import Statistics
from pipeline.quantization.calibration.sweep import Calibration
from pipeline.quantization.layers import Layers
from pipeline.quantization.weights.matrices import as_matrices
from pipeline.report.wording import shortened

_FEW_ROWS = 16
_FAR = 15
"""By how much a first layer's response must exceed its bias and 1, or fall short of both."""
_LARGE_INPUT = 8


def doubts_on_data(
    entry: EntryPoint, layers: Layers, statistics: Statistics, calibration: Calibration, rows: int
) -> Iterator[str]:
    """Raises `JobRefused` for data from which nothing can be learned."""
    inputs = dict(zip(entry.input_names, entry.graph.inputs))
    if not statistics.inputs.parts:
        raise JobRefused("the calibration data is empty: none of its rows reached the model; check --data")
    alike = [name for name, own in statistics.inputs.parts.items() if len(own.digests) == 1 and rows > 1]
    flat = [name for name, value in inputs.items() if (own := calibration.spreads.get(value)) and own.low == own.high]
    if {*alike, *flat} >= inputs.keys():
        raise JobRefused(
            f"the calibration data is constant: every row gives the input {' and '.join(map(repr, inputs))} the same "
            "values, from which no range can be learned; give rows like those that the model will meet"
        )
    if rows < _FEW_ROWS:
        yield f"the calibration data has only {rows} row{'s' * (rows > 1)}; ranges from so few may clip other rows"
    for name, value in inputs.items():
        if (spread := calibration.spreads.get(value)) is None:
            continue
        if spread.low == -math.inf:
            yield f"the input {name!r} gets values that are not finite (-inf), so what reads it stays in float"
        elif name in alike or name in flat:
            yield f"the calibration data is constant in the input {name!r}; other values there may be clipped"
        elif (first := _first_layer(value)) in calibration.grams:
            assert first
            if how := _misfit(first, layers, calibration, max(-spread.low, spread.high)):
                yield (
                    f"the calibration data looks unnormalized: the input {name!r} gets {spread.low:.4g} to "
                    f"{spread.high:.4g}, which is far too {how} for the weights of {first.label} "
                    f"{shortened(first.name)!r}; check --mean and --std"
                )


def _first_layer(value: Value) -> Node | None:
    """The one that gets the input's numbers unchanged."""
    for node, _ in value.uses:
        return _first_layer(node.outputs[0]) if has_trait(node, Trait.MOVES) else node
    return None


def _misfit(node: Node, layers: Layers, calibration: Calibration, magnitude: float) -> str | None:
    """Training leaves a layer's response at about 1, and at about the size of its bias."""
    moments = calibration.grams[node].moments(centred=False)
    matrices = as_matrices(layers.weights[node], len(moments[0]))
    spans = zip(np.array_split(matrices, len(moments), axis=2), moments)
    if matrices.shape[2] != sum(own.shape[1] for own in moments):
        return None
    response = math.sqrt(np.median(sum(((own @ moment) * own).sum(axis=2) for own, moment in spans)))
    bias = bias_of(node)
    offset = float(np.median(np.abs(bias.data))) if bias and bias.data is not None else 0
    if magnitude > _LARGE_INPUT and response > _FAR * max(offset, 1):
        return "large"
    return "small" if magnitude < _LARGE_INPUT and response * _FAR < min(offset, 1) else None
