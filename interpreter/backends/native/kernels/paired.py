"""Float products with two thirds of the multiplications, for cores whose adders would otherwise be idle.

This is Winograd's inner product of 1968: x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1, where the last two terms
are summed once for each pixel and once for each channel. Of every three inputs two are paired so, and one is multiplied
directly, which keeps as many adders busy as multipliers.

Adding inputs to weights loses digits unless both are of a size. So all are scaled by powers of two: each input by the
size of the weights that it meets, and then each pixel and each channel to a length near 1. Every other pair takes
differences in place of sums, so that x0 x1 does not pile up over inputs that are all positive.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Expr, Pointer, vector_of
from interpreter.backends.native.kernels.epilogue import FloatEpilogue
from interpreter.backends.native.kernels.filters import Coded, Filters
from interpreter.backends.native.kernels.schedule import Choice, Chunk, Method, Problem, Schedule, Sums, Tile
from interpreter.backends.native.kernels.tile import Prefetcher, Tiling
from interpreter.backends.native.kernels.weights import Weights
from interpreter.backends.native.memory import View
from interpreter.backends.native.strided import walk
from interpreter.backends.native.types import FLOAT32, INT32, Type
from interpreter.ir.types import Array

_SIGNS = (1, 0, 0, -1, 0, 0)
"""For each input, the sign with which its product with the next input enters a sum. 0 if it starts no pair.

The pattern repeats. The inputs after its last whole repetition are multiplied directly.
"""
_ROUND = len(_SIGNS)
_VECTORS = 2
_PIXELS = 8
_LEAST_SIZES = ((96, 64), (48, 192))
"""The inputs and channels from which pairs gain. Scaling a pixel costs the same however many channels share it."""
_EXPONENT, _ONE = 0xFF << 23, 127 << 23


@dataclass(frozen=True)
class PairedEpilogue(FloatEpilogue):
    """Fields: the bias, what the pairs of weights add, and the channel's scale."""

    words = 3


