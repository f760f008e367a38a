"""JSON Lines: an object on each line. A line that is not an object is a bad row."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pipeline.data.sources.base import FAULTS, Request, source_format
from pipeline.data.sources.lines import LineFiles


def _is_meant(request: Request) -> bool:
    """Beside pictures or raw files, such a file describes them."""
    return request.files.is_single or request.may_take_text


@source_format("jsonl", suffixes=("jsonl", "ndjson"), is_meant=_is_meant)
@source_format("json", suffixes=("json",), in_folders=False, is_meant=lambda request: request.may_take_text)
class JsonLines(LineFiles):
    def table(self, texts: Sequence[str]) -> pa.RecordBatch:
        rows, faults = zip(*map(_parsed, texts))
        if texts[0].strip() in ("[", "{") or texts[0].lstrip().startswith("[{"):
            raise ValueError("this is one JSON document; write JSON Lines, an object on each line")
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: _column(name, [row.get(name) for row in rows]) for name in names}
        return pa.record_batch(columns | {FAULTS: pa.array(faults, pa.string())})


def _parsed(line: str) -> tuple[dict[str, Any], str | None]:
    try:
        row = json.loads(line.lstrip("\ufeff"), strict=False)  # files that were joined have several byte-order marks
        if "\\ud" in line.lower():
            json.dumps(row, ensure_ascii=False).encode()  # half a surrogate pair is no text
    except (ValueError, RecursionError) as error:
        return {}, f"the line is not valid JSON: {error}"
    return (row, None) if isinstance(row, dict) else ({}, "the line is not a JSON object")


def _column(name: str, values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"{name!r} does not have one type ({error}); write all its values alike") from None
