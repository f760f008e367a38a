"""Builds the inputs for one call of a language model."""

from collections.abc import Sequence

import numpy as np

from interpreter import TensorSpec
from interpreter.ir.types import Array
from pipeline.runners.language import Entry
from pipeline.tensors import Tensors


def inputs_of(entry: Entry, tokens: Sequence[Array] | Array, first: int | Array, size: int) -> Tensors:
    """The model's inputs for rows of up to `size` tokens, with empty caches. No token attends to the padding.

    `first` is the position of the first token: one number for all rows, or one for each.
    """
    ids = np.zeros((len(tokens), size), np.int64)
    for padded, row in zip(ids, tokens):
        padded[: len(row)] = row
    places = np.reshape(first, (-1, 1)) + np.arange(size)
    is_token = np.arange(size) < np.array([max(len(row), 1) for row in tokens])[:, None]
    values: dict[str, Array | int] = {"ids": ids, "mask": is_token, "segments": 0, "positions": places}
    inputs: Tensors = {
        spec.name: np.broadcast_to(values[role], ids.shape).astype(spec.dtype).reshape(len(ids), *spec.shape[:-1], size)
        for role, spec in entry.sequences.items()
    }
    for spec in entry.caches.values():
        inputs[spec.name] = np.broadcast_to(_encoded(np.zeros(1), spec).reshape(()), (len(ids), *spec.shape))
    if mask_spec := entry.attention:
        width = mask_spec.shape[-1] if mask_spec.shape_signature[-1] > 0 else size
        is_seen = np.arange(width) <= places[..., None]
        is_additive = mask_spec.dtype.kind == "f" or mask_spec.quantization
        mask = _encoded(np.where(is_seen, np.float32(0), np.float32(-np.inf)) if is_additive else is_seen, mask_spec)
        heads = mask_spec.shape[:-2]
        mask = mask.reshape(len(mask), *[1] * len(heads), size, width)
        inputs[mask_spec.name] = np.broadcast_to(mask, (len(ids), *heads, size, width))
    return inputs


def _encoded(real: Array, spec: TensorSpec) -> Array:
    return spec.quantize(real.astype(np.float32))[0] if spec.quantization else real.astype(spec.dtype, copy=False)
