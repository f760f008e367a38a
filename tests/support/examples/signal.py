"""TFLite Micro's signal operators. `CASES` serve the comparison with it too."""

from functools import partial

import numpy as np

from interpreter import infer_shapes
from tests.support.builder import Builder
from tests.support.examples import example
from tests.support.examples.custom import custom

_TENSOR_TYPES = {"float32": 0, "int32": 2, "int16": 7}
_RANDOM = np.random.default_rng(0)
SUBTRACTION = {
    "num_channels": 5,
    "smoothing": 409,
    "one_minus_smoothing": 15975,
    "alternate_smoothing": 983,
    "alternate_one_minus_smoothing": 15401,
    "smoothing_bits": 10,
    "spectral_subtraction_bits": 14,
    "min_signal_remaining": 819,
}
BANDS = [*_RANDOM.integers(-99, 4096, (2, 14), np.int16), *np.int16([[0, 2, 9, 5], [1, 3, 0, 7], [2, 4, 0, 7]])]

CASES = {}


def signal_model(code, inputs, outputs, **options):
    """An input is a constant, or a pair of a shape and a type. An output is its type."""
    b = Builder()
    operands = [b.input(*x) if isinstance(x, tuple) else x for x in inputs]
    results = b.op("CUSTOM", *operands, out=[b.tensor((), dtype) for dtype in outputs], **custom(code, **options))
    return infer_shapes(b.finish(*results))


def signal_rows(module, count, rng):
    """Integers of every magnitude, a row's alike, among them the ends of their range; a scalar is a shift."""

    def draw(kind):
        shape, dtype = (count, *kind.shape), kind.dtype.numpy
        if dtype.kind == "f" or not kind.shape:
            return rng.uniform(0, 16, shape).astype(dtype)
        low, high = kind.dtype.bounds
        values = rng.integers(low, high, shape, dtype, endpoint=True)
        values = np.where(rng.random(shape) < 0.1, rng.choice(np.array([low, high], dtype), shape), values)
        shifts = np.maximum(rng.integers(-4, 8 * dtype.itemsize + 1, count), 0).astype(dtype)
        return values >> shifts.reshape(count, *[1] * len(kind.shape))

    return [draw(value.type) for value in module.graphs[0].inputs]


def _example(build, rng):
    return (module := build()), signal_rows(module, 3, rng)


def _case(name, code, inputs, outputs, *, is_example=True, **options):
    CASES[name] = partial(signal_model, f"Signal{code}", inputs, outputs, **options)
    if is_example:
        example(partial(_example, CASES[name]), f"signal_{name}")


_case("window", "Window", [((2, 6), "int16"), ((6,), "int16")], ["int16"], shift=12)
_case("auto_scale", "FftAutoScale", [((7,), "int16")], ["int16", "int32"])
_case("energy", "Energy", [((10,), "int16")], ["uint32"], start_index=0, end_index=5)
_case("bank", "FilterBank", [((12,), "uint32"), *BANDS], ["uint64"], num_channels=3)
_case("root", "FilterBankSquareRoot", [((40,), "uint64"), ((), "int32")], ["uint32"])
_case("gain", "PCAN", [((40,), "uint32"), ((40,), "uint32"), ((125,), "int16")], ["uint32"], snr_shift=6)
_case("log", "FilterBankLog", [((200,), "uint32")], ["int16"], output_scale=1600, input_correction_bits=3)
_case("delay", "Delay", [((2, 3), "int16")], ["int16"], delay_length=7)
for _flag in (False, True):
    _channels, _framing = [((5,), "uint32")], {"frame_size": 8, "frame_step": 3, "prefill": _flag}
    _case(f"noise_{_flag}", "FilterBankSpectralSubtraction", _channels, ["uint32"] * 2, clamping=_flag, **SUBTRACTION)
    _case(f"framer_{_flag}", "Framer", [((2, 6), "int16")], ["int16", "bool"], **_framing)
for _left, _right, _hop in ((2, 0, 1), (1, 2, 3)):
    _context = {"stacker_left_context": _left, "stacker_right_context": _right, "stacker_step": _hop}
    _case(f"stacker_{_hop}", "Stacker", [((3,), "int16")], ["int16", "bool"], num_channels=3, **_context)
for _type, _code in _TENSOR_TYPES.items():
    if _type != "int32":
        _case(f"overlap_{_type}", "OverlapAdd", [((2, 3, 7), _type)], [_type], T=_code, frame_step=2)
    for _length in (4, 16, 32, 512):
        _options = {"T": _code, "fft_length": _length, "is_example": _length == 16}
        _case(f"rfft_{_type}_{_length}", "Rfft", [((2, _length - 1), _type)], [_type], **_options)
        _case(f"irfft_{_type}_{_length}", "Irfft", [((2, _length + 2), _type)], [_type], **_options)
