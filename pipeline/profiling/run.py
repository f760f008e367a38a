"""Carries out `profile`: reads the models, measures them, and writes the files."""

from pipeline.errors import JobRefused, cause_of
from pipeline.job.spec import Job
from pipeline.profiling.gates import check_costs
from pipeline.profiling.measure import THOROUGH_SECONDS, profile_models
from pipeline.profiling.subject import Subject
from pipeline.report.profile import PAGE, TRACE, profile_page, profile_trace
from pipeline.results.profile import Profile
from pipeline.storage.store import Store
from pipeline.storage.strict_json import dumps

_MARK = b"circleval_profile"
"""All three files have it near their start."""


def profile(job: Job, out: str | None) -> Profile:
    """Profiles the job's models. Of its other keys, only the plugins and the gates are used. Raises `JobRefused`."""
    job.plugins().load()
    subjects = list(map(Subject.read, job.resolved_models()))
    models = profile_models(subjects, THOROUGH_SECONDS, by_operator=True)
    notes = [f"{model.name} was not timed: {model.why_untimed}" for model in models if model.why_untimed]
    if any(model.timed_on for model in models):
        notes.append("Times are this machine's, on one thread. A device has other times, and may rank models otherwise")
    result = Profile(models=models, requirements=check_costs(models, job.require), notes=notes)
    if out:
        _write(result, out)
    return result


def _write(result: Profile, out: str) -> None:
    files = {"profile.json": dumps(result.to_json()), TRACE: dumps(profile_trace(result)), PAGE: profile_page(result)}
    try:
        store = Store(out)
        for name in files:
            if store.exists(name) and _MARK not in store.read(name)[:200]:
                raise JobRefused(f"{out} holds a {name} that `profile` did not write; choose another --out")
        for name, text in files.items():
            store.put(name, text.encode(errors="replace"))
    except OSError as error:
        raise JobRefused(f"cannot write to {out}: {cause_of(error)}") from error
