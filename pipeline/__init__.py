"""Data sets in, Parquet out: run models over a data set, or compare them on it."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from pipeline.errors import JobError, JobFailed, JobRefused
from pipeline.job.file import as_job, as_profile, as_quantization, junit_of
from pipeline.job.spec import Job
from pipeline.version import __version__ as __version__

if TYPE_CHECKING:
    from pipeline.driver.predictor import Predictor

__all__ = ["Job", "JobError", "JobFailed", "JobRefused", "Predictor", "compare", "profile", "quantize", "run"]


def __getattr__(name: str) -> Any:
    """`Predictor` is imported on first use, so that the command's help does not wait for numpy and Arrow."""
    if name != "Predictor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pipeline.driver.predictor import Predictor

    return Predictor


def run(job: Job | Mapping[str, Any] | str | PathLike[str]) -> dict[str, Any]:
    """Run a job (a `Job`, its keys, or a job file), or resume it, and return what `summary.json` holds.

    Raises:
        JobRefused: Before any work.
        JobFailed: While running; the same call resumes.
        KeyboardInterrupt: On Ctrl-C or SIGTERM; the same call resumes.
    """
    # Imported here so that the command's help does not wait for numpy and Arrow.
    from pipeline.driver.run import execute

    _withdraw_verdict(job)
    return execute(as_job(job)).to_json()


def compare(job: Job | Mapping[str, Any] | str | PathLike[str]) -> dict[str, Any]:
    """`run`, for a job with a baseline and one or more candidates."""
    _withdraw_verdict(job)
    return run(as_job(job).as_comparison())


def quantize(job: Mapping[str, Any] | str | PathLike[str]) -> dict[str, Any]:
    """Write a quantized copy of a job's `model` to its `output`, and compare the two on its `data`, if it has any.

    Returns the comparison's summary with the key `quantization`; without a comparison, that key and `warnings`.
    Raises as `run` does.
    """
    from pipeline.quantization.run import quantize

    _withdraw_verdict(job)
    return quantize(*as_quantization(job)).to_json()


def profile(models: Any = None, **keys: Any) -> dict[str, Any]:
    """What models cost on their target, as `circleval profile --json` prints it. It needs no data.

    `models` is a model, a list of them, or a dictionary of keys as for `run`. The keys are `model` or `models`,
    `target`, `require`, `out`, `signature` and `plugin`.

    Raises:
        JobRefused: For a model that cannot be read, or a gate that cannot be measured.
    """
    from pipeline.profiling.run import profile

    if isinstance(models, Mapping):
        keys = {**models, **keys}
    elif models is not None:
        keys["models"] = list(models) if isinstance(models, list | tuple) else [models]
    return profile(*as_profile(keys)).to_json()


def _withdraw_verdict(job: Job | Mapping[str, Any] | str | PathLike[str]) -> None:
    from pipeline.report.junit import withdraw_junit

    withdraw_junit(junit_of(job))
