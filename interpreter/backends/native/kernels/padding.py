"""PAD and PADV2."""

import numpy as np

from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import Border, View, as_held, held_alike
from interpreter.backends.native.program import Program
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Op
from interpreter.ops.families.padding import Padding, constant_filler


def surround(program: Program, x: View, padding: Padding, filler: Array, result: View) -> None:
    """Each element of `result` is written once. `filler` is one element, as it is held."""
    fill = View.of_constant(filler.reshape(()))
    for axis, (before, size) in enumerate(zip(padding.before, x.shape)):
        for start, stop in (0, before), (before + size, result.shape[axis]):
            if start < stop:
                program.copy(fill, result.sliced(axis, start, stop))
        result = result.sliced(axis, before, before + size)
    program.copy(x, result)


@lowering("PAD", "PADV2")
def pad(op: Op) -> Lowered | None:
    x = op.input(0)
    output = op.output
    padding = Padding.of(op)
    if not held_alike(x, output):
        return None
    filler = as_held(output, constant_filler(op))
    before, after = padding.before, padding.after
    if x.rank == 4 and not any(before[::3] + after[::3]) and not filler.view(np.uint8).any():
        # Zeros around images are a border, which the producer leaves room for.
        border = Border(*before[1:3], *after[1:3])
        return Lowered(lambda p: p.alias(output, p.image(x, border).with_border(border)), {x: border}, gains=False)
    return Lowered(lambda p: surround(p, p.view(x), padding, filler, p.result(output)), gains=False)
