"""Opens the data set that a job's keys describe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipeline.data.dataset import DataSet
from pipeline.data.job_results import FinishedJob, open_results
from pipeline.data.sources.base import Request, Source, open_by_suffix, questions_on_splits
from pipeline.data.sources.clips import Clips
from pipeline.data.sources.files import Folder, find_files, folder_at
from pipeline.data.sources.layouts.opening import open_layout
from pipeline.data.sources.memory import MemorySource
from pipeline.data.sources.ray_blocks import RayBlocks, is_ray_dataset
from pipeline.data.sources.selection import Selection
from pipeline.errors import JobRefused
from pipeline.job.data_options import DataOptions
from pipeline.job.given import InMemory
from pipeline.redaction import without_secrets
from pipeline.results.file_list import FileList
from pipeline.runners.model import Model
from pipeline.shuffling import drawn_rows, stages_of


def open_dataset(job: DataOptions, models: Sequence[Model], out: str, earlier: FileList | None = None) -> DataSet:
    """Raises `JobRefused`.

    Args:
        job: Its keys on data.
        models: They tell where a sample ends, in the formats that do not.
        out: The output folder, whose files are no data.
        earlier: The files whose rows have their numbers already. Any others come after them.
    """
    source, home = _open_source(job, models, out, pa.array(list(earlier.stamps) if earlier else [], pa.large_string()))
    if job.masks and not source.is_annotated:
        raise JobRefused("--masks goes with a folder of pictures, or with COCO, YOLO or Pascal VOC annotations")
    if not source.rows:
        raise JobRefused(f"the data set is empty: there are no rows in {without_secrets(str(job.data))}")
    if job.clip_id:
        carried = {name for model in models for name in model.spec.carry.values()}
        firsts = {*carried, *(model.spec.input.get(name, name) for model in models for name in carried)}
        source = Clips(source, job.clip_id, {*job.side_columns, *firsts}, job.label)
    if job.until_decided:
        count = min(source.rows, job.limit or source.rows)
        drawn = drawn_rows(source.rows if job.draw else count, 0, count)
        source = Selection(source, drawn, "the order of the draw", stages=stages_of(count))
    elif job.limit and job.limit < source.rows and job.draw:
        source = Selection(source, drawn_rows(source.rows, 0, job.limit), "the draw of rows")
    has_audio = any(model.sample_rate for model in models)
    return DataSet(source, job.limit, folder_at(job.images) if job.images else None, has_audio, job.exif, home)


def _open_source(
    job: DataOptions, models: Sequence[Model], out: str, earlier: pa.Array
) -> tuple[Source, Folder | None]:
    """Returns the source, and the folder in which it may gain files."""
    finished = None if isinstance(job.data, InMemory) or job.data_format else FinishedJob.at(job.data, out)
    if finished:

        def open_its_data(its_job: DataOptions, its_files: FileList | None) -> DataSet:
            return open_dataset(its_job, models, job.data, its_files)

        source = open_results(finished, job, open_its_data)
        return source, source.folder
    if job.per_detection:
        raise JobRefused("--per-detection needs the output folder of a detector's job as --data")
    if isinstance(job.data, InMemory):
        return RayBlocks(job.data) if is_ray_dataset(job.data.value) else MemorySource(job.data), None
    files = find_files(job.data, out).with_earlier_first(earlier)
    request = Request(files, job, models, earlier)
    is_folder = not (files.is_single or files.is_glob)
    if is_folder and not (job.data_format or job.masks) and (listed := open_layout(request)):
        listed.open_questions = list(
            questions_on_splits(replace(files, names=listed.known["path"], sizes=np.zeros(listed.rows)))
        )
        return listed, files.folder
    return open_by_suffix(request), None if files.is_single else files.folder
