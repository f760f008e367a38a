"""JSON that keeps to the standard, and holds no secrets."""

import json
import math
import re
from typing import Any

from pipeline.location import without_secrets

_STRING_OR_INFINITY = re.compile(r'("(?:\\.|[^"\\])*")|Infinity')


def publishable(value: Any) -> Any:
    """`value` as it will be read back: NaN is None, and URIs are without their credentials."""
    if isinstance(value, dict):
        return {str(key): publishable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(publishable, value))
    if isinstance(value, float) and math.isnan(value):
        return None
    return without_secrets(value) if isinstance(value, str) else value


def dumps(value: Any) -> str:
    """JSON has no word for infinity, but 1e999 is a number that Python and JavaScript read as that."""
    return _STRING_OR_INFINITY.sub(lambda found: found[1] or "1e999", json.dumps(publishable(value), indent=2))
