"""Chooses the method and the block sizes for a product with constant filters, and packs the weights to suit."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from interpreter.backends.native.kernels import half_vectors, matrix_product, offset, paired
from interpreter.backends.native.kernels.arithmetic import UNBOUNDED, Function
from interpreter.backends.native.kernels.epilogue import FloatEpilogue
from interpreter.backends.native.kernels.expansion import Expansion
from interpreter.backends.native.kernels.few_channels import FewChannels
from interpreter.backends.native.kernels.filters import Coded, Filters, packed_fields
from interpreter.backends.native.kernels.float_rounding import rounded_in_floats
from interpreter.backends.native.kernels.pixel_table import PixelTable
from interpreter.backends.native.kernels.product import Repeat, appending
from interpreter.backends.native.kernels.schedule import Choice, Direct, Fetch, Problem, Schedule
from interpreter.backends.native.kernels.tile import Tiling
from interpreter.backends.native.memory import Layout, View
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Axis, merged_axes
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import FLOAT32, INT8
from interpreter.ir.types import Array

_FIRST_LEVEL_BYTES = 16 << 10
_SECOND_LEVEL_BYTES = 256 << 10
_CHUNK_BYTES = 448 << 10
"""The bytes of inputs that stay in the second-level cache beside two panels."""
_DEEPEST = 1152
"""A longer float sum is cut into parts, or its panel would leave no room in that cache."""
_MOST_PARTS = 16
_MIN_TILES = 8
_MAX_CHUNK = 512
_LEAST_NARROW = 1 << 17
"""Fewer weights stay in the cache even if they are wide, as a quarter as many floats do."""


def multiply(program: Program, filters: Filters, patches: View, result: View) -> Repeat:
    """`patches` is [*pixel, group, *input] and `result` is [*pixel, group, channel], with neighbouring channels."""
    rank = len(result.shape) - 2
    assert patches.shape[: rank + 1] == result.shape[:-1] and (result.shape[-1] == 1 or result.strides[-1] == 1)
    assert patches.element in (filters.epilogue.element, INT8) and result.element == filters.epilogue.result
    if len(cuts := _cuts(filters, patches.shape[rank:])) > 2:
        append = _in_parts(program, filters, patches, result, cuts)
    else:
        append = _whole(program, filters, patches, result)
    append(patches, result)
    return append


def multiply_vectors(program: Program, filters: Filters, x: View, result: View) -> Repeat:
    """`x` is [*vector, input] and `result` is [*vector, channel]."""
    repeat = multiply(program, filters, one_group(x), one_group(result))
    return lambda other_x, other_result: repeat(one_group(other_x), one_group(other_result))


def one_group(view: View) -> View:
    return view.strided((*view.shape[:-1], 1, view.shape[-1]), (*view.strides[:-1], 0, view.strides[-1]))


def _cuts(filters: Filters, shape: Sequence[int]) -> list[tuple[int, int]]:
    """Where the parts of a sum start and end: along the first input axis that is longer than 1, and in all inputs."""
    groups, *inputs = shape
    depth = math.prod(inputs)
    size = next((size for size in inputs if size > 1), 1)
    if not filters.epilogue.element.is_float or groups > 1 or filters.weights.size < _LEAST_NARROW:
        return []
    block = depth // filters.coded.scales.shape[1] if filters.coded else depth
    unit = math.lcm(depth // size, block if block < depth else 16 if size == depth else 1)
    parts = min(-(-depth // _DEEPEST), depth // unit, _MOST_PARTS)
    ends = [*(depth // unit * part // parts * unit for part in range(parts)), depth]
    return [(end // (depth // size), end) for end in ends]


def _in_parts(program: Program, filters: Filters, patches: View, result: View, cuts: list[tuple[int, int]]) -> Repeat:
    epilogue = filters.epilogue
    coded = filters.coded
    depth = cuts[-1][1]
    parts = []
    assert isinstance(epilogue, FloatEpilogue)
    axis = next(axis for axis in range(len(result.shape) - 1, len(patches.shape)) if patches.shape[axis] > 1)
    for (first, start), (last, stop) in itertools.pairwise(cuts):
        blocks = coded.scales.shape[1] if coded else 1
        part_codes = coded and Coded(
            coded.codes.columns(start, stop), coded.scales.columns(start * blocks // depth, -(-stop * blocks // depth))
        )
        bias = np.zeros_like(filters.fields[0]) if start else filters.fields[0]
        part = Filters(filters.weights.columns(start, stop), FloatEpilogue(UNBOUNDED), [bias], part_codes)
        sums = View.allocate(FLOAT32, result.shape)
        parts.append((_whole(program, part, patches.sliced(axis, first, last), sums), first, last))

    def append(patches: View, result: View) -> None:
        sums = [program.temporary(FLOAT32, result.shape) for _ in parts]
        for (product, *span), part_sums in zip(parts, sums):
            product(patches.sliced(axis, *span), part_sums)
        program.map(Function("ADD_N", epilogue.clamp), sums, result)

    return append


def _whole(program: Program, filters: Filters, patches: View, result: View) -> Repeat:
    target = program.target
    *pixels, groups, _ = result.shape
    window = slice(len(pixels) + 1, None)
    *taps, run = merged_axes([Layout(patches.element, patches.shape[window], patches.strides[window], 0)])
    if run.strides != (1,):
        taps = [*taps, run]
        run = Axis(1, (1,))
    problem = Problem(target, filters, patches.element, math.prod(pixels), groups, run.size, tuple(taps))
    if few := FewChannels.if_suited(problem):
        packed = few.pack(target, filters)
        table = PixelTable((patches.layout, result.layout), (1,) * len(pixels), few.pixels)
        return lambda patches, result: program.call(few, table, patches, result, *packed)

    problem = replace(problem, filters=rounded_in_floats(target, filters))
    choice = next(filter(None, (choose(problem) for choose in _METHODS)))
    if patches.element == INT8:
        choice = offset.on_bytes(choice)
    tiling = choice.tiling
    chunk, fetches = _blocking(tiling, choice.filters, groups)
    schedule = Schedule(tiling, choice.method, choice.chunk or chunk, fetches, _expansion(tiling, choice.filters))
    constants = {
        "weights": _packed_weights(target, tiling, choice.filters, schedule.expansion),
        "fields": _packed_fields(target, tiling, choice.filters),
        **choice.constants,
    }
    return appending(program, choice.filters.epilogue, schedule, constants)


def _directly(problem: Problem) -> Choice:
    tiling = Tiling.of(problem.target, problem.element, problem.channels, problem.run, problem.taps, problem.pixels)
    return Choice(Direct(), tiling, problem.filters)


_METHODS = (paired.if_suited, half_vectors.if_suited, matrix_product.if_suited, _directly)
"""The first that suits a product is taken."""


def _blocking(tiling: Tiling, filters: Filters, groups: int) -> tuple[int, Fetch]:
    """While the weights stay in the second-level cache, a chunk's pixels are kept in the first."""
    input_bytes, result_bytes = (groups * size * tiling.element.bytes for size in (tiling.depth, tiling.channels))
    weight_bytes = tiling.padded_channels * input_bytes
    fetches = Fetch.WEIGHTS if weight_bytes >= 2 * _FIRST_LEVEL_BYTES else Fetch.NOTHING
    if weight_bytes > _SECOND_LEVEL_BYTES:  # codes are expanded for each chunk, which is worth a longer one
        chunk = min(_CHUNK_BYTES // input_bytes, _MAX_CHUNK) * (1 + bool(filters.coded))
        fetches |= Fetch.RESULTS
    else:
        chunk = _FIRST_LEVEL_BYTES // (input_bytes + result_bytes)
    return max(chunk // tiling.pixels, _MIN_TILES) * tiling.pixels, fetches


def _expansion(tiling: Tiling, filters: Filters) -> Expansion | None:
    if filters.weights.size * (4 if filters.coded else 1) < _LEAST_NARROW:
        return None
    if filters.coded:
        return Expansion.of(tiling, filters.coded.codes, filters.coded.scales.shape[1], scales=True)
    return (
        None if tiling.element.is_float else Expansion.of(tiling, filters.weights, 1, scales=_gain(tiling, filters) > 1)
    )


def _gain(tiling: Tiling, filters: Filters) -> int:
    return 1 if tiling.element == INT8 else filters.epilogue.gain


def _packed_weights(target: Target, tiling: Tiling, filters: Filters, expansion: Expansion | None) -> View:
    """[group, panel, ...]"""
    coded = filters.coded if expansion else None
    gain = _gain(tiling, filters)
    width = tiling.vectors * tiling.lanes
    weights = coded.codes if coded else filters.weights

    def make() -> Iterator[Array]:
        for first in range(0, weights.channels, tiling.channels):
            for span in weights.slabs(width, first, first + tiling.channels):
                slab = weights.read(span)
                if expansion is None:
                    yield replace(tiling, channels=len(slab)).pack(target, slab * gain if gain > 1 else slab)
                    continue
                factors = coded.scales.read(span) if coded else np.full((len(slab), 1), gain)
                for at in range(0, len(slab), width):
                    panel = replace(tiling, channels=len(slab[at : at + width]))
                    codes = panel.pack(target, slab[at : at + width]).reshape(
                        -1, panel.padded_channels * panel.dot_depth
                    )
                    in_lanes = factors[at : at + width].take(panel.lane_channels(target), 0, mode="clip")
                    yield expansion.narrowed(codes, in_lanes.T.repeat(panel.dot_depth, 1))

    layout = replace(tiling, pixels=0, taps=()), target.dot, gain, expansion, coded and coded.scales.origin
    return View.over(weights.kept(layout, make))


def _packed_fields(target: Target, tiling: Tiling, filters: Filters) -> View:
    order = tiling.lane_channels(target)
    spans = range(0, filters.weights.channels, tiling.channels)
    groups = ([field[at : at + tiling.channels] for field in filters.fields] for at in spans)
    return View.of_constant(np.concatenate([packed_fields(group, order, tiling.lanes) for group in groups]))
