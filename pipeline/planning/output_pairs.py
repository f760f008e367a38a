"""Pairs each of a candidate's outputs with one of the baseline's."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from interpreter import TensorSpec
from pipeline.choices import Choices
from pipeline.errors import JobRefused
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.runners.outputs import Output
from pipeline.tensors import sample_shape

Outputs = Mapping[str, Output]


def pair_outputs(
    job: EvaluationOptions, baseline: Outputs, candidates: Mapping[str, Outputs], choices: Choices, *, strict: bool
) -> dict[str, dict[str, str]]:
    """For each candidate, the names of its outputs by those of the baseline's. With `strict` it must have them all."""
    known = {f"{a}={b}" for outputs in candidates.values() for a in baseline for b in outputs}
    for entry in job.pair_output:
        if entry not in known:
            raise JobRefused(
                f"--pair-output {entry} does not name an output of the baseline ({_shown(baseline, baseline)}), "
                "then =, then one of a candidate"
            )
    pairs = {name: _pairs(job, baseline, name, outputs, choices, strict) for name, outputs in candidates.items()}
    for name, paired_names in pairs.items() if job.raw else ():
        for a, b in paired_names.items():
            _require_like_codes(baseline[a].spec, name, candidates[name][b].spec)
    return pairs


def _pairs(
    job: EvaluationOptions, baseline: Outputs, name: str, candidate: Outputs, choices: Choices, strict: bool
) -> dict[str, str]:
    pairs: dict[str, str] = {}

    def unpaired() -> list[tuple[str, str]]:
        return [(a, b) for a in baseline for b in candidate if a not in pairs and b not in pairs.values()]

    def possible() -> list[tuple[str, str]]:
        return [(a, b) for a, b in unpaired() if _comparable(baseline[a].spec, candidate[b].spec)]

    def add(a: str, b: str, reason: str) -> None:
        pairs[a] = b
        choices.add(f"output {b!r} of {name}", f"compared with the baseline's {a!r}", reason)

    def add_lone(found: list[tuple[str, str]], reason: str) -> None:
        ours, theirs = Counter(a for a, _ in found), Counter(b for _, b in found)
        for a, b in found:
            if ours[a] == theirs[b] == 1:
                add(a, b, reason)

    for a, b in unpaired():
        if f"{a}={b}" in job.pair_output:
            if (a, b) not in possible():
                raise JobRefused(f"--pair-output {a}={b}: they differ in shape or kind, or one is paired already")
            add(a, b, "--pair-output")
    add_lone([(a, b) for a, b in possible() if a == b], "they have one name")
    # A conversion may drop the signature, and leave only the tensors' names.
    add_lone(
        [(a, b) for a, b in possible() if baseline[a].tensor == candidate[b].tensor != ""],
        "their tensors have one name",
    )
    add_lone(possible(), "no other has that shape")
    if strict and (rest := unpaired()):
        remedy = [f"say which is which, as in --pair-output {a}={b}" for a, b in possible()]
        raise JobRefused(
            f"cannot pair the baseline's {_shown(baseline, dict(rest))} with "
            f"{_shown(candidate, dict.fromkeys(b for _, b in rest))} of {name}: "
            + (remedy[0] if remedy else "they differ in shape or kind")
        )
    return {key: pairs[key] for key in baseline if key in pairs}


def _require_like_codes(a: TensorSpec, name: str, b: TensorSpec) -> None:
    if a.dtype != b.dtype and (a.quantization or b.quantization):
        raise JobRefused(
            f"--raw compares codes, but {a.name!r} is {a.dtype} in the baseline and {b.dtype} in {name}; "
            "leave it out to compare real values"
        )


def _comparable(a: TensorSpec, b: TensorSpec) -> bool:
    if any((a.dtype.kind == kind) != (b.dtype.kind == kind) for kind in "Oc"):
        return False
    first, second = sample_shape(a), sample_shape(b)
    if -1 in first or -1 in second:
        return len(first) == len(second) and all(x == y or -1 in (x, y) for x, y in zip(first, second))
    return first == second or (min(len(first), len(second)) == 1 and math.prod(first) == math.prod(second))


def _shown(outputs: Outputs, names: Iterable[str]) -> str:
    return ", ".join(f"{name!r} {list(outputs[name].spec.shape_signature)}" for name in names)
