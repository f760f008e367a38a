"""One module for each task. Importing it registers the task, so a new one needs no entry anywhere."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
