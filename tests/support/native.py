"""The native backend against the numpy kernels, on each target that runs here and with every buffer guarded."""

import ctypes
import math
import mmap
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from interpreter import Interpreter
from interpreter.backends import native
from interpreter.backends.native import backend, cache, driver, memory
from interpreter.backends.native.fusion import FusedFormulas
from interpreter.backends.native.kernels.weights import Weights
from interpreter.backends.native.strided import Copy
from interpreter.backends.native.targets import TARGETS
from tests.support import bochs
from tests.support.oracle import FLOAT_TOLERANCE, assert_same_outputs, run
from tests.support.spelt_out import spell_out

PORTABLE = TARGETS["portable"]


def _stand_in(name):
    """A target that this CPU lacks, with all its tiles, lane orders and packing, and its instructions spelt out."""
    host = TARGETS["avx2"] if TARGETS["avx2"].runs_here else PORTABLE
    return replace(TARGETS[name], name=f"{name}-emulated", architecture=None, cpu=host.cpu, features=host.features)


STAND_INS = [_stand_in(name) for name in ("avx512-vnni", "neon-dot") if not TARGETS[name].runs_here]
ON_BOCHS = TARGETS.get(bochs.chosen_target())
RUNNABLE = [ON_BOCHS, PORTABLE] if ON_BOCHS else [x for x in (*TARGETS.values(), *STAND_INS) if x.runs_here]
if TARGETS["avx512-zen"] in RUNNABLE:  # it is the other one but for large float products, which `each_float_target` has
    RUNNABLE.remove(TARGETS["avx512-vnni"])
# It differs from avx512-vnni only in larger products of bytes, so a stand-in need not go through every test.
MATRICES = next((target for target in RUNNABLE if target.matrices), _stand_in("avx512-amx"))
PAIRING = replace(next(x for x in RUNNABLE if x not in STAND_INS), spare_adders=True)
each_float_target = pytest.mark.parametrize(
    "target", [PAIRING, replace(PAIRING, spare_adders=False), PORTABLE], ids=["paired", "best", "portable"]
)
each_target = pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)

_GUARD = 0x7F  # as float32 it is huge, and as an integer it is no code
_PROTECT = ctypes.CDLL(None).mprotect
_PROTECT.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Guarded:
    """Memory with an inaccessible page at one end, so that even a read faults, and guard bytes at the other."""

    def __init__(self, fence_at_end):
        self._fence_at_end, self._guards = fence_at_end, []

    def bytes(self, size):
        page = mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, (size // page + 4) * page), np.uint8)
        pages[:] = _GUARD
        for fence in (pages[:page], pages[-page:]):
            assert _PROTECT(fence.ctypes.data, page, 0) == 0
        inner = pages[page:-page]
        start = len(inner) - size if self._fence_at_end else 0
        self._guards += [inner[:start], inner[start + size :]]
        return inner[start : start + size]

    def array(self, shape, dtype):
        return self.bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

    def copy(self, array):
        copy = self.array(array.shape, array.dtype)
        copy[...] = array
        return copy

    def blocks(self, lifetimes, rows):
        return {block: self.bytes(block.bytes_for(rows(block))) for block in lifetimes}

    def assert_intact(self):
        assert self._guards and all((guard == _GUARD).all() for guard in self._guards)


@contextmanager
def on_target(target):
    with pytest.MonkeyPatch.context() as patch:
        if target.name.endswith("-emulated"):
            spell_out(patch)
        if ON_BOCHS and target.name == ON_BOCHS.name:
            patch.setattr(driver, "function_at", bochs.machine_for(target.name).function_at)
        patch.setattr(native, "host_target", lambda: target)
        yield


@contextmanager
def guarded_memory(fence_at_end):
    guarded = Guarded(fence_at_end)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory.Arena, "allocate", guarded.blocks)
        patch.setattr(Weights, "kept", lambda self, layout, make: cache.private(make))
        patch.setattr(memory, "aligned_bytes", guarded.bytes)
        patch.setattr(memory.Arena, "for_caller", guarded.array)
        yield guarded
    guarded.assert_intact()


def left_to_numpy(interpreter):
    return [timing.op for timing in interpreter.timings() if timing.backend != "native"]


def assert_native_matches_numpy(module, inputs, target, tolerance=FLOAT_TOLERANCE, unclaimed=()):
    """Also that all nodes but the `unclaimed` ran natively, stayed in their buffers, and treated all rows alike."""
    has_codes = any(value.type.is_quantized for graph in module.graphs for value in graph.values())
    for arithmetic in ("litert-reference", "litert")[: 1 + has_codes]:
        _assert_matches(replace(module, target=arithmetic), inputs, target, tolerance, unclaimed)


def _assert_matches(module, inputs, target, tolerance, unclaimed):
    with on_target(target), pytest.MonkeyPatch.context() as patch:
        patch.setattr(native.NativeBackend, "pays_off", lambda *_: True)
        interpreter = Interpreter(module, "native", "none")
        got = run(interpreter, inputs)
        assert left_to_numpy(interpreter) == list(unclaimed)
        assert_same_outputs(got, run(module, inputs), tolerance)
        if all(timing.backend != "native" for timing in interpreter.timings()):
            return  # as `unclaimed` has said
        for fence_at_end, rows in ((True, slice(None)), (False, slice(-1, None))):
            with guarded_memory(fence_at_end) as guarded:
                again = run(module, [guarded.copy(column[rows]) for column in inputs], "native")
            assert_same_outputs(again, [output[rows] for output in got], tolerance if left_to_numpy(interpreter) else 0)


def routines_of(module, inputs, target):
    """What the model needs on `target`, which need not run here."""
    routines = []

    def collect(program, inputs, outputs, _):
        routines.extend(step.routine for step in program.steps)
        return lambda _, count: ([np.zeros((count, *x.tensor.shape), x.tensor.dtype.numpy) for x in outputs], 0.0)

    with on_target(target), pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "Executable", collect)
        run(module, inputs, "native")
    return list(dict.fromkeys(routines))


def formulas_of(routine):
    """The links of an elementwise routine's chain, or of the one in a product's output_stage, but for copies."""

    def links(formula):
        return [*links(formula.first), *links(formula.second)] if isinstance(formula, FusedFormulas) else [formula]

    formula = getattr(getattr(routine, "output_stage", routine), "formula", Copy())
    return [type(link) for link in links(formula) if link != Copy()]
