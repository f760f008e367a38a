"""Each layer runs twice, so that the second starts from the state that the first leaves."""

import pytest

from tests.support.native import PORTABLE, assert_native_matches_numpy, each_target
from tests.support.oracle import random_rows
from tests.support.recurrent import Layers, LstmForm, lay_out


@each_target
@pytest.mark.parametrize("kind", ["float", "integer"])
def test_sequence_lstm(kind, target, rng):
    b, time_major = Layers(rng, kind), target.registers > 16
    operands = b.lstm_operands(LstmForm(cells=19), 2, 5)
    inputs = [b.signal(*lay_out(4, 2, time_major), 5) for _ in range(2)]
    module = b.finish(*(b.lstm(x, operands, time_major=time_major, cell_clip=0.75) for x in inputs))
    assert_native_matches_numpy(module, random_rows(module, 7, rng), target)


@each_target
@pytest.mark.parametrize("kind", ["float", "integer"])
def test_svdf(kind, target, rng):
    b = Layers(rng, kind)
    operands = b.svdf_operands(2, 7, units=5, rank=3, memory=3)
    module = b.finish(*(b.svdf(b.signal(2, 7), operands, rank=3) for _ in range(2)))
    assert_native_matches_numpy(module, random_rows(module, 7, rng), target)


def test_other_cells_stay_with_numpy(rng):
    b = Layers(rng)
    module = b.finish(b.lstm(b.signal(1, 3, 5), b.lstm_operands(LstmForm(peephole=True), 1, 5), time_major=False))
    assert_native_matches_numpy(
        module, random_rows(module, 2, rng), PORTABLE, unclaimed=["UNIDIRECTIONAL_SEQUENCE_LSTM"]
    )
