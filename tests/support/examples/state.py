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
