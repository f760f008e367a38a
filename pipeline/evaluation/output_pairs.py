"""Which of a candidate's outputs is compared with which of the baseline's."""

import math
from collections.abc import Mapping, Sequence

from interpreter import TensorSpec
from pipeline.errors import JobRefused
from pipeline.evaluation.rows import sample_shape
from pipeline.job.spec import Job


def pair_outputs(
    job: Job, baseline: Sequence[TensorSpec], candidates: Mapping[str, Sequence[TensorSpec]]
) -> dict[str, dict[str, str]]:
    """For each candidate, the name of its output for each of the baseline's that it has."""
    known = {f"{a.name}={b.name}" for specs in candidates.values() for a in baseline for b in specs}
    for entry in job.pair_output:
        if entry not in known:
            raise JobRefused(
                f"--pair-output {entry} does not name an output of the baseline ({_shown(baseline)}), "
                "then =, then one of a candidate"
            )
    return {name: _pairs(job, baseline, name, specs) for name, specs in candidates.items()}


def _pairs(job: Job, baseline: Sequence[TensorSpec], name: str, candidate: Sequence[TensorSpec]) -> dict[str, str]:
    pairs: dict[str, str] = {}

    def unpaired() -> list[tuple[TensorSpec, TensorSpec]]:
        return [(a, b) for a in baseline for b in candidate if a.name not in pairs and b.name not in pairs.values()]

    for a, b in unpaired():
        if f"{a.name}={b.name}" in job.pair_output:
            if not _comparable(a, b):
                raise JobRefused(f"--pair-output: {_shown([a])} and {_shown([b])} of {name} differ in shape or kind")
            pairs[a.name] = b.name
    pairs |= {a.name: b.name for a, b in unpaired() if a.name == b.name and _comparable(a, b)}
    possible = [(a.name, b.name) for a, b in unpaired() if _comparable(a, b)]
    pairs |= {a: b for a, b in possible if sum(a == other[0] or b == other[1] for other in possible) == 1}
    if rest := unpaired():
        ours, theirs = ({spec.name: spec for spec in side}.values() for side in zip(*rest))
        doubtful = [f"{a.name}={b.name}" for a, b in rest if _comparable(a, b)]
        raise JobRefused(
            f"cannot pair the baseline's {_shown([*ours])} with {_shown([*theirs])} of {name}: "
            + (f"say which is which, as in --pair-output {doubtful[0]}" if doubtful else "they differ in shape or kind")
        )
    for a, b in ((a, b) for a in baseline for b in candidate if job.raw and pairs.get(a.name) == b.name):
        if a.dtype != b.dtype and (a.quantization or b.quantization):
            raise JobRefused(
                f"--raw compares codes, but {a.name!r} is {a.dtype} in the baseline and {b.dtype} in {name}; "
                "leave it out to compare real values"
            )
    return {spec.name: pairs[spec.name] for spec in baseline if spec.name in pairs}


def _comparable(a: TensorSpec, b: TensorSpec) -> bool:
    if any((a.dtype.kind == kind) != (b.dtype.kind == kind) for kind in "Oc"):
        return False
    first, second = sample_shape(a), sample_shape(b)
    if -1 in first or -1 in second:
        return len(first) == len(second) and all(x == y or -1 in (x, y) for x, y in zip(first, second))
    return first == second or (min(len(first), len(second)) == 1 and math.prod(first) == math.prod(second))


def _shown(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(f"{spec.name!r} {list(spec.shape_signature)}" for spec in specs)
