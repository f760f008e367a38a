"""Settings for a process that runs a worker."""

import sys
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import threadpoolctl


def use_one_core() -> ExitStack:
    """Limits BLAS and Arrow to one thread, since a worker has one core. Closing the result lifts the limit."""
    undo = ExitStack()
    undo.callback(pa.set_cpu_count, pa.cpu_count())
    pa.set_cpu_count(1)
    undo.enter_context(threadpoolctl.threadpool_limits(1))
    return undo


def spare_pandas_import() -> None:
    """Keeps Arrow from importing pandas when it first converts a value, which takes a third of a second.

    If pandas is hidden during that first conversion, Arrow imports it only when something is really converted to or
    from pandas. The effect is permanent, so call this only in our own processes.
    """

    class NoPandas:
        def find_spec(self, name: str, *_: object) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, hiding := NoPandas())
    try:
        pa.array(np.zeros(1))
        pa.array([0])
    finally:
        sys.meta_path.remove(hiding)
