"""Rounding in which columns make up for others' errors: GPTQ (Frantar et al., 2022), then coordinate descent."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array
from pipeline.quantization.weights.grids import Grid

_COLUMNS_AT_ONCE = 32


@dataclass(frozen=True)
class Span:
    """Columns of the weights, those with the strongest inputs first, and how their inputs go together."""

    columns: Array
    """[groups, width]"""
    moments: Array
    """[groups, width, width], damped, and with a mean diagonal of about 1."""
    feedback: Array
    """The share of each column's error that each later column takes on."""

    @classmethod
    def of(cls, moments: Array, damping: float) -> Self:
        strength = np.einsum("gii->gi", moments)
        order = np.argsort(-strength.astype(np.float32), kind="stable")
        group = np.arange(len(moments))[:, None, None]
        ordered = moments[group, order[:, :, None], order[:, None, :]]
        ordered /= np.maximum(strength.mean(axis=1), 1e-30)[:, None, None]
        np.einsum("gii->gi", ordered)[...] += damping
        # With moments = U U^T for an upper triangle U, GPTQ's updates add up to U's columns: no inverse is needed.
        upper = np.linalg.cholesky(ordered[:, ::-1, ::-1])[:, ::-1, ::-1]
        upper /= np.einsum("gii->gi", upper)[:, None, :].copy()
        return cls(order, ordered.astype(np.float32), upper.astype(np.float32))


def round_span(matrices: Array, grid: Grid, span: Span, start: int, sweeps: int, steps: Array) -> Array:
    """Fills in the `steps` of the span that begins at column `start`, and returns each line's squared error."""
    at = span.columns + start
    group = np.arange(len(matrices))[:, None]
    # From here on a column is a contiguous line: [groups, width, channels].
    weights = matrices[group, :, at]
    scales = grid.scale[group, :, at // (matrices.shape[2] // grid.scale.shape[2])]
    low, high = (bound[..., 0] for bound in grid.bounds)
    chosen, errors = np.zeros_like(weights), np.zeros_like(weights)
    width = at.shape[1]
    blocks = [slice(first, min(first + _COLUMNS_AT_ONCE, width)) for first in range(0, width, _COLUMNS_AT_ONCE)]

    def choose(column: int, correction: Array) -> None:
        wanted = np.rint((weights[:, column] + correction) / scales[:, column])
        chosen[:, column] = wanted = np.minimum(np.maximum(wanted, low), high)
        errors[:, column] = weights[:, column] - wanted * scales[:, column]

    for block in blocks:
        shares = span.feedback[:, :, block].swapaxes(1, 2)
        earlier = shares[:, :, : block.start] @ errors[:, : block.start]
        for offset, column in enumerate(range(block.start, block.stop)):
            near = shares[:, offset, None, block.start : column] @ errors[:, block.start : column]
            choose(column, earlier[:, offset] + near[:, 0])
    for block in blocks * sweeps:
        shares = span.moments[:, block] / np.einsum("gii->gi", span.moments)[:, block, None]
        far = shares @ errors - shares[:, :, block] @ errors[:, block]
        for offset, column in enumerate(range(block.start, block.stop)):
            near = shares[:, offset, None, block] @ errors[:, block]
            choose(column, far[:, offset] + near[:, 0] - errors[:, column])
    steps[group, :, at] = chosen
    return np.asarray((span.moments @ errors * errors).sum(axis=1)) if sweeps else np.zeros_like(low)
