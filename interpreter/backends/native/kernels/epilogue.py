"""From sums of products to results, in registers: bias, rounding and clamp.

Each channel has a few constants, its *fields*. They are packed vector by vector: all the fields of one vector's
channels, then those of the next.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Code, Expr, Pointer, Routine, concatenated
from interpreter.backends.native.output_stage import Piece, Place, finished
from interpreter.backends.native.types import FLOAT32, FLOAT64, INT16, INT32, Type
from interpreter.ir.types import Array
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.numerics.epilogue import Clamp, Requantizer
from interpreter.ops.numerics.fixedpoint import Multiplier

INT32_LIMIT = 1 << 31


class Fields(NamedTuple):
    """The constants of one vector of channels."""

    start: Pointer
    lanes: int

    def at(self, word: int, element: Type = INT32) -> Pointer:
        """The field that has `word` 32-bit words of each channel ahead of it."""
        return (self.start + word * self.lanes).cast(element)

    def load(self, word: int, element: Type = INT32) -> Expr:
        return self.at(word, element).load(self.lanes)


@dataclass(frozen=True)
class Epilogue(ABC):
    element: ClassVar[Type]
    """The type of the operands."""
    total: ClassVar[Type]
    """The type of the sums."""
    result: ClassVar[Type]
    words: ClassVar[int]
    """The size of a channel's fields. The first is always what its sum starts from."""
    gain: ClassVar[int] = 1
    """The factor that it expects in the sums, which the weights supply."""

    def fields(self, constants: Pointer, lanes: int, vectors: int) -> list[Fields]:
        return [Fields(constants + vector * lanes * self.words, lanes) for vector in range(vectors)]

    def start(self, fields: Fields) -> Expr:
        return fields.load(0, self.total)

    def store(
        self,
        pixels: Sequence[Sequence[Expr]],
        fields: Sequence[Fields],
        destinations: Iterable[Place],
        count: int,
    ) -> None:
        """Finish `count` channels of some pixels, whose sums are whole bundles and then at most one single vector."""
        lanes = fields[0].lanes
        bundles = range(0, len(fields), 2)
        # No store comes between the pixels, so they share the loads of the fields, and no load waits on a store.
        pieces = []
        singles = self._singles([sums[-1] for sums in pixels], fields[-1])
        for sums, destination in zip(pixels, destinations):
            for at in bundles:
                vector = self.finish(sums[at : at + 2], fields[at : at + 2]) if at + 1 < len(sums) else next(singles)
                pieces.append(Piece(destination + at * lanes, vector, min(count - at * lanes, vector.lanes)))
        for pointer, vector, present in finished(pieces):
            pointer.store(vector, present)

    def _singles(self, sums: Sequence[Expr], fields: Fields) -> Iterator[Expr]:
        """The results of single vectors of several pixels. Two of them are finished as one bundle."""
        for pair in (sums[at : at + 2] for at in range(0, len(sums), 2)):
            results = self.finish(pair, [fields] * len(pair))
            order = simd.bundle_order(results.code.target, self.element, fields.lanes)
            yield from simd.halves(results.shuffle(order)) if len(pair) == 2 else [results]

    @abstractmethod
    def finish(self, sums: Sequence[Expr], fields: Sequence[Fields]) -> Expr:
        """The results of a bundle or of a single vector, in channel order."""


@dataclass(frozen=True)
class SumOfProducts(Routine):
    """A routine that ends in an epilogue."""

    epilogue: Epilogue

    def emit(self, code: Code) -> None:
        with simd.flushing_subnormals(code, self.epilogue.element):
            self.emit_loops(code)

    @abstractmethod
    def emit_loops(self, code: Code) -> None: ...


def clamped(x: Expr, clamp: Clamp) -> Expr:
    x = x.at_least(clamp.low) if clamp.low > -math.inf else x
    return x.at_most(clamp.high) if clamp.high < math.inf else x


