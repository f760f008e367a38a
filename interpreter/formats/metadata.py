"""TFLite's metadata: what a model's inputs expect and what its outputs mean."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar, get_args

from interpreter.errors import ModelError
from interpreter.formats import anchors
from interpreter.formats.calibration import ScoreCalibration, Transformation, parse_sigmoids
from interpreter.formats.table import Table
from interpreter.ir.module import Module

Content: TypeAlias = Literal["feature", "image", "bounding_box", "audio"]
ColorSpace: TypeAlias = Literal["rgb", "grayscale"]
BoxType: TypeAlias = Literal["boundaries", "upper_left", "center"]
CoordinateType: TypeAlias = Literal["ratio", "pixel"]
TokenizerKind: TypeAlias = Literal["wordpiece", "sentencepiece", "regex", "tokenizer.json"]

METADATA_KEY = "TFLITE_METADATA"
_T = TypeVar("_T")
_LABEL_FILES = (2, 3)
_CALIBRATION_FILES = (4,)
_TOKENIZERS: dict[int, TokenizerKind] = {4: "wordpiece", 5: "sentencepiece", 6: "regex"}
_NORMALIZATION = 1
_CALIBRATION = 2
_THRESHOLD = 3


@dataclass(frozen=True)
class BoxLayout:
    index: tuple[int, ...]
    """Where in the tensor each of the type's four numbers lies: `boxes[..., index]` has them in the type's order."""
    type: BoxType | None
    """Left, top, right, bottom; or left, top, width, height; or the centre's x and y, width, height."""
    coordinate_type: CoordinateType


@dataclass(frozen=True)
class TensorMetadata:
    name: str = ""
    description: str = ""
    content: Content | None = None
    color_space: ColorSpace | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    """The model's real input is `(x - mean) / std`. Each has one value, or one for each channel, or none."""
    labels: tuple[str, ...] = ()
    box: BoxLayout | None = None
    calibration: ScoreCalibration | None = None
    score_threshold: float | None = None
    sample_rate: int | None = None


@dataclass(frozen=True)
class TokenizerMetadata:
    kind: TokenizerKind
    file: str
    """The attachment with the vocabulary, or with SentencePiece's model."""
    delimiter: str = ""
    """For `regex`, the pattern of what lies between words."""


@dataclass(frozen=True)
class ModelMetadata:
    name: str
    description: str
    inputs: tuple[TensorMetadata, ...]
    """One for each input of subgraph 0, in their order; or empty."""
    outputs: tuple[TensorMetadata, ...]
    tokenizer: TokenizerMetadata | None = None
    detector: anchors.AnchorMetadata | None = None


def read_metadata(module: Module) -> ModelMetadata | None:
    """None if the model has none. Raises a `ModelError` if it is damaged, or a file that it names is missing."""
    if (content := module.metadata.get(METADATA_KEY)) is None:
        return None
    try:
        return _model(content, module)
    except ValueError as error:
        raise ModelError("the model's metadata is damaged: it is truncated, or an offset points outside it") from error
    except ModelError as error:
        raise ModelError(f"the model's metadata is damaged: {error}") from None


def _model(content: bytes, module: Module) -> ModelMetadata:
    if content[4:8] != b"M001":
        raise ModelError("bytes 4 to 7 are not M001")
    model = Table.root(content)
    graph = module.graphs[0]
    subgraphs = model.tables(3)

    def side(slot: int, count: int, noun: str) -> tuple[TensorMetadata, ...]:
        tensors = subgraphs[0].tables(slot) if subgraphs else []
        if len(tensors) not in (0, count):
            raise ModelError(f"it describes {len(tensors)} {noun}, but the model has {count}")
        return tuple(_tensor(tensor, module.attachments) for tensor in tensors)

    inputs = side(2, len(graph.inputs), "inputs")
    outputs = side(3, len(graph.outputs), "outputs")
    tokenizer = _tokenizer(subgraphs[0], module.attachments) if subgraphs else None
    custom = {entry.text(0): entry.vector(1, "u1").tobytes() for graph in subgraphs[:1] for entry in graph.tables(9)}
    detector = anchors.read_anchors(custom[anchors.NAME]) if anchors.NAME in custom else None
    return ModelMetadata(model.text(0), model.text(1), inputs, outputs, tokenizer, detector)


