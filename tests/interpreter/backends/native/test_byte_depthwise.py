"""Depthwise convolutions on bytes."""

import pytest

from interpreter.backends.native.kernels.byte_depthwise import ByteDepthwise
from interpreter.backends.native.narrowing import Widen
from tests.support.native import RUNNABLE, assert_native_matches_numpy, formulas_of, routines_of
from tests.support.random_layers import Layers, seed_of

each_byte_target = pytest.mark.parametrize(
    "target", [target for target in RUNNABLE if target.byte_dot], ids=lambda target: target.name
)
CASES = {
    "an odd number of lines": ((2, 5, 4, 64), (3, 3), {}),
    "one line": ((1, 1, 3, 128), (3, 3), {}),
    "a last block that is not full": ((1, 4, 5, 59), (3, 3), {"padding": "VALID"}),
    "pixels that share a vector": ((1, 3, 8, 8), (3, 3), {}),
    "pixels that share a vector and a column": ((1, 2, 6, 32), (2, 3), {}),
    "a stride": ((1, 7, 6, 96), (3, 3), {"stride": (2, 2)}),
    "a dilation": ((1, 6, 7, 64), (3, 2), {"dilation": (2, 3)}),
    "a stride that is the dilation": ((1, 9, 9, 64), (3, 3), {"stride": (2, 2), "dilation": (2, 2)}),
    "one column": ((1, 4, 2, 64), (3, 1), {}),
}


@each_byte_target
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(("shape", "kernel", "options"), CASES.values(), ids=CASES)
def test_shapes(shape, kernel, options, dtype, target):
    layers = Layers(seed_of(shape, dtype), dtype)
    result = layers.convolution(layers.input(*shape), (1, *kernel, shape[3]), depthwise=True, **options)
    weights = result.producer.inputs[1].data
    weights[...] = weights.clip(max=254 if dtype == "uint8" else 127)  # 255 above the zero point fits no two bytes
    module, inputs = layers.finish(result)
    assert any(isinstance(routine, ByteDepthwise) for routine in routines_of(module, inputs, target))
    assert_native_matches_numpy(module, inputs, target)


@each_byte_target
def test_codes_stay_bytes_between_layers_and_are_widened_for_other_readers(target):
    layers = Layers(0, "int8")
    x = layers.input(1, 6, 6, 64)
    for _ in range(2):
        filtered = layers.convolution(x, (1, 3, 3, 64), depthwise=True)
        filtered = layers.convolution(filtered, (1, 3, 3, 64), depthwise=True)
        x = layers.convolution(filtered, (64, 1, 1, 64))

    def widenings(module, inputs):
        assert_native_matches_numpy(module, inputs, target)
        return sum(formulas_of(routine) == [Widen] for routine in routines_of(module, inputs, target))

    assert widenings(*layers.finish(x)) == 0
    assert widenings(*layers.finish(x, layers.convolution(filtered, (1, 5, 5, 64), depthwise=True))) == 1
