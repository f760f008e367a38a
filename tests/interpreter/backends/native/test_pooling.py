"""Average and maximum pools."""

import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.native import assert_native_matches_numpy
from tests.support.random_layers import ACTIVATIONS, CHANNELS, Layers, seed_of
from tests.support.vector_widths import each_width


def pool(b, name, x, kernel, stride, **options):
    sizes = {"filter_height": kernel[0], "filter_width": kernel[1], "stride_h": stride[0], "stride_w": stride[1]}
    return b.op(name, x, **sizes, **options)


@each_width
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
def test_awkward_windows(dtype, target):
    layers, outputs = Layers(seed_of(dtype, target.name), dtype), []
    for name in "AVERAGE_POOL_2D", "MAX_POOL_2D":
        size, kernel, options = layers.window()
        x, activation = layers.input(layers.pick([1, 2]), *size, layers.pick(CHANNELS)), layers.pick(ACTIVATIONS)
        details = {"padding": options["padding"], "fused_activation_function": activation}
        outputs.append(pool(layers.b, name, x, kernel, options["stride"], **details))
    assert_native_matches_numpy(*layers.finish(*outputs), target)


@each_width
def test_a_sum_beyond_32_bits(target):
    b = Builder()
    x = b.input((1, 260, 260, 1), "int16", scale=0.1)
    module = b.finish(pool(b, "AVERAGE_POOL_2D", x, (260, 260), (1, 1), padding="VALID"))
    assert_native_matches_numpy(module, [np.full((1, 1, 260, 260, 1), 32767, np.int16)], target)


@each_width
def test_the_maximum_passes_over_nan_and_padding(target, rng):
    b = Builder()
    module = b.finish(pool(b, "MAX_POOL_2D", b.input((1, 5, 5, 3)), (2, 2), (2, 2), padding="SAME"))
    rows = rng.choice(np.float32([np.nan, -np.inf, -1, -2]), (4, 1, 5, 5, 3))
    assert_native_matches_numpy(module, [rows], target, tolerance=0)
