"""Applies rules to a module until none fires."""

from collections import Counter, deque
from collections.abc import Sequence
from functools import cache

from interpreter.errors import ModelError
from interpreter.ir.graph import Graph, reachable_graphs
from interpreter.ir.module import Module
from interpreter.limits import Limits
from interpreter.passes.facts import Facts
from interpreter.passes.rewriter import Rewriter
from interpreter.passes.rule import GraphRule, NodeRule, Rule

_REWRITES_PER_NODE = 32


def rewrite(module: Module, rules: Sequence[Rule], limits: Limits) -> Counter[str]:
    """Edit `module` in place, and count what fired."""
    return _Driver(module, rules, limits).run()


class _Driver:
    def __init__(self, module: Module, rules: Sequence[Rule], limits: Limits) -> None:
        self._module = module
        self._limits = limits
        self._edit = Rewriter(module, limits)
        self._fired: Counter[str] = Counter()
        self._budget = _REWRITES_PER_NODE * sum(len(graph.values()) + len(graph) for graph in module.graphs)
        self._graph_rules = [rule for rule in rules if isinstance(rule, GraphRule)]
        node_rules = [rule for rule in rules if isinstance(rule, NodeRule)]
        self._rules_for = cache(lambda op: [rule for rule in node_rules if op in rule.ops or not rule.ops])

    def run(self) -> Counter[str]:
        # The worklist follows an edit to its neighbours. What it enables farther off is found in the next round.
        unsettled = list(self._module.graphs)
        while unsettled:
            unsettled = [graph for graph in unsettled if self._round(graph)]
            if self._edit.shapes_revealed:
                self._edit.facts = Facts(self._module, self._limits)
                self._edit.shapes_revealed = False
                unsettled = reachable_graphs(self._module.graphs)
        self._edit.settle_origins()
        return self._fired

    def _round(self, graph: Graph) -> bool:
        before = self._budget
        self._work_through(graph)
        for rule in self._graph_rules:
            if count := rule.apply(graph, self._edit):
                self._record(rule, count)
        self._edit.touched.clear()
        return self._budget < before

    def _work_through(self, graph: Graph) -> None:
        edit = self._edit
        queue = deque(graph)
        waiting = set(queue)
        while queue:
            waiting.remove(node := queue.popleft())
            if node.graph is None or not node.outputs:
                continue
            for rule in self._rules_for(node.op):
                if (rule.exact or not edit.facts.decides_integers(node)) and rule.apply(node, edit):
                    self._record(rule, 1)
                    fresh = [touched for touched in dict.fromkeys(edit.touched) if touched not in waiting]
                    queue.extendleft(reversed(fresh))
                    waiting.update(fresh)
                    edit.touched.clear()
                    break

    def _record(self, rule: Rule, count: int) -> None:
        self._edit.drop_orphans(exact=rule.exact)
        self._fired[rule.name] += count
        self._budget -= count
        if self._budget < 0:
            busiest = " and ".join(name for name, _ in self._fired.most_common(2))
            raise ModelError(f"the passes go round in a circle on this model ({busiest}); choose passes without them")
