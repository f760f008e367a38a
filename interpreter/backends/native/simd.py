"""The vector operations whose best form depends on the target.

Integer sums are twice as wide as the int16 that they come from and return to, so they are handled in *bundles* of two
vectors. x86 widens and narrows within each 128 bits, which leaves a bundle's channels in the order of `bundle_order`;
weights and constants are packed in that order, and no shuffle is ever needed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from interpreter.backends.native.code import Code, Expr, Pointer, concatenated
from interpreter.backends.native.targets import ByteDot, Dot, Target, host_architecture
from interpreter.backends.native.types import FLOAT32, INT8, INT16, INT32, INT64, Type
from interpreter.ir.types import Array

_FLUSH_OPERANDS_AND_RESULTS = 0x8040
_DOWNWARDS = 9  # _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC
_AS_SET = 4  # _MM_FROUND_CUR_DIRECTION
_TO_NEAREST = {4: "llvm.x86.sse2.cvtps2dq", 8: "llvm.x86.avx.cvt.ps2dq.256"}
_MULTIPLY_PAIRS = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}
_PACK_SIGNED = {4: "llvm.x86.sse2.packssdw.128", 8: "llvm.x86.avx2.packssdw", 16: "llvm.x86.avx512.packssdw.512"}
_PACK_UNSIGNED = {4: "llvm.x86.sse41.packusdw", 8: "llvm.x86.avx2.packusdw", 16: "llvm.x86.avx512.packusdw.512"}
_PICK_WORDS = "llvm.x86.avx512.vpermi2var.hi.512"
_PACK_BYTES = {8: "llvm.x86.sse2.packuswb.128", 16: "llvm.x86.avx2.packuswb", 32: "llvm.x86.avx512.packuswb.512"}


def dot_depth(target: Target, element: Type) -> int:
    """How many products `dot` adds to each lane."""
    if element == INT8:
        return 4
    return 1 if element.is_float or target.dot is Dot.WIDENING else 2


def dot(total: Expr, inputs: Expr, weights: Expr) -> Expr:
    """`total` plus the products of operands that have `dot_depth` neighbouring elements for each of its lanes."""
    code = total.code
    target = total.code.target
    lanes = total.lanes
    if total.type.is_float:
        return inputs.intrinsic("fmuladd", weights, total)
    if inputs.type.bits == 8 and target.byte_dot is ByteDot.SIGNED:
        return code.call("llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, inputs, weights)
    if target.dot is Dot.WIDENING:
        return total + inputs.to(INT32) * weights.to(INT32)
    if target.dot is Dot.PAIRS:
        return total + code.call(_MULTIPLY_PAIRS[lanes], total.type, inputs, weights)
    name = f"llvm.x86.avx512.{'vpdpbusd' if inputs.type.bits == 8 else 'vpdpwssd'}.{lanes * 32}"
    return code.call(name, total.type, total, inputs.reinterpreted(INT32), weights.reinterpreted(INT32))


def pinned(x: Expr) -> Expr:
    """Forces the vector into a register at this point of the code.

    Without this, LLVM reorders the integer sums of an x86 tile and starts their products early. It then runs out of
    registers.
    """
    if x.code.target.dot is Dot.WIDENING:
        return x
    return x.code.value(x.type, f'call {x.type} asm sideeffect "", "=v,0"({x})')


def accumulated(total: Expr, a: Expr, b: Expr) -> Expr:
    """`pinned(dot(...))` of floats, in the total's own register. LLVM would move it to that of a dying operand."""
    if not total.code.target.architecture == host_architecture() == "x86_64":  # only the host's assembler is at hand
        return dot(total, a, b)
    instruction = f'call {total.type} asm sideeffect "vfmadd231ps $3, $2, $0", "=v,0,v,v"({total}, {a}, {b})'
    return total.code.value(total.type, instruction)


