"""Tries columns on the data set's first rows, to find out whether they can feed an input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from interpreter import TensorSpec
from pipeline.data.arrow import audio, images
from pipeline.data.arrow.blocks import Faults
from pipeline.data.arrow.columns import element_dtype, element_type, encoded_cells, holds_encoded
from pipeline.data.arrow.schemas import describe, is_bytes, is_list, is_struct_of, is_text
from pipeline.data.binding.depth import keeps_depth
from pipeline.data.binding.feed import Coding, Feed, Made, plain_name
from pipeline.data.binding.model_inputs import ModelInputs
from pipeline.data.binding.readers import Audio, Blobs, Features, FeatureSteps, Images, RawBytes, Reader, Tensors
from pipeline.data.binding.steps import StepFeed
from pipeline.data.dataset import DataSet
from pipeline.data.forms import Form
from pipeline.data.sources.base import FAULTS
from pipeline.job.data_options import DataOptions
from pipeline.job.model_options import InputOptions
from pipeline.runners.model import limits_of

_OBJECT = np.dtype(object)


@dataclass(frozen=True)
class Outcome:
    """A feed that works; or why none does; or, where the first rows are all bad in themselves, both."""

    feed: Feed | None
    reason: str = ""
    was_tried: bool = True
    """False if the column's type already rules it out."""
    serves_all: bool = False
    """Whether the user's function makes a dictionary of the columns, which may have every input."""

    @property
    def is_proven(self) -> bool:
        return not self.reason


