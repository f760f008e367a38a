"""The weights and biases of a quantized layer."""

from dataclasses import dataclass, field

import numpy as np

from interpreter.ir import DType, Node, Quantization, Value
from interpreter.ir.types import Array
from interpreter.ops.contract.registry import bias_of
from interpreter.targets.one import One
from pipeline.quantization.calibration.sweep import Calibration
from pipeline.quantization.layers import Layers, Weights
from pipeline.quantization.precisions import Deployment
from pipeline.quantization.weights.matrices import as_matrices
from pipeline.quantization.weights.rounding import Rounded, corrects_bias, rounded

_BLOCK = 32
_LEAST_BLOCK_CHANNELS = 4
_BIAS_CODES = {DType.INT32: 2.0**30, DType.INT64: 2.0**40}
"""The largest code of a bias, by its type. These leave room for the sum of products."""
_LEAST_MULTIPLIER = 2.0**-31


@dataclass
class Constants:
    """Rounds layers' weights and biases.

    It keeps the results, since a search builds many models from the same weights.
    """

    layers: Layers
    calibration: Calibration
    deployment: Deployment
    _rounded: dict[tuple[Weights, DType, int, bool], Rounded] = field(default_factory=dict)

    def weights(self, node: Node, dtype: DType, *, may_use_blocks: bool = False, unpacked: bool = False) -> Rounded:
        """`unpacked` if a DEQUANTIZE reads them, and not the node itself."""
        weights = self.layers.weights[node]
        shape = weights.data.shape
        fits = len(shape) == 2 and shape[1] % _BLOCK == 0 and shape[0] >= _LEAST_BLOCK_CHANNELS
        block = _BLOCK if may_use_blocks and fits and dtype is DType.INT4 else 0
        key = weights, dtype, block, self._has_one_scale(node, dtype, unpacked)
        if key not in self._rounded:
            codes, scales = rounded(*key, self.calibration.grams)
            if scales and scales.block_size and self.deployment.weight_mode == "dynamic-range":
                scales = Quantization.in_blocks(scales.scale, 0, (1, _BLOCK))  # the reference reads only this spelling
            self._rounded[key] = Rounded(codes, scales)
        return self._rounded[key]

    def _has_one_scale(self, node: Node, dtype: DType, unpacked: bool) -> bool:
        """Where the target's kernel would read the first scale, and ignore the others."""
        if self.deployment.is_litert:
            return False
        is_dense_on_one = isinstance(self.deployment.target, One) and node.op == "FULLY_CONNECTED"
        return unpacked or node.op == "EMBEDDING_LOOKUP" or (is_dense_on_one and dtype is not DType.INT16)

    def stored_narrowly(self, value: Value, dtype: DType) -> Rounded | None:
        """Stores a constant in a narrow type, for a DEQUANTIZE to widen again.

        None where that would lose its values.
        """
        data = np.asarray(value.data)
        if dtype is DType.FLOAT16:
            return Rounded(data.astype(np.float16), None) if np.abs(data).max() <= np.finfo(np.float16).max else None
        if not np.isfinite(data).all():
            return None
        has_one_scale = data[0].size < _BLOCK or not self.deployment.is_litert
        return rounded(Weights(data, 0), dtype, 0, has_one_scale, {})

    def bias(self, node: Node, weights: Rounded) -> Array | None:
        """Less the mean error that the rounded weights add to each channel."""
        if (bias := bias_of(node)) is None or bias.data is None:
            return None
        if not corrects_bias(node) or (gram := self.calibration.grams.get(node)) is None:
            return bias.data
        exact = self.layers.weights[node]
        errors = as_matrices(exact, len(gram.mean), weights.real() - exact.data)
        return np.asarray(bias.data - (errors @ gram.mean[:, :, None]).reshape(bias.data.shape), np.float32)

    def for_codes(
        self, node: Node, dtype: DType, x: Value, result: Value, gains: tuple[Array, Array]
    ) -> tuple[Rounded, Value | None]:
        """The weights and the bias of a layer from `x` to `result`, whose channels are amplified by the `gains`."""
        assert x.type.quantization and result.type.quantization
        x_scale = float(x.type.quantization.scale)
        exact = self.layers.weights[node]
        x_gains, result_gains = (
            np.repeat(gain, exact.channels // len(gain)) if len(gain) > 1 else gain for gain in gains
        )
        weights = self.weights(node, dtype)
        assert weights.quantization
        scale, zero_point = weights.quantization.scale, weights.quantization.zero_point
        bias = self.bias(node, weights)
        bias_type = DType.INT64 if x.type.dtype is DType.INT16 else DType.INT32
        least = _LEAST_MULTIPLIER * float(result.type.quantization.scale) / result_gains
        if bias is not None:
            least = np.maximum(least, np.abs(bias.ravel()) / _BIAS_CODES[bias_type])
        least = least * x_gains / x_scale
        if ((least := least.max() if weights.quantization.per_tensor else least) > scale).any():
            # Nearly dead channels: at their scale the bias would overflow, or the multiplier vanish.
            coarser = Quantization(scale := np.maximum(least, scale), zero_point, exact.axis)
            weights = Rounded(coarser.quantize(weights.real(), exact.data.ndim, dtype), coarser)
            bias = self.bias(node, weights)
        scales = Quantization(scale * result_gains / x_gains, zero_point, exact.axis)
        if bias is None or (stored := bias_of(node)) is None:
            return Rounded(weights.codes, scales), None
        bias_scales = Quantization(scales.scale * np.float32(x_scale))
        codes = np.rint(bias.ravel() * result_gains / bias_scales.scale)
        return Rounded(weights.codes, scales), Value.constant(stored.name, codes, bias_type, bias_scales)
