"""CONCATENATION and PACK."""

from interpreter.backends.native.kernels.tables import translate
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import can_hold, held_alike
from interpreter.backends.native.program import Program
from interpreter.ops.contract.context import Op
from interpreter.ops.families.joining import Pieces, rescaling_table
from interpreter.ops.numerics.tables import all_codes


@lowering("CONCATENATION", "PACK")
def join(op: Op) -> Lowered | None:
    pieces = Pieces.of(op)
    output = op.output
    placed = [(piece, span) for piece, span in zip(op.inputs, pieces.spans) if piece.size]
    if op.options.get("fused_activation_function", "NONE") != "NONE" or not all(can_hold(x) for x, _ in placed):
        return None

    def build(program: Program) -> None:
        whole = program.result(output)
        for piece, span in placed:
            place = whole.sliced(pieces.axis, *span).regrouped(piece.shape)
            table = rescaling_table(piece, output)
            assert place is not None, "at most an axis of size 1 has gone"
            if table is None and held_alike(piece, output):
                program.copy(program.view(piece), place)
            else:
                translate(program, all_codes(piece.dtype) if table is None else table, [piece], output, place)

    return Lowered(build, gains=False)
