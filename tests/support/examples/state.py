import numpy as np

from tests.support.builder import Builder
from tests.support.examples import example
from tests.support.oracle import random_rows


@example
def resource_variable(rng):
    b = Builder()
    handle = b.op("VAR_HANDLE", out=b.tensor((), "resource"), shared_name="v")
    b.op("ASSIGN_VARIABLE", handle, b.input((2, 3)), out=[])
    module = b.finish(b.op("READ_VARIABLE", handle, out=b.tensor((2, 3))))
    return module, random_rows(module, 3, rng)


@example
def attention(rng):
    b, floats = Builder(), [(1, 1, 8), *[(8, 8)] * 4, (1, 1, 4), (1, 1, 4), (1, 1, 1, 5), *[(1, 5, 2, 4)] * 2]
    module = b.finish(b.op("ATTENTION", *map(b.input, floats), b.input((1,), "int64")))
    *rows, _ = random_rows(module, 3, rng)
    return module, [*(of_input / 2 for of_input in rows), np.array([[0], [4], [2]])]
