"""Models that give their inputs back, and what a job's data becomes on its way into them."""

import io
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from PIL import Image

from interpreter import RowError, save
from pipeline.data.binding.binding import Binding, bind, clipping_tally
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.data.dataset import DataSet
from pipeline.data.opening import open_dataset
from pipeline.job.file import as_job
from pipeline.runners.reading import read_model
from tests.support.builder import Builder


def tensor(shape, dtype="float32", **quantization):
    return {"shape": shape, "dtype": dtype, **quantization}


def echo_model(path, **inputs):
    """Each input, given as `tensor(...)`, is also an output."""
    b = Builder()
    save(b.finish(*(b.input(**details, name=name) for name, details in inputs.items())), path)
    return str(path)


def lists(rows):
    """The rows, flattened, as a column of lists in their own dtype."""
    return pa.array([np.ravel(row) for row in rows])


def encode(pixels, kind="PNG", **options):
    image, file = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels), io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@dataclass
class Fed:
    dataset: DataSet
    binding: Binding
    models: list
    """For each model and input, the sound rows without a leading 1."""
    errors: dict
    tally: object

    @property
    def x(self):
        return np.stack(self.models[0]["x"])

    @property
    def described(self):
        """Each model's entries of the summary."""
        return [[entry.to_json() for entry in self.binding.describe(name, self.tally)] for name in self.binding.feeds]

    def column(self, name):
        return [
            value for batch in self.dataset.read(0, self.dataset.rows, [name], 7) for value in batch[name].to_pylist()
        ]


def feed(models, data, **keys):
    models = models if isinstance(models, list) else [models]
    job = as_job({"models": models, "data": data, "out": "unused"} | keys)
    loaded = [read_model(spec) for spec in job.resolved_models()]
    dataset = open_dataset(job, loaded, job.out)
    fed = Fed(
        dataset,
        bind(job, [ModelInputs.of(model) for model in loaded], dataset),
        [{s.name: [] for s in model.inputs} for model in loaded],
        {},
        clipping_tally(),
    )
    for start in range(0, dataset.rows, 11):
        for batch in dataset.read(start, min(start + 11, dataset.rows), fed.binding.columns, 11):
            try:
                inputs, tally, *_ = fed.binding.inputs(batch)
            except RowError as error:
                fed.errors |= {start + row: reason for row, reason in error.reasons.items()}
                if not (rest := np.delete(np.arange(batch.num_rows), error.rows)).size:
                    continue
                inputs, tally, *_ = fed.binding.inputs(batch.take(rest))
            fed.tally.merge(tally.stored())
            for gathered, arrays in zip(fed.models, inputs.values()):
                for name, rows in arrays.items():
                    gathered[name] += [row[0, ...] if row.shape[:1] == (1,) else row for row in rows]
    return fed
