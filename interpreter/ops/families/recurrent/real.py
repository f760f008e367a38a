"""What cells with float activations share: products with float, dequantized or dynamic-range weights, activations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.context import Op, Tensor, require_supported
from interpreter.ops.contract.registry import F32
from interpreter.ops.numerics.dynamic_range import CODE_REACH, QuantizedVectors, Quantizer, signed_codes
from interpreter.ops.numerics.epilogue import CURVES, Clamp
from interpreter.ops.numerics.product import exact_type

Transform: TypeAlias = Callable[[Array], Array]


def activation(op: Op, name: str | None = None) -> Transform:
    """The fused activation, which may overwrite its argument."""
    name = name or op.options["fused_activation_function"]
    return CURVES.get(name) or Clamp.of(op, name)


def check_real(op: Op, positions: Iterable[int], weights: Iterable[Tensor | None]) -> None:
    """The operands at `positions` must be float32, and the weights must stand for real numbers."""
    for tensor in map(op.input, positions):
        require_supported(tensor.dtype is F32, f"a float input beside {tensor.name!r} of {tensor.dtype}")
    for tensor in filter(None, weights):
        require_supported(tensor.is_quantized or tensor.dtype.numpy.kind == "f", f"{tensor.dtype} without scales")
    activation(op)


def has_row_scales(weights: Tensor) -> bool:
    """Whether one scale serves each row, so that it can be applied after the product."""
    scales = weights.quantization
    return scales is not None and not scales.block_size and (scales.per_tensor or scales.axis == 0)


def row_scales(matrices: Sequence[Tensor]) -> Array:
    """The scales of matrices that are stacked on one another, as a column."""
    scales = [np.broadcast_to(w.quantization.scale, w.shape[:1]) for w in matrices if w.quantization]
    return np.concatenate(scales)[:, None]


def real_values(op: Op, tensor: Tensor) -> Array:
    """A constant as float32."""
    if _is_dynamic(op, tensor):
        scales = row_scales([tensor]).reshape(-1, *[1] * (tensor.rank - 1))
        return np.multiply(signed_codes(tensor, tensor.constant()), scales, dtype=np.float32)
    return tensor.real(tensor.constant())


def real_column(op: Op, *vectors: Tensor | None) -> Array | None:
    """Optional vectors, end to end."""
    parts = [real_values(op, vector) for vector in vectors if vector]
    return np.concatenate(parts)[:, None] if parts else None


def product(op: Op, *matrices: Tensor) -> Transform:
    """Multiplies columns by the matrices, stacked, into a new array. A vector stands for a diagonal matrix."""
    if all(w.rank == 2 and _is_dynamic(op, w) for w in matrices):
        return _dynamic_product(matrices, op.options.get("asymmetric_quantize_inputs", False))
    if all(w.rank == 2 and not _is_dynamic(op, w) for w in matrices):
        stacked = np.concatenate([real_values(op, w) for w in matrices])
        return lambda x: stacked @ x
    if len(matrices) == 1:
        diagonal = real_values(op, matrices[0])[:, None]
        return lambda x: diagonal * x
    parts = [product(op, w) for w in matrices]
    return lambda x: np.concatenate([part(x) for part in parts], axis=-2)


def _is_dynamic(op: Op, weights: Tensor) -> bool:
    return op.weight_mode != "weight-only" and weights.dtype.numpy.itemsize == 1 and has_row_scales(weights)


def _dynamic_product(matrices: Sequence[Tensor], asymmetric: bool) -> Transform:
    codes = np.concatenate([signed_codes(w, w.constant()) for w in matrices])
    weights = codes.astype(exact_type(codes, CODE_REACH))
    scales = row_scales(matrices)

    def multiply(x: Array) -> Array:
        vectors = QuantizedVectors.of(x, Quantizer.of_reference(asymmetric), axis=-2)
        sums: Array = (weights @ vectors.codes).astype(np.float32, copy=False)
        sums *= vectors.scales * scales
        return sums

    return multiply


@dataclass(frozen=True)
class Affine:
    """A bias plus a product for each input, added in that order, as the reference does."""

    products: Sequence[Transform]
    bias: Array | None

    @classmethod
    def of(cls, op: Op, weights: Sequence[Tensor], bias: Tensor | None) -> Self:
        return cls([product(op, w) for w in weights], real_column(op, bias))

    def __call__(self, inputs: Sequence[Array]) -> Array:
        total = self.products[0](inputs[0])
        if self.bias is not None:
            total += self.bias
        for multiply, x in zip(self.products[1:], inputs[1:]):
            total += multiply(x)
        return total
