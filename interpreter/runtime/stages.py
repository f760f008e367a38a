"""Cuts a stream's plan into three stages, of which only the middle one has to go step by step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from interpreter.ops.contract.context import Tensor
from interpreter.runtime.plan import Plan, Step
from interpreter.runtime.planner import deaths


@dataclass(frozen=True)
class Stages:
    before: Plan
    """What no state leads to, such as a spectrum of the input."""
    core: Plan
    """The state follows its other inputs and outputs."""
    after: Plan
    """What leads to no state."""
    handed: Sequence[Tensor]
    """All but the state that enters or leaves a stage."""

    @classmethod
    def of(cls, plan: Plan, fed: int, results: int) -> Self:
        """`plan` has the state behind so many inputs and outputs."""
        steps = [step for step, _ in plan.steps]
        old = plan.inputs[fed:]
        new = plan.outputs[results:]
        state = {*old, *new}
        following = _connected(steps, state)
        leading = _connected(reversed(steps), state, backwards=True)

        def stage(chosen: list[Step], old: Sequence[Tensor] = (), new: Sequence[Tensor] = ()) -> Plan:
            made = dict.fromkeys(tensor for step in chosen for tensor in step.outputs)
            read = dict.fromkeys(x for step in chosen for x in step.inputs if x and x not in plan.constants)
            needed = {*plan.outputs, *(x for step in set(steps).difference(chosen) for x in step.inputs)}
            inputs = [*(x for x in read if x not in made and x not in state), *old]
            outputs = [*(x for x in made if x in needed and x not in state), *new]
            return replace(plan, inputs=inputs, outputs=outputs, steps=list(zip(chosen, deaths(chosen, outputs))))

        stages = (
            stage([step for step in steps if step not in following]),
            stage([step for step in steps if step in following and step in leading], old, new),
            stage([step for step in steps if step in following and step not in leading]),
        )
        return cls(*stages, [*plan.inputs[:fed], *(x for stage in stages for x in stage.outputs if x not in state)])


def _connected(steps: Iterable[Step], state: set[Tensor], *, backwards: bool = False) -> set[Step]:
    """The steps that read or make state, and those that follow from them, or that lead to them."""
    found = set[Step]()
    reached = set[Tensor | None]()
    for step in steps:
        near, far = (step.outputs, step.inputs) if backwards else (step.inputs, step.outputs)
        if not (reached.isdisjoint(near) and state.isdisjoint((*near, *far))):
            found.add(step)
            reached.update(far)
    return found