@contextmanager
def flushing_subnormals(code: Code, element: Type) -> Iterator[None]:
    """Makes the products in this code treat floats under 2**-126 as 0.

    Trained weights are often that tiny, and on many x86 CPUs each such product costs as much as a hundred others.
    """
    if not element.is_float or code.target.architecture != "x86_64":
        yield
        return
    control = code.variable(code.constant(INT32, 0))
    code.call_for_effect("llvm.x86.sse.stmxcsr", f"ptr {control.slot}")
    flushing = code.variable(control.get() | _FLUSH_OPERANDS_AND_RESULTS)
    code.call_for_effect("llvm.x86.sse.ldmxcsr", f"ptr {flushing.slot}")
    yield
    code.call_for_effect("llvm.x86.sse.ldmxcsr", f"ptr {control.slot}")


def broadcast_operand(source: Pointer, lanes: int) -> Expr:
    """The `dot_depth` elements at `source`, for each of `lanes` sums."""
    if dot_depth(source.code.target, source.element) == 1:
        return source.load().splat(lanes)
    return source.cast(INT32).load().splat(lanes).reinterpreted(source.element)


def bundle_order(target: Target, element: Type, lanes: int) -> list[int]:
    """The channel in each lane of a bundle whose operands are of `element`."""
    channels = range(2 * lanes)
    in_order = element.is_float or target.dot is Dot.WIDENING
    return list(channels) if in_order else sorted(channels, key=lambda at: at // 4 % 2)


def lanewise_operands(vectors: Sequence[Expr]) -> list[Expr]:
    """Makes the operands for a bundle's two sums, from `dot_depth` vectors that each have the bundle's channels."""
    first = vectors[0]
    lanes = vectors[0].lanes // 2
    order = bundle_order(first.code.target, first.type, lanes)
    return [
        first.shuffle((at + which * first.lanes for at in half for which in range(len(vectors))), vectors[-1])
        for half in (order[:lanes], order[lanes:])
    ]


def byte_operands(lines: Sequence[Expr]) -> list[Expr]:
    """Makes the operands for four vectors of sums, from four vectors of bytes that each have all their channels.

    The sums' channels are in the order of `byte_order`.
    """
    pairs = [interleaved(lines[0], lines[1]), interleaved(lines[2], lines[3])]
    words = (interleaved(a.reinterpreted(INT16), b.reinterpreted(INT16)) for a, b in zip(*pairs))
    return [operand.reinterpreted(INT8) for halves_of_pair in words for operand in halves_of_pair]


def interleaved(a: Expr, b: Expr) -> list[Expr]:
    """The lanes of both in turn: those of the lower half of each 128 bits, and those of the upper half."""
    count = 128 // a.type.bits
    lower = [start + at for start in range(0, a.lanes, count) for at in range(count // 2)]
    return [a.shuffle((at + skip + source for at in lower for source in (0, a.lanes)), b) for skip in (0, count // 2)]


def byte_order(lanes: int) -> list[int]:
    """The channel in each lane of the four vectors that `byte_operands` are for."""
    return sorted(range(4 * lanes), key=lambda channel: channel // 4 % 4)


def packed_bytes(low: Expr, high: Expr) -> Expr:
    """Two `narrowed` bundles in `byte_order` as bytes in channel order. They must fit the target's kind of byte."""
    if low.code.target.dot is Dot.WIDENING:
        return concatenated([low, high]).to(INT8)
    return low.code.call(_PACK_BYTES[low.lanes], INT8.times(2 * low.lanes), low, high)


def in_channel_order(low: Expr, high: Expr) -> Expr:
    """A bundle of integer sums as one vector."""
    order = bundle_order(low.code.target, low.type, low.lanes)
    return low.shuffle(map(order.index, range(len(order))), high)


def saturated_int16(x: Expr) -> Expr:
    return x.at_least(-(1 << 15)).at_most((1 << 15) - 1).to(INT16)


def narrowed(vectors: Sequence[Expr], *, unsigned: bool = False) -> Expr:
    """A bundle or a single vector of int32, saturated to 16 bits and in channel order."""
    code = vectors[0].code
    lanes = vectors[0].lanes
    if len(vectors) == 2 and code.target.dot is not Dot.WIDENING:
        return code.call((_PACK_UNSIGNED if unsigned else _PACK_SIGNED)[lanes], INT16.times(2 * lanes), *vectors)
    wide = concatenated(vectors)
    return wide.at_least(0).at_most((1 << 16) - 1).to(INT16) if unsigned else saturated_int16(wide)


def multiply_high(x: Expr, factors: Pointer) -> Expr:
    """The upper halves of the products of int32. One more factor than `x` has lanes is read."""
    lanes = x.lanes
    if x.code.target.dot is Dot.WIDENING:
        return (x.to(INT64) * factors.load(lanes).to(INT64) >> 32).to(INT32)
    even = _even_products(x, factors.load(lanes)).reinterpreted(INT32)
    odd = _even_products(_odd_lanes(x), (factors + 1).load(lanes)).reinterpreted(INT32)
    return even.shuffle((lanes + lane if lane % 2 else lane + 1 for lane in range(lanes)), odd)


def multiply_fraction(x: Expr, factor: Expr) -> Expr:
    """int32 times `factor` / 2**31, with halves rounded up. They must not both be the least int32."""
    lanes = x.lanes
    factor = x.like(factor)
    if x.code.target.dot is Dot.WIDENING or lanes < 2 or lanes % 2:
        return (x.to(INT64) * factor.to(INT64) + (1 << 30) >> 31).to(INT32)
    even = (_even_products(x, factor) + (1 << 30) >> 31).reinterpreted(INT32)
    odd = (_even_products(_odd_lanes(x), _odd_lanes(factor)) + (1 << 30) << 1).reinterpreted(INT32)
    return even.shuffle((lane + lanes * (lane % 2) for lane in range(lanes)), odd)


def can_round_down(target: Target) -> bool:
    """Whether it has `multiply_add_down` and `floored`, each as one instruction."""
    return "avx512f" in target.features


def multiply_add_down(a: Expr, b: Expr, c: Expr) -> Expr:
    """a * b + c in float32, rounded once and towards minus infinity."""
    operands = *(x.resized(16) for x in (a, b, c)), a.code.constant(INT32, _DOWNWARDS)
    return a.code.call("llvm.x86.avx512.vfmadd.ps.512", FLOAT32.times(16), *operands).resized(a.lanes)


def floored(x: Expr) -> Expr:
    """Rounds a float32 down to an int32, which it must fit."""
    code = x.code
    whole = INT32.times(16)
    every_lane = code.constant(whole, 0), code.constant(INT16, -1)
    operands = x.resized(16), *every_lane, code.constant(INT32, _DOWNWARDS)
    return code.call("llvm.x86.avx512.mask.cvtps2dq.512", whole, *operands).resized(x.lanes)


def nearest(x: Expr) -> Expr:
    """Rounds a float32 to the nearest int32, with halves to even. Below its range it gives the least int32."""
    code = x.code
    features = x.code.target.features
    if x.lanes > code.target.lanes:
        return concatenated([nearest(half) for half in halves(x)])
    if x.lanes == 16 and "avx512f" in features:
        whole = INT32.times(16)
        operands = x, code.constant(whole, 0), code.constant(INT16, -1), code.constant(INT32, _AS_SET)
        return code.call("llvm.x86.avx512.mask.cvtps2dq.512", whole, *operands)
    if x.lanes in _TO_NEAREST and ("avx2" in features or (x.lanes == 4 and code.target.architecture == "x86_64")):
        return code.call(_TO_NEAREST[x.lanes], INT32.times(x.lanes), x)
    whole = INT32.times(x.lanes)
    return code.call(f"llvm.fptosi.sat.{whole.suffix}.{x.type.suffix}", whole, x.intrinsic("roundeven"))


def _even_products(a: Expr, b: Expr) -> Expr:
    """x86 multiplies every other int32 into an int64 in one instruction."""
    return (a.reinterpreted(INT64) << 32 >> 32) * (b.reinterpreted(INT64) << 32 >> 32)


def _odd_lanes(x: Expr) -> Expr:
    return x.shuffle(lane | 1 for lane in range(x.lanes))


def halves(x: Expr) -> list[Expr]:
    return [x.shuffle(range(x.lanes // 2)), x.shuffle(range(x.lanes // 2, x.lanes))]


def across(vector: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """All the lanes combined into a scalar."""
    while vector.lanes > 1:
        vector = combine(*halves(vector))
    return vector.lane(0)


def across_each(vectors: Sequence[Expr]) -> Expr:
    """The sum of each vector's lanes, in a lane of its own. There are 4 or 8, and all are summed in one order."""
    lanes = len(vectors)
    while vectors[0].lanes > lanes:
        vectors = [low + high for low, high in map(halves, vectors)]
    while len(vectors) > 1:
        bit = lanes // len(vectors)
        same_lanes, other = ([(lane ^ flip) + lanes * bool(lane & bit) for lane in range(lanes)] for flip in (0, bit))
        vectors = [a.shuffle(same_lanes, b) + a.shuffle(other, b) for a, b in zip(vectors[::2], vectors[1::2])]
    return vectors[0]


def byte_table(target: Target, entries: Array) -> Array:
    """256 bytes in the order in which `look_up_bytes` reads them."""
    if "avx2" not in target.features:
        return entries
    if "avx512bw" in target.features:
        return entries.reshape(2, 128).T.ravel()
    pieces = entries.reshape(2, 8, 16).swapaxes(0, 1)
    return np.concatenate([pieces[:1], pieces[1:] ^ pieces[:-1]]).ravel()


def look_up_bytes(table: Pointer, indices: Expr) -> Expr:
    """The entries of a `byte_table` at the low bytes of int16, as int16 from 0 to 255."""
    features = table.code.target.features
    if "avx512bw" in features:
        return _look_up_in_words(table.cast(INT16), indices)
    low_bytes = indices.to(INT8)
    found = (
        _look_up_in_pieces(table, low_bytes) if "avx2" in features else table.lookup(low_bytes.to(INT32, unsigned=True))
    )
    return found.to(INT16, unsigned=True)


def _look_up_in_words(table: Pointer, indices: Expr) -> Expr:
    """AVX-512 picks from 64 words at a time. Word i of the table has the entries i and i + 128."""
    if indices.lanes > 32:
        return concatenated([_look_up_in_words(table, half) for half in halves(indices)])
    full = indices.resized(32)
    registers = [(table + 32 * at).load(32) for at in range(4)]
    low, high = (table.code.call(_PICK_WORDS, full.type, registers[at], full, registers[at + 1]) for at in (0, 2))
    words = (full & 64).equals(0).select(low, high)
    return ((full & 128).equals(0).select(words, words >> 8) & 255).resized(indices.lanes)


def _look_up_in_pieces(table: Pointer, indices: Expr) -> Expr:
    """Looks up 256 entries with AVX2's shuffle, which takes 16 entries at a time and gives 0 for a negative index.

    Each half of the register serves half of the table. The table is stored as the differences (XOR) between its pieces
    of 16. The indices count down by 16 for each piece, so the differences add up to the entry that is wanted.
    """
    code = table.code
    lanes = indices.lanes
    if lanes > 16:
        return concatenated([_look_up_in_pieces(table, half) for half in halves(indices)])
    remaining = concatenated([indices.resized(16), indices.resized(16) ^ -128])
    found = code.constant(INT8.times(32), 0)
    for piece in range(8):
        found ^= code.call("llvm.x86.avx2.pshuf.b", found.type, (table + 32 * piece).load(32), remaining)
        remaining = remaining.intrinsic("ssub.sat", 16)
    low, high = halves(found)
    return (low | high).resized(lanes)
