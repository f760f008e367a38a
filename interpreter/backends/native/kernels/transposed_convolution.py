"""TRANSPOSE_CONV, as one ordinary convolution for each place of a result's pixel within the stride."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

from interpreter.backends.native.kernels.filters import Filters
from interpreter.backends.native.kernels.linear import Bytes, on_images
from interpreter.backends.native.kernels.multiplying import multiply
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import Border, View
from interpreter.backends.native.program import Program
from interpreter.backends.native.targets import Target
from interpreter.ops.contract.context import Op
from interpreter.ops.families.transposed_convolution import TransposedConvolution
from interpreter.ops.numerics.window import Window

_MAX_PHASES = 256


class Phase(NamedTuple):
    """Along one axis, the results that the same taps reach: every stride-th from `first`."""

    first: int
    size: int
    taps: list[int]
    """In the order of the inputs that they meet..."""
    start: int
    """...of which this is the first one of the first result. It may lie outside the image."""


def _phases(window: Window, axis: int) -> list[Phase]:
    size = window.input[axis]
    stride = window.stride[axis]
    phases = []
    for first in range(min(stride, size)):
        last_input, first_tap = divmod(first + window.before[axis], stride)
        taps = list(range(first_tap, window.kernel[axis], stride))[::-1]
        phases.append(Phase(first, len(range(first, size, stride)), taps, last_input - len(taps) + 1))
    return phases


def _overhang(phases: list[Phase], size: int) -> tuple[int, int]:
    end = max(phase.start + phase.size + len(phase.taps) - 1 for phase in phases)
    return max(0, -min(phase.start for phase in phases)), max(0, end - size)


@lowering("TRANSPOSE_CONV")
def transposed_convolution(op: Op) -> Lowered | None:
    conv = TransposedConvolution.of(op)
    window = conv.window
    leaves_gaps = any(kernel < stride for kernel, stride in zip(window.kernel, window.stride))
    if leaves_gaps or window.dilation != (1, 1) or math.prod(window.stride) > _MAX_PHASES:
        return None
    phases = _phases(window, 0), _phases(window, 1)
    (top, bottom), (left, right) = map(_overhang, phases, window.output)

    def contract(program: Program, filters: Filters, x: View, result: View) -> None:
        images, _, _, depth = x.shape
        image, line, pixel, _ = x.strides
        steps = (result.strides[0], result.strides[1] * window.stride[0], result.strides[2] * window.stride[1], 0, 1)
        for down, across in itertools.product(*phases):
            pixels = images, down.size, across.size, 1
            patches = x.strided(
                (*pixels, len(down.taps), len(across.taps), depth),
                (image, line, pixel, 0, line, pixel, 1),
                down.start * line + across.start * pixel,
            )
            first = down.first * result.strides[1] + across.first * result.strides[2]
            taken = _of_taps(filters, down.taps, across.taps)
            multiply(program, taken, patches, result.strided((*pixels, result.shape[3]), steps, first))

    def wants_bytes(target: Target, filters: Filters) -> Bytes:
        # Those of a dynamic range have a zero for each image, whose share of a sum would differ between the phases.
        suits = conv.linear.x.is_quantized and filters.suit_bytes(target, conv.linear.x.shape[3])
        return Bytes.INPUTS if suits else Bytes.NONE

    return on_images(conv.linear, Border(top, left, bottom, right), contract, wants_bytes)


def _of_taps(filters: Filters, down: list[int], across: list[int]) -> Filters:
    shape = len(down), len(across), filters.weights.shape[3]
    weights = filters.weights.changed((down, across), shape, lambda slab: slab[:, down][:, :, across])
    return replace(filters, weights=weights, coded=None)
