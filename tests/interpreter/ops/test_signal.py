import math

import numpy as np
import pytest

from interpreter import Interpreter, ModelError, RowError
from tests.support.builder import Builder
from tests.support.control_flow import branch
from tests.support.examples.custom import custom
from tests.support.examples.signal import BANDS, CASES, SUBTRACTION, signal_model, signal_rows
from tests.support.micro import micro_streams, needs_micro
from tests.support.oracle import assert_same_outputs, run
from tests.support.streaming import stream


@needs_micro
@pytest.mark.parametrize("name", CASES)
def test_a_stream_matches_tflite_micro(name, rng):
    module = CASES[name]()
    inputs = [np.split(steps, [100, 101, 104]) for steps in signal_rows(module, 200, rng)]
    got = stream(Interpreter(module, "numpy"), inputs)
    expected = micro_streams(module, inputs, len(got))
    if expected[-1][0].dtype == bool:  # it leaves a result that is not valid as its memory was
        for ours, theirs, valid in zip(got[0], *expected):
            theirs[~valid] = ours[~valid]
    assert_same_outputs(got, expected)


def one_row(module, *steps):
    """The outputs along one stream."""
    inputs = [np.array([x], value.type.dtype.numpy) for x, value in zip(steps, module.graphs[0].inputs)]
    return [rows[0].tolist() for rows in stream(Interpreter(module, "numpy"), inputs)]


def test_a_window_rounds_down_and_saturates():
    module = signal_model("SignalWindow", [((4,), "int16"), np.int16([2048, 8192])], ["int16"], shift=12)
    assert one_row(module, [[3, 20000, -3, -20000]]) == [[[1, 32767, -2, -32768]]]


def test_auto_scale_fills_fifteen_bits_and_forgets_what_came_before_the_lowest_value():
    module = signal_model("SignalFftAutoScale", [((3,), "int16")], ["int16", "int32"])
    scaled, bits = one_row(module, [[1, -5, 2], [0, 0, 0], [16384, 1, 1], [16384, -32768, 8192]])
    assert (scaled[0], bits) == ([4096, -20480, 8192], [12, 0, 0, 1])


@pytest.mark.parametrize("length", [4, 64, 512])
@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_integer_transforms_are_near_the_true_ones_over_the_length(dtype, length, rng):
    """Each pass rounds a few times, and halves or quarters the errors of those before it."""
    peak = np.iinfo(dtype).max // 2
    x = rng.integers(-peak, peak, (300, length + 2), dtype)
    forward = signal_model("SignalRfft", [((length - 1,), dtype)], [dtype], fft_length=length)
    assert np.abs(run(forward, [x[:, 3:]])[0] - np.fft.rfft(x[:, 3:], length).view(float) / length).max() < 6
    inverse = signal_model("SignalIrfft", [((length + 2,), dtype)], [dtype], fft_length=length)
    assert np.abs(run(inverse, [x])[0] - np.fft.irfft(x.astype(float).view(complex))).max() < 8


def test_energy_is_zero_outside_its_range_and_takes_the_largest_sum():
    module = signal_model("SignalEnergy", [((8,), "int16")], ["uint32"], start_index=1, end_index=3)
    assert one_row(module, [[1, 1, 3, -4, -32768, -32768, 1, 1]]) == [[[0, 25, 1 << 31, 0]]]


def test_a_band_counts_for_its_own_channel_and_the_next():
    tables = np.int16([[1, 2, 3, 4], [10, 20, 30, 40]]), np.int16([[0, 1, 3], [0, 1, 3], [1, 2, 1]])
    module = signal_model("SignalFilterBank", [((4,), "uint32"), *tables[0], *tables[1]], ["uint64"], num_channels=2)
    assert one_row(module, [[1, 100, 10**4, 4 * 10**9]]) == [[[10 + 200 + 30_000, 2000 + 300_000 + 16 * 10**9]]]


