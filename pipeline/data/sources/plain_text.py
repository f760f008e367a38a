"""Plain text as the column `text`: a row for each line, for each paragraph, or for each file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.sources.base import Request, Source, source_format
from pipeline.data.sources.lines import LineFiles, Lines
from pipeline.data.sources.sample_files import FileColumn, folder_of_samples
from pipeline.storage.text import decoded

_DOCUMENTS = r"(^|/)(README|LICENSE)[^/]*$"


class _ByLine(LineFiles):
    def table(self, texts: Sequence[str]) -> pa.RecordBatch:
        return pa.record_batch({"text": pa.array(texts, pa.string())})


class _ByParagraph(_ByLine):
    def texts(self, lines: Lines) -> Iterator[tuple[int, str]]:
        first = 0
        held = list[str]()
        for line in lines:
            if line.strip():
                first = first if held else lines.position[1] - 1
                held.append(line.rstrip("\r\n"))
            elif held:
                yield first, "\n".join(held)
                held = []
        if held:
            yield first, "\n".join(held)


def _whole(content: bytes, name: str) -> str:
    return decoded(content, name).replace("\r\n", "\n").replace("\r", "\n")


@source_format(
    "text",
    suffixes=("txt", "text", "raw", "tokens"),
    is_meant=lambda request: request.may_take_text,
    outranks=lambda _: False,
)
def open_text(request: Request) -> Source:
    files = request.files
    if not files.is_single:
        files = files.where(pc.invert(pc.match_substring_regex(files.names, _DOCUMENTS, ignore_case=True)))
    request, unit = replace(request, files=files), request.job.text_rows or ("line" if len(files) <= 1 else "file")
    if unit != "file":
        return _ByLine(request) if unit == "line" else _ByParagraph(request)
    source = folder_of_samples(request, FileColumn(files.names, pa.field("text", pa.string()), _whole))
    source.row_ids = ["path"]
    return source
