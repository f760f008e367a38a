"""One module for each kind of runtime. Every module here is imported, and registers its runtimes."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