class Trials:
    def __init__(self, job: DataOptions, models: Sequence[ModelInputs], dataset: DataSet) -> None:
        self._job = job
        self._models = models
        self._dataset = dataset
        self.is_depth_given = job.deep_pixels is not None
        self._heads = dict[tuple[str, ...], pa.RecordBatch]()

    def head(self, columns: tuple[str, ...]) -> pa.RecordBatch:
        if columns not in self._heads:
            self._heads[columns] = self._dataset.head(columns)
        return self._heads[columns]

    def attempt(self, model: ModelInputs, spec: TensorSpec, columns: Sequence[str]) -> Outcome:
        takes_bytes = model.spec.preprocess or spec.dtype.hasobject or self._job.data_format == "raw"
        if not (model.sample_rate or takes_bytes) and holds_audio(self._dataset, columns[0]):
            return Outcome(
                None, f"column {columns[0]!r} is audio, and the model does not state its rate; give --sample-rate"
            )
        outcomes = []
        for reader in self._readers(model, spec, columns):
            outcomes.append(self._try(model, spec, reader))
            if outcomes[-1].is_proven:
                return outcomes[-1]
        if outcomes:
            return outcomes[0]
        if is_text(self._dataset.schema.field(columns[0]).type) and not self._dataset.names_its_files:
            text = self.head((columns[0],))[columns[0]][0].as_py()
            if text and images.is_image_name(text):
                return Outcome(
                    None, f"column {columns[0]!r} names {text}, but the data's folder has no such file; give --images"
                )
        fields = map(self._dataset.schema.field, columns)
        field = next((field for field in fields if not is_feature(field)), self._dataset.schema.field(columns[0]))
        return Outcome(None, f"column {field.name!r} is {describe(field)}, which cannot feed it", was_tried=False)

    def attempt_like(self, model: ModelInputs, spec: TensorSpec, reader: Reader) -> Outcome:
        """Tries the input with the values that `reader` reads for another model."""
        if isinstance(reader, RawBytes) and reader.part_bytes:
            return self._try(model, spec, reader)
        return self.attempt(model, spec, reader.names)

    def attempt_joined(self, model: ModelInputs, column: str) -> list[Feed] | None:
        """Feeds for all inputs from one column of raw bytes, which ONE writes one after another."""
        if not is_bytes(self._dataset.schema.field(column).type):
            return None
        for writer in self._writers(model):
            sizes = [Form.of(spec).size for spec in writer.inputs]
            if len(sizes) != len(model.inputs) or None in sizes or any(spec.dtype.hasobject for spec in writer.inputs):
                continue
            parts = tuple((size or 0) * _raw_dtype(spec).itemsize for size, spec in zip(sizes, writer.inputs))
            readers = [RawBytes((column,), _raw_dtype(spec), part, parts) for part, spec in enumerate(writer.inputs)]
            outcomes = [self._try(model, spec, reader) for spec, reader in zip(model.inputs, readers)]
            if all(outcome.is_proven for outcome in outcomes):
                return [outcome.feed for outcome in outcomes if outcome.feed]
        return None

    def _writers(self, model: ModelInputs) -> list[ModelInputs]:
        """The models in whose types raw bytes may be, the likeliest first."""
        return [other for other in self._models if other.name == self._job.codes_of] or [model, *self._models]

    def _readers(self, model: ModelInputs, spec: TensorSpec, columns: Sequence[str]) -> Iterator[Reader]:
        fields = [self._dataset.schema.field(column) for column in columns]
        if len(fields) > 1:
            if spec.name in model.stepped and all(map(is_feature_in_steps, fields)):
                yield FeatureSteps(tuple(columns), np.result_type(*{element_dtype(field) for field in fields}))
            elif all(map(is_feature, fields)):
                yield Features(tuple(columns), np.result_type(*{element_dtype(field) for field in fields}))
            return
        takes_anything = spec.dtype.hasobject or model.spec.preprocess
        field = fields[0]
        loaded = (self._dataset.loaded(columns[0]),)
        if (dtype := element_dtype(field)) is not None:
            yield Tensors(loaded, dtype)
        elif (
            model.sample_rate and not spec.dtype.hasobject and holds_audio(self._dataset, field.name, is_expected=True)
        ):
            yield Audio(loaded, np.dtype(np.float32), model.sample_rate, limits_of(model.spec).max_tensor_bytes)
        elif holds_encoded(field.type) or (loaded[0] != field.name and not spec.dtype.hasobject):
            cells = [cell for cell in encoded_cells(self.head(loaded)[loaded[0]]) if cell]
            is_picture = any(map(images.is_image, cells)) or (not takes_anything and not is_bytes(field.type))
            if is_picture and not spec.dtype.hasobject:
                deep = keeps_depth(self._job, self._models, model, spec)
                yield Images(loaded, np.dtype(np.uint8), self._job.max_image_pixels, deep, self._job.exif)
            elif takes_anything:
                yield Blobs(loaded, _OBJECT)
            else:
                yield from (RawBytes(loaded, dtype) for dtype in self._raw_dtypes(model, spec))
        elif takes_anything and (is_text(element_type(field.type)) or is_bytes(element_type(field.type))):
            yield Tensors((field.name,), _OBJECT)

    def _raw_dtypes(self, model: ModelInputs, spec: TensorSpec) -> list[np.dtype[np.generic]]:
        if (spec.quantization and model.spec.input_values == "real") or model.spec.mean or model.spec.std:
            return [np.dtype(np.float32), np.dtype(np.uint8)]
        size = Form.of(spec).size
        alike = (
            other
            for writer in self._writers(model)
            for other in ([spec] if writer is model else writer.inputs)
            if Form.of(other).size == size and not other.dtype.hasobject
        )
        return list(dict.fromkeys(map(_raw_dtype, alike))) or [_raw_dtype(spec)]

    def _try(self, model: ModelInputs, spec: TensorSpec, reader: Reader) -> Outcome:
        form = self._form(spec, reader)
        head = self.head(reader.columns)
        options = _options_for(model, form, reader)
        coding = Coding(model.name, spec) if options.input_values == "codes" and spec.quantization else None
        roles = {name: role for role, name in model.tokens.names.items()} if model.tokens else {}
        feed = Feed(spec, reader, options, form, coding, role=roles.get(spec.name))
        if spec.name in model.stepped and not isinstance(reader, Images):
            feed = StepFeed(spec, reader, options, Form.of(spec), coding, hop=model.spec.hop)
        unread, misfits = Faults(), Faults()
        for row in range(head.num_rows):  # one at a time, since the first is nearly always enough
            faults = Faults()
            for block in reader.blocks(head.slice(row, 1), faults):
                if list(feed.convert(block, faults, made := Made())):
                    return Outcome(feed, serves_all=bool(made))
                misfits[row] = faults[0]
            unread[row] = (FAULTS in head.schema.names and head[FAULTS][row].as_py()) or faults[0]
        if misfits:
            return Outcome(None, next(iter(misfits.values())) + self._remark(feed))
        return Outcome(feed, unread[0])

    def _remark(self, feed: Feed) -> str:
        """A remark to add to the reason why a feed does not fit."""
        reader = feed.reader
        size = feed.form.size
        if isinstance(reader, Blobs) and holds_audio(self._dataset, reader.names[0]):
            return "; the function got the file's bytes, and with --sample-rate it gets the samples"
        if isinstance(reader, Tensors) and not isinstance(feed, StepFeed) and self._has_steps(feed):
            return "; if a row is a sequence of such inputs, add --stream"
        if isinstance(reader, Features):
            return f"; name its columns with --input {plain_name(feed.spec)}=A,B,C or a pattern such as 'f*'"
        if not isinstance(reader, RawBytes):
            return ""
        sizes = {len(cell) for cell in encoded_cells(self.head(reader.columns)[reader.columns[0]]) if cell}
        may_be_real = feed.spec.quantization and size and size * np.dtype(np.float32).itemsize in sizes
        return f" (read as raw {reader.dtype})" + ("; if it is float32, add --input-values real" if may_be_real else "")

    def _has_steps(self, feed: Feed) -> bool:
        shapes = (block.values.shape[1:] for block in feed.reader.blocks(self.head(feed.reader.columns), {}))
        return any(len(shape) > 1 and feed.form.accepts_rows(shape) for shape in shapes)

    def _form(self, spec: TensorSpec, reader: Reader) -> Form:
        """A free leading dimension is the model's batch, unless the rows spell it out with other sizes than 1."""
        form = Form.of(spec)
        if form.unbatched(spec) == form or not isinstance(reader, Tensors | RawBytes):
            return form
        shapes = (block.values.shape[1:] for block in reader.blocks(self.head(reader.columns), {}))
        varies = any(
            len(shape) == len(form.signature) and shape[0] != 1 and not form.accepts(shape) for shape in shapes
        )
        return form.unbatched(spec) if varies else form


