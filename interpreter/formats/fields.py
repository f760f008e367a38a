"""The fields that Circle's bindings lack: LiteRT's later ones are read by number, and any other is refused."""

from functools import cache
from types import SimpleNamespace
from typing import Any

from circle_schema import circle

from interpreter.errors import UnsupportedError
from interpreter.formats.table import Table
from interpreter.ir.types import Array

LATER_VECTORS = {"FullyConnectedOptions": ("quant_spec", "u1"), "BlockwiseQuantization": ("block_shape", "<i4")}
"""Each follows the last field that the bindings know of its table."""
_EXTERNAL_BUFFER_LISTS = 2  # of TFLite's Model; a tensor that lies in one is refused


@cache
def _bound_fields(name: str) -> int:
    counts: list[int] = []
    getattr(getattr(circle, name), f"{name}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


def known_fields(name: str) -> int:
    return _bound_fields(name) + (name in LATER_VECTORS) + (_EXTERNAL_BUFFER_LISTS if name == "Model" else 0)


def require_known(name: str, stored: Any) -> None:
    """`stored` is a table of the flatbuffers package. A field from a later schema might change any result."""
    if (last := Table(stored.Bytes, stored.Pos).last_field()) >= known_fields(name):
        raise UnsupportedError(f"its {name} has a field {last}, which is newer than the schemas that circleval knows")


def checked(accessor: Any) -> Any:
    """A generated accessor, or None, as it is."""
    if accessor is not None:
        require_known(type(accessor).__name__, accessor._tab)
    return accessor


def later_vector(name: str, stored: Any) -> Array:
    return Table(stored.Bytes, stored.Pos).vector(_bound_fields(name), LATER_VECTORS[name][1])


class WithLaterVector:
    """Stands in for a generated table of scalars, and packs its later field too."""

    def __init__(self, table: Any, vector: Array) -> None:
        self._name = type(table).__name__.removesuffix("T")
        self._scalars = vars(table)
        self._vector = vector

    def Pack(self, builder: Any) -> Any:
        name = self._name
        field = _bound_fields(self._name)
        vector = builder.CreateNumpyVector(self._vector.astype(LATER_VECTORS[name][1]))
        builder.StartObject(field + 1)
        for attribute, scalar in self._scalars.items():
            getattr(getattr(circle, name), f"{name}Add{attribute[0].upper()}{attribute[1:]}")(builder, scalar)
        builder.PrependUOffsetTRelativeSlot(field, vector, 0)
        return builder.EndObject()
