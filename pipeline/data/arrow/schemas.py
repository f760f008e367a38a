"""One plain schema for a data set, whichever libraries wrote its parts."""

import io
import json
import pickle
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from pipeline.data.arrow.class_labels import class_names

SHAPE = b"circleval.shape"
"""Field metadata: the shape, as JSON, of the tensors that a column of flat lists holds."""
CLASSES = b"circleval.classes"
"""Field metadata: all the names, as JSON, that a column of labels can hold."""
CATEGORIES = b"circleval.categories"
"""Field metadata, as JSON: the `names` that a column's numbers stand for, and whether the data has `numbered` them."""
BOX_FORMAT = b"circleval.box_format"
LOADED = "\0loaded"
"""After a column's name: that column with the content of the image files that it names."""

_RAY_TENSORS = (b"ray.data.arrow_tensor", b"ray.data.arrow_tensor_v2")


def stored_name(column: str) -> str:
    return column.removesuffix(LOADED)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def is_struct_of(kind: pa.DataType, *names: str) -> bool:
    return bool(pa.types.is_struct(kind)) and all(kind.get_field_index(name) >= 0 for name in names)


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """The schema with plain types for dictionaries, string views and other libraries' extension types.

    Raises ValueError.
    """
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise ValueError(f"it has several columns named {repeated[0]!r}")
    named = {
        column: {CATEGORIES: json.dumps({"names": dict(enumerate(names)), "numbered": True})}
        for column, names in class_names(schema).items()
    }
    return pa.schema(
        pa.field(field.name, _plain_type(field.type), metadata=_shape_note(field) or _holding_numbers(field, named))
        for field in schema
    )


def _holding_numbers(field: pa.Field, named: Mapping[str, dict[bytes, str]]) -> dict[bytes, str] | None:
    """The metadata outlives a column that was rewritten with the names themselves."""
    return None if is_text(_plain_type(field.type)) else named.get(field.name)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType) and not kind.extension_name.startswith("arrow."):
        return _plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if is_list(kind) and (element := _plain_type(kind.value_type)) != kind.value_type:
        return pa.list_(element, kind.list_size) if pa.types.is_fixed_size_list(kind) else pa.large_list(element)
    return {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}.get(kind.id, kind)


def _shape_note(field: pa.Field) -> dict[bytes, str] | None:
    if isinstance(field.type, pa.ExtensionType):
        name = field.type.extension_name.encode()
        details = field.type.__arrow_ext_serialize__()
    else:
        metadata = field.metadata or {}
        name = metadata.get(b"ARROW:extension:name")
        details = metadata.get(b"ARROW:extension:metadata", b"")
    if "variable_shape_tensor" in (told := f"{field.type} {name!r} {details!r}") and "permutation" in told:
        raise ValueError(f"its column {field.name!r} has permuted tensors of variable shape; store them in order")
    if name not in _RAY_TENSORS:
        return None
    if details.startswith(b"["):
        return {SHAPE: json.dumps(json.loads(details))}
    try:  # some releases of Ray pickle the shape
        return {SHAPE: json.dumps(list(map(int, _PlainUnpickler(io.BytesIO(details)).load())))}
    except (pickle.UnpicklingError, EOFError, TypeError):
        raise ValueError(f"the shape of the Ray tensor column {field.name!r} is not a plain tuple") from None


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError("it names code")


def unified(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    """A plain schema that holds the rows of both. Raises ValueError where that would change their meaning."""
    fields = {field.name: field for field in first}
    for field in second:
        other = fields.setdefault(field.name, field)
        ours, theirs = other.metadata or {}, field.metadata or {}
        if CATEGORIES in ours and theirs.get(CATEGORIES, ours[CATEGORIES]) != ours[CATEGORIES]:
            raise ValueError(f"its column {field.name!r} has other names for its classes; run each part by itself")
        try:
            if pa.types.is_null(other.type):
                fields[field.name] = field
            elif ours.get(SHAPE) == theirs.get(SHAPE) or pa.types.is_null(field.type):
                fields[field.name] = pa.field(
                    field.name, _common_type(other.type, field.type), True, theirs | ours or None
                )
            else:
                raise TypeError
        except (TypeError, pa.ArrowException):
            raise ValueError(f"its column {field.name!r} is {describe(field)}, not {describe(other)}") from None
    return pa.schema(fields.values())


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second:
        return first
    if is_list(first) and is_list(second):
        elements = (first.value_type, second.value_type)
        may_be_codes = any(pa.types.is_integer(kind) and kind.bit_width <= 16 for kind in elements)
        if may_be_codes and elements[0] != elements[1] and pa.null() not in elements:
            raise TypeError("widened codes would pass for real values")
        return pa.large_list(_common_type(*elements))
    pair = [pa.schema({"": kind}) for kind in (first, second)]
    return pa.unify_schemas(pair, promote_options="permissive").field(0).type


def conformed(batch: pa.RecordBatch, schema: pa.Schema, constants: Mapping[str, Any]) -> pa.RecordBatch:
    """`batch` in `schema`. A column that it lacks is filled from `constants`, or else with nulls."""
    present = set(batch.schema.names)

    def column(field: pa.Field) -> pa.Array:
        if field.name not in present:
            return pa.repeat(pa.scalar(constants.get(field.name)), batch.num_rows).cast(field.type)
        array = batch.column(field.name)
        if pa.types.is_dictionary(array.type):
            return array.dictionary.cast(field.type).take(array.indices)
        return array if array.type == field.type else array.cast(field.type)

    return (
        pa.RecordBatch.from_arrays([column(field) for field in schema], schema=schema) if schema else batch.select([])
    )


def joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    columns = [pa.concat_arrays(parts) for parts in zip(*(batch.columns for batch in batches))]
    return pa.RecordBatch.from_arrays(columns, schema=batches[0].schema)


def describe(field: pa.Field) -> str:
    """A column's type in short, such as `float32[28,?]`."""
    kind = field.type
    sizes = []
    if isinstance(kind, pa.FixedShapeTensorType):
        kind, sizes = kind.value_type, kind.shape
    while is_list(kind):
        sizes.append(kind.list_size if pa.types.is_fixed_size_list(kind) else "?")
        kind = kind.value_type
    sizes = json.loads((field.metadata or {}).get(SHAPE, "null")) or sizes
    name = f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind).replace("large_", "")
    return name + (f"[{','.join(map(str, sizes))}]" if sizes else "")
