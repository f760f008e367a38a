"""Picks which of a row's values are counted. Only the row's content decides, and not its batch, shard or worker."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from interpreter.ir import Node
from interpreter.ir.types import Array, Shape
from interpreter.ops.numerics.window import Window

_GOLDEN = (math.sqrt(5) - 1) / 2


def scattered(size: int, count: int, seeds: Array) -> Array:
    """For each seed, `count` different positions below `size`, evenly spread and in step with no axis."""
    step = round(size * _GOLDEN)
    while math.gcd(step, size) != 1:
        step += 1
    return np.asarray((seeds[:, None] + np.arange(min(count, size)) * step) % size)


def sampled_values(rows: Array, count: int, seeds: Array) -> Array:
    """About `count` of each row's values."""
    flat = rows.reshape(len(rows), -1)
    step = max(1, flat.shape[1] // count)
    while math.gcd(step, flat.shape[1]) != 1:
        step += 1
    return np.concatenate([row[seed % step :: step] for row, seed in zip(flat, seeds.tolist())])


@dataclass(frozen=True)
class Patches:
    """How a layer's input becomes the vectors that its weights multiply."""

    tensor: str
    depth: int
    """The channels that one group reads."""
    kernel: Shape | None
    options: dict[str, Any]

    @classmethod
    def of(cls, node: Node, tensor: str) -> Self:
        weights = node.inputs[1]
        assert weights
        shape = weights.type.shape
        # In a transposed convolution each tap meets one pixel, so the pixels are its vectors.
        kernel = shape[1:3] if node.op in ("CONV_2D", "DEPTHWISE_CONV_2D") else None
        return cls(tensor, 1 if node.op == "DEPTHWISE_CONV_2D" else shape[-1], kernel, dict(node.options))

    @property
    def size(self) -> int:
        return self.depth * math.prod(self.kernel or ())

    def sample(self, rows: Array, count: int, seeds: Array, filled: Array | None) -> Array:
        """Up to `count` of each row's, as `[groups, vectors, size]`. `filled` marks the tokens that are no padding."""
        row = np.arange(len(rows))[:, None]
        if self.kernel is None:
            vectors = rows.reshape(len(rows), -1, self.depth)
            at = scattered(vectors.shape[1], count, seeds)
            by_token = filled is not None and filled.shape == vectors.shape[:2]
            return vectors[row, at][filled[row, at] if filled is not None and by_token else ...].reshape(
                1, -1, self.depth
            )
        window = Window.of(self.options, rows.shape[2:4], self.kernel)
        patches = window.patches(window.padded(rows))
        at = scattered(math.prod(patches.shape[1:4]), count, seeds)
        taken = patches[(row, *np.unravel_index(at, patches.shape[1:4]))]
        by_group = taken.reshape(at.size, math.prod(self.kernel), -1, self.depth).transpose(2, 0, 1, 3)
        return np.reshape(by_group, (len(by_group), at.size, self.size))
