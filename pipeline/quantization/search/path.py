"""Orders the steps from the smallest model to the most accurate one, by the noise that each removes for its bytes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from interpreter.ir import DType
from pipeline.quantization.layers import Layer, Layers
from pipeline.quantization.precisions import Precision

_CONVERSION_BYTES = 200
_SCALE_BYTES = 12
"""The bytes that one scale and its zero point take in a file."""


class Choice(NamedTuple):
    """One layer in one precision."""

    precision: Precision
    bytes: float
    noise: float


class Step(NamedTuple):
    layer: Layer
    choice: Choice
    added_bytes: float
    gain: float
    """The noise that each of them removes."""


def estimated_bytes(layer: Layer, layers: Layers, precision: Precision) -> float:
    """Estimates a layer's size, only to order the steps. Whether a model fits is decided on real files."""
    size = layer.parameters * (0.5 if precision.weights is DType.INT4 else precision.weights.numpy.itemsize)
    channels = sum(layers.weights[node].channels for node in layer.nodes if node in layers.weights)
    if precision.is_integer:
        is_wide = precision.activations is DType.INT16
        return float(size + channels * (2 * _SCALE_BYTES + 4 * is_wide) + _CONVERSION_BYTES * is_wide)
    if precision.weights is DType.INT4:
        return size + layer.parameters / 16
    return float(size + (channels * _SCALE_BYTES if precision.weights.is_integer else 2 * _CONVERSION_BYTES))


def steps_up(choices: Mapping[Layer, Sequence[Choice]]) -> list[Step]:
    """The steps to more bits, starting from each layer's first choice."""
    return sorted(
        (step for layer, layer_choices in choices.items() for step in _hull(layer, layer_choices)),
        key=lambda step: -step.gain,
    )


def _hull(layer: Layer, choices: Sequence[Choice]) -> Iterator[Step]:
    """A layer's steps up, with falling gains for each byte. A better choice that adds no bytes counts as adding one."""
    now, *rest = choices
    most = float("inf")
    while rest := [choice for choice in rest if choice.noise < now.noise]:
        gains = [(now.noise - choice.noise) / max(choice.bytes - now.bytes, 1) for choice in rest]
        best = rest[gains.index(max(gains))]
        most = min(most, max(gains))
        yield Step(layer, best, best.bytes - now.bytes, most)
        now = best
