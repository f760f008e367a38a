"""Reduces one token's logits to the few numbers that are kept, such as its loss.

The logits of a whole window do not fit the processor's cache, so they are taken a few hundred kilobytes at a time.
"""

from collections.abc import Sequence

import numpy as np

from interpreter.ir.types import Array
from pipeline.tensors import within_rounding

TOKEN = np.dtype([("loss", "f4"), ("top", "i4"), ("kl", "f4"), ("is_same", "?"), ("is_close", "?")])
"""The true token's negative log-probability, the likeliest token, and how the logits differ from the first model's."""
_PROBED = 8
"""So many of a token's logits are compared first, to see whether comparing all of them is worth the time."""


def reduced(logits: Sequence[Array], targets: Array) -> Array:
    """`(models, tokens)` of `TOKEN`, from each model's `(tokens, vocabulary)` in float32."""
    tokens = np.zeros((len(logits), len(targets)), TOKEN)
    rows = np.arange(len(targets))
    for at, values in enumerate(logits):
        tokens["top"][at] = top = values.argmax(axis=1)
        shifted = values - values[rows, top, None]
        weights = np.exp(shifted)
        log_total = np.log(total := weights.sum(axis=1), dtype=np.float64)
        tokens["loss"][at] = log_total - shifted[rows, targets]
        if at == 0:
            first = shifted
            first_weights = weights
            first_total = total
            first_log_total = log_total
            continue
        gaps = np.subtract(first, shifted, out=shifted)
        if np.isnan(weighted := np.vecdot(first_weights, gaps)).any():  # a token that both rule out adds nothing
            weighted = np.vecdot(first_weights, np.where(first_weights == 0, 0, gaps))
        tokens["kl"][at] = np.maximum(weighted / first_total + log_total - first_log_total, 0)
        if within_rounding(logits[0][:, :_PROBED], values[:, :_PROBED], np.abs(values[rows, top])).any():
            tokens["is_same"][at] = (values == logits[0]).all(axis=1)
            tokens["is_close"][at] = within_rounding(logits[0], values)
    return tokens
