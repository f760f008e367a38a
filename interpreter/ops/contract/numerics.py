"""How a node on integers rounds. A target chooses this for each node, and every backend follows it."""

from dataclasses import dataclass
from enum import Enum


class Rounding(Enum):
    """An operator implements those that some target gives it."""

    REFERENCE = "as LiteRT's reference kernel for that operator"
    TWICE = "a 31-bit multiplier; the product is rounded, and then the shift, with halves away from zero"
    TWICE_UP = "the same with halves up"
    SHORT = "a 15-bit multiplier, rounded once with halves up"
    NARROW = "multipliers so narrow that the products fit 32 bits, rounded once with halves up"
    FLOAT64 = "in float64, with halves away from zero"
    FLOAT32 = "in float32, with halves to even"
    FLOAT32_AWAY = "in float32, with halves away from zero"
    SERIES = "a function is worked out in fixed point, and not from a table of floats"
    THEN_DIVIDED = "a mean's sum is rescaled, and then divided as an integer"


@dataclass(frozen=True)
class Numerics:
    rounding: Rounding = Rounding.REFERENCE
    lanes: int = 1
    """The kernel has that `rounding` only in whole vectors of so many elements. The rest go as in the reference."""
    float32_scales: bool = False
    """Whether scales are combined in float32, where the reference has float64."""
    clamps_to_even: bool = False
    """Whether an activation's bound that lies between two codes goes to the even one."""
    spares_lowest_code: bool = False
    """Whether a signed result stops at -127 or -32,767."""
    left_shift: int | None = None
    """The bits by which a sum's operands are widened, if not as in the reference."""
    shifts_first: bool = False
    """Whether a sum's operands of one shape are shifted before they are multiplied, and so rounded only once."""

    def in_vectors(self, count: int) -> int:
        """How many of so many elements get the `rounding`."""
        return count - count % self.lanes
