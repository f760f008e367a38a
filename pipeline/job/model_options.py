"""The job keys that say how a model is fed and run. Each can be set for the whole job, or for one model."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from pipeline.job.fields import AcceptsPath, KeyMark, Options
from pipeline.job.given import Function, ModelPath, is_model

OWN_RUNTIME = "circleval"
INTERPRETER_KEYS = ("backend", "passes", "weight_mode", "fake_quantize", "max_loop_iterations")
"""The keys that only our own interpreter has a use for."""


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


def _current_target_name(given: object) -> object:
    """Stored recipes and job files have `tflite`."""
    return "litert" if given == "tflite" else given


TargetName = Annotated[
    Literal["litert", "litert-reference", "tflite-micro", "one"], BeforeValidator(_current_target_name)
]
Numbers = Annotated[list[FiniteFloat], BeforeValidator(_as_numbers)]
Size = Annotated[str | None, BeforeValidator(_as_size)]


class InputOptions(Options):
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
    resize_method: Literal["nearest", "bilinear", "bicubic", "lanczos", "area", "tensorflow", "opencv"] = Field(
        "bilinear", description="One of Pillow's filters, or the bilinear of TensorFlow or OpenCV."
    )
    letterbox: FiniteFloat | None = Field(
        None, description="With --resize: keep the aspect ratio, centre, and pad with this value."
    )
    crop: Size = Field(None, description="Then keep the centre: HEIGHTxWIDTH, N by N, or the `model`'s size.")
    channel_order: Literal["rgb", "bgr"] = Field("rgb", description="The order of colours that the model expects.")
    mean: Numbers = Field([], description="Subtract this: a number, or one for each channel (a,b,c).")
    std: Annotated[Numbers, AfterValidator(_without_zero)] = Field(
        [], description="Then divide by this; 255 brings pixels to 0..1."
    )
    preprocess: Annotated[Function | None, KeyMark.CODE] = Field(
        None, description="MODULE:FUNCTION that makes the input from a row's value."
    )
    metadata: bool = Field(
        True, description="Use the normalization, labels and calibration that a model's file states."
    )

    @property
    def normalizes(self) -> bool:
        return bool(self.mean or self.std)


class TokenizerOptions(Options):
    tokenizer: Annotated[str | None, AcceptsPath, KeyMark.PATH, KeyMark.ON_HUB, KeyMark.OPERATIONAL] = Field(
        None, description="A tokenizer.json, a SentencePiece model, a folder with either, or a name on Hugging Face."
    )
    """The fingerprint has its content."""
    max_tokens: int | None = Field(
        None, ge=1, description="The most tokens that a model gets at once; by default its own length, or 512."
    )
    start_token: bool | None = Field(
        None, description="Begin each window or prompt with the start token. By default if the tokenizer adds one."
    )
    chat: bool | None = Field(
        None,
        description="Put each prompt into the model's chat template. By default generation does so for a bundle.",
    )


class SequenceOptions(Options):
    sample_rate: int | None = Field(
        None, ge=1, le=1_000_000, description="The rate in Hz that the model takes audio at; by default its metadata's."
    )
    stream: bool | None = Field(
        None, description="Whether a row is a sequence of the model's inputs, through which its state lasts."
    )
    carry: dict[str, str] = Field({}, description="OUTPUT=INPUT: feed an output back in at the next step. Repeatable.")
    hop: int | None = Field(
        None, ge=1, description="The samples or frames from one window to the next; by default a whole window."
    )
    reduce: Literal["last", "mean", "max"] | None = Field(None, description="Pool the outputs of a row's steps.")


class SizeLimit(Options):
    max_tensor_bytes: Annotated[int | None, KeyMark.OPERATIONAL] = Field(
        None, ge=1, description="The largest tensor that a model may have, for one row."
    )


class InterpreterOptions(SizeLimit):
    target: TargetName | None = Field(
        None, description="Whose numbers and limits apply. By default litert for a .tflite file, one for a .circle."
    )
    runtime: str = Field(
        OWN_RUNTIME,
        description="What runs the model: circleval, litert, litert-reference, tflite-micro or onert.",
    )
    backend: Annotated[Literal["auto", "numpy", "native", "cuda"], KeyMark.OPERATIONAL] = Field(
        "auto", description="Where kernels run; auto is native if this CPU is supported."
    )
    passes: str = Field("exact", description="Graph passes: none, exact, all, or names with commas between.")
    signature: str | None = Field(None, description="The model's entry point; by default subgraph 0.")
    bundle_model: str | None = Field(None, description="Which model of a .litertlm or .task bundle, if it has several.")
    weight_mode: Literal["dynamic-range", "weight-only", "xnnpack"] | None = Field(
        None, description="What integer weights under float activations mean; by default the target decides."
    )
    fake_quantize: bool = Field(False, description="Compute in float and round each result to its codes, as ONE does.")
    max_nesting: Annotated[int | None, KeyMark.OPERATIONAL] = Field(
        None, ge=1, description="How deep a model's subgraphs may call one another."
    )
    max_loop_iterations: int | None = Field(None, ge=1, description="The trips of a WHILE after which a row fails.")
    max_unpacked_bytes: Annotated[int | None, KeyMark.OPERATIONAL] = Field(
        None, ge=1, description="The largest model that a zipped nnpackage may hold."
    )


class DecoderOptions(Options):
    decoder: Annotated[Function | None, KeyMark.CODE] = Field(
        None,
        description="How to read a detector: ssd, mediapipe, yolov5, yolov8, rtdetr, movenet or MODULE:FUNCTION.",
    )
    min_score: float | None = Field(None, ge=0, le=1, description="Drop detections below this; for YOLO 0.001.")
    nms_iou: float | None = Field(
        None, gt=0, le=1, description="The overlap above which YOLO's boxes suppress others; 0.7, for yolov5 0.6."
    )


class ModelOptions(InputOptions, TokenizerOptions, SequenceOptions, InterpreterOptions, DecoderOptions):
    """The keys that a model takes from its job unless it sets them itself."""


class ModelSpec(ModelOptions):
    path: Annotated[ModelPath, KeyMark.PATH, KeyMark.OPERATIONAL]
    name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"path": given} if is_model(given) else given

    def without(self, keys: Iterable[str]) -> Self:
        """A copy with those keys at their defaults."""
        return self.model_copy(update={key: ModelSpec.model_fields[key].default for key in keys})

    def named(self, folder: Path) -> Self:
        """`NAME=PATH` taken apart, unless there is a file of that whole name."""
        parts = re.fullmatch(r"([^=/\\:]+)=(.+)", self.path) if isinstance(self.path, str) and not self.name else None
        return (
            self.model_copy(update={"name": parts[1], "path": parts[2]})
            if parts and not (folder / self.path).exists()
            else self
        )
