"""Checks on seeded random inputs that a rewritten model gives the same outputs as its original."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from interpreter import Interpreter, ModelError, RowError, TensorSpec
from interpreter.ir import Module

ROWS = 4
FLOAT_TOLERANCE = 1e-4
"""The difference that is allowed, as a share of an output's largest magnitude."""

_FREE_SIZES = (2, None, 64, 224)
"""None is the stored size."""
# Plain integers are often indices, sizes or divisors, which only small numbers suit.
_INTEGER_RANGES = ((0, 9), (1, 1), (0, 0))

_Array = npt.NDArray[Any]


class Mismatch(Exception):
    """The rewritten model behaves differently."""


@dataclass(frozen=True)
class Agreement:
    rows: int
    float_difference: float
    """The largest, relative to its output's largest magnitude. Integers are equal."""


def check_equivalence(original: Module, rewritten: Module) -> Agreement:
    """Compare every entry point.

    Raises:
        ModelError: If the original does not run on any of the seeded inputs.
        Mismatch: Naming the output that differs.
    """
    worst = 0.0
    for key in [None, *(found.key for found in original.signatures if found.graph is not original.graphs[0])]:
        inputs, expected = _first_that_runs(Interpreter(original, "numpy", "none", key))
        try:
            results = Interpreter(rewritten, "numpy", "none", key).run(inputs)
        except ModelError as error:
            raise Mismatch(f"it fails where the original runs: {error}") from error
        for name, rows in expected.items():
            worst = max(worst, *(_difference(name, np.asarray(a), np.asarray(b)) for a, b in zip(results[name], rows)))
    return Agreement(ROWS, worst)


def _first_that_runs(interpreter: Interpreter) -> tuple[dict[str, _Array], dict[str, Any]]:
    failures = []
    for inputs in _candidates(interpreter.inputs):
        try:
            return inputs, interpreter.run(inputs)
        except ModelError as error:
            failures.append(next(iter(error.reasons.values())) if isinstance(error, RowError) else str(error))
    raise ModelError(f"it runs on none of the seeded inputs ({failures[0]})")


def _candidates(specs: list[TensorSpec]) -> Iterator[dict[str, _Array]]:
    rng = np.random.default_rng(0)
    for free_size in _FREE_SIZES if any(-1 in spec.shape_signature for spec in specs) else _FREE_SIZES[:1]:
        for integers in _INTEGER_RANGES:
            yield {spec.name: _draw(spec, free_size, integers, rng) for spec in specs}


def _draw(spec: TensorSpec, free_size: int | None, integers: tuple[int, int], rng: np.random.Generator) -> _Array:
    # A free first axis is a batch, which needs no room for windows and strides.
    sizes = [
        stored if dim >= 0 or free_size is None else free_size if axis else 2
        for axis, (stored, dim) in enumerate(zip(spec.shape, spec.shape_signature))
    ]
    shape = (ROWS, *sizes)
    if spec.dtype.kind in "iu":
        limits = np.iinfo(spec.dtype)
        low, high = (limits.min, limits.max) if spec.quantization or spec.dtype.itemsize == 1 else integers
        return rng.integers(low, high, shape, endpoint=True).astype(spec.dtype)
    if spec.dtype.hasobject:
        return rng.choice(["", "a", "two words"], shape)
    return rng.random(shape) < 0.5 if spec.dtype.kind == "b" else rng.standard_normal(shape).astype(spec.dtype)


def _difference(name: str, got: _Array, expected: _Array) -> float:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        raise Mismatch(f"{name!r} is {got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}")
    if expected.dtype.kind not in "fc":
        if wrong := np.count_nonzero(got != expected):
            raise Mismatch(f"{wrong} of the {expected.size} values of {name!r} differ")
        return 0.0
    finite = np.isfinite(expected)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        raise Mismatch(f"{name!r} has infinities or NaN in other places")
    magnitude = max(float(np.abs(expected[finite]).max(initial=0)), 1e-2)
    difference = float(np.abs(got[finite] - expected[finite]).max(initial=0)) / magnitude
    if not difference <= FLOAT_TOLERANCE:
        raise Mismatch(f"{name!r} differs by {difference:.2g} of its largest magnitude")
    return difference
