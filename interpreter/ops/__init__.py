"""The operators' meaning: shape rules and numpy kernels, one module a family. `context` says how to write one."""

import importlib
import pkgutil

# Importing a module registers its operators, so a new family needs no entry anywhere.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
