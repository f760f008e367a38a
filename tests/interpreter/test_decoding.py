"""Caches in place give what LiteRT gives when it is called token by token."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as Litert

from interpreter import Interpreter
from interpreter.backends.native import NativeBackend
from interpreter.backends.native.targets import TARGETS
from interpreter.decoding import with_caches_in_place
from tests.support.builder import Builder
from tests.support.bundles import tflite

VOCABULARY = 50
CACHES = {"keys'": "keys", "values'": "values"}


def attention(layout, heads, group, depth, places, harm=None):
    """One layer. `heads` of keys and values each serve a `group` of queries. It has no mask, so zeros count too."""
    b, rng = Builder(), np.random.default_rng(0)
    token, place = b.input((1,), "int32", name="token"), b.input((1,), "int32", name="place")

    def op(kind, *inputs, shape, **options):
        return b.op(kind, *inputs, out=b.tensor(shape), **options)

    def vectors(*shape):
        table = rng.normal(0, 0.6, (VOCABULARY, *shape[1:])).astype("f4")
        return op("GATHER", table, token, shape=shape)

    def written(name, axis, *shape):
        start = b.op("MUL", place, np.eye(4, dtype="i4")[axis], out=b.tensor((4,), "int32"))
        cache, update = b.input(shape, name=name), vectors(*(1 if at == axis else n for at, n in enumerate(shape)))
        return b.op("DYNAMIC_UPDATE_SLICE", cache, update, start, out=b.tensor(shape, name=f"{name}'"))

    def for_each_query(cache):
        if layout == "gathered":
            cache = op(
                "GATHER",
                cache,
                np.arange(heads, dtype="i4").repeat(group),
                axis=2,
                shape=(1, places, heads * group, depth),
            )
        else:
            cache = op("RESHAPE", cache, [places, heads, 1, depth], shape=(places, heads, 1, depth))
            cache = op(
                "BROADCAST_TO", cache, [places, heads, group, depth], version=2, shape=(places, heads, group, depth)
            )
            cache = op("RESHAPE", cache, [1, places, heads * group, depth], shape=(1, places, heads * group, depth))
        return op("TRANSPOSE", cache, [0, 2, 1, 3], shape=(1, heads * group, places, depth))

    if layout == "by head":
        caches = keys, values = (
            written("keys", 2, 1, heads, places, depth),
            written("values", 3, 1, heads, depth, places),
        )
        lines = (1, heads, group)
    else:
        caches = [written(name, 1, 1, places, heads, depth) for name in ("keys", "values")]
        keys, values = map(for_each_query, caches)
        keys, lines = b.op("MUL", keys, 0.5), (1, heads * group, 1)
    keys = b.op(harm, keys) if harm else keys
    inner, queries = Builder("scores"), vectors(*lines, depth)
    operands = inner.input(queries.type.shape), inner.input(keys.type.shape)
    body = inner.subgraph(inner.op("BATCH_MATMUL", *operands, adj_y=True, out=inner.tensor((*lines, places))))
    scores = op(
        "STABLEHLO_COMPOSITE",
        queries,
        keys,
        name="scores",
        decomposition_subgraph=body,
        composite_attributes=(0, 0, 1, 0, 0, 36, 1),
        shape=(*lines, places),
    )
    weights = b.op("SOFTMAX", scores, beta=1.0)
    mixed = op("BATCH_MATMUL", weights, values, adj_y=layout == "by head", shape=(*lines, depth))
    head = rng.normal(0, 1, (VOCABULARY, heads * group * depth)).astype("f4")
    logits = b.op("FULLY_CONNECTED", mixed, head, None, out=b.tensor((1, VOCABULARY), name="logits"))
    return b.finish(*caches, logits)


def on_litert(module, tokens):
    runtime = Litert(model_content=tflite(module))
    runtime.allocate_tensors()
    inputs, outputs = runtime.get_input_details(), runtime.get_output_details()
    caches = [np.zeros(port["shape"], "f4") for port in inputs[2:]]
    for place, token in enumerate(tokens):
        for port, value in zip(inputs, [np.int32([token]), np.int32([place]), *caches]):
            runtime.set_tensor(port["index"], value)
        runtime.invoke()
        *caches, logits = (runtime.get_tensor(port["index"]) for port in outputs)
        yield logits


def backends():
    yield "numpy"
    for name in ("avx512", "avx2", "neon", "portable"):
        if TARGETS[name].runs_here:
            yield name


@pytest.mark.parametrize("backend", list(backends()))
@pytest.mark.parametrize(
    "sizes",
    [("by head", 3, 3, 64, 48), ("gathered", 2, 2, 5, 37), ("repeated", 1, 3, 70, 20), ("by head", 1, 9, 7, 17)],
)
def test_sequences_side_by_side_and_one_after_another_in_a_slot(sizes, backend, rng):
    module = attention(*sizes)
    parts = with_caches_in_place(module, None, CACHES, "logits", slots=2)
    body, head = (
        Interpreter(part, backend if backend == "numpy" else [NativeBackend(TARGETS[backend])]) for part in parts[:2]
    )
    places = sizes[-1]
    first, second, third = (rng.integers(VOCABULARY, size=size) for size in (places, places, 5))

    def run(tokens, at, slots, shared=0):
        given = {"token": tokens, "place": at, "slot": slots, "shared": [shared] * len(tokens)}
        return head.run(body.run({name: np.int32(rows)[:, None] for name, rows in given.items()}))["logits"]

    side_by_side = np.stack([run([first[at], second[at]], [at, at], [1, 0]) for at in range(places)], axis=1)
    in_one_call = run([*third, *first], [*range(5), *range(places)], [0] * (5 + places))
    for found, tokens in zip([*side_by_side, in_one_call[:5]], (first, second, third)):
        np.testing.assert_allclose(found, list(on_litert(module, tokens)), atol=2e-4)
    # Generated code adds in one order whatever the other rows are, which BLAS does not.
    np.testing.assert_allclose(in_one_call[5:], side_by_side[0], rtol=0, atol=1e-4 if backend == "numpy" else 0)
    for shared in (3, 16, places - 1):  # slot 0 holds `first`, and slot 1 goes on from its beginning
        rest = run(second[shared:], range(shared, places), [1] * (places - shared), shared)
        np.testing.assert_allclose(
            rest, list(on_litert(module, [*first[:shared], *second[shared:]]))[shared:], atol=2e-4
        )
    assert {t.backend for t in body.timings() if t.op == "CACHED_MATMUL"} == {
        "numpy" if backend == "numpy" else "native"
    }


def test_a_graph_that_turns_empty_places_into_numbers_is_left_alone():
    assert with_caches_in_place(attention("by head", 1, 1, 4, 8, harm="COS"), None, CACHES, "logits", 1) is None
    swapped = dict(zip(CACHES, reversed(CACHES.values())))
    assert with_caches_in_place(attention("gathered", 1, 1, 4, 8), None, swapped, "logits", 1) is None
