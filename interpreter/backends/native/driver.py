"""Runs a program: one call from Python takes all the rows through all the steps, a slice at a time."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from interpreter.backends.base import RowsAtFault
from interpreter.backends.native import cache
from interpreter.backends.native.code import Code, Expr, Routine
from interpreter.backends.native.compiler import Library, function_at
from interpreter.backends.native.memory import Arena, Block, View
from interpreter.backends.native.program import Program
from interpreter.backends.native.slicing import Slicing
from interpreter.backends.native.types import FLOAT64, INT8, INT64
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Tensor

_WORD = 8


@dataclass(frozen=True)
class Driver(Routine):
    """The generated loop that calls all the other routines. Its `rows` is the number of batches.

    Its arguments are five arrays:
    - `counts`: the numbers of turns, of cursors, of rows in a slice, of meters, and of words in a batch.
    - `turns`: the calls for one slice. Each has a routine's address, the address of its arguments, its meter, its first
      row within the slice, and the most rows that it takes.
    - `cursors`: the arguments that point into the caller's arrays, and so move from slice to slice. Each has the
      argument's address, the word of a batch that holds the array, an offset, and the bytes of a slice.
    - `shares`: receives each meter's share of the time. The shares add up to 1.
    - `batches`: for each batch, its number of rows, and its address in each of the caller's arrays.
    """

    def emit(self, code: Code) -> None:
        counts, turns, cursors, shares, batches = code.arguments(INT64, INT64, INT64, FLOAT64, INT64)
        turn_count, cursor_count, slice_rows, meter_count, batch_words = counts.scalars(INT64, 5)
        ticks = shares.cast(INT64)
        total = code.variable(code.index(0))
        for at in code.loop(meter_count):
            (ticks + at).store(code.index(0))
        clock = code.variable(_read_clock(code))
        for number in code.loop(code.rows):
            batch = batches + number * batch_words
            for done in code.loop((batch.load() + slice_rows - 1) / slice_rows):
                for at in code.loop(cursor_count):
                    word, offset, stride = (cursors + at * 4 + 1).scalars(INT64, 3)
                    (cursors + at * 4).follow(INT64).store((batch + word).load() + offset + done * stride)
                left = batch.load() - done * slice_rows
                for at in code.loop(turn_count):
                    routine, arguments = ((turns + at * 5 + field).follow(INT8) for field in range(2))
                    which, first, most = (turns + at * 5 + 2).scalars(INT64, 3)
                    rows = (left - first).at_most(most)
                    with code.when(rows > 0):
                        code.do(f"call void {routine.name}(ptr {arguments.name}, {rows})")
                        now = _read_clock(code)
                        meter = ticks + which
                        lap = (now - clock.get()).at_least(0)
                        meter.store(meter.load() + lap)
                        total.set(total.get() + lap)
                        clock.set(now)
        for at in code.loop(meter_count):
            (shares + at).store((ticks + at).load().to(FLOAT64) / total.get().at_least(1).to(FLOAT64))


def _read_clock(code: Code) -> Expr:
    """The time stamp counter on x86, and the virtual counter on ARM."""
    return code.call("llvm.readcyclecounter", INT64)


@dataclass(frozen=True)
class Port:
    """An array of the caller's. Its block is given no memory, and nothing past its end may be read."""

    tensor: Tensor
    block: Block


class Executable:
    """A `RegionKernel` that `TakesTurns`."""

    def __init__(self, program: Program, inputs: Sequence[Port], outputs: Sequence[Port], arena: Arena) -> None:
        steps = program.steps
        ports = {port.block: at for at, port in enumerate((*inputs, *outputs))}
        self._results = [(port.tensor.shape, port.tensor.dtype.numpy) for port in outputs]
        self._library = Library([Driver(), *(step.routine for step in steps)], program.target, cache.current())
        (driver, _), *routines = self._library.linked
        self._drive = function_at(driver)
        self._arena = arena
        self._kept: dict[int, Array] = {}
        assert program.alarm.block.data is not None
        self._alarm = program.alarm.block.data
        alarming = [step.meter for step in steps if program.alarm in step.arguments]
        self._fallible_calls = max(alarming, default=0) + 1 - len(inputs)

        slicing = Slicing.of(steps, ports)
        self._batch = np.zeros(1 + len(ports), np.int64)
        blocks = arena.allocate(slicing.lifetimes, slicing.rows_of)
        table_for = functools.cache(lambda x, rows: x(rows))
        words = list[int]()
        turns = list[tuple[int, ...]]()
        cursors = list[tuple[int, ...]]()
        for at, first, rows in slicing.turns(len(steps)):
            words += reversed(routines[at][1])
            turns.append((routines[at][0], _WORD * len(words), steps[at].meter, first, rows))
            for x in steps[at].arguments:
                if not isinstance(x, View):
                    words.append(self._keep(table_for(x, rows)))
                    continue
                row_bytes = x.block.row_stride * x.element.bytes
                offset = x.offset * x.element.bytes + first % slicing.rows_of(x.block) * row_bytes
                if (array := blocks.get(x.block, x.block.data)) is None:
                    cursors.append((_WORD * len(words), 1 + ports[x.block], offset, slicing.rows * row_bytes))
                words.append(0 if array is None else self._keep(array) + offset)
        self._shares, base = np.zeros(program.meters), self._keep(np.array(words, np.int64))
        counts = np.array([len(turns), len(cursors), slicing.rows, program.meters, len(self._batch)], np.int64)
        lists = np.add(turns, [0, base, 0, 0, 0]), np.add(cursors, [base, 0, 0, 0])
        self._arguments = np.array([*map(self._keep, [counts, *lists, self._shares, self._batch])], np.int64)
        self._root = self._keep(self._arguments)
        self.slice_rows = slicing.rows

    def __call__(self, inputs: Sequence[Array], count: int) -> tuple[Sequence[Array], Array]:
        with self._arena.lock:  # the call releases the GIL, and a second one would write into the first one's memory
            outputs = [self._arena.for_caller((count, *shape), dtype) for shape, dtype in self._results]
            self._batch[:] = [count, *[array.ctypes.data for array in (*inputs, *outputs)]]
            return outputs, self._run(self._root, 1)

    def in_turn(self, arrays: Sequence[Array], firsts: Sequence[Array], counts: Array) -> Array:
        assert all(first.min() >= 0 and (first + counts).max() <= len(x) for x, first in zip(arrays, firsts))
        addresses = (x.ctypes.data + first * x[:1].nbytes for x, first in zip(arrays, firsts))
        batches = np.stack([counts, *addresses], axis=1, dtype=np.int64)
        arguments = np.append(self._arguments[:-1], batches.ctypes.data)
        with self._arena.lock:
            return self._run(arguments.ctypes.data, len(batches))

    def _run(self, root: int, batches: int) -> Array:
        self._alarm[0], start = 0, perf_counter()
        self._drive(root, batches)
        seconds = self._shares * (perf_counter() - start)
        if self._alarm[0]:
            raise RowsAtFault(self._fallible_calls)
        return seconds

    def _keep(self, array: Array) -> int:
        assert array.flags.c_contiguous
        self._kept[id(array)] = array
        return int(array.__array_interface__["data"][0])
