"""The job keys that say what is measured and written."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, FiniteFloat

from pipeline.job.data_options import ColumnOptions
from pipeline.job.fields import AcceptsPath, KeyMark, Texts, as_list
from pipeline.job.given import Function


class EvaluationOptions(ColumnOptions):
    task: str | None = Field(
        None,
        description="What the outputs mean: classification, regression, segmentation, detection, keypoints, image, "
        "language-model, generation, multiple-choice, retrieval, tagging, multilabel, wake-word, enhancement, "
        "transcription, a plugin's task, or raw to decode nothing. "
        "By default it is inferred from the model and the labels.",
    )
    label_output: str | None = Field(None, description="The output to decode and score, if there are several.")
    labels_file: Annotated[str | None, AcceptsPath, KeyMark.PATH] = Field(
        None, description="The names of the classes, one on each line."
    )
    label_offset: int = Field(0, description="Add this to the labels: 1 if only the model has a background class.")
    ignore_label: int | None = Field(None, description="The value in a mask of the pixels that do not count.")
    threshold: FiniteFloat | None = Field(
        None,
        description="The score above which a one-unit output means class 1, 0.5 for a sigmoid; "
        "or from which a detection is confident, 0.25.",
    )
    mask_resolution: Literal["output", "label"] = Field(
        "output", description="On whose pixels a segmentation is scored."
    )
    box_format: Literal["coco", "voc", "yolo"] | None = Field(
        None, description="A column's boxes: corner and size, two corners, or centre and size in fractions."
    )
    stride: int | None = Field(
        None, ge=1, description="The tokens between a language model's windows; by default half a window."
    )
    max_new_tokens: int = Field(128, ge=1, description="The most tokens to generate for a prompt.")
    stop: Texts = Field([], description="A text at which generation stops, and which is left out. Repeatable.")
    choices: Texts = Field([], description="The column with a list of choices; or repeated, a column for each choice.")
    normalize_text: bool | None = Field(
        None, description="Score transcripts in lower case and without punctuation. By default they count as they are."
    )
    positive: str | None = Field(None, description="The label of the clips that have the wake word, if it is a name.")
    step_seconds: FiniteFloat | None = Field(None, gt=0, description="How long a step lasts, if the data is no audio.")
    delay: int = Field(0, ge=0, description="The samples by which a model's audio lags behind the clean one.")
    top_k: int | None = Field(
        None,
        ge=1,
        description="Write the K best classes to the column `top`. With labels, also measure top-K accuracy.",
    )
    metric: Annotated[list[Function], BeforeValidator(as_list), KeyMark.CODE] = Field(
        [], description="MODULE:FUNCTION that gives a number for a row's output and label. Repeatable."
    )
    outputs: Texts = Field(
        [], description="The raw outputs to store: none, or names with commas between; by default all."
    )
    raw: bool = Field(False, description="Write and compare quantized outputs as codes.")
    capture: Texts = Field([], description="An inner tensor to add as a result column. Repeatable.")
    pair_output: Texts = Field([], description="NAME=NAME: the baseline's output, and a candidate's. Repeatable.")
    saved_role: Literal["candidate", "baseline"] = Field("candidate", description="What the saved outputs stand for.")
    against: str | None = Field(None, description="Run the one model on this runtime too, as the candidate.")
    layers: bool = Field(False, description="Also compare the models layer by layer.")
    require: Annotated[Texts, KeyMark.OPERATIONAL] = Field(
        [], description="A bound on a metric, such as top1_drop<=0.01; a miss gives exit status 3. Repeatable."
    )
    junit: Annotated[str | None, AcceptsPath, KeyMark.PATH, KeyMark.OPERATIONAL] = Field(
        None, description="A file to write the gates to, as JUnit's XML."
    )
