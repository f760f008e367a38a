"""Jobs from TOML files and from plain keys."""

import difflib
import os
import reprlib
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pipeline.errors import JobRefused, cause_of
from pipeline.job.fields import KeyMark
from pipeline.job.model_options import ModelOptions, ModelSpec
from pipeline.job.quantize_options import QuantizeOptions
from pipeline.job.spec import Job
from pipeline.storage.location import absolute

VERSION = 1
"""The version of the job file's format. A file that states none is version 1."""
PROFILE_KEYS = ("target", "require", "out", "signature", "plugin")


def as_job(
    given: Job | Mapping[str, Any] | str | PathLike[str],
    flags: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Job:
    """A validated job with absolute paths. `flags` win over what is given, also over a model's own keys."""
    job = (
        given.anchored(Path.cwd()) if isinstance(given, Job) else _validated(*_keys_and_folder(given), flags, defaults)
    )
    return job.with_texts(KeyMark.PATH, _in_utf8).with_twin()


def as_quantization(
    given: Mapping[str, Any] | str | PathLike[str], flags: Mapping[str, Any] | None = None
) -> tuple[Job, QuantizeOptions, bool]:
    """The job of the float model, the keys of `quantize`, and whether there is data."""
    keys, folder = _keys_and_folder(given)
    names = QuantizeOptions.model_fields.keys()
    flagged = {key: value for key, value in (flags or {}).items() if key in names}
    paths = flagged.keys() & QuantizeOptions.keys_with(KeyMark.PATH)
    flagged |= {key: QuantizeOptions.located(key, flagged[key], Path.cwd()) for key in paths}
    try:
        options = QuantizeOptions.model_validate({key: keys.pop(key) for key in keys.keys() & names} | flagged)
    except ValidationError as error:
        raise JobRefused("; ".join(_explained(fault, flags) for fault in error.errors())) from None
    options = options.with_located_paths(folder)
    rest = None if flags is None else {key: value for key, value in flags.items() if key not in names}
    has_data = any(key in (*keys, *(rest or ())) for key in ("data", "images"))
    defaults = {"out": options.proof_folder} | ({} if has_data else {"data": ""})
    return as_job(_validated(keys, folder, rest, defaults)), options, has_data


def asks_to_quantize(given: Mapping[str, Any] | str | PathLike[str], flags: Mapping[str, Any]) -> bool:
    return not {"scheme", "recipe", "max_bytes"}.isdisjoint({*_keys_and_folder(given)[0], *flags})


def as_profile(given: Mapping[str, Any], flags: Mapping[str, Any] | None = None) -> tuple[Job, str | None]:
    """A job without data, and its output folder if it has one."""
    if odd := sorted(given.keys() - {*PROFILE_KEYS, "model", "models"}):
        raise JobRefused(f"profile has no key {odd[0]}; it has models, {', '.join(PROFILE_KEYS)}")
    job = as_job(given, flags, {"data": "", "out": "."})
    return job, job.out if "out" in (*given, *(flags or ())) else None


def junit_of(
    given: Job | Mapping[str, Any] | str | PathLike[str], flags: Mapping[str, Any] | None = None
) -> str | None:
    """Where the job's JUnit file goes, even if the job is wrong in other ways."""
    with suppress(JobRefused):
        keys, folder = ({"junit": given.junit}, Path.cwd()) if isinstance(given, Job) else _keys_and_folder(given)
        if isinstance(path := keys.get("junit"), str | PathLike) and "junit" not in (flags or {}):
            return absolute(str(path), folder)
    return absolute(flags["junit"], Path.cwd()) if flags and "junit" in flags else None


def _keys_and_folder(given: Mapping[str, Any] | str | PathLike[str]) -> tuple[dict[str, Any], Path]:
    if isinstance(given, Mapping):
        return dict(given), Path.cwd()
    return _read(Path(given)), Path(given).absolute().parent


def _in_utf8(path: str) -> str:
    """Arrow opens no other."""
    if os.fsencode(path).decode(errors="replace") != path:
        raise JobRefused(_not_utf8(path))
    return path


def _not_utf8(name: str) -> str:
    return f"the name of {os.fsencode(name).decode(errors='backslashreplace')} is not UTF-8; rename it"


def _validated(
    keys: dict[str, Any], folder: Path, flags: Mapping[str, Any] | None, defaults: Mapping[str, Any] | None
) -> Job:
    if (version := keys.pop("version", VERSION)) != VERSION:
        shown = reprlib.repr(version)
        raise JobRefused(f"the job is of version {shown}, and this circleval reads {VERSION}; upgrade circleval")
    if "model" in keys and "models" in keys:
        raise JobRefused("give either model or models, not both")
    try:
        return Job.model_validate(_overridden({**(defaults or {}), **keys}, flags or {})).anchored(folder)
    except ValidationError as error:
        raise JobRefused("; ".join(dict.fromkeys(_explained(fault, flags) for fault in error.errors()))) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise JobRefused(f"cannot read the job file {path}: {cause_of(error)}") from None
    except ValueError as error:
        raise JobRefused(f"the job file {path} is not valid TOML: {error}") from None
    except RecursionError:
        raise JobRefused(f"the job file {path} nests its brackets too deeply; no key needs more than three") from None


def _overridden(keys: dict[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    def without_flagged(model: Any) -> Any:
        flagged = flags.keys() & ModelOptions.model_fields.keys()
        return {key: model[key] for key in model if key not in flagged} if isinstance(model, dict) else model

    if "model" in keys:
        keys["model"] = without_flagged(keys["model"])
    if isinstance(keys.get("models"), list | tuple):
        keys["models"] = list(map(without_flagged, keys["models"]))
    paths = flags.keys() & Job.keys_with(KeyMark.PATH)
    return {**keys, **flags, **{key: Job.located(key, flags[key], Path.cwd()) for key in paths}}


def _explained(fault: ErrorDetails, flags: Mapping[str, Any] | None) -> str:
    """`flags` is None where the user has none to give."""
    place = fault["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")
    flag = "--" + str(place[0]).replace("_", "-") if place else ""
    if fault["type"] == "extra_forbidden":
        return _unknown(key, str(place[-1]), in_model=len(place) > 1)
    if fault["type"] == "missing":
        has_flag = flags is not None and len(place) == 1 and key != "models"
        return f"{'model' if key == 'models' else key} is missing" + (f": give {flag}" if has_flag else "")
    if fault["type"] == "string_unicode":
        return _not_utf8(fault["input"])
    if fault["type"] == "model_type":
        return f"a model should be a path or a table, not {reprlib.repr(fault['input'])}"
    subject = flag if place and place[0] in (flags or {}) else key
    if fault["type"] in ("value_error", "assertion_error"):
        return f"{subject}: {fault['ctx']['error']}".removeprefix(": ")
    demand = fault["msg"].removeprefix("Input ").replace("a valid ", "of the type ").replace("dictionary", "table")
    return f"{subject}{'' if demand.startswith('should') else ':'} {demand}, not {reprlib.repr(fault['input'])}"


def _unknown(key: str, name: str, *, in_model: bool) -> str:
    if in_model and name in Job.model_fields:
        return f"{key} is a key of the whole job: move it above the first [[models]]"
    if name in QuantizeOptions.model_fields and name != "output":
        return f"{key} is a key of `circleval quantize`"
    valid = list(ModelSpec.model_fields) if in_model else [*Job.model_fields, "model", "version"]
    nearest = difflib.get_close_matches(name.lower(), valid, n=1, cutoff=0)[0]
    return f"unknown key {key}: the nearest valid one is {nearest}"
