"""Every rule, in the order in which they are tried, and the choice among them by name."""

import difflib
from collections.abc import Iterable

from interpreter.passes import (
    activations,
    affine,
    cleanup,
    conversions,
    convolutions,
    custom,
    folding,
    layout,
    nonlinearities,
    normalizations,
    rotary,
    shapes,
    transposes,
)
from interpreter.passes.rule import Rule, rules_in

_SIMPLIFICATIONS = rules_in(cleanup, custom, folding, transposes, shapes, conversions, layout)
_FUSIONS = rules_in(convolutions, normalizations, nonlinearities, rotary, affine, activations)
RULES = {rule.name: rule for rule in (*_SIMPLIFICATIONS, *_FUSIONS)}
_PRESETS = {"none": [], "exact": [name for name, rule in RULES.items() if rule.exact], "all": list(RULES)}


def select_rules(passes: str | Iterable[str]) -> list[Rule]:
    """Presets and names may be mixed, as in `exact,fuse_scale`."""
    chosen: set[str] = set()
    text = passes if isinstance(passes, str) else ",".join(passes) or "none"
    for name in map(str.strip, text.split(",")):
        if name not in RULES and name not in _PRESETS:
            nearest = difflib.get_close_matches(name, [*_PRESETS, *RULES], n=1, cutoff=0)[0]
            raise ValueError(f"there is no pass {name!r}; the nearest is {nearest!r}")
        chosen.update(_PRESETS.get(name, [name]))
    return [rule for name, rule in RULES.items() if name in chosen]
