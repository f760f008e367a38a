"""At least one small model for every registered operator, one module for each family of operators.

An example is a function of a random generator that returns a module and three or more rows for each of its inputs.
It makes a graph input of every operand that can be one, with rows that differ (axes and sizes too), because the
tests that use it try each input as a constant as well.
"""

import importlib
import pkgutil

EXAMPLES = {}


def example(build, name=None):
    """Use as a decorator, or call with a `name` to register rows of a table."""
    name = name or build.__name__
    assert name not in EXAMPLES, f"there are two examples named {name}"
    EXAMPLES[name] = build
    return build


for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
