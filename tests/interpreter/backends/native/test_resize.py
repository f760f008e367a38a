"""Bilinear resizing."""

import pytest

from tests.support.native import assert_native_matches_numpy
from tests.support.random_layers import CHANNELS, Layers, seed_of
from tests.support.vector_widths import each_width


@each_width
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
def test_awkward_sizes(dtype, target):
    layers = Layers(seed_of(dtype, target.name), dtype)
    x = layers.input(2, layers.pick([1, 4, 9]), layers.pick([3, 30]), layers.pick(CHANNELS[:5]))
    options = layers.pick([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    resized = layers.b.op("RESIZE_BILINEAR", x, [layers.pick([8, 33]), layers.pick([6, 25])], **options)
    assert_native_matches_numpy(*layers.finish(resized), target, tolerance=0)
