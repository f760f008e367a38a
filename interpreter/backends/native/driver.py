"""Runs a program: one call from Python takes all the rows through all the steps, a slice at a time."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from interpreter.backends.base import RowsAtFault
from interpreter.backends.native import memory
from interpreter.backends.native.cache import CodeCache
from interpreter.backends.native.code import Code, Expr, Routine
from interpreter.backends.native.compiler import Library
from interpreter.backends.native.memory import Block, View
from interpreter.backends.native.program import Program
from interpreter.backends.native.types import FLOAT64, INT8, INT64
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Tensor

_SLICE_BYTES = 256 << 10
_MAX_SLICE_BYTES = 16 << 20
_MAX_SLICE_ROWS = 96
_ROWS_PER_TILE = 6
_ROUTINE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


@dataclass(frozen=True)
class Driver(Routine):
    """Arguments: the counts (steps, cursors, rows in a slice, meters), the steps, the cursors, and the meters' shares.

    A step is a routine's address, that of its arguments, and its meter. A cursor is the address of an argument that
    points into one of the caller's arrays, and the bytes that it moves on by after each slice. The shares of the call's
    time add up to 1.
    """

    def emit(self, code: Code) -> None:
        counts, steps, cursors, shares = code.arguments(INT64, INT64, INT64, FLOAT64)
        step_count, cursor_count, slice_rows, meter_count = counts.scalars(INT64, 4)
        ticks, total = shares.cast(INT64), code.variable(code.index(0))
        for at in code.loop(meter_count):
            (ticks + at).store(code.index(0))
        clock = code.variable(_read_clock(code))
        for done in code.loop((code.rows + slice_rows - 1) / slice_rows):
            rows = (code.rows - done * slice_rows).at_most(slice_rows)
            for at in code.loop(step_count):
                routine, arguments = ((steps + at * 3 + field).follow(INT8) for field in range(2))
                code.do(f"call void {routine.name}(ptr {arguments.name}, {rows})")
                now, meter = _read_clock(code), ticks + (steps + at * 3 + 2).load()
                lap = (now - clock.get()).at_least(0)
                meter.store(meter.load() + lap)
                total.set(total.get() + lap)
                clock.set(now)
            for at in code.loop(cursor_count):
                argument = (cursors + at * 2).follow(INT64)
                argument.store(argument.load() + (cursors + at * 2 + 1).load())
        for at in code.loop(meter_count):
            (shares + at).store((ticks + at).load().to(FLOAT64) / total.get().at_least(1).to(FLOAT64))


def _read_clock(code: Code) -> Expr:
    """The time stamp counter on x86, and the virtual counter on ARM."""
    return code.call("llvm.readcyclecounter", INT64)


@dataclass(frozen=True)
class Port:
    """An array of the caller's. Only one step uses its block, which is given no memory."""

    tensor: Tensor
    block: Block


class Executable:
    """A `RegionKernel`."""

    def __init__(self, program: Program, inputs: Sequence[Port], outputs: Sequence[Port], stored: CodeCache) -> None:
        ports, steps = [port.block for port in (*inputs, *outputs)], program.steps
        lifetimes = program.lifetimes()
        for block in ports:
            del lifetimes[block]
        rows = _slice_rows(program, memory.arrange({b: life for b, life in lifetimes.items() if not b.shared}, 1)[1])
        self._results = [(port.tensor.shape, port.tensor.dtype.numpy) for port in outputs]
        self._library = Library([Driver(), *(step.routine for step in steps)], program.target, stored)
        driver, *routines = self._library.addresses
        self._drive, self._lock = _ROUTINE(driver), threading.Lock()
        self._kept: list[Array] = []
        assert program.alarm.block.data is not None
        self._alarm = program.alarm.block.data
        alarming = [step.meter for step in steps if program.alarm in step.arguments]
        self._fallible_calls = max(alarming, default=0) + 1 - len(inputs)

        arguments = [argument for step in steps for argument in step.arguments]
        blocks = memory.allocate(lifetimes, rows)
        tables = {table: table(rows) for table in set(arguments) if not isinstance(table, View)}
        addresses = [self._address(x, blocks) if isinstance(x, View) else self._keep(tables[x]) for x in arguments]
        self._arguments = np.array(addresses, np.int64)
        slots = {argument.block: at for at, argument in enumerate(arguments) if isinstance(argument, View)}
        self._port_slots = [slots[block] for block in ports]

        starts = np.cumsum([0, *(len(step.arguments) for step in steps)])
        calls = list(zip(routines, map(self._slot, starts), (step.meter for step in steps)))
        cursors = [(self._slot(slots[block]), rows * block.size * block.element.bytes) for block in ports]
        self._shares, counts = np.zeros(program.meters), [len(steps), len(ports), rows, program.meters]
        lists = [np.array(numbers, np.int64) for numbers in (counts, calls, cursors)]
        self._root = self._keep(np.array([*map(self._keep, [*lists, self._shares])], np.int64))

    def __call__(self, inputs: Sequence[Array], count: int) -> tuple[Sequence[Array], Array]:
        outputs = [memory.for_caller((count, *shape), dtype) for shape, dtype in self._results]
        with self._lock:  # the call releases the GIL, and a second one would write through the first one's pointers
            for slot, array in zip(self._port_slots, (*inputs, *outputs), strict=True):
                self._arguments[slot] = array.ctypes.data
            self._alarm[0], start = 0, perf_counter()
            self._drive(self._root, count)
            seconds = self._shares * (perf_counter() - start)
            if self._alarm[0]:
                raise RowsAtFault(self._fallible_calls)
        return outputs, seconds

    def _address(self, view: View, blocks: Mapping[Block, Array]) -> int:
        """0 for a port, until it is called."""
        array = blocks.get(view.block, view.block.data)
        return 0 if array is None else self._keep(array) + view.offset * view.element.bytes

    def _keep(self, array: Array) -> int:
        assert array.flags.c_contiguous
        self._kept.append(array)
        return array.ctypes.data

    def _slot(self, position: int) -> int:
        return self._arguments.ctypes.data + int(position) * self._arguments.itemsize


def _slice_rows(program: Program, row_bytes: int) -> int:
    """As many rows as stay in the second-level cache. Where the weights do not, more rows share each pass over them."""
    blocks = {x.block for step in program.steps for x in step.arguments if isinstance(x, View)}
    weights = sum(block.data.nbytes for block in blocks if block.data is not None)
    budget = min(max(_SLICE_BYTES, weights // 2), _MAX_SLICE_BYTES)
    rows = min(max(budget // max(row_bytes, 1), 1), _MAX_SLICE_ROWS)
    return rows - rows % _ROWS_PER_TILE or rows
