"""Keys on what data is read, and how it reaches a model."""

import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, PlainSerializer

from pipeline.job.fields import Options, Texts, Trait


class InMemory:
    """Data that was handed over from Python. A pickle of it has only its name, so a job stays light to send."""

    def __init__(self, value: Any, name: str) -> None:
        self.value, self._name = value, name

    def __repr__(self) -> str:
        return self._name

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, (None, self._name)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _as_data(given: object) -> str | InMemory:
    if isinstance(given, str | os.PathLike):
        return str(os.fspath(given))
    if isinstance(given, InMemory):
        return given
    if hasattr(given, "__arrow_c_stream__") or hasattr(given, "scanner"):
        return InMemory(given, f"<{type(given).__name__} from Python>")
    kind = f"{type(given).__module__.partition('.')[0]}.{type(given).__name__}".removeprefix("builtins.")
    raise ValueError(f"give a path, a pyarrow Table or Dataset, or an Arrow stream, not {kind}")


def _as_numbers(given: object) -> object:
    if isinstance(given, str):
        try:
            return [float(number) for number in given.split(",")]
        except ValueError:
            raise ValueError("give a number, or one for each channel with commas between") from None
    return [given] if isinstance(given, int | float) else list(given) if isinstance(given, tuple) else given


def _without_zero(numbers: list[float]) -> list[float]:
    if 0 in numbers:
        raise ValueError("values cannot be divided by 0")
    return numbers


def _as_size(given: object) -> str | None:
    text = "x".join(map(str, given)) if isinstance(given, list | tuple) else str(given).lower()
    if given is not None and not re.fullmatch(r"model|[1-9][0-9]{0,4}(x[1-9][0-9]{0,4})?", text):
        raise ValueError("give HEIGHTxWIDTH, one number, or `model`")
    return None if given is None else text


Numbers = Annotated[list[FiniteFloat], BeforeValidator(_as_numbers)]
Size = Annotated[str | None, BeforeValidator(_as_size)]


class DataOptions(Options):
    data: Annotated[Any, BeforeValidator(_as_data), PlainSerializer(str, when_used="json"), Trait.PATH] = Field(
        description="The data set: a file, a folder or a glob."
    )
    data_format: str | None = Field(
        None, description="parquet, arrow, csv, npy, npz, hdf5, images, raw or list; by default the files tell."
    )
    limit: int | None = Field(None, ge=1, description="Use only this many rows, from the start.")
    keep: Texts = Field([], description="A column to copy into the results. Repeatable.")
    codes_of: str | None = Field(None, description="The model whose quantized codes the data holds.")
    csv_header: bool | None = Field(None, description="Whether a CSV file names its columns; by default it tells.")
    csv_decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark of a CSV file; by default its numbers tell."
    )
    max_image_pixels: Annotated[int, Trait.OPERATIONAL] = Field(
        250_000_000, ge=1, description="An image with more pixels is a bad row, and is not decoded."
    )


class InputOptions(Options):
    """Each can be set for the job, or for one of its models."""

    input: dict[str, str] = Field(
        {}, description="NAME=COLUMN: feed a column, or several (a,b,c or f*), to a model's input. Repeatable."
    )
    input_values: Literal["auto", "codes", "real"] = Field(
        "auto", description="What the data is to a quantized input; auto takes the input's own type as codes."
    )
    layout: Literal["hwc", "chw"] | None = Field(
        None, description="The order of the axes in a column of tensors, where it is not the model's."
    )
    resize: Size = Field(
        None, description="Resize images to HEIGHTxWIDTH, to a shorter side of N, or to the `model`'s."
    )
    resize_method: Literal["nearest", "bilinear", "bicubic", "lanczos", "area"] = Field(
        "bilinear", description="How to resize."
    )
    crop: Size = Field(None, description="Then keep the centre: HEIGHTxWIDTH, N by N, or the `model`'s size.")
    channel_order: Literal["rgb", "bgr"] = Field("rgb", description="The order of colours that the model expects.")
    mean: Numbers = Field([], description="Subtract this: a number, or one for each channel (a,b,c).")
    std: Annotated[Numbers, AfterValidator(_without_zero)] = Field(
        [], description="Then divide by this; 255 brings pixels to 0..1."
    )
    preprocess: Annotated[str | None, Trait.CODE] = Field(
        None, description="MODULE:FUNCTION that makes the input from a row's value."
    )
