"""ONE's `ONE_op_table`: which operators of the original model each operator of a file was made from.

It consists of little-endian words. First comes the number of operators. Each operator then has its index, the number of
its sources, and their indices.
"""

import struct

SOURCE_TABLE = "ONE_op_table"


def parse_sources(table: bytes) -> dict[int, list[int]]:
    """Empty if the table is damaged: it only ever adds hints."""
    entries = {}
    try:
        words = (word for (word,) in struct.iter_unpack("<I", table))
        for _ in range(next(words)):
            index, count = next(words), next(words)
            entries[index] = [next(words) for _ in range(count)]
    except (struct.error, StopIteration):
        return {}
    return entries


def pack_sources(sources: dict[int, list[int]]) -> bytes:
    words = [len(sources), *(word for index, found in sources.items() for word in (index, len(found), *found))]
    return struct.pack(f"<{len(words)}I", *words)
