"""Gates on what models cost, in `profile` and in jobs."""

import math
from collections.abc import Sequence

from pipeline.conclusion.gates import Gate, check_gates
from pipeline.conclusion.judging import Judged
from pipeline.errors import JobRefused
from pipeline.metrics.costs import COST_KEYS, COSTS, TIMED_KEYS
from pipeline.metrics.metric import Figures, glossary
from pipeline.profiling.measure import THOROUGH_SECONDS, profile_models
from pipeline.profiling.subject import Subject
from pipeline.results.profile import ModelProfile
from pipeline.results.summary import Check, Comparison


def cost_named(requirement: str) -> str | None:
    """The key of the cost that it bounds, if it bounds one."""
    key = Gate.parse(requirement).name.rpartition(".")[2]
    return key if key in COST_KEYS else None


def profiles_for_gates(subjects: Sequence[Subject], require: Sequence[str], seconds: float = 0) -> list[ModelProfile]:
    """The runtimes are asked thoroughly if a gate needs them, and else for those `seconds`."""
    needs_runtime = {*map(cost_named, require)} & {"arena_bytes", *TIMED_KEYS}
    return profile_models(subjects, THOROUGH_SECONDS if needs_runtime else seconds, by_operator=False)


def gated_costs(profiles: Sequence[ModelProfile], require: Sequence[str]) -> dict[str, Figures]:
    """Each model's figures that the gates name. Raises `JobRefused` for one that no model has."""
    figures: dict[str, Figures] = {profile.name: {} for profile in profiles}
    for requirement in require:
        if (key := cost_named(requirement)) is None:
            continue
        having = profiles[1:] if key.startswith("latency_ratio") else profiles
        if not having:
            raise JobRefused(f"--require {requirement!r}: latency_ratio needs a second model")
        if all(getattr(profile, key) is None and not profile.departures for profile in having):
            raise JobRefused(f"--require {requirement!r}: {_why_missing(key, [*having[::-1], profiles[0]])}")
        stem = key.removesuffix("_low").removesuffix("_high")
        for profile in having:
            for name in (stem, f"{stem}_low", f"{stem}_high") if key in TIMED_KEYS else (key,):
                figures[profile.name][name] = math.nan if (value := getattr(profile, name)) is None else value
    return figures


def _why_missing(key: str, profiles: Sequence[ModelProfile]) -> str:
    if key.startswith("arena") and not any(profile.resolver for profile in profiles):
        return "only TFLite Micro has an arena; give --target tflite-micro"
    return next((profile.why_untimed for profile in profiles if profile.why_untimed), "it could not be measured")


def check_costs(profiles: Sequence[ModelProfile], require: Sequence[str]) -> list[Check]:
    """Checks the gates.

    With several models, a gate that names no model applies to all but the first, as in a comparison.
    """
    for requirement in require:
        if not cost_named(requirement):
            keys = ", ".join(metric.key for metric in COSTS)
            raise JobRefused(f"--require {requirement!r}: without data, a gate can bound only {keys}")
    first, *others = profiles
    pairs = [Comparison(baseline=first.name, candidate=other.name, output="") for other in others]
    checks = check_gates(require, Judged(gated_costs(profiles, require), pairs), glossary(COSTS))
    for check in checks:
        profile = next(profile for profile in profiles if profile.name == check.model)
        if profile.departures:
            check.met = False
            check.why = f"{check.model} does not run rightly on its target, {profile.target}: {profile.departures[0]}"
    return checks
