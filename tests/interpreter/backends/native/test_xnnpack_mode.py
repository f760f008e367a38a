"""The weight mode `xnnpack` on each target, against numpy."""

import numpy as np
import pytest

from tests.support.layers import blockwise_dense, unlike_rows
from tests.support.native import PORTABLE, RUNNABLE, assert_native_matches_numpy, each_target
from tests.support.oracle import run
from tests.support.random_layers import Layers

TOLERANCE = 2e-6


def check(module, rows, target, **options):
    assert_native_matches_numpy(module.with_weight_mode("xnnpack"), rows, target, TOLERANCE, **options)


@each_target
def test_blocks_with_a_short_last_panel_and_tile(target, rng):
    module = blockwise_dense(rng, (7, 96), 43, 32, fused_activation_function="RELU")
    (x,) = unlike_rows(module, rng)
    check(module, [np.concatenate([x, 0 * x[:1], -abs(x[2:])])], target)


@pytest.mark.parametrize("target", [RUNNABLE[0], PORTABLE], ids=["best", "portable"])
@pytest.mark.parametrize(("vectors", "depth", "channels", "block"), [(200, 256, 70, 128), (1, 64, 3, 64)])
def test_longer_blocks_and_several_chunks(vectors, depth, channels, block, target, rng):
    module = blockwise_dense(rng, (vectors, depth), channels, block)
    check(module, unlike_rows(module, rng), target)


def test_short_blocks_are_left_to_numpy(rng):
    module = blockwise_dense(rng, (2, 64), 8, 16)
    check(module, unlike_rows(module, rng), RUNNABLE[0], unclaimed=["FULLY_CONNECTED"])


@pytest.mark.parametrize("target", [RUNNABLE[0], PORTABLE], ids=["best", "portable"])
def test_one_input_has_a_range_for_each_pixel_and_one_for_each_image(target, rng):
    layers = Layers(0, "dynamic-range")
    x = layers.input(2, 4, 5, 8)
    module = layers.b.finish(*(layers.convolution(x, (17, side, side, 8)) for side in (1, 3)))
    halves = (rng.integers(-128, 127, (1, 2, 4, 5, 8)) + 0.5).astype(np.float32)
    halves[..., :2] = -128, 127
    check(module, [np.concatenate([*unlike_rows(module, rng), halves, 0 * halves, halves * 1e-40])], target)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("flaw", [np.nan, np.inf])
def test_a_vector_that_is_not_finite_spoils_only_its_own_results(flaw, backend, rng):
    module = blockwise_dense(rng, (7, 96), 43, 32, fused_activation_function="RELU")
    (x,) = unlike_rows(module, rng)
    x[1, 2, 5] = flaw
    (got,) = run(module, [x], backend, weight_mode="xnnpack")
    assert np.isnan(got[1, 2]).all() and np.isfinite(got).sum() == got.size - 43
