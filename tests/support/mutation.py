"""Seeded damage to model files. Run it as a module to fuzz at length:

python -m tests.support.mutation SECONDS FIRST_SEED [MODEL]...
"""

import resource
import sys
import time
import traceback
from pathlib import Path

import numpy as np

from interpreter import Interpreter, Limits, ModelError, load
from interpreter.formats.dialect import CIRCLE
from interpreter.formats.writer import write_module
from tests.support.control_flow import collatz, doubling
from tests.support.examples import EXAMPLES

LIMITS = Limits(max_tensor_bytes=1 << 22, max_loop_iterations=12)
WORDS = np.array(
    [0, 1, 2, 3, 5, 17, 255, 1000, 65536, -1, -2, -100, 2**31 - 1, -(2**31), 0x7F800000, 0x7FC00000], "<i4"
)


def seed_models():
    """Every operator's example and some control flow."""
    modules = [collatz(), doubling(), *(build(np.random.default_rng(0))[0] for build in EXAMPLES.values())]
    return [write_module(module, CIRCLE) for module in modules]


def mutated(content, rng):
    """Mostly one small number swapped for another, since that gets past the reader and into the operators."""
    damaged = np.frombuffer(content, np.uint8).copy()
    words = damaged[: len(damaged) // 4 * 4].view("<i4")
    kind = rng.random()
    if kind < 0.05:
        return damaged[: rng.integers(len(damaged))].tobytes()
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        if kind < 0.3:
            damaged[rng.integers(8, len(damaged))] = rng.choice([0, 1, 2, 3, 7, 9, rng.integers(256)])
        elif kind < 0.45:
            words[rng.integers(2, len(words))] = rng.choice(WORDS)
        else:
            at = rng.choice(np.flatnonzero((words >= -1) & (words < 64)))
            words[at] = rng.choice(WORDS) if kind < 0.75 else words[at] + rng.choice([-1, 1])
    return damaged.tobytes()


def survives(content, backend):
    """Whether the model still runs. Anything but a `ModelError` gets out."""
    try:
        interpreter = Interpreter(load(content, limits=LIMITS), backend, limits=LIMITS)
        assert all("; here " in line for line in interpreter.departures)
        fill = {spec.name: b"a" if spec.dtype.hasobject else 1 for spec in interpreter.inputs}
        interpreter.run({s.name: np.full((2, *s.shape), fill[s.name], s.dtype) for s in interpreter.inputs})
    except ModelError:
        return False
    return True


def main(seconds, first_seed, *paths):
    resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
    models = [Path(path).read_bytes() for path in paths] or seed_models()
    seed, ran, deadline = int(first_seed), 0, time.monotonic() + float(seconds)
    while (start := time.monotonic()) < deadline:
        rng = np.random.default_rng(seed := seed + 1)
        try:
            ran += survives(mutated(models[rng.integers(len(models))], rng), "auto" if seed % 8 == 0 else "numpy")
        except Exception as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {where.filename}:{where.lineno}: {error!r}", flush=True)
        if time.monotonic() - start > 10:
            print(f"seed {seed}: slow", flush=True)
    print(f"{seed - int(first_seed)} mutants, of which {ran} ran")


if __name__ == "__main__":
    main(*sys.argv[1:])
