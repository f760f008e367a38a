"""The keys that `quantize` has beside those of a job."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from pipeline.job.fields import AcceptsPath, KeyMark, Options
from pipeline.storage.location import folder_and_name, with_ending

Scheme: TypeAlias = Literal["w8a8", "w8a16", "w4a8", "w8", "w4", "fp16", "mixed"]

QUANTIZING = "quantize"
"""The key under which a submitted job has these."""


class QuantizeOptions(Options):
    output: Annotated[str, AcceptsPath, KeyMark.PATH] = Field(description="The .tflite or .circle file to write.")
    scheme: Scheme | None = Field(
        None, description="The bits of weights and activations; mixed chooses them for each layer."
    )
    max_bytes: int | None = Field(None, ge=1, description="The largest file; a miss gives exit status 3.")
    recipe: Annotated[str | None, AcceptsPath, KeyMark.PATH] = Field(
        None, description="A file with each layer's precision, as mixed writes it. --scheme covers the other layers."
    )
    integer_io: bool = Field(False, description="Make the model's float inputs and outputs integers too.")
    calibration_rows: int | None = Field(
        None, ge=1, description="How many rows to calibrate on; by default 500, or three quarters of fewer."
    )

    @property
    def file_name(self) -> str:
        return folder_and_name(self.output)[1]

    @property
    def proof_folder(self) -> str:
        """Where the comparison goes without `--out`."""
        return with_ending(self.output, ".proof")

    @property
    def written_recipe(self) -> str:
        return with_ending(self.output, ".recipe.toml")