@dataclass(frozen=True)
class Paired(Method):
    """Each pixel of a chunk gets a line: its scaled inputs, and at the end its scale and what its pairs add."""

    def argument_types(self) -> dict[str, Type]:
        return {"input_scales": FLOAT32, "lines": FLOAT32}

    def scratch(self, schedule: Schedule) -> dict[str, View]:
        return {"lines": View.scratch(FLOAT32, schedule.chunk * line_size(schedule.tiling))}

    def begin_chunk(self, chunk: Chunk) -> Sums:
        lines = chunk.arguments["lines"]
        code = lines.code
        tiling = chunk.schedule.tiling
        size = line_size(tiling)
        pixels = range(tiling.pixels)
        for first in code.loop(chunk.pixels, len(pixels)):  # in passes, so that a pixel need not wait for its own sums
            for pixel in code.loop(len(pixels)):
                line = lines + (first + pixel) * size
                self._gather(tiling, chunk.inputs_of(first, pixel), chunk.arguments["input_scales"], line)
            for pixel in code.loop(len(pixels)):
                self._normalize(tiling, lines + (first + pixel) * size)

        def sums(tile: Tile) -> list[list[Expr]]:
            first_line = lines + tile.first * size
            paired = [(first_line + ((pixel + 1) * size - 1)).load() for pixel in pixels]
            starts = [[fields.load(1, FLOAT32) - x for fields in tile.fields] for x in paired]
            totals = self._accumulate(tiling, starts, first_line, tile.panel, tile.ahead)
            constants = [(fields.load(2, FLOAT32), chunk.epilogue.start(fields)) for fields in tile.fields]
            scales = ((first_line + ((pixel + 1) * size - 2)).load() for pixel in pixels)
            return [
                [(total * scale).intrinsic("fmuladd", *both) for total, both in zip(pixel_totals, constants)]
                for pixel_totals, scale in zip(totals, scales)
            ]

        return sums

    def _gather(self, tiling: Tiling, source: Pointer, scales: Pointer, line: Pointer) -> None:
        code = line.code
        lanes = 2 * tiling.lanes
        zeros = code.constant(FLOAT32.times(lanes), 0)
        squares = code.variable(zeros)
        peak = code.variable(zeros)
        done = code.variable(code.index(0))
        for (run,) in walk(code, [source], tiling.taps):
            for at, count in code.pieces(tiling.run, lanes):
                x = (run + at).load(lanes, count) * (scales + done.get() + at).load(lanes, count)
                (line + done.get() + at).store(x, count)
                squares.set(x.intrinsic("fmuladd", x, squares.get()))
                peak.set(peak.get().at_least(x.intrinsic("fabs")))
            done.set(done.get() + tiling.run)
        # The peak stands in where the squares overflow or vanish.
        greatest = simd.across(peak.get(), Expr.at_least)
        length = simd.across(squares.get(), Expr.__add__)
        length = length.intrinsic("sqrt").at_most(greatest * math.sqrt(tiling.depth)).at_least(greatest)
        power = (length.reinterpreted(INT32) & _EXPONENT).at_most(2 * _ONE - (1 << 23))
        (line + (line_size(tiling) - 2)).store(power.reinterpreted(FLOAT32))

    def _normalize(self, tiling: Tiling, line: Pointer) -> None:
        code = line.code
        depth = tiling.depth
        lanes = tiling.lanes
        end = line + (line_size(tiling) - 2)
        step = math.lcm(_ROUND, lanes)
        inverse = (code.constant(INT32, 2 * _ONE) - end.cast(INT32).load()).reinterpreted(FLOAT32)
        totals = [code.variable(code.constant(FLOAT32.times(lanes), 0)) for _ in range(step // lanes)]
        for start, count in code.pieces(depth, step):  # a step is whole rounds
            within = count - count % _ROUND
            xs = [(line + start + at).load(lanes, min(count - at, lanes)) * inverse for at in range(0, count, lanes)]
            for at, x in enumerate(xs):
                (line + start + at * lanes).store(x)
                signs = [_SIGNS[place % _ROUND] * (place < within) for place in range(at * lanes, (at + 1) * lanes)]
                signed = x * vector_of([code.constant(FLOAT32, sign) for sign in signs])
                total = totals[at]
                following = x.shuffle(range(1, lanes + 1), xs[(at + 1) % len(xs)])
                total.set(signed.intrinsic("fmuladd", following, total.get()))
        (end + 1).store(simd.across(sum((total.get() for total in totals[1:]), totals[0].get()), Expr.__add__))

    def _accumulate(
        self, tiling: Tiling, starts: Sequence[Sequence[Expr]], tile: Pointer, panel: Pointer, ahead: Prefetcher | None
    ) -> list[list[Expr]]:
        code = tile.code
        lanes = tiling.lanes
        size = line_size(tiling)
        vectors = len(starts[0])
        sums = [[code.variable(start) for start in pixel_start] for pixel_start in starts]

        def steps(x: Pointer, weights: Pointer, at: int, sign: int) -> None:
            """Adds the product of one input; or with a sign, the paired products of that input and the next."""
            inputs = range(at, at + 1 + abs(sign))
            factors = [[(weights + (k * vectors + v) * lanes).load(lanes) for k in inputs] for v in range(vectors)]
            for pixel, totals in enumerate(sums):
                xs = [(x + (pixel * size + k)).load().splat(lanes) for k in inputs]
                for total, ws in zip(totals, factors):
                    if sign:
                        a, b = (xs[0] + ws[1], ws[0] + xs[1]) if sign > 0 else (xs[0] - ws[1], ws[0] - xs[1])
                    else:
                        a, b = xs[0], ws[0]
                    total.set(simd.accumulated(total.get(), a, b))

        for start, count in code.pieces(tiling.depth, _ROUND):
            x = tile + start
            weights = panel + start * (vectors * lanes)
            if ahead and count == _ROUND:
                ahead.fetch(_ROUND)
            for at in range(count):
                if count < _ROUND or not _SIGNS[at - 1]:
                    steps(x, weights, at, _SIGNS[at] * (count == _ROUND))
        return [[total.get() for total in totals] for totals in sums]


def line_size(tiling: Tiling) -> int:
    """An odd number of cache lines, so that a tile's lines fall into different sets."""
    return (-(-tiling.depth // 16) + 1 | 1) * 16


def if_suited(problem: Problem) -> Choice | None:
    """None unless pairs gain more than the scaling costs."""
    target = problem.target
    if not (target.spare_adders and problem.element.is_float and problem.groups == 1 and problem.run >= target.lanes):
        return None
    if not any(problem.depth >= depth and problem.channels >= channels for depth, channels in _LEAST_SIZES):
        return None
    if (balanced := _balanced(problem.filters)) is None:
        return None
    filters, input_scales = balanced
    tiling = Tiling(FLOAT32, problem.channels, target.lanes, _VECTORS, _PIXELS, 1, problem.run, problem.taps)
    return Choice(Paired(), tiling, filters, {"input_scales": View.over(input_scales)})


def _balanced(filters: Filters) -> tuple[Filters, Array] | None:
    """The filters for `Paired`, and the inputs' scales. None if the weights are too large to scale."""
    weights = filters.weights
    coded = filters.coded
    epilogue = filters.epilogue
    assert isinstance(epilogue, FloatEpilogue)
    depth = weights.size // weights.channels
    block = depth // coded.scales.shape[1] if coded else 1
    found = weights.kept(("balance", block), lambda: _balance(weights, block)).view(np.float32)
    if not np.isfinite(found).all():
        return None
    inputs = found[:depth]
    paired, channels = found[depth:].reshape(-1, 2).T

    def scaled(unscaled: Weights, step: int) -> Weights:
        def read(span: slice) -> Array:
            slab = unscaled.read(span).reshape(span.stop - span.start, -1)
            return np.asarray(slab * _inverse(channels[span, None]) * _inverse(inputs[::step]))

        return Weights(
            (unscaled.channels, unscaled.size // unscaled.channels), read, (weights.origin, "balanced", block, step)
        )

    return replace(
        filters,
        weights=scaled(weights, 1),
        coded=coded and Coded(coded.codes, scaled(coded.scales, block)),
        epilogue=PairedEpilogue(epilogue.clamp),
        fields=[*filters.fields, -paired, channels],
    ), inputs


def _balance(weights: Weights, block: int) -> Iterator[Array]:
    """Each input's scale, which is one for all in a block. Then for each channel what its pairs add, and its scale."""
    depth = weights.size // weights.channels
    shares = np.zeros(depth)
    for span in weights.slabs():
        squares = np.square(weights.read(span).reshape(-1, depth), dtype=np.float64)
        shares += _inverse(squares.sum(1)) @ squares
    inputs = _power_of_two(np.sqrt(shares.reshape(-1, block).mean(1) * depth / weights.channels), 60).repeat(block)
    yield inputs.astype(np.float32)
    signs = np.resize(_SIGNS[::3], depth // _ROUND * 2).astype(np.float64)
    for span in weights.slabs():
        slab = weights.read(span).reshape(-1, depth) * _inverse(inputs)
        scales = _power_of_two(np.sqrt(np.einsum("ij,ij->i", slab, slab)), 60)
        pairs = slab[:, 0 : 3 * len(signs) : 3] * slab[:, 1 : 3 * len(signs) : 3]
        yield np.stack([pairs @ signs * _inverse(scales) ** 2, scales], 1).astype(np.float32)


def _power_of_two(sizes: Array, reach: int) -> Array:
    """The next one below each size, but at least 2**-reach. 0 for 0, and NaN beyond 2**reach."""
    powers = np.ldexp(0.5, np.frexp(np.maximum(sizes, 2.0**-reach))[1])
    return np.where(sizes < 2.0**reach, powers * (sizes > 0), np.nan)


def _inverse(scales: Array) -> Array:
    return np.asarray(np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0))
