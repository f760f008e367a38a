"""The folder of a finished job, as `report` and `diff` read it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from pydantic import JsonValue, ValidationError

from pipeline.errors import Damaged, JobRefused, cause_of
from pipeline.migration.view import open_folder
from pipeline.results.columns import stored_names
from pipeline.results.layout import FORMAT, PLAN, SUMMARY
from pipeline.results.parts import ShardTally, results_schema, stored_shards, stored_stamps
from pipeline.results.summary import ModelSummary, Summary
from pipeline.storage.store import Store

_ROWS_AT_ONCE = 64 << 10
_BYTES_AT_ONCE = 32 << 20


def read_summary(store: Store, folder: str) -> Summary:
    """`folder` is what the user calls it. Raises `JobRefused`, or what reading and parsing raise."""
    if not store.exists(SUMMARY):
        raise JobRefused(f"there is no {SUMMARY} in {folder}; give the --out folder of a job")
    stored = store.read_json(SUMMARY)
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise JobRefused(f"the {SUMMARY} in {folder} is not circleval's, or not of format {FORMAT} or earlier")
    if stored["status"] != "complete":
        raise JobRefused(f"the job in {folder} is {stored['status']}, not complete; run it again to finish it")
    try:
        return Summary.model_validate(stored)
    except ValidationError as error:
        raise Damaged(f"{store.location_of(SUMMARY)} is damaged") from error


def shard_tallies(store: Store, summary: Summary) -> Iterator[ShardTally]:
    """Raises `JobRefused` if the parts no longer hold what the summary says."""
    plan_id = store.read_json(PLAN)["id"]
    rows = 0
    for _, found in stored_shards(store, plan_id, stored_stamps(store, plan_id)[1]):
        if isinstance(found, Damaged):
            raise JobRefused(f"{found}; run its job again to redo it")
        if found:
            rows += sum(found["rows"].values())
            yield found
    if rows != summary.rows.total:
        raise JobRefused(f"parts of {store.location} are missing; run its job again to redo them")


@dataclass(frozen=True)
class FinishedRun:
    """The output folder of a finished job with one model."""

    store: Store
    summary: Summary
    data_identity: Mapping[str, JsonValue]
    name: str
    """The model's name in the comparison."""

    @classmethod
    def open(cls, folder: str) -> "FinishedRun":
        try:
            store = open_folder(folder)
            summary = read_summary(store, folder)
            if len(summary.models) != 1:
                raise JobRefused(f"{folder} holds a comparison; `diff` takes the folders of two runs of one model each")
            if summary.job.get("until_decided"):
                raise JobRefused(f"{folder} has its rows in the order of a draw; run that job without --until-decided")
            return cls(store, summary, store.read_json(PLAN)["fingerprint"]["data"], summary.models[0].name)
        except (OSError, ValueError, KeyError) as error:
            raise JobRefused(f"cannot read the run in {folder}: {cause_of(error)}") from error

    @property
    def model(self) -> ModelSummary:
        return self.summary.models[0]

    @cached_property
    def schema(self) -> pa.Schema:
        """The schema of its results."""
        return results_schema(self.store) or pa.schema([])

    def names_of(self, columns: Sequence[str]) -> dict[str, str]:
        """The stored name of each of those columns that it has."""
        return stored_names(self.schema.names, self.summary.kept, columns, None)

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for part in self.store.parts("results"):
            with self.store.open_table(part) as reader:
                size = sum(reader.metadata.row_group(at).total_byte_size for at in range(reader.num_row_groups))
                rows = min(_ROWS_AT_ONCE, max(1, _BYTES_AT_ONCE * reader.metadata.num_rows // size))
                yield from reader.iter_batches(rows, columns=list(dict.fromkeys(["row", *names])), use_threads=False)

    def table(self, name: str) -> pa.Table | None:
        """Reads one of the folder's further tables, without its column `model`."""
        return self.store.read_table(name).drop_columns("model") if self.store.exists(name) else None
