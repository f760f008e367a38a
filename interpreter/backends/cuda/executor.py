"""Runs a region in chunks of rows. While one chunk computes, the next is uploaded and the last is downloaded."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from time import perf_counter
from typing import Any

import cupy
import cupyx
import numpy as np

from interpreter.backends.base import Region
from interpreter.backends.cuda.lowering import MAX_ELEMENTS, DeviceArray, Lowered
from interpreter.ir.types import Array
from interpreter.ops.contract.context import Tensor

_CHUNK_BYTES = 32 << 20
"""Enough for a chunk to outlast the launches of its kernels."""
_DEVICE_BYTES = 2 << 30
_WORTH_PINNING_BYTES = 4 << 20
_LANES = 2


def _row_bytes(tensors: Sequence[Tensor]) -> int:
    return max(1, sum(tensor.size * tensor.dtype.numpy.itemsize for tensor in tensors))


class _Timeline:
    """A stream with an event between its operations, which times them without anyone waiting."""

    def __init__(self, stream: Any, operations: int) -> None:
        self.stream = stream
        self.events = [cupy.cuda.Event() for _ in range(operations + 1)]

    def begin(self, after: "_Timeline | None" = None) -> None:
        if after is not None:
            self.stream.wait_event(after.events[-1])
        self.events[0].record(self.stream)

    def done(self, operation: int) -> None:
        self.events[operation + 1].record(self.stream)

    def seconds(self) -> list[float]:
        return [cupy.cuda.get_elapsed_time(*pair) / 1000 for pair in pairwise(self.events)]


class _Lane:
    """The buffers and events of one chunk in flight."""

    def __init__(self, region: Region, streams: Sequence[Any], capacity: int) -> None:
        self.capacity = capacity
        self.uploaded = [cupy.empty((capacity, *tensor.shape), tensor.dtype.numpy) for tensor in region.inputs]
        self.fetched = [cupyx.empty_pinned((capacity, *tensor.shape), tensor.dtype.numpy) for tensor in region.outputs]
        counts = map(len, (region.inputs, region.calls, region.outputs))
        self.upload, self.compute, self.download = map(_Timeline, streams, counts)
        self.results: list[DeviceArray] = []
        """Held until they are downloaded: the pool would hand their memory to the next chunk."""
        self.rows = slice(0, 0)


class Executor:
    def __init__(self, region: Region, nodes: Sequence[Lowered]) -> None:
        self._region = region
        self._nodes = nodes
        self._streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
        self._constants = {
            tensor: cupy.asarray(tensor.data[None])
            for call, node in zip(region.calls, nodes)
            for position, tensor in enumerate(call.op.operands)
            if tensor is not None and tensor.data is not None and position not in node.packed
        }
        last_use = {tensor: at for at, call in enumerate(region.calls) for tensor in (*call.outputs, *call.inputs)}
        self._dead: list[list[Tensor]] = [[] for _ in nodes]
        for tensor, at in last_use.items():
            if not tensor.is_constant and tensor not in region.outputs:
                self._dead[at].append(tensor)
        self._lanes: list[_Lane] = []
        self.chunk_rows = self._rows_that_fit()
        cupy.cuda.get_current_stream().synchronize()  # the weights went up on another stream than ours
        # CuPy compiles a kernel at its first call, which must not count as that kernel's time.
        self([np.zeros((2, *tensor.shape), tensor.dtype.numpy) for tensor in region.inputs], 2)

    def _rows_that_fit(self) -> int:
        region = self._region
        crossing = _row_bytes([*region.inputs, *region.outputs])
        live = peak = _LANES * crossing
        for call, dead in zip(region.calls, self._dead):
            live += _row_bytes(call.outputs)
            peak = max(peak, live)
            live = live - _row_bytes(dead)
        free = cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes()
        largest = max(t.size for call in region.calls for t in (*call.inputs, *call.outputs) if not t.is_constant)
        # A quarter leaves room for temporaries, and for other actors on the same card.
        return max(
            1, min(_CHUNK_BYTES // crossing, min(int(free) // 4, _DEVICE_BYTES) // peak, MAX_ELEMENTS // largest)
        )

    def __call__(self, inputs: Sequence[Array], count: int) -> tuple[Sequence[Array], Array]:
        while True:
            try:
                return self._run(inputs, count)
            except cupy.cuda.memory.OutOfMemoryError as error:
                if (tried := min(self.chunk_rows, count)) == 1:
                    raise MemoryError("the GPU has no room for even one row of this model") from error
            finally:
                for stream in self._streams:
                    stream.synchronize()
            self.chunk_rows = tried // 2
            self._lanes = []
            cupy.get_default_memory_pool().free_all_blocks()

    def _run(self, inputs: Sequence[Array], count: int) -> tuple[Sequence[Array], Array]:
        region = self._region
        chunks = -(-count // self.chunk_rows)
        size = -(-count // chunks)
        if not self._lanes or self._lanes[0].capacity < size:
            self._lanes = [_Lane(region, self._streams, size) for _ in range(_LANES)]
        outputs = [np.empty((count, *tensor.shape), tensor.dtype.numpy) for tensor in region.outputs]
        seconds = np.zeros(len(region.inputs) + len(region.calls) + len(region.outputs))
        in_flight: deque[_Lane] = deque()
        for number, start in enumerate(range(0, count, size)):
            if len(in_flight) == _LANES:
                self._collect(in_flight.popleft(), outputs, seconds)
            lane = self._lanes[number % _LANES]
            lane.rows = slice(start, min(start + size, count))
            self._submit(lane, inputs, seconds)
            in_flight.append(lane)
        for lane in in_flight:
            self._collect(lane, outputs, seconds)
        return outputs, seconds

    def _submit(self, lane: _Lane, inputs: Sequence[Array], seconds: Array) -> None:
        region = self._region
        count = lane.rows.stop - lane.rows.start
        with ExitStack() as pins:
            for at, rows in enumerate(inputs):
                start = perf_counter()
                _pin(rows[lane.rows], pins)
                seconds[at] += perf_counter() - start
            pins.callback(lane.upload.stream.synchronize)
            lane.upload.begin()
            for at, (rows, uploaded) in enumerate(zip(inputs, lane.uploaded)):
                uploaded[:count].set(rows[lane.rows], lane.upload.stream)
                lane.upload.done(at)

        live = self._constants | {tensor: array[:count] for tensor, array in zip(region.inputs, lane.uploaded)}
        lane.compute.begin(after=lane.upload)
        with lane.compute.stream:
            for at, (call, node, dead) in enumerate(zip(region.calls, self._nodes, self._dead)):
                outcome = node.kernel(*(live.get(tensor) if tensor else None for tensor in call.op.operands))
                live.update(zip(call.outputs, map(_dense, outcome if isinstance(outcome, tuple) else (outcome,))))
                lane.compute.done(at)
                for tensor in dead:
                    del live[tensor]
        lane.results = [live[tensor] for tensor in region.outputs]

        lane.download.begin(after=lane.compute)
        for at, (result, fetched) in enumerate(zip(lane.results, lane.fetched)):
            result.get(lane.download.stream, out=fetched[:count], blocking=False)
            lane.download.done(at)

    def _collect(self, lane: _Lane, outputs: Sequence[Array], seconds: Array) -> None:
        lane.download.events[-1].synchronize()
        lane.results = []
        seconds += [*lane.upload.seconds(), *lane.compute.seconds(), *lane.download.seconds()]
        for at, (output, fetched) in enumerate(zip(outputs, lane.fetched), -len(outputs)):
            start = perf_counter()
            output[lane.rows] = fetched[: lane.rows.stop - lane.rows.start]
            seconds[at] += perf_counter() - start


def _pin(rows: Array, pins: ExitStack) -> None:
    """Lock the caller's own pages for an upload, which takes half the time of copying them into a pinned buffer.

    Memory that cannot be locked, such as a mapped file, goes through the driver's buffers instead.
    """
    if rows.nbytes >= _WORTH_PINNING_BYTES:
        with suppress(cupy.cuda.runtime.CUDARuntimeError):
            cupy.cuda.runtime.hostRegister(rows.ctypes.data, rows.nbytes, 0)
            pins.callback(cupy.cuda.runtime.hostUnregister, rows.ctypes.data)


def _dense(array: DeviceArray) -> DeviceArray:
    """Generated kernels read contiguous memory, sixteen aligned bytes at a time."""
    return array if array.flags.c_contiguous and array.data.ptr % 16 == 0 else array.copy(order="C")
