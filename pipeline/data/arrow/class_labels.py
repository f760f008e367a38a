"""The names of classes that Hugging Face's `datasets` stores with a table, as its `ClassLabel` features."""

import json
from typing import Any

import pyarrow as pa

CATEGORY_FIELDS = ("category", "category_id", "categories", "label", "labels", "class", "classes", "class_id", "name")
"""The usual names of the field of classes in a column of objects, the likeliest first."""


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The class names that the schema's metadata states, by column. Raises ValueError."""
    try:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
        return {column: names for column, feature in features.items() if (names := _names(feature))}
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise ValueError("its `huggingface` metadata is damaged; save it again with `datasets`") from None


def _names(feature: Any) -> list[str]:
    if isinstance(feature, list):
        return _names(feature[0]) if feature else []
    if not isinstance(feature, dict):
        return []
    if feature.get("_type") == "ClassLabel":
        return list(map(str, feature.get("names") or []))
    return _names(next((feature[key] for key in (*CATEGORY_FIELDS, "feature") if key in feature), None))
