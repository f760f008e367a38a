"""Models in which rows take different branches and trip counts."""

from tests.support.builder import Builder


def graph_of(kinds, body):
    """A subgraph with inputs of (shape, dtype) `kinds`, whose outputs `body(builder, *inputs)` gives."""
    b = Builder()
    outputs = body(b, *(b.input(*kind) for kind in kinds))
    return b.subgraph(*(outputs if isinstance(outputs, list | tuple) else [outputs]))


def less(b, x, y):
    return b.op("LESS", x, y, out=b.tensor((), "bool"))


def branch(b, condition, operands, results, then, otherwise):
    kinds = [(value.type.signature, value.type.dtype) for value in operands]
    graphs = {"then_subgraph": graph_of(kinds, then), "else_subgraph": graph_of(kinds, otherwise)}
    return b.op("IF", condition, *operands, out=[b.tensor(*kind) for kind in results], **graphs)


def loop(b, operands, condition, body, kinds=None):
    kinds = kinds or [(value.type.signature, value.type.dtype) for value in operands]
    graphs = {"cond_subgraph": graph_of(kinds, condition), "body_subgraph": graph_of(kinds, body)}
    return b.op("WHILE", *operands, out=[b.tensor(*kind) for kind in kinds], **graphs)


def collatz():
    """The number of steps from an int32 down to 1: an IF inside a WHILE."""

    def step(b, n, count):
        odd = less(b, 0, b.op("FLOOR_MOD", n, 2))
        tripled, halved = lambda b, n: b.op("ADD", b.op("MUL", n, 3), 1), lambda b, n: b.op("FLOOR_DIV", n, 2)
        return *branch(b, odd, [n], [((), "int32")], tripled, halved), b.op("ADD", count, 1)

    b = Builder()
    return b.finish(loop(b, [b.input((), "int32"), b.constant(0)], lambda b, n, _: less(b, 1, n), step)[1])


def doubling(trips=None):
    """A vector joined to itself `trips` times, or as often as a second input says."""
    b = Builder()
    x, limit = b.input((2,)), b.input((), "int32") if trips is None else b.constant(trips)

    def body(b, i, limit, x):
        return b.op("ADD", i, 1), limit, b.op("CONCATENATION", x, b.op("ADD", x, 1.0))

    kinds = [((), "int32"), ((), "int32"), ((-1,), "float32")]
    return b.finish(loop(b, [b.constant(0), limit, x], lambda b, i, limit, _: less(b, i, limit), body, kinds)[2])
