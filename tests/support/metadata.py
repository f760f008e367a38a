"""TFLite's metadata for a module, as the metadata writers attach it.

with_metadata(module, inputs=[image(mean=[127.5], std=[127.5])], outputs=[tensor("scores", labels=["cat", "dog"])])
"""

from dataclasses import replace

import flatbuffers
import numpy as np

_CONTENTS = [None, "feature", "image", "bounding_box", "audio"]
_COLOR_SPACES = [None, "rgb", "grayscale"]
_BOX_TYPES = [None, "boundaries", "upper_left", "center"]
_TRANSFORMATIONS = ["identity", "log", "inverse_logistic"]


def tensor(
    name="",
    *,
    description="",
    content="feature",
    color_space=None,
    mean=(),
    std=(),
    labels=(),
    value_labels=False,
    translations=(),
    box=((), "boundaries", "ratio"),
    calibration=None,
    transformation="identity",
    default_score=0.0,
    score_threshold=None,
    sample_rate=0,
):
    """One input or output. `labels` are names or a file's bytes; `calibration` is the text of its file."""
    index, box_type, coordinate_type = box
    properties = {
        "image": {0: np.int8(_COLOR_SPACES.index(color_space))},
        "audio": {0: np.uint32(sample_rate), 1: np.uint32(1)},
        "bounding_box": {
            0: np.array(index, np.uint32),
            1: np.int8(_BOX_TYPES.index(box_type)),
            2: np.int8(["ratio", "pixel"].index(coordinate_type)),
        },
    }.get(content, {})
    units, files = {}, []
    if len(mean) or len(std):
        units[1] = {0: np.array(mean, np.float32), 1: np.array(std, np.float32)}
    if calibration is not None:
        units[2] = {0: np.int8(_TRANSFORMATIONS.index(transformation)), 1: np.float32(default_score)}
        files.append((4, calibration.encode()))
    if score_threshold is not None:
        units[3] = {0: np.float32(score_threshold)}
    for names in filter(len, [labels, *translations]):
        text = names if isinstance(names, bytes) else "".join(f"{label}\n" for label in names).encode()
        files.append((3 if value_labels else 2, text))
    fields = {0: name, 1: description, 4: [{0: np.uint8(tag), 1: unit} for tag, unit in units.items()]}
    if content:
        fields[3] = {0: np.uint8(_CONTENTS.index(content)), 1: properties}
    return fields, files


def image(name="image", *, color_space="rgb", **details):
    return tensor(name, content="image", color_space=color_space, **details)


def boxes(name="location", *, index=(1, 0, 3, 2), type="boundaries", coordinate_type="ratio"):
    return tensor(name, content="bounding_box", box=(index, type, coordinate_type))


def with_metadata(module, *, inputs=(), outputs=(), name="", description="", tokenizer=None, anchors=None):
    """The same graphs with metadata. `inputs` and `outputs` follow subgraph 0's order.

    `tokenizer` is its kind and its file's content, and for `regex` then the pattern. `anchors` is the table of
    MediaPipe's DETECTOR_METADATA.
    """
    attachments = {}

    def attached(kind, content):
        attachments[file := f"file{len(attachments)}.txt"] = content
        return {0: file, 2: np.int8(kind)}

    def side(tensors):
        return [fields | {6: [attached(*file) for file in files]} for fields, files in tensors]

    builder = flatbuffers.Builder()
    subgraph = {2: side(inputs), 3: side(outputs)}
    if tokenizer and tokenizer[0] == "regex":
        subgraph[2][0][4] = [{0: np.uint8(6), 1: {0: tokenizer[2], 1: [attached(5, tokenizer[1])]}}]
    elif tokenizer:
        subgraph[5] = [{0: np.uint8(4 if tokenizer[0] == "wordpiece" else 5), 1: {0: [attached(5, tokenizer[1])]}}]
    if anchors:
        inner = flatbuffers.Builder()
        inner.Finish(_packed(inner, anchors), file_identifier=b"V001")
        subgraph[9] = [{0: "DETECTOR_METADATA", 1: np.frombuffer(inner.Output(), np.uint8)}]
    root = {0: name, 1: description, 3: [subgraph]}
    builder.Finish(_packed(builder, root), file_identifier=b"M001")
    metadata = module.metadata | {"TFLITE_METADATA": bytes(builder.Output())}
    return replace(module, metadata=metadata, attachments=attachments)


def _packed(builder, item):
    """A dict is a table, by the numbers of its fields."""
    if isinstance(item, str):
        return builder.CreateString(item)
    if isinstance(item, np.ndarray):
        return builder.CreateNumpyVector(item)
    if isinstance(item, list):
        offsets = [_packed(builder, element) for element in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    offsets = {at: _packed(builder, element) for at, element in item.items() if not isinstance(element, np.generic)}
    builder.StartObject(max(item, default=-1) + 1)
    for at, element in item.items():
        if at in offsets:
            builder.PrependUOffsetTRelativeSlot(at, offsets[at], 0)
        else:
            getattr(builder, f"Prepend{element.dtype.name.capitalize()}Slot")(at, element.item(), 0)
    return builder.EndObject()