@dataclass(frozen=True)
class FloatEpilogue(Epilogue):
    """Fields: the bias."""

    clamp: Clamp
    element = FLOAT32
    total = FLOAT32
    result = FLOAT32
    words = 1

    def finish(self, sums: Sequence[Expr], fields: Sequence[Fields]) -> Expr:
        return concatenated([clamped(total, self.clamp) for total in sums])


@dataclass(frozen=True)
class WholeSums(Epilogue):
    """Leaves the scaling to a later step. Fields: the bias."""

    element = INT16
    total = INT32
    result = INT32
    words = 1

    def finish(self, sums: Sequence[Expr], fields: Sequence[Fields]) -> Expr:
        return simd.in_channel_order(*sums) if len(sums) == 2 else sums[0]


@dataclass(frozen=True)
class IntegerEpilogue(Epilogue):
    """Fields: the start, the least and the greatest result (each twice, as int16), and those of `rescale`."""

    rectified: bool
    """The least result is 0, so it does not matter how negative sums are rounded."""
    element = INT16
    total = INT32
    result = INT16

    def finish(self, sums: Sequence[Expr], fields: Sequence[Fields]) -> Expr:
        return self.clamped(simd.narrowed(list(map(self.rescale, sums, fields)), unsigned=self.rectified), fields[0])

    def clamped(self, results: Expr, fields: Fields) -> Expr:
        low, high = (fields.at(word, INT16).load(results.lanes) for word in (1, 2))
        return results.intrinsic("umin", high) if self.rectified else results.at_least(low).at_most(high)

    @abstractmethod
    def rescale(self, total: Expr, fields: Fields) -> Expr: ...


@dataclass(frozen=True)
class HighProduct(IntegerEpilogue):
    """`Multiplier.round_twice` for multipliers under 1, in one multiplication, one addition and one shift.

    The upper half of 4 * sum * mantissa is h = (sum * mantissa) >> 30. The first rounding is (h + 1) >> 1, and the
    second adds half of 2**shift, less 1 below zero, and shifts again. Two shifts that round down merge into one.

    Fields: the mantissa, the whole shift, and what is added above zero and below it.
    """

    words = 7
    gain = 4

    def rescale(self, total: Expr, fields: Fields) -> Expr:
        high = simd.multiply_high(total, fields.at(3))
        nudge = fields.load(5)
        return (high + (nudge if self.rectified else (high < 0).select(fields.load(6), nudge))) >> fields.load(4)


@dataclass(frozen=True)
class RoundOnce(IntegerEpilogue):
    """A float64 multiplication done in integers. It is used only where both give the same code for every sum.

    Fields: the mantissa, the shift of the product's upper half, and half of 2**shift.
    """

    words = 6
    gain = HighProduct.gain

    def rescale(self, total: Expr, fields: Fields) -> Expr:
        return (simd.multiply_high(total, fields.at(3)) + fields.load(5)) >> fields.load(4)


@dataclass(frozen=True)
class RoundTwice(IntegerEpilogue):
    """`Multiplier.round_twice` for any multiplier and any int32.

    Fields: the `multiplier_parts`, and -1 where halves go away from zero.
    """

    words = 7

    def rescale(self, total: Expr, fields: Fields) -> Expr:
        return round_twice(total, *(fields.load(word) for word in (3, 4, 5, 6)))


def round_twice(x: Expr, mantissa: Expr, left_shift: Expr, right_shift: Expr, away: Expr | int = -1) -> Expr:
    """`Multiplier.round_twice` on int32."""
    return rounding_shift(simd.multiply_fraction(x << left_shift, mantissa), right_shift, away)


def rounding_shift(x: Expr, bits: Expr | int, away: Expr | int = -1) -> Expr:
    """int32 / 2**bits. Halves go away from zero where `away` is -1, and up where it is 0."""
    mask = (x.like(1) << bits) - 1
    rounds_up = (x & mask) > (mask >> 1) - (x >> 31 & away)
    return (x >> bits) - rounds_up.to(INT32)