def test_roots_are_the_nearest_integers_also_where_float64_cannot_tell():
    roots = [0, 1, 255, 65534, 65536, 3_037_000_500, (1 << 32) - 2]
    x = [max(root * root + offset, 0) for root in roots for offset in (-1, 0, root, root + 1)]
    nearest = [(math.isqrt(4 * value) + 1) // 2 for value in x]
    nearest[16] = 65535  # 2 ** 32 - 1 keeps to 16 bits
    module = signal_model("SignalFilterBankSquareRoot", [((len(x) + 1,), "uint64"), ((), "int32")], ["uint32"])
    (got,) = one_row(module, [[*x, (1 << 64) - 1]] * 2, [0, 3])
    assert got == [[root >> shift for root in (*nearest, (1 << 32) - 1)] for shift in (0, 3)]
    with pytest.raises(RowError, match=r"step 1: .* within 0 and 31"):
        one_row(module, [[*x, 0]] * 2, [0, 32])


def test_the_noise_estimate_lasts_along_a_stream_and_starts_afresh_in_a_run():
    module, level = CASES["noise_False"](), np.full((300, 5), 1000, np.uint32)
    signal, noise = map(np.array, one_row(module, level))
    shares = np.resize([SUBTRACTION["smoothing"], SUBTRACTION["alternate_smoothing"]], 5) / (1 << 14)
    ideal = 1000 * (1 - (1 - shares) ** np.arange(1, 301)[:, None])
    assert np.abs(noise / 1024 - ideal).max() < 0.05
    assert np.abs(signal - np.maximum(1000 - ideal, 49)).max() <= 1
    assert (run(module, [level])[1] == noise[0]).all()
    assert Interpreter(module).has_state


def test_an_operator_in_a_branch_keeps_its_state_while_the_branch_is_not_taken():
    def delayed(b, x):
        return b.op("CUSTOM", x, **custom("SignalDelay", delay_length=1))

    b = Builder()
    module = b.finish(
        *branch(b, b.input((), "bool"), [b.input((1,), "int16")], [((1,), "int16")], delayed, lambda b, x: x)
    )
    taken = np.array([[1, 0, 1, 1], [0, 0, 1, 1]], bool)
    (rows,) = stream(Interpreter(module), [taken, np.int16([[1, 2, 3, 4]] * 2)])
    assert np.squeeze(rows).tolist() == [[0, 2, 1, 3], [1, 2, 0, 3]]


def test_gain_control_squares_small_ratios_and_follows_its_table():
    """With a table for the gain 64 * bit length, linear between the powers of two."""
    table = np.int16([0, 64] + [0] * 123)
    for length in range(2, 33):
        table[4 * length - 6 : 4 * length - 4] = 64 * length, 64
    module = signal_model("SignalPCAN", [((4,), "uint32"), ((4,), "uint32"), table], ["uint32"], snr_shift=6)
    (got,) = one_row(module, [[4096, 6400, 6400, 6400]], [[1, 2, 1 << 9, 3 << 30]])
    assert got == [[4096**2 >> 20, 200 - 64, 1000 - 64, 3250 - 64]]


def test_the_logarithm_is_near_the_true_one_and_saturates(rng):
    x = np.exp(rng.uniform(0, 19, 200)).astype(np.uint32)
    module = signal_model(
        "SignalFilterBankLog", [((201,), "uint32")], ["int16"], output_scale=1700, input_correction_bits=3
    )
    ((got,),) = one_row(module, [[0, *x]])
    assert (got[0], max(got)) == (0, 32767)
    assert np.abs(got[1:] - np.minimum(1700 * np.log(8.0 * x), 32767)).max() < 5


def test_buffers_hold_samples_back():
    def along(code, shape, outputs, **options):
        steps = np.arange(1, 1 + 4 * math.prod(shape)).reshape(4, *shape)
        return one_row(signal_model(code, [(shape, "int16")], outputs, **options), steps)

    flagged, context = ["int16", "bool"], {"stacker_left_context": 2, "stacker_right_context": 1, "stacker_step": 2}
    assert along("SignalDelay", (2,), ["int16"], delay_length=3) == [[[0, 0], [0, 1], [2, 3], [4, 5]]]
    assert along("SignalOverlapAdd", (1, 3), ["int16"], frame_step=2) == [[[1, 2], [7, 5], [13, 8], [19, 11]]]
    assert along("SignalFramer", (2,), flagged, frame_size=3, frame_step=2, prefill=True)[0][:2] == [
        [[0, 1, 2]],
        [[2, 3, 4]],
    ]
    assert along("SignalFramer", (2,), flagged, frame_size=3, frame_step=2, prefill=False) == [
        [[[0, 0, 0]], [[1, 2, 3]], [[3, 4, 5]], [[5, 6, 7]]],
        [False, True, True, True],
    ]
    assert along("SignalStacker", (1,), flagged, num_channels=1, **context) == [
        [[0] * 4, [1, 1, 1, 2], [0] * 4, [1, 2, 3, 4]],
        [False, True, False, True],
    ]


@pytest.mark.parametrize(
    ("code", "inputs", "output", "options", "message"),
    [
        ("Window", [((5,), "int16"), ((2,), "int16")], "int16", {"shift": 1}, "whole windows"),
        ("Window", [((4,), "int16"), ((2,), "int8")], "int16", {"shift": 1}, "must be int16"),
        ("Window", [((4,), "int16"), ((2,), "int16")], "int16", {}, "'shift' is missing"),
        ("Rfft", [((12,), "int16")], "int16", {"fft_length": 12}, "no power of two"),
        ("Rfft", [((12,), "int16")], "int16", {"fft_length": 8}, "longer than its fft_length"),
        ("Energy", [((8,), "int16")], "uint32", {"start_index": 0, "end_index": 5}, "within 0 and 4"),
        ("FilterBank", [((11,), "uint32"), *BANDS], "uint64", {"num_channels": 3}, "out of range"),
        ("PCAN", [((4,), "uint32")] * 2 + [((99,), "int16")], "uint32", {"snr_shift": 6}, "99 entries"),
    ],
)
def test_a_malformed_node_is_refused(code, inputs, output, options, message):
    with pytest.raises(ModelError, match=message):
        run(
            module := signal_model(f"Signal{code}", inputs, [output], **options),
            signal_rows(module, 1, np.random.default_rng(0)),
        )
