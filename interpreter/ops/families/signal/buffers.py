"""The operators that hold samples back from one invocation to the next."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from interpreter.ir.types import Array, DType
from interpreter.ops.contract.batching import same_rows
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.registry import BOOL, F32, I16, I32, operator
from interpreter.ops.families.signal.operands import number, or_zeros, typed, vectors

_UNTIL_VALID = "0 while not valid, where TFLite Micro writes nothing"


def _appended(old: Array, new: Array) -> Array:
    return np.concatenate(same_rows(old, new), axis=-1)


@operator("SignalDelay", dtypes=(I16,), custom=True, own_state=True)
def delay(op: Op) -> Execute:
    (x,) = typed(op, I16)
    length = number(op, "delay_length")
    require(x.rank, "its input has no axis")
    op.returns(x.shape, held := (*x.shape[:-1], length), dtype=(I16, DType.RESOURCE))
    remembered = or_zeros(held, I16)
    return lambda rows, state: tuple(np.split(_appended(remembered(state), rows), [x.shape[-1]], axis=-1))


@operator("SignalFramer", dtypes=(I16,), custom=True, own_state=True, note=_UNTIL_VALID)
def framer(op: Op) -> Execute:
    """Each line of the state has the samples that are held, and then how many hops have come, up to what fills it."""
    (x,) = typed(op, I16)
    hop = number(op, "frame_step", 1)
    prefilled = number(op, "prefill")
    size = number(op, "frame_size", hop)
    require(x.size and x.rank and x.shape[-1] % hop == 0, f"its input must hold whole hops of {hop}")
    waits = 0 if prefilled else (size - 1) // hop
    frames = x.shape[-1] // hop
    held = (*x.shape[:-1], (size - hop if prefilled else waits * hop) + 1)
    op.returns((*x.shape[:-1], frames, size), (), held, dtype=(I16, BOOL, DType.RESOURCE))
    remembered = or_zeros(held, I32)

    def execute(rows: Array, state: Array) -> tuple[Array, Array, Array]:
        samples = _appended(remembered(state)[..., :-1], rows)
        hops = remembered(state)[..., -1:]
        windows = sliding_window_view(samples, size, axis=-1)[..., ::hop, :]
        valid = hops + np.arange(frames) >= waits
        kept = _appended(samples[..., x.shape[-1] :], np.minimum(hops + frames, waits))
        return (windows * valid[..., None]).astype(np.int16), valid.reshape(len(valid), -1)[:, 0], kept

    return execute


@operator("SignalStacker", dtypes=(I16,), custom=True, own_state=True, note=_UNTIL_VALID)
def stacker(op: Op) -> Execute:
    """The state has the latest frames, and then how many more are due before the next stack: 0 only at the start."""
    (x,) = vectors(op, I16)
    left, right = (number(op, f"stacker_{side}_context") for side in ("left", "right"))
    require(x.size == number(op, "num_channels"), f"its input has {x.size} channels, and its options another number")
    frames = left + right + 1
    hop = number(op, "stacker_step", 1, frames)
    op.returns([frames * x.size], (), held := (frames * x.size + 1,), dtype=(I16, BOOL, DType.RESOURCE))
    remembered = or_zeros(held, I32)

    def execute(rows: Array, state: Array) -> tuple[Array, Array, Array]:
        older = remembered(state)[:, x.size : -1]
        due = remembered(state)[:, -1:]
        stack = np.where(due == 0, np.tile(rows, frames), _appended(older, rows))  # the first frame is its own past
        due = np.where(due == 0, right, due - 1)
        valid = due == 0
        return (stack * valid).astype(np.int16), valid[:, 0], _appended(stack, np.where(valid, hop, due))

    return execute


@operator("SignalOverlapAdd", dtypes=(F32, I16), custom=True, own_state=True)
def overlap_add(op: Op) -> Execute:
    (x,) = typed(op, op.input(0).dtype)
    require(x.rank >= 2 and x.size, "its input must hold frames")
    *lines, frames, size = x.shape
    hop = number(op, "frame_step", 1, size)
    op.returns((*lines, frames * hop), held := (*lines, size - hop), dtype=(x.dtype, DType.RESOURCE))
    remembered = or_zeros(held, x.dtype)

    def execute(rows: Array, state: Array) -> tuple[Array, ...]:
        sums = _appended(remembered(state), np.zeros((len(rows), *lines, frames * hop), rows.dtype))
        for frame in range(frames):  # integers saturate after each
            span = sums[..., frame * hop : frame * hop + size]
            added = np.add(span, rows[..., frame, :], dtype=np.float32)
            span[:] = added if x.dtype is F32 else added.clip(*I16.bounds)
        return tuple(np.split(sums, [frames * hop], axis=-1))

    return execute
