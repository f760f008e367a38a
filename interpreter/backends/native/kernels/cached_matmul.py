"""CACHED_MATMUL: each row writes its token's vectors into the cache, and reads only the places up to its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from interpreter.backends.native.code import Code, Expr, Pointer, Routine, vector_of
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View
from interpreter.backends.native.program import Program
from interpreter.backends.native.simd import flushing_subnormals
from interpreter.backends.native.types import FLOAT32, INT32, INT64
from interpreter.ops.contract.context import Op
from interpreter.ops.families.cached_matmul import BLOCK, TokenCache

_QUERIES_AT_ONCE = 4


class _Head(NamedTuple):
    """One head of one row."""

    left: Pointer
    vector: Pointer
    first_block: Pointer
    result: Pointer
    place: Expr
    first_shared_block: Pointer
    """The same head's first block in slot 0."""
    shared_blocks: Expr


@dataclass(frozen=True)
class _CachedProduct(Routine):
    """Arguments: the five dense operands, the cache's memory, and the dense result."""

    slots: int
    heads: int
    places: int
    depth: int
    queries: int
    """The lines of the left operand for each head."""
    row_strides: tuple[int, ...]
    """The distance from row to row, in each operand and in the result."""

    @property
    def block_stride(self) -> int:
        return self.slots * self.heads * BLOCK * self.depth

    def each_head(self, code: Code, left_width: int, result_width: int) -> Iterator[_Head]:
        *operands, memory, results = code.arguments(FLOAT32, FLOAT32, INT32, INT32, INT32, FLOAT32, FLOAT32)
        for row in code.loop(code.rows):
            left, vectors, place, slot, shared_places, result = (
                pointer + row * stride for pointer, stride in zip((*operands, results), self.row_strides)
            )
            last = place.load().to(INT64).at_least(0).at_most(self.places - 1)
            shared = shared_places.load().to(INT64).at_least(0).at_most(last)
            first_head = slot.load().to(INT64).at_least(0).at_most(self.slots - 1) * self.heads
            for number in code.loop(self.heads):
                head = _Head(
                    left + number * (self.queries * left_width),
                    vectors + number * self.depth,
                    memory + (first_head + number) * (BLOCK * self.depth),
                    result + number * (self.queries * result_width),
                    last,
                    memory + number * (BLOCK * self.depth),
                    shared / BLOCK,
                )
                with code.when(last.equals(shared) & ((shared & BLOCK - 1) > 0)):
                    self._copy_partly_shared_block(code, head)
                yield head

    def _copy_partly_shared_block(self, code: Code, head: _Head) -> None:
        """A sequence that begins within a block goes on in a copy of it."""
        start = head.shared_blocks * self.block_stride
        for at in code.loop(BLOCK * self.depth, BLOCK):
            (head.first_block + start + at).store((head.first_shared_block + start + at).load(BLOCK))

    def each_block(self, code: Code, head: _Head) -> Iterator[tuple[Expr, Pointer, Pointer]]:
        """Yields each filled block's first place, its memory, and the memory of the block that is read next."""

        def block(number: Expr) -> Pointer:
            first = head.first_block.unless(number < head.shared_blocks, head.first_shared_block)
            return first + number * self.block_stride

        last = head.place / BLOCK
        of_next_head = block(head.shared_blocks) + BLOCK * self.depth
        for number in code.loop(last + 1):
            yield number * BLOCK, block(number), block(number + 1).unless(number.equals(last), of_next_head)


