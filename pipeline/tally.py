"""Small summaries that add up, so that a shard's can be stored with it and merged in any order."""

from typing import Any, TypeAlias

Tally: TypeAlias = dict[str, Any]
"""A JSON tree of dictionaries with numbers for leaves."""


def add_into(total: Tally, part: Tally) -> Tally:
    for key, value in part.items():
        total[key] = add_into(total.get(key, {}), value) if isinstance(value, dict) else total.get(key, 0) + value
    return total
