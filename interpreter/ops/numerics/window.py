"""The geometry of a sliding window, shared by convolutions and pools on every backend."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import require


@dataclass(frozen=True)
class Window:
    """Every field has one entry for each spatial axis."""

    input: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    output: Shape
    before: Shape
    after: Shape
    """Padding: as much as the last window reaches past the input."""

    @classmethod
    def of(cls, options: Mapping[str, Any], size: Shape, kernel: Shape) -> Self:
        axes = "dhw"[-len(size) :]
        stride = tuple(options[f"stride_{axis}"] for axis in axes)
        dilation = tuple(options.get(f"dilation_{axis}_factor", 1) for axis in axes)
        require(min(*stride, *dilation, *kernel) > 0, "its strides, dilations and window sizes must be positive")
        reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation)]
        require(max(*reach, *stride) < 1 << 16, "its window or stride is absurdly large")
        if options["padding"] == "SAME":
            output = tuple(-(-n // s) for n, s in zip(size, stride))
        else:
            # LiteRT's division truncates, so a window that is less than two strides too large gives an empty result.
            fits = all(r - n < 2 * s for n, r, s in zip(size, reach, stride))
            require(fits, f"its window {reach} is larger than its input {list(size)}")
            output = tuple(max((n - r) // s + 1, 0) for n, r, s in zip(size, reach, stride))
        total = [max((o - 1) * s + r - n, 0) for o, s, r, n in zip(output, stride, reach, size)]
        return cls(
            size, kernel, stride, dilation, output, tuple(t // 2 for t in total), tuple(t - t // 2 for t in total)
        )

    @property
    def padded_size(self) -> Shape:
        return tuple(b + n + a for b, n, a in zip(self.before, self.input, self.after))

    def padded(self, x: Array, fill: float = 0) -> Array:
        """`x` has its spatial axes just ahead of the channels."""
        if not any(self.before + self.after):
            return x
        padded = np.empty((*x.shape[: -len(self.input) - 1], *self.padded_size, x.shape[-1]), x.dtype)
        for later_axes, (before, size) in enumerate(zip(self.before[::-1], self.input[::-1]), 1):
            for border in (slice(before), slice(before + size, None)):
                padded[(..., border, *[slice(None)] * later_axes)] = fill
        self.interior(padded)[...] = x
        return padded

    def interior(self, padded: Array) -> Array:
        """The view without the padding."""
        index: tuple[Any, ...] = (..., *(slice(b, b + n) for b, n in zip(self.before, self.input)), slice(None))
        return np.asarray(padded[index])

    def taps(self, padded: Array) -> Iterator[tuple[Shape, Array]]:
        """For each place in the window, the view of what it covers at every output position."""
        for tap in itertools.product(*map(range, self.kernel)):
            spans = zip(tap, self.dilation, self.stride, self.output)
            index: tuple[Any, ...] = (..., *(slice(t * d, t * d + o * s, s) for t, d, s, o in spans), slice(None))
            yield tap, padded[index]

    def patches(self, padded: Array) -> Array:
        """A view of [..., *output, *kernel, channels]: what the window covers at every output position."""
        count = len(self.input)
        leading = padded.strides[: -count - 1]
        spatial = padded.strides[-count - 1 : -1]
        steps = [step * factor for factors in (self.stride, self.dilation) for step, factor in zip(spatial, factors)]
        shape = (*padded.shape[: -count - 1], *self.output, *self.kernel, padded.shape[-1])
        return as_strided(padded, shape, (*leading, *steps, padded.strides[-1]), writeable=False)
