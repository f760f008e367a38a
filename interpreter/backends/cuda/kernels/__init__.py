"""One module for each family. Importing it registers its lowerings; the reused numpy kernels are the last resort."""

from interpreter.backends.cuda.kernels import elementwise, linear, reductions

# isort: split
from interpreter.backends.cuda.kernels import reused

__all__ = ["elementwise", "linear", "reductions", "reused"]
