"""What the passes gain and what they cost, in process time: `python -m benchmarks.passes [MODEL...]`."""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from interpreter import Interpreter, load, optimize
from interpreter.ir import DType, Graph, Module, Node, TensorType, Value

PRESETS = ("none", "exact", "all")
ROWS = 256


def long_chain(nodes: int) -> Module:
    """Layers as an NCHW exporter writes them, then one long run of reshapes; about `nodes` nodes in all."""
    rng = np.random.default_rng(0)
    x = Value("x", TensorType(DType.FLOAT32, (1, 4, 6, 6)))
    graph = Graph("chain", [x])

    def add(op: str, x: Value, shape: Sequence[int], *constants: object, **options: object) -> Value:
        name = f"t{len(graph)}"
        arrays = [np.asarray(data, np.int32 if isinstance(data, list) else np.float32) for data in constants]
        operands = [Value.constant(f"{name}_{at}", array) for at, array in enumerate(arrays)]
        result = Value(name, x.type.with_shape(tuple(shape)))
        graph.insert(Node(op, [x, *operands], [result], options, origins=[len(graph)]))
        return result

    nchw = (1, 4, 6, 6)
    nhwc = (1, 6, 6, 4)
    while len(graph) < 0.8 * nodes:
        x = add("TRANSPOSE", x, nhwc, [0, 2, 3, 1])
        x = add("PAD", x, (1, 8, 8, 4), [[0, 0], [1, 1], [1, 1], [0, 0]])
        x = add("CONV_2D", x, nhwc, rng.random((4, 3, 3, 4)), rng.random(4), padding="VALID", stride_h=1, stride_w=1)
        x = add("TRANSPOSE", x, nchw, [0, 3, 1, 2])
        x = add("ADD", add("MUL", x, nchw, rng.random((4, 1, 1))), nchw, rng.random((4, 1, 1)))
        x = add("RELU", x, nchw)
    while len(graph) < nodes:
        shape = [[144], [12, 12]][len(graph) % 2]
        x = add("RESHAPE", x, shape, shape)
    graph.outputs = [x]
    return Module([graph])


def best_seconds(tasks: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """Interleaved, so that a busy moment hits all alike."""
    best = [float("inf")] * len(tasks)
    for _ in range(repeats):
        for at, task in enumerate(tasks):
            start = time.process_time()
            task()
            best[at] = min(best[at], time.process_time() - start)
    return best


def count_nodes(module: Module) -> int:
    return sum(map(len, module.graphs))


def measure_model(path: Path) -> list[str]:
    module = load(path)
    rng = np.random.default_rng(0)
    cells = [path.stem, " / ".join(str(count_nodes(optimize(module, passes))) for passes in PRESETS)]
    for backend in ("numpy", "auto"):
        interpreters = [Interpreter(module, backend, passes) for passes in PRESETS]
        inputs = {
            spec.name: (rng.random((ROWS, *spec.shape)) * 2).astype(spec.dtype) for spec in interpreters[0].inputs
        }
        seconds = best_seconds([partial(interpreter.run, inputs) for interpreter in interpreters], 15)
        cells.append(" / ".join(f"{1e6 * spent / ROWS:.1f}" for spent in seconds))
    return [*cells, f"{1e3 * best_seconds([partial(optimize, module)], 5)[0]:.1f}"]


def measure_chain(nodes: int) -> list[str]:
    module = long_chain(nodes)
    seconds = best_seconds([partial(optimize, module, passes) for passes in PRESETS[1:]], 2)
    after = count_nodes(optimize(module, "all"))
    return [f"{nodes:,}", f"{after:,}", *(f"{spent:.2f}" for spent in seconds), f"{1e6 * seconds[1] / nodes:.0f}"]


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    if models := parser.parse_args().models:
        header = ["Model", "Nodes", "numpy, µs a row", "auto, µs a row", "`exact` takes, ms"]
        print_table(header, list(map(measure_model, models)))
    header = ["Nodes", "After `all`", "`exact`, s", "`all`, s", "`all`, µs a node"]
    print_table(header, list(map(measure_chain, (1_250, 5_000, 20_000))))


if __name__ == "__main__":
    main()
