"""A flag for every key of a job, so that flags and job files cannot drift apart."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperCommand

from pipeline.cli.examples import EXAMPLES
from pipeline.errors import JobRefused
from pipeline.job.data_options import DataOptions, TextOptions
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.job.execution_options import ExecutionOptions
from pipeline.job.file import PROFILE_KEYS
from pipeline.job.model_options import (
    DecoderOptions,
    InputOptions,
    InterpreterOptions,
    SequenceOptions,
    TokenizerOptions,
)
from pipeline.job.quantize_options import QuantizeOptions
from pipeline.job.spec import Job

_COMMON = ("data", "out", "label", "keep", "require", "workers", "limit", "overwrite")
_TEXT = (*TokenizerOptions.model_fields, *TextOptions.model_fields, "stride", "max_new_tokens", "stop", "choices")
_SEQUENCES = (*SequenceOptions.model_fields, "clip_id", "positive", "step_seconds", "delay", "normalize_text")
_GROUPS: dict[str, Iterable[str]] = {
    "Data": [key for key in DataOptions.model_fields if key not in (*_TEXT, *_SEQUENCES, "max_tensor_bytes")],
    "Inputs": InputOptions.model_fields,
    "Text": _TEXT,
    "Audio and streams": _SEQUENCES,
    "Metrics and comparing": EvaluationOptions.model_fields,
    "Detection": DecoderOptions.model_fields,
    "Running": ExecutionOptions.model_fields,
    "Interpreter": InterpreterOptions.model_fields,
}
GROUP_OF = dict.fromkeys(_COMMON, "Common options")
for _title, _group in _GROUPS.items():
    GROUP_OF |= {key: _title for key in _group if key not in GROUP_OF}
_FLAGGED = {key: Job.model_fields[key] for key in GROUP_OF}
GROUP_OF |= dict.fromkeys(QuantizeOptions.model_fields, "Quantizing")
_FIRST_GROUPS = ("Common options", "Quantizing")


class GroupedHelp(TyperCommand):
    """Typer's own groups need Rich, whose import would double the time that the help takes."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write(f"Example: circleval {EXAMPLES[str(self.name)]}\n\n")
        super().format_help(ctx, formatter)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if parameter.param_type_name == "option" and (record := parameter.get_help_record(ctx)):
                groups.setdefault(GROUP_OF.get(str(parameter.name), "Common options"), []).append(record)
        for title, records in sorted(groups.items(), key=lambda group: group[0] not in _FIRST_GROUPS):
            with formatter.section(title):
                formatter.write_dl(records)


def with_job_flags(command: Callable[..., None], flagged: Mapping[str, FieldInfo] = _FLAGGED) -> Callable[..., None]:
    """Give `command` the flags. Those that the user set arrive as its argument `keys`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {key: value for key in flagged if (value := arguments.pop(key)) not in (None, [])}
        command(keys={key: _parsed(key, flagged[key], value) for key, value in given.items()}, **arguments)

    declared = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "keys"]
    positional = [parameter for parameter in declared if parameter.kind is not parameter.KEYWORD_ONLY]
    flags = [_parameter(key, field) for key, field in flagged.items()]
    parameters = [*positional, *flags, *declared[len(positional) :]]
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def with_quantize_flags(command: Callable[..., None]) -> Callable[..., None]:
    return with_job_flags(command, QuantizeOptions.model_fields | _FLAGGED)


def with_profile_flags(command: Callable[..., None]) -> Callable[..., None]:
    helps = {
        "require": "A bound on a figure, such as arena_bytes<=65536; a miss gives exit status 3. Repeatable.",
        "out": "A folder for the page, the trace and the JSON.",
    }
    flagged = {key: copy.copy(_FLAGGED[key]) for key in PROFILE_KEYS}
    for key, text in helps.items():
        flagged[key].description = text
    return with_job_flags(command, flagged)


def _kind(field: FieldInfo) -> Any:
    if get_origin(field.annotation) in (Union, UnionType):
        return _bare(next(member for member in get_args(field.annotation) if member is not NoneType))
    return (
        list[str]
        if get_origin(field.annotation) is list and _bare(get_args(field.annotation)[0]) is str
        else field.annotation
    )


def _bare(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def _parameter(key: str, field: FieldInfo) -> inspect.Parameter:
    kind = _kind(field)
    flag = "--" + key.replace("_", "-")
    repeatable = kind in (list[str], dict[str, str])
    parsed_as = list[str] if repeatable else kind if kind in (bool, int, float) else str
    option = typer.Option(
        f"{flag}/--no-{flag[2:]}" if kind is bool else flag,
        *["-o"] * (key == "output"),
        help=field.description,
        metavar="|".join(get_args(kind)) if get_origin(kind) is Literal else None,
        show_default=False,
    )
    annotation = Annotated[parsed_as | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _parsed(key: str, field: FieldInfo, value: Any) -> Any:
    if _kind(field) != dict[str, str]:
        return value
    for pair in value:
        if "=" not in pair:
            raise JobRefused(f"--{key.replace('_', '-')} takes two names with = between them, not {pair!r}")
    return dict(pair.split("=", 1) for pair in value)