class CachedScores(_CachedProduct):
    """Multiplies queries by the cached keys. The lines of its result are padded to whole blocks."""

    def emit(self, code: Code) -> None:
        width = -(-self.places // BLOCK) * BLOCK
        zeros = code.constant(FLOAT32.times(BLOCK), 0)
        lane_numbers = vector_of([code.constant(INT32, lane) for lane in range(BLOCK)])
        for head in self.each_head(code, self.depth, width):
            column = head.first_block + (head.place / BLOCK * self.block_stride + (head.place & BLOCK - 1))
            for at in code.loop(self.depth):
                (column + at * BLOCK).store((head.vector + at).load())
            for start, block, following in self.each_block(code, head):
                is_filled = lane_numbers <= (head.place - start).to(INT32)
                for first, count in code.pieces(self.queries, _QUERIES_AT_ONCE):
                    # Two sums for each query keep the multipliers busy.
                    sums = [[code.variable(zeros) for _ in range(2)] for _ in range(count)]
                    for at, steps in code.pieces(self.depth, 2):
                        for step in range(steps):
                            (following + (at + step) * BLOCK).prefetch()
                            keys = (block + (at + step) * BLOCK).load(BLOCK)
                            for query, pair in enumerate(sums):
                                factor = (head.left + ((first + query) * self.depth + at + step)).load()
                                pair[step].set(keys.intrinsic("fmuladd", factor, pair[step].get()))
                    for query, (even, odd) in enumerate(sums):
                        scores = is_filled.select(even.get() + odd.get(), 0)
                        (head.result + ((first + query) * width + start)).store(scores)
            for line in code.loop(self.queries):
                for start in code.loop(code.index(width), BLOCK, (head.place / BLOCK + 1) * BLOCK):
                    (head.result + (line * width + start)).store(zeros)


class CachedValues(_CachedProduct):
    def emit(self, code: Code) -> None:
        lanes = code.target.lanes
        with flushing_subnormals(code, FLOAT32):
            for head in self.each_head(code, self.places, self.depth):
                line = head.first_block + (
                    head.place / BLOCK * self.block_stride + (head.place & BLOCK - 1) * self.depth
                )
                for at, count in code.pieces(self.depth, lanes):
                    (line + at).store((head.vector + at).load(count))
                for first, queries in code.pieces(self.queries, _QUERIES_AT_ONCE):
                    for at, count in code.pieces(self.depth, lanes * code.target.registers // 8):
                        sizes = {offset: min(lanes, count - offset) for offset in range(0, count, lanes)}
                        self._tile(code, head, [first + query for query in range(queries)], at, sizes)

    def _tile(self, code: Code, head: _Head, queries: list[Expr], at: Expr, sizes: dict[int, int]) -> None:
        """Some queries' sums for a stretch of the depth, whose vectors have those offsets and `sizes`."""
        sums = [
            {offset: code.variable(code.constant(FLOAT32.times(size), 0)) for offset, size in sizes.items()}
            for _ in queries
        ]
        for start, block, following in self.each_block(code, head):
            for place in code.loop((head.place + 1 - start).at_most(BLOCK)):
                weights = [(head.left + (query * self.places + start + place)).load() for query in queries]
                for offset, size in sizes.items():
                    position = place * self.depth + at + offset
                    (following + position).prefetch()
                    values = (block + position).load(size)
                    for weight, of_query in zip(weights, sums):
                        of_query[offset].set(values.intrinsic("fmuladd", weight, of_query[offset].get()))
        for query, of_query in zip(queries, sums):
            for offset, total in of_query.items():
                (head.result + (query * self.depth + at + offset)).store(total.get())


@lowering("CACHED_MATMUL")
def cached_matmul(op: Op) -> Lowered:
    cache: TokenCache = op.options["cache"]
    *lines, width = op.output.shape

    def build(program: Program) -> None:
        operands = list(map(program.dense, op.inputs))
        result = program.temporary(FLOAT32, (*lines, width if cache.sums_places else -(-width // BLOCK) * BLOCK))
        kind = CachedValues if cache.sums_places else CachedScores
        strides = tuple(view.block.row_stride for view in (*operands, result))
        routine = kind(
            cache.slots, cache.heads, cache.places, cache.depth, op.output.size // width // cache.heads, strides
        )
        program.call(routine, *operands, View.over(cache.memory), result)
        program.alias(op.output, result.sliced(len(lines), 0, width))

    return Lowered(build)
