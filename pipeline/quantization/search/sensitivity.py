"""How much noise each layer adds to the model's outputs in each precision."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pipeline.quantization.layers import Layer
from pipeline.quantization.precisions import FLOAT, FP16, Precision
from pipeline.quantization.rewriting import ranges
from pipeline.quantization.rewriting.builder import Plan
from pipeline.quantization.rewriting.constants import Constants
from pipeline.quantization.search.path import Choice, estimated_bytes

_MOST_GROUPS = 24
"""The most groups of layers.

Each takes a run of the whole model for each precision, so their number must not grow with the model.
"""
_MEASURED_RUNGS = 2
_FINER = 256
"""The factor by which four more bits cut the noise."""
_TINY = 1e-30


def sensitivities(
    layers: Sequence[Layer],
    ladder: Sequence[Precision],
    constants: Constants,
    measure: Callable[[Sequence[Plan]], Iterator[float]],
) -> dict[Layer, list[Choice]]:
    """The lowest rungs are measured, for groups of neighbours where layers are many. The others are derived."""
    rungs = [rung for rung in ladder if rung is not FLOAT]
    count = min(len(layers), _MOST_GROUPS)
    groups = [layers[at * len(layers) // count : (at + 1) * len(layers) // count] for at in range(count)]
    cases = [dict.fromkeys(group, rung) for group in groups for rung in rungs[:_MEASURED_RUNGS]]
    noises: dict[Layer, list[float]] = {layer: [] for layer in layers}
    for case, noise in zip(cases, measure(cases)):
        shares = {layer: _local_noise(layer, rung, constants) if len(case) > 1 else 1 for layer, rung in case.items()}
        for layer, share in shares.items():
            noises[layer].append(noise * share / sum(shares.values()))
    for known in noises.values():
        for rung in rungs[len(known) :]:
            # Wider activations leave the error of the 8-bit weights, and fp16 leaves next to none.
            known.append(known[-1] / _FINER if rung is FP16 else min(known[0] / _FINER, known[-1] / 2))
    return {
        layer: [
            Choice(rung, estimated_bytes(layer, constants.layers, rung), noise)
            for rung, noise in zip(ladder, [*noises[layer], 0.0])
        ]
        for layer in layers
    }


def _local_noise(layer: Layer, precision: Precision, constants: Constants) -> float:
    """Noise over signal where it arises, in the layer's weights and results. It divides a group's measured noise."""
    noise = _TINY
    for node in layer.nodes:
        if weights := constants.layers.weights.get(node):
            errors = constants.weights(node, precision.weights, may_use_blocks=not precision.is_integer).real()
            noise += float(np.square(errors - weights.data).sum() / (np.square(weights.data).sum() + _TINY))
        spread = constants.calibration.spreads.get(node.outputs[0]) if precision.is_integer and node.outputs else None
        if spread and np.isfinite([spread.low, spread.high]).all():
            values, counts = spread.histogram()
            step = float(ranges.calibrated(spread, precision.activations, may_clip=True).scale)
            noise += step**2 / 12 * counts.sum() / (values**2 @ counts + _TINY)
    return noise
