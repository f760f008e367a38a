"""`--append`: how the data's files differ from those that the output folder has, and the plan for the new ones."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import JsonValue

from pipeline.errors import JobRefused
from pipeline.execution.sizing import shard_bounds
from pipeline.planning.fingerprint import fingerprint_of
from pipeline.planning.plan import Plan
from pipeline.results.file_list import FileList
from pipeline.results.layout import FOLDERS, PLAN
from pipeline.results.parts import stored_indices
from pipeline.results.plan import Fingerprint, ShardPlan, write_plan
from pipeline.storage.store import Store

_CHANGES_SHOWN = 4
_ROWS = "the number of rows"
_CATEGORIES = "the numbers of the categories"
_AFRESH = "Use --overwrite to start afresh, or another --out"


@dataclass(frozen=True)
class Growth:
    plan: Plan
    files: FileList | None
    """The data's files as they are now. None for data that cannot grow: one file, or a table from Python."""
    fingerprint: Fingerprint
    """The one that the folder's plan must have."""
    earlier: FileList | None = None
    """The files that the output folder lists, if the data has grown now or in an earlier run."""
    touched: tuple[str, ...] = ()
    """The `earlier` files that have since been written, or only touched or copied."""

    @classmethod
    def of(cls, store: Store, plan: Plan) -> Self:
        """Compares the data's files with those that the folder has, without reading the earlier ones.

        Raises `JobRefused`.
        """
        job = plan.job
        dataset = plan.sweep.dataset
        if job.append and (job.limit or job.clip_id or job.until_decided):
            raise JobRefused("--append takes all the rows as they are; leave out --limit, --until-decided or --clip-id")
        if job.append and not dataset.can_grow:
            raise JobRefused("--append needs a folder or a glob as --data, in which new files can appear")
        files = FileList(dataset.file_stamps(), _reading(plan, dataset.rows)) if dataset.can_grow else None
        stored = None
        with suppress(OSError, ValueError):  # `open_plan` says what is wrong with the folder
            if not job.overwrite and any(stored_indices(store, folder) for folder in FOLDERS):
                stored = store.read_json(PLAN)
        earlier = FileList.read(store) if stored else None
        if not (files and stored and earlier):
            return cls(plan, files, fingerprint_of(plan, dataset.identity()))
        new = [name for name in files.stamps if name not in earlier.stamps]
        changes, touched = earlier.changes_in(files)
        if changes:
            more = f"; and {len(changes) - _CHANGES_SHOWN:,} more" if changes[_CHANGES_SHOWN:] else ""
            shown = "; ".join(changes[:_CHANGES_SHOWN])
            raise JobRefused(f"cannot resume in {store.location}: in the data, {shown}{more}. Put it back. {_AFRESH}")
        if new and not job.append:
            more = f", and so are {len(new) - 1:,} more" if new[1:] else ""
            raise JobRefused(
                f"cannot resume in {store.location}: in the data, {new[0]} is new{more}. "
                f"Add --append to run just the new files. {_AFRESH}"
            )
        if not (new or stored.get("has_grown")):
            return cls(plan, files, fingerprint_of(plan, dataset.identity()), touched=tuple(touched))
        _require_same_reading(store, plan, earlier, stored["bounds"][-1])
        files = replace(files, stamps=earlier.stamps | files.stamps)
        return cls(plan, files, fingerprint_of(plan, stored["fingerprint"]["data"]), earlier, tuple(touched))

    @property
    def vouches_for_data(self) -> bool:
        return self.earlier is not None and not self.touched

    def extended(self, shard_plan: ShardPlan) -> ShardPlan:
        """The plan with further shards at its end, for the new rows."""
        sweep = self.plan.sweep
        rows = shard_plan.bounds[-1]
        if not (self.files and self.earlier) or sweep.dataset.rows == rows:
            return shard_plan
        new = list(self.files.stamps)[len(self.earlier.stamps) :]
        names = hashlib.sha256("\0".join(new).encode()).hexdigest()
        added: dict[str, JsonValue] = {_ROWS: sweep.dataset.rows}
        added[f"the files from row {rows}"] = names + sweep.dataset.digest_of(new)
        new_rows = sweep.dataset.selection(np.arange(rows, sweep.dataset.rows), "the new rows")
        bounds = [rows + bound for bound in shard_bounds(self.plan.job, replace(sweep, dataset=new_rows))]
        fingerprint = shard_plan.fingerprint | {"data": shard_plan.fingerprint["data"] | added}
        return replace(shard_plan, fingerprint=fingerprint, bounds=shard_plan.bounds + bounds[1:], has_grown=True)

    def record(self, store: Store, before: ShardPlan, after: ShardPlan) -> None:
        """Once the finished rows are known to hold. An interruption leaves one of the two plans, with its files."""
        if self.files:
            earlier = (before.bounds[-1], self.earlier) if self.earlier else None
            self.files.write(store, after.id, after.bounds[-1], earlier)
        if after is not before:
            write_plan(store, after)


def _reading(plan: Plan, rows: int) -> dict[str, JsonValue]:
    """Everything beside their own files that decided the first `rows` results."""
    sweep = plan.sweep
    dataset = sweep.dataset
    label = plan.job.label
    schema: pa.Schema = dataset.schema
    reading = {
        "the last earlier row": dataset.source_at(min(rows, dataset.rows) - 1),
        "the classes of the model": dict(sweep.predictor.class_names(sweep.participants[0])),
        _CATEGORIES: dataset.categories(label) if label else {},
        "the types of the kept columns": {name: str(schema.field(name).type) for name in sweep.keep},
    }
    return dict(json.loads(json.dumps(reading)))


def _require_same_reading(store: Store, plan: Plan, earlier: FileList, rows: int) -> None:
    now = _reading(plan, rows)
    for what, before in earlier.reading.items():
        later = now.get(what)
        if what == _CATEGORIES and isinstance(before, dict) and isinstance(later, dict):
            later = {number: later.get(number) for number in before}  # further ones do no harm
        if later != before:
            raise JobRefused(
                f"cannot append in {store.location}: with the new files, {what} would be other than before. {_AFRESH}; "
                "a --labels-file keeps the classes fixed from the start"
            )
