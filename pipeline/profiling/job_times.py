"""Divides the time that a real runtime took in a job among the model's operators."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from pipeline.profiling.measure import BRIEF_SECONDS, profile_models
from pipeline.profiling.subject import Subject
from pipeline.results.profile import ModelProfile
from pipeline.runners.catalog.hosted import Hosted
from pipeline.runners.model import Model


def with_operator_times(timings: pa.Table, models: Sequence[Model]) -> pa.Table:
    """Splits another runtime's time among the operators, by the shares that they have when timed alone.

    The row `MODEL` keeps what is left.
    """
    subjects = [Subject.read(model.spec) for model in models if isinstance(model.runtime, Hosted)]
    if not subjects or not timings.num_rows:
        return timings
    profiles = {
        (subject.name, subject.module.graphs.index(subject.graph)): profile
        for subject in subjects
        for profile in profile_models([subject], BRIEF_SECONDS, by_operator=True)
    }
    rows = [new for row in timings.to_pylist() for new in _divided(row, profiles.get((row["model"], row["subgraph"])))]
    return pa.Table.from_pylist(rows, timings.schema)


def _divided(whole: dict[str, Any], profile: ModelProfile | None) -> Iterator[dict[str, Any]]:
    if not (profile and profile.seconds and profile.operators_over_whole):
        yield whole
        return
    scale = whole["seconds"] / profile.seconds / max(profile.operators_over_whole, 1)
    for operator in profile.operators:
        if operator.seconds is not None:
            place = {"node": operator.node, "origins": [operator.node], "op": operator.op, "name": operator.name}
            yield whole | place | {"seconds": scale * operator.seconds, "macs": operator.macs * whole["rows"]}
    yield whole | {"seconds": whole["seconds"] * max(1 - profile.operators_over_whole, 0)}
