"""Reads what a model's file says about its inputs and outputs: TFLite's metadata, and what Ultralytics attaches."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from interpreter import ModelError
from interpreter.formats.anchors import AnchorMetadata
from interpreter.formats.bundles import Bundle
from interpreter.formats.chat_metadata import ChatMetadata
from interpreter.formats.metadata import TensorMetadata, TokenizerKind, TokenizerMetadata, read_metadata
from interpreter.ir import Module

NOTHING = TensorMetadata()


@dataclass(frozen=True)
class UltralyticsHead:
    """What Ultralytics' exporter says of a model's last layer."""

    task: str
    """`detect`, `segment`, `pose`, `obb` or `classify`."""
    classes: int
    is_rt_detr: bool
    lists_boxes: bool | None
    """Whether it gives its best boxes, and not one for each anchor. Early exporters do not say."""
    keypoints: tuple[int, ...]
    """How many a pose has, and how many values each has. Empty if that is not stated."""


@dataclass(frozen=True)
class Metadata:
    inputs: Mapping[str, TensorMetadata] = field(default_factory=dict)
    outputs: Mapping[str, TensorMetadata] = field(default_factory=dict)
    """This and the field above are keyed by the entry point's names."""
    head: UltralyticsHead | None = None
    anchors: AnchorMetadata | None = None
    problem: str | None = None
    """Why it cannot be read. The model runs all the same."""
    tokenizer: TokenizerMetadata | None = None
    vocabulary: bytes = field(default=b"", repr=False)
    """The content of its file."""
    chat: ChatMetadata | None = None
    """A bundle's start and stop tokens, and its template."""

    @property
    def sample_rate(self) -> int | None:
        return next((stated.sample_rate for stated in self.inputs.values() if stated.sample_rate), None)


def metadata_of(module: Module, signature: str | None) -> Metadata:
    entry = module.entry_point(signature)
    if entry.graph is not module.graphs[0]:
        return Metadata()
    if told := _ultralytics(module.attachments):
        # Its exporters state no normalization, and always expect pixels of 0 to 1.
        image = replace(NOTHING, content="image", std=(255.0,))
        names = {int(at): str(name) for at, name in told["names"].items()}
        scores = replace(NOTHING, labels=tuple(names[at] for at in sorted(names)))
        try:
            head = _head(told)
        except (TypeError, ValueError, AttributeError):
            return Metadata(problem="the `args` or the `kpt_shape` in its Ultralytics metadata are damaged")
        return Metadata(dict.fromkeys(entry.input_names, image), dict.fromkeys(entry.output_names, scores), head)
    try:
        stated = read_metadata(module)
    except ModelError as error:
        return Metadata(problem=str(error))
    if stated is None:
        return Metadata()
    inputs = dict(zip(entry.input_names, stated.inputs))
    outputs = dict(zip(entry.output_names, stated.outputs))
    vocabulary = module.attachments[stated.tokenizer.file] if stated.tokenizer else b""
    return Metadata(inputs, outputs, anchors=stated.detector, tokenizer=stated.tokenizer, vocabulary=vocabulary)


def with_bundle(metadata: Metadata, bundle: Bundle | None) -> Metadata:
    """Adds the tokenizer and the chat settings that lie beside the model in its bundle. Raises `ModelError`."""
    if bundle is None:
        return metadata
    if section := bundle.tokenizer():
        kind: TokenizerKind = "sentencepiece" if section.kind == "sentencepiece" else "tokenizer.json"
        metadata = replace(metadata, tokenizer=TokenizerMetadata(kind, section.name), vocabulary=bytes(section.content))
    return replace(metadata, chat=bundle.chat() or ChatMetadata())


def _head(told: Mapping[str, Any]) -> UltralyticsHead:
    keypoints = tuple(map(int, told.get("kpt_shape") or ()))
    if keypoints and (len(keypoints) != 2 or keypoints[0] < 1 or keypoints[1] not in (2, 3)):
        raise ValueError
    # Before the exporter named the head, only its description told of RT-DETR.
    is_rt_detr = "rtdetr" in str(told.get("head") or told.get("description")).lower().replace("-", "")
    lists_boxes = bool((told.get("args") or {}).get("nms") or told.get("end2end"))
    is_stated = lists_boxes or "end2end" in told
    return UltralyticsHead(
        str(told["task"]), len(told["names"]), is_rt_detr, lists_boxes if is_stated else None, keypoints
    )


def _ultralytics(attachments: Mapping[str, bytes]) -> dict[str, Any] | None:
    """Earlier exporters write a Python dictionary, and later ones JSON."""
    for content in (content for content in attachments.values() if b"Ultralytics" in content[:1000]):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, LookupError, TypeError, AttributeError):
                told = parse(content.decode())
                if told["task"] and sorted(map(int, told["names"].keys())) == list(range(len(told["names"]))):
                    return dict(told)
    return None
