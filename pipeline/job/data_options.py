"""The job keys that say which data is read."""

import os
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from pipeline.job.fields import AcceptsPath, KeyMark, Options, Texts
from pipeline.job.given import InMemory
from pipeline.job.model_options import SizeLimit


def as_data(given: object) -> str | InMemory:
    if isinstance(given, str | os.PathLike):
        return str(os.fspath(given))
    if isinstance(given, InMemory):
        return given
    marks = ("__arrow_c_stream__", "scanner", "__array__", "to_arrow_refs")
    if isinstance(given, Mapping | list | tuple) or any(hasattr(given, mark) for mark in marks):
        return InMemory(given, f"<{type(given).__name__} from Python>")
    kind = f"{type(given).__module__.partition('.')[0]}.{type(given).__name__}".removeprefix("builtins.")
    raise ValueError(
        f"give a path, an array, a list, a dictionary of columns, a table, a data frame or a Ray Dataset, not {kind}"
    )


class ColumnOptions(Options):
    """The columns that are no input's."""

    label: str | None = Field(None, description="The column of true labels.")
    keep: Texts = Field([], description="A column to copy into the results. Repeatable.")
    group_by: Texts = Field([], description="A column for each of whose values to give the metrics too. Repeatable.")
    unit: str | None = Field(
        None, description="Rows with one value in this column are not independent: a video's frames, a speaker's clips."
    )
    saved: Texts = Field(
        [], description="COLUMN or OUTPUT=COLUMN: saved outputs, which stand in for a further model. Repeatable."
    )

    @property
    def side_columns(self) -> list[str]:
        """The columns that go into the results as they are."""
        return [*self.keep, *self.group_by, *filter(None, [self.unit])]

    def saved_columns(self, columns: Collection[str]) -> list[tuple[str, str]]:
        """Each entry of `saved` as its output, which may be empty, and its column. A column's name may hold `=`."""
        return [("", entry) if entry in columns else entry.rpartition("=")[::2] for entry in self.saved]


class TextOptions(Options):
    text: Texts = Field([], description="The column of text; give two for pairs. By default the only one.")
    text_rows: Literal["line", "paragraph", "file"] | None = Field(
        None, description="What a row of plain text is; by default a line of one file, or each of several files."
    )


class DataOptions(ColumnOptions, TextOptions, SizeLimit):
    data: Annotated[
        Any, BeforeValidator(as_data), PlainSerializer(str, when_used="json"), KeyMark.PATH, KeyMark.DATA
    ] = Field(description="The data set: a file, a folder or a glob.")
    data_format: str | None = Field(
        None,
        description="parquet, arrow, csv, jsonl, text, npy, npz, hdf5, images, audio, raw, list, coco, yolo or voc; "
        "files goes by their suffixes alone. Detected by default.",
    )
    images: Annotated[str | None, AcceptsPath, KeyMark.PATH, KeyMark.DATA] = Field(
        None, description="The folder of the pictures that the data names, if it is not in a usual place."
    )
    masks: Annotated[str | None, AcceptsPath, KeyMark.PATH, KeyMark.DATA] = Field(
        None, description="A folder of masks, which pair with the pictures by stem and become the column `label`."
    )
    per_detection: bool = Field(
        False,
        description="Where --data is a detector's output folder: a row for each box, with that crop as its image.",
    )
    clip_id: str | None = Field(
        None, description="Make one row of the consecutive rows that share this column's value."
    )
    limit: int | None = Field(None, ge=1, description="Use only this many rows, drawn from all with a fixed seed.")
    draw: bool = Field(True, description="With --no-draw, --limit takes the first rows.")
    until_decided: bool = Field(False, description="Draw rows at random, and stop once every gate is decided.")
    codes_of: str | None = Field(None, description="The model whose quantized codes the data holds.")
    csv_header: bool | None = Field(None, description="Whether the first row is a header. Detected by default.")
    csv_decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark of a CSV file. Detected by default."
    )
    deep_pixels: bool | None = Field(
        None, description="Whether images of more than 8 bits keep their values. By default the model's input decides."
    )
    exif: bool = Field(True, description="Turn photographs upright, as their EXIF data says.")
    max_image_pixels: Annotated[int, KeyMark.OPERATIONAL] = Field(
        250_000_000, ge=1, description="An image with more pixels is a bad row, and is not decoded."
    )