@dataclass(frozen=True)
class SingleProduct(IntegerEpilogue):
    """The product in float32, with halves to even. Fields: the multiplier."""

    may_overflow: bool
    has_short_sums: bool
    """No sum reaches 2**23, with its bias."""
    fills_a_byte: bool
    """The results are 0 to 255, so that narrowing to bytes can do the clamping."""
    words = 4

    def rescale(self, total: Expr, fields: Fields) -> Expr:
        scaled = total.to(FLOAT32) * fields.load(3, FLOAT32)
        return simd.nearest(scaled.at_most(1 << 16) if self.may_overflow else scaled)

    def clamped(self, results: Expr, fields: Fields) -> Expr:
        return results.intrinsic("umin", 255) if self.fills_a_byte else super().clamped(results, fields)


@dataclass(frozen=True)
class DoubleProduct(IntegerEpilogue):
    """The product in float64, where it is known to fit an int32.

    Fields: the multiplier and the bias, as float64. The bias is added here only if the sum has no room for it.
    """

    halves_up: bool
    late_bias: bool
    words = 7

    def rescale(self, total: Expr, fields: Fields) -> Expr:
        exact = total.to(FLOAT64) + fields.load(5, FLOAT64) if self.late_bias else total.to(FLOAT64)
        scaled = exact * fields.load(3, FLOAT64)
        half = scaled.like(0.5 if self.halves_up else math.nextafter(0.5, 0))
        if self.rectified:
            return (scaled + half).to(INT32)
        if self.halves_up:
            return (scaled + half).intrinsic("floor").to(INT32)
        return (scaled + half.intrinsic("copysign", scaled)).to(INT32)


class Ending(NamedTuple):
    epilogue: Epilogue
    fields: Sequence[Array]
    """Each has an entry for every channel."""


def integer_ending(requantizer: Requantizer, bias: Array, span: Array, *, may_gain: bool) -> Ending | None:
    """The cheapest epilogue that gives the codes of `requantizer`, less the zero point.

    It must be exact for `bias` plus any sum within `span`, which has the shape (2, channels). `may_gain` says whether
    the weights can be multiplied by `HighProduct.gain` without overflowing.
    """
    if np.abs(bias.astype(float)).max() >= 2.0**36:
        return None
    if requantizer.rounding is Rounding.FLOAT32:
        return _single_product(requantizer, bias, span + bias)
    twice = requantizer.rounding is Rounding.TWICE
    if may_gain and (fast := (_high_product if twice else _round_once)(requantizer, bias, span + bias)):
        return fast
    return general_ending(requantizer, bias) if twice else _double_product(requantizer, bias, span)


def general_ending(requantizer: Requantizer, bias: Array) -> Ending:
    """`Rounding.TWICE` of any sums, which wrap around as they do in the reference."""
    multiplier = requantizer.multiplier
    return _ending(RoundTwice, requantizer, bias, *multiplier_parts(multiplier), -1 * multiplier.rounds_away)


def multiplier_parts(multiplier: Multiplier) -> list[Array]:
    """The mantissa, the left shift and the right shift, as `round_twice` takes them."""
    parts = multiplier.mantissa, np.maximum(multiplier.exponent, 0), np.maximum(-multiplier.exponent, 0)
    return [np.asarray(part, np.int32) for part in parts]


def _single_product(requantizer: Requantizer, bias: Array, totals: Array) -> Ending:
    reach = np.minimum(np.abs(totals).max(axis=0), INT32_LIMIT)
    bounds = np.subtract(astuple(requantizer.clamp), requantizer.zero_point).tolist()
    kind = partial(
        SingleProduct,
        may_overflow=bool((reach * requantizer.real).max() >= 1 << 30),
        has_short_sums=bool(reach.max() < 1 << 23),
        fills_a_byte=bounds == [0, 255],
    )
    return _ending(kind, requantizer, bias, requantizer.real.astype(np.float32).view(np.int32))