def _tokenizer(subgraph: Table, attachments: Mapping[str, bytes]) -> TokenizerMetadata | None:
    """Finds the tokenizer.

    The metadata attaches it to the subgraph if it feeds several inputs, and otherwise to its one input.
    """
    for unit in (*subgraph.tables(5), *(unit for tensor in subgraph.tables(2) for unit in tensor.tables(4))):
        if (kind := _TOKENIZERS.get(unit.scalar(0, "B"))) and (options := unit.table(1)):
            for file in options.tables(int(kind == "regex")):
                _attachment(name := file.text(0), attachments)
                return TokenizerMetadata(kind, name, options.text(0) if kind == "regex" else "")
    return None


def _tensor(tensor: Table, attachments: Mapping[str, bytes]) -> TensorMetadata:
    name, stated = tensor.text(0), tensor.table(3)
    properties = stated and stated.table(1)
    # A kind of content or of processing from a later schema says nothing about those that are read here.
    content = dict(enumerate(get_args(Content), 1)).get(stated.scalar(0, "B")) if stated else None
    units = {unit.scalar(0, "B"): unit.table(1) for unit in reversed(tensor.tables(4))}
    mean, std = _normalization(units.get(_NORMALIZATION), name)
    threshold = units.get(_THRESHOLD)
    calibration = units.get(_CALIBRATION)
    _, labels = _attached(tensor, _LABEL_FILES, attachments)
    color_space = None
    if properties and content == "image":
        color_space = _chosen(properties.scalar(0, "b"), (None, *get_args(ColorSpace)), "color space")
    return TensorMetadata(
        name,
        tensor.text(1),
        content,
        color_space,
        mean,
        std,
        tuple(labels if labels and labels[-1] else labels[:-1]),
        _box(properties) if properties and content == "bounding_box" else None,
        _calibration(calibration, *_attached(tensor, _CALIBRATION_FILES, attachments)) if calibration else None,
        _finite(threshold.scalar(0, "f"), "score threshold") if threshold else None,
        properties.scalar(0, "I") or None if properties and content == "audio" else None,
    )


def _normalization(unit: Table | None, name: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if unit is None:
        return (), ()
    mean, std = (tuple(_finite(x, "mean or std") for x in unit.vector(slot, "<f4").tolist()) for slot in (0, 1))
    if 0 in std or len({len(mean), len(std)} - {0, 1}) > 1:
        raise ModelError(f"{name!r} has a std of zero, or unlike numbers of means and stds")
    return mean, std


def _box(properties: Table) -> BoxLayout:
    index = tuple(properties.vector(0, "<u4").tolist()) or (0, 1, 2, 3)
    if sorted(index) != [0, 1, 2, 3]:
        raise ModelError("the index of its boxes is not an order of 0, 1, 2 and 3")
    kind = _chosen(properties.scalar(1, "b"), (None, *get_args(BoxType)), "box type")
    return BoxLayout(index, kind, _chosen(properties.scalar(2, "b"), get_args(CoordinateType), "coordinate type"))


def _calibration(unit: Table, file: str, lines: list[str]) -> ScoreCalibration | None:
    if not lines:
        return None  # the schema applies none without a file
    transformation = _chosen(unit.scalar(0, "b"), get_args(Transformation), "score transformation")
    return ScoreCalibration(transformation, _finite(unit.scalar(1, "f"), "default score"), parse_sigmoids(lines, file))


def _attached(tensor: Table, kinds: tuple[int, ...], attachments: Mapping[str, bytes]) -> tuple[str, list[str]]:
    """The name and lines of the first file of those kinds; later ones are for other locales."""
    for file in tensor.tables(6):
        if file.scalar(2, "b") in kinds:
            text = _attachment(name := file.text(0), attachments).decode("utf-8-sig", errors="replace")
            return name, [line.removesuffix("\r") for line in text.split("\n")]
    return "", []


def _attachment(name: str, attachments: Mapping[str, bytes]) -> bytes:
    if name not in attachments:
        raise ModelError(f"it names the file {name!r}, which is not attached to the model")
    return attachments[name]


def _chosen(code: int, meanings: Sequence[_T], what: str) -> _T:
    if not 0 <= code < len(meanings):
        raise ModelError(f"it has the unknown {what} {code}")
    return meanings[code]


def _finite(number: float, what: str) -> float:
    if not math.isfinite(number):
        raise ModelError(f"it has a {what} of {number}")
    return float(number)
