"""The file that records each layer's precision, for people to edit and for `--recipe` to rebuild the model from."""

import difflib
import json
import reprlib
import tomllib
from typing import Self

from pydantic import Field, ValidationError

from pipeline.errors import JobRefused, cause_of
from pipeline.job.fields import Options
from pipeline.job.model_options import TargetName
from pipeline.job.quantize_options import QuantizeOptions
from pipeline.job.spec import Job
from pipeline.quantization.layers import Layers
from pipeline.quantization.precisions import Deployment
from pipeline.quantization.rewriting.builder import Plan
from pipeline.storage.location import read_bytes

VERSION = 1
_SETTINGS = ("integer_io", "calibration_rows")


class Recipe(Options):
    version: int = VERSION
    target: TargetName | None = None
    integer_io: bool = False
    calibration_rows: int | None = Field(default=None, ge=1)
    layers: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def read(cls, path: str) -> Self:
        try:
            keys = tomllib.loads(read_bytes(path).decode("utf-8-sig"))
            if (version := keys.get("version", VERSION)) != VERSION:
                shown = reprlib.repr(version)
                raise JobRefused(
                    f"the recipe is of version {shown}, and this circleval reads {VERSION}; upgrade circleval"
                )
            return cls.model_validate(keys)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            known = ", ".join(cls.model_fields)
            raise JobRefused(f"the recipe {path} is wrong at {place}: {fault['msg']}; its keys are {known}") from None
        except (OSError, ValueError) as error:
            raise JobRefused(f"cannot read the recipe {path}: {cause_of(error)}") from None

    def completing(self, job: Job, options: QuantizeOptions) -> tuple[Job, QuantizeOptions]:
        """Fills in the keys that the recipe has and the job does not give."""
        unset = {key: getattr(self, key) for key in set(_SETTINGS) - options.model_fields_set}
        return job.model_copy(update={"target": job.target or self.target}), options.model_copy(update=unset)

    def plan(self, layers: Layers, deployment: Deployment) -> Plan:
        """The precisions of the layers that the recipe names. Raises `JobRefused`."""
        by_name = {layer.name: layer for layer in layers.all}
        plan = {}
        for name, precision in self.layers.items():
            if name not in by_name:
                nearest = "".join(f" (the nearest is {x!r})" for x in difflib.get_close_matches(name, by_name, 1, 0))
                raise JobRefused(
                    f"the recipe names a layer {name!r} that the model lacks{nearest}; is it another model's?"
                )
            if precision not in deployment.precisions:
                raise JobRefused(
                    f"the recipe gives {name!r} {precision!r}; choose from {', '.join(deployment.precisions)}"
                )
            plan[by_name[name]] = deployment.precisions[precision]
        return plan


def recipe_text(plan: Plan, deployment: Deployment, calibration_rows: int) -> str:
    lines = [
        "# Give this file to `circleval quantize` as --recipe, with the same float model and data.",
        f"# A layer may be {', '.join(deployment.precisions)}.",
        f"version = {VERSION}",
        f'target = "{deployment.target.name}"',
        f"integer_io = {json.dumps(deployment.integer_io)}",
        f"calibration_rows = {calibration_rows}",
        "",
        "[layers]",
        *(
            f'{_quoted(layer.name)} = "{precision.name}"  # {layer.parameters:,} weights'
            for layer, precision in plan.items()
        ),
    ]
    return "\n".join(lines) + "\n"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False).replace("\x7f", "\\u007f")
