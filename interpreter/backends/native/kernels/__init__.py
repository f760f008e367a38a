"""The routines and lowerings, one module a family."""

import importlib
import pkgutil

# Importing a module registers its lowerings, so a new family needs no entry anywhere.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
