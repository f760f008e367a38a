"""JSON that keeps to the standard, and holds no secrets."""

import json
import math
import sys
from typing import Any

from pipeline.redaction import without_secrets


def publishable(value: Any) -> Any:
    """`value` as it will be read back: NaN is None, infinity the largest float, and a URI without credentials."""
    if isinstance(value, dict):
        return {str(key): publishable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(publishable, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else math.copysign(sys.float_info.max, value)
    return without_secrets(value) if isinstance(value, str) else value


def dumps(value: Any) -> str:
    return json.dumps(publishable(value), indent=2, allow_nan=False)
