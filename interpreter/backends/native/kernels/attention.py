"""A matrix product, the softmax of its lines and their product with another matrix, a few lines at a time.

The scores never leave the first-level cache. The arithmetic is that of the three routines, so no result changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from interpreter.backends.native import simd
from interpreter.backends.native.code import CACHE_LINE, Code, Expr, Pointer, Routine
from interpreter.backends.native.fusion import merged
from interpreter.backends.native.kernels.matmul import MatMul, each_matrix
from interpreter.backends.native.kernels.softmax import Softmax
from interpreter.backends.native.memory import Layout, View
from interpreter.backends.native.program import Launch
from interpreter.backends.native.types import INT8

_MOST_FETCHED = 512
"""The bytes of one line that are fetched ahead. The CPU itself foresees the rest of a longer one."""


@dataclass(frozen=True)
class Attention(Routine):
    """Runs `scores`, `softmax` and `mix` on one chunk of lines after another.

    Its arguments are, in this order:
    - those of `scores`, with scratch memory for one chunk in place of the result;
    - the softmax's constants and its scratch memory;
    - those of `mix`, with scratch memory for one chunk in place of the left matrix. Without `mix`, the softmax's
      result.
    """

    scores: MatMul
    softmax: Softmax
    mix: MatMul | None

    def emit(self, code: Code) -> None:
        scores = self.scores
        softmax = self.softmax
        mix = self.mix
        element = self.softmax.peak.total
        queries, keys, constants, packed = scores.declare_extra_arguments(code)
        output_stage = scores.output_stage.open(code)
        *others, room = output_stage.pointers
        table = code.arguments(softmax.exponential, softmax.exponential)
        pointers = [queries, keys, *others]
        layouts = scores.layouts[:-1]
        if mix is None:
            pointers = [*pointers, *code.arguments(element)]
            layouts = scores.layouts
        else:
            shares, values, mix_constants, mix_packed = mix.declare_extra_arguments(code)
            result = mix.output_stage.open(code)
            pointers = [*pointers, values, *result.pointers]
            layouts = (*layouts, *mix.layouts[1:])
        for matrices in each_matrix(code, pointers, layouts):
            scores.pack(matrices[1], packed)
            if mix:
                mix.pack(matrices[2 + len(others)], mix_packed)
            for start, count in scores.chunks(code):
                left, _, *lines = (x + start * code.size(layout.strides[-2]) for x, layout in zip(matrices, layouts))
                with simd.flushing_subnormals(code, scores.epilogue.element):
                    scores.multiply(left, packed, constants, output_stage.at([*lines[: len(others)], room]), count)
                for line in code.loop(count):
                    at = line * code.size(softmax.size)
                    for matrix, layout in zip(matrices, layouts):
                        _prefetch_next_head(matrix, layout, start + line)
                    softmax.of_vector(room + at, (shares if mix else lines[-1]) + at, *table)
                if mix:
                    with simd.flushing_subnormals(code, element):
                        mix.multiply(shares, mix_packed, mix_constants, result.at(lines[len(others) + 1 :]), count)


def _prefetch_next_head(matrix: Pointer, layout: Layout, line: Expr) -> None:
    """Fetches one line of the next head's matrix. The heads alternate in memory, which the CPU does not foresee."""
    head_strides = [stride for size, stride in zip(layout.shape[:-2], layout.strides) if size > 1]
    (inner, length), (outer, _) = sorted(zip(layout.strides[-2:], layout.shape[-2:]))
    if head_strides and inner == 1 and 0 < head_strides[-1] < outer:
        code = matrix.code
        first = matrix + code.size(head_strides[-1]) + line * code.size(outer)
        for offset in range(0, min(length * layout.element.bytes, _MOST_FETCHED), CACHE_LINE):
            (first.cast(INT8) + offset).prefetch()


def with_attention(steps: Sequence[Launch]) -> list[Launch]:
    """The time goes to the last of the nodes."""
    return merged(merged(steps, _normalized, range(len(steps))), _mixed, range(len(steps)))


def _normalized(first: Launch, second: Launch) -> Launch | None:
    product = first.routine
    softmax = second.routine
    scores = first.arguments[-1]
    if not (isinstance(product, MatMul) and isinstance(softmax, Softmax) and isinstance(scores, View)):
        return None
    source, result, *table = second.arguments
    assert isinstance(source, View) and isinstance(result, View)
    whole = scores.layout.is_dense and scores.block.size == softmax.vectors * softmax.size == result.block.size
    if not whole or scores.shape[-1] != softmax.size or softmax.size <= softmax.longest_side_by_side:
        return None
    room = View.scratch(scores.element, product.chunk * softmax.size)
    arguments = [*first.arguments[:-1], room, *table, result.reshaped(scores.shape)]
    return Launch(Attention(product, softmax, None), arguments, second.meter)


def _mixed(first: Launch, second: Launch) -> Launch | None:
    attention = first.routine
    mix = second.routine
    shares = first.arguments[-1]
    if not (isinstance(attention, Attention) and isinstance(mix, MatMul) and isinstance(shares, View)):
        return None
    left, *rest = second.arguments
    if attention.mix or not isinstance(left, View) or left != shares.broadcast_to(shares.shape):
        return None
    if any(isinstance(x, View) and x.block is shares.block for x in rest):
        return None
    room = View.scratch(shares.element, attention.scores.chunk * attention.softmax.size)
    return Launch(replace(attention, mix=mix), [*first.arguments[:-1], room, *rest], second.meter)
