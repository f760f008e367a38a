"""Bounds that turn a damaged or runaway model into an error."""

import math
from dataclasses import dataclass

from interpreter.errors import ModelError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Every default lies well above what real models need."""

    max_tensor_bytes: int = 4 << 30
    """One tensor, for one row."""
    max_nesting: int = 32
    """Subgraphs inside subgraphs."""
    max_loop_iterations: int = 100_000
    """Trips of one WHILE."""
    max_unpacked_bytes: int = 8 << 30
    """A model inside a zipped nnpackage."""

    def check_tensor(self, name: str, shape: tuple[int, ...], item_bytes: int) -> None:
        # Zeros are left out so that an empty tensor cannot carry absurd dimensions into a kernel.
        size = math.prod(dim for dim in shape if dim > 0) * item_bytes
        if size > self.max_tensor_bytes:
            raise ModelError(
                f"tensor {name!r} of shape {list(shape)} takes {size:,} bytes, over the limit of "
                f"{self.max_tensor_bytes:,}; raise max_tensor_bytes if the model really is this large"
            )


DEFAULT_LIMITS = Limits()
