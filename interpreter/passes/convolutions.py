"""Folds the nodes that exporters put around a convolution back into its options."""

import numpy as np

from interpreter.ir.graph import Node
from interpreter.ops.families.padding import Padding
from interpreter.ops.numerics.window import Window
from interpreter.passes.operators import CONVOLUTIONS, constant_ints, is_float, operand, optional
from interpreter.passes.rewriter import Rewriter, reshaped
from interpreter.passes.rule import rule
from interpreter.passes.shapes import plain_move

_STEPS = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")


@rule(*CONVOLUTIONS, exact=True)
def fuse_padding(node: Node, edit: Rewriter) -> bool:
    """A PAD ahead of a VALID convolution is SAME padding, if the windows then start at the same places."""
    pad = edit.producer(optional(node, 0), "PAD")
    if pad is None or node.options["padding"] != "VALID" or (op := plain_move(pad, edit)) is None:
        return False
    result = edit.facts.shape(node.outputs[0])
    kernel = edit.facts.shape(operand(node, 1))
    if result is None or kernel is None or op.optional(2) is not None or not op.input(0).size:
        return False
    options = node.options | {"padding": "SAME"}
    padding = Padding.of(op)
    window = Window.of(options, op.input(0).shape[1:3], kernel[1:3])
    if window.output != result[1:3] or padding.before != (0, *window.before, 0) or any(padding.after[::3]):
        return False
    edit.credit(edit.replace(node, node.op, [pad.inputs[0], *node.inputs[1:]], options), [pad])
    return True


@rule("BATCH_TO_SPACE_ND", exact=True)
def fuse_integer_dilation(node: Node, edit: Rewriter) -> bool:
    """SPACE_TO_BATCH_ND, a quantized convolution and BATCH_TO_SPACE_ND are a dilated convolution."""
    return node.outputs[0].type.is_quantized and _fuse_dilation(node, edit)


@rule("BATCH_TO_SPACE_ND", exact=False)
def fuse_float_dilation(node: Node, edit: Rewriter) -> bool:
    """Fuses a dilation into a float convolution.

    This is not exact, since the sums may then be taken in another order.
    """
    return _fuse_dilation(node, edit)


def _fuse_dilation(node: Node, edit: Rewriter) -> bool:
    conv = edit.sole_producer(optional(node, 0), *CONVOLUTIONS)
    spread = edit.producer(optional(conv, 0), "SPACE_TO_BATCH_ND") if conv else None
    if conv is None or spread is None or not plain_move(node, edit) or (op := plain_move(spread, edit)) is None:
        return False
    x = operand(spread, 0)
    block = constant_ints(spread.inputs[1]) or []
    if conv.options["padding"] != "VALID" or any(conv.options[step] != 1 for step in _STEPS):
        return False
    # Dynamic-range weights quantize each image of the batch by its own range.
    if len(block) != 2 or block != constant_ints(node.inputs[1]) or is_float(x) != is_float(operand(conv, 1)):
        return False
    padded, cropped = (np.reshape(constant_ints(end.inputs[2]) or (), (2, 2)) for end in (spread, node))
    if ((amounts := np.pad(padded - cropped, ((1, 1), (0, 0)))) < 0).any():
        return False
    if amounts.any():
        kind = reshaped(x, tuple(np.add(op.input(0).shape, amounts.sum(axis=1)).tolist()))
        x = edit.emit(node, "PAD", [x, edit.ints(x, amounts)], kind, stands_for=[spread])
    options = conv.options | {"dilation_h_factor": block[0], "dilation_w_factor": block[1]}
    edit.replace(node, conv.op, [x, *conv.inputs[1:]], options, fuses=[conv, spread])
    return True
