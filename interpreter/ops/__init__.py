"""The operators' meaning: the `contract` that each keeps, the `numerics` that they share, and their `families`."""

import importlib
import pkgutil

# Importing a module registers its operators, so a new family needs no entry anywhere.
for _module in pkgutil.walk_packages([f"{__path__[0]}/families"], f"{__name__}.families."):
    importlib.import_module(_module.name)