def _high_product(requantizer: Requantizer, bias: Array, totals: Array) -> Ending | None:
    mantissa = requantizer.multiplier.mantissa
    exponent = requantizer.multiplier.exponent
    reach = np.abs(totals).max(axis=0)
    # Pruned channels have a huge bias and a tiny multiplier. Their one result needs no arithmetic.
    ends = requantizer(totals).astype(np.int64) - requantizer.zero_point
    varies = (ends[0] != ends[1]) | (exponent > 0) | (reach >= INT32_LIMIT)
    if not ((reach < INT32_LIMIT // HighProduct.gain) & (exponent <= 0) & (exponent >= -29))[varies].all():
        return None
    shift = np.where(varies, -exponent, 0)
    nudge = np.where(varies, 1 + 2 * (1 << shift >> 1), 2 * ends[0])
    fields = mantissa * varies, shift + 1, nudge, nudge - 2 * (varies & requantizer.multiplier.rounds_away)
    return _ending(HighProduct, requantizer, HighProduct.gain * bias, *fields)


def _round_once(requantizer: Requantizer, bias: Array, totals: Array) -> Ending | None:
    if requantizer.rounding is not Rounding.FLOAT64 or requantizer.dtype.numpy.itemsize > 1:
        return None
    reals, channel = np.unique(np.broadcast_to(requantizer.real, bias.shape), return_inverse=True)
    fraction, exponent = np.frexp(reals)
    if np.abs(totals).max() >= INT32_LIMIT // RoundOnce.gain or not 2.0**-22 <= reals[0] <= reals[-1] < 1:
        return None
    # A mantissa that is a little too small steps late, and one too large early. One of the two nearly always fits.
    shift = 1 - exponent.astype(np.int64)
    mantissa = np.ldexp(fraction, 31).astype(np.int64) + 1
    distinct = replace(requantizer, real=reals)
    misfits = np.flatnonzero(~_steps_alike(distinct, mantissa, shift + 30))
    mantissa[misfits] -= 1
    if not _steps_alike(distinct.selected(misfits), mantissa[misfits], shift[misfits] + 30).all():
        return None
    fields = (field[channel] for field in (mantissa, shift, 1 << shift - 1))
    return _ending(RoundOnce, requantizer, RoundOnce.gain * bias, *fields)


def _steps_alike(requantizer: Requantizer, mantissa: Array, bits: Array) -> Array:
    """For each channel, whether sum * mantissa / 2**bits, halves up, gives the same codes. Neither ever falls."""
    codes = np.arange(requantizer.clamp.low + 1, requantizer.clamp.high + 1, dtype=np.int64)[:, None]
    first_sums = -(-(2 * (codes - requantizer.zero_point) - 1 << bits - 1) // mantissa)
    alike = (requantizer(first_sums) >= codes) & (requantizer(first_sums - 1) < codes)
    return np.asarray(alike.all(axis=0) & (mantissa < INT32_LIMIT))


def _double_product(requantizer: Requantizer, bias: Array, span: Array) -> Ending | None:
    real = requantizer.real
    halves_up = requantizer.rounding is Rounding.SHORT
    if halves_up:  # 37 bits times 15 are exact in float64
        real = np.ldexp(requantizer.multiplier.short_mantissa.astype(float), requantizer.multiplier.exponent - 15)
    reach = np.abs(span + bias).max(axis=0)
    in_range = np.abs(span).max() < INT32_LIMIT and (reach * np.abs(real) < INT32_LIMIT - 1).all()
    if not in_range or (halves_up and np.abs(real).max() >= 2**13):
        return None
    late_bias = bool(reach.max() >= INT32_LIMIT)
    kind = partial(DoubleProduct, halves_up=halves_up, late_bias=late_bias)
    return _ending(kind, requantizer, bias * (not late_bias), real, bias.astype(float))


def _ending(kind: Callable[[bool], Epilogue], requantizer: Requantizer, start: Array, *fields: Array) -> Ending:
    low, high = (int(bound) - requantizer.zero_point for bound in astuple(requantizer.clamp))
    bounds = [np.array([bound, bound], np.int16).view(np.int32) for bound in (low, high)]
    broadcast = [np.broadcast_to(field, start.shape) for field in (start, *bounds, *fields)]
    return Ending(kind(low == 0 <= high), [x if x.dtype == np.float64 else x.astype(np.int32) for x in broadcast])