def is_feature(field: pa.Field) -> bool:
    return element_dtype(field) is not None and element_type(field.type) == field.type


def is_feature_in_steps(field: pa.Field) -> bool:
    return is_list(field.type) and is_feature(pa.field("", field.type.value_type))


def holds_audio(dataset: DataSet, column: str, *, is_expected: bool = False) -> bool:
    """Whether the column holds audio.

    It looks at the content of the first files, and also at their names, since they may all be damaged.
    """
    kind = dataset.schema.field(column).type
    loaded = dataset.loaded(column)
    if not (holds_encoded(kind) or is_text(kind)) or (is_text(kind) and dataset.names_its_files):
        return False
    cells = dataset.head([loaded])[loaded]
    if is_text(cells.type):
        return not is_expected and any(map(audio.is_audio_name, filter(None, cells.to_pylist())))
    names = cells.field("path").to_pylist() if is_struct_of(cells.type, "path") else []
    is_told = any(audio.is_audio(cell, is_expected=is_expected) for cell in encoded_cells(cells) if cell)
    return is_told or any(map(audio.is_audio_name, filter(None, names)))


def _raw_dtype(spec: TensorSpec) -> np.dtype[np.generic]:
    return np.finfo(spec.dtype).dtype if spec.dtype.kind == "c" else spec.dtype


def _options_for(model: ModelInputs, form: Form, reader: Reader) -> InputOptions:
    """Beside an image, a model's other inputs take their columns as they are."""
    options = model.spec
    has_image = any(len(spec.shape) == 4 for spec in model.inputs)
    if has_image and not isinstance(reader, Images) and len(form.signature) != 4:
        return InputOptions.model_validate({"input_values": options.input_values, "preprocess": options.preprocess})
    return options
