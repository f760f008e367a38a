"""Rewrite rules and their driver. `rule` says how to write one, and `catalog` lists them."""

from collections.abc import Iterable, MutableMapping

from interpreter.errors import ModelError
from interpreter.ir.clone import clone_module
from interpreter.ir.graph import reachable_graphs
from interpreter.ir.module import Module
from interpreter.limits import DEFAULT_LIMITS, Limits
from interpreter.passes.catalog import select_rules
from interpreter.passes.driver import rewrite
from interpreter.passes.keeping import Keeper
from interpreter.targets import with_target

__all__ = ["optimize"]


def optimize(
    module: Module,
    passes: str | Iterable[str] = "exact",
    *,
    keep: Iterable[str] = (),
    fired: MutableMapping[str, int] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Module:
    """A rewritten copy of `module`, with the same inputs, outputs and signatures.

    Args:
        passes: `none`; `exact`, which changes no result; `all`, which may move float rounding but no integer; or
            names of passes, in a list or with commas between them.
        keep: Names of tensors that must still exist afterwards. The outputs do not depend on them.
        fired: Receives how often each pass fired.
        limits: Bounds on the constants that are computed.
    """
    rules = select_rules(passes)
    names = {keep} if isinstance(keep, str) else set(keep)
    result = clone_module(with_target(module))
    graphs = dict(zip(module.graphs, result.graphs))
    keepers = [Keeper(original, copy, names) for original, copy in graphs.items()] if names else []
    known = {value.name for keeper in keepers for value in keeper.wanted}
    for name in names - known - {name for s in module.signatures for name in (*s.inputs, *s.outputs)}:
        raise ModelError(f"there is no tensor {name!r} to keep; `circleval inspect --ir` lists them")
    counts = rewrite(result, rules, limits) if rules else {}
    for keeper in keepers:
        if keeper.wanted:
            keeper.restore(graphs)
    if keepers:
        result.graphs = reachable_graphs(result.graphs)
    if fired is not None:
        fired.update(counts)
    return result
