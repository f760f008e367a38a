"""Plans a detection job: chooses each model's decoder, matches its classes, and reads the labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from interpreter import RowError
from pipeline.data.arrow.schemas import BOX_FORMAT
from pipeline.data.arrow.tensor_columns import without_rows
from pipeline.errors import JobRefused, listed
from pipeline.labels.annotations import Annotations, fields_of
from pipeline.labels.categories import Categories, match_categories, plain, without_background
from pipeline.labels.class_names import NAMES, ClassNames
from pipeline.labels.names_file import read_names
from pipeline.metrics.object_matching import COCO_SIGMAS
from pipeline.predictors.objects.decoders import decoder_for, recognized
from pipeline.predictors.objects.detections import ModelClasses
from pipeline.predictors.objects.found import Decoder, Detector
from pipeline.predictors.predictor import Participant
from pipeline.tasks.setup import TaskSetup
from pipeline.tasks.task import Ambiguous

_POSE_DECODERS = ("movenet",)


@dataclass(frozen=True)
class ObjectPlan:
    models: Sequence[ModelClasses]
    category_names: Mapping[int, str]
    annotations: Annotations | None


class Meant(NamedTuple):
    task: str
    reason: str


def meant_task(setup: TaskSetup) -> Meant | None:
    """`detection` or `keypoints`, if the baseline is known to be for one, and any labels are objects."""
    fields = fields_of(setup.dataset.schema.field(setup.options.label).type) if setup.label else {}
    if setup.label and not fields:
        return None
    wanted = setup.baseline.model.spec.decoder
    family, finds = recognized(_detector(setup, setup.baseline, None)) or (None, None)
    reason = "--decoder" if wanted else f"the outputs are those of {family}" if family else "the labels are objects"
    has_only_boxes = bool(fields) and not ("keypoints" in fields and _keypoint_count(setup))
    if wanted in _POSE_DECODERS or (finds == "keypoints" and not (has_only_boxes and family not in _POSE_DECODERS)):
        return Meant("keypoints", reason)
    if not family and (not wanted or ":" in wanted) and "keypoints" in fields and _keypoint_count(setup):
        raise Ambiguous("the labels have both boxes and keypoints; give --task detection or --task keypoints")
    # Labels that are boxes leave only the decoder to be asked for.
    return Meant("detection", reason) if wanted or family or fields else None


def plan_objects(setup: TaskSetup, *, poses: bool) -> ObjectPlan:
    keypoints = (_keypoint_count(setup) if setup.label else len(COCO_SIGMAS)) if poses else None
    if keypoints == 0:
        raise JobRefused("the first labels have no keypoints; give a data set with them, as person_keypoints.json is")
    decoders = [_decoder(setup, participant, keypoints) for participant in setup.participants]
    names = [
        without_background(_names(setup, participant), decoder.classes)
        for participant, decoder in zip(setup.participants, decoders)
    ]
    # A converter often drops the names that the model's twin still has.
    names = [
        model_names or next((other for other in names if other and decoder.classes in (None, max(other) + 1)), {})
        for model_names, decoder in zip(names, decoders)
    ]
    source = "--labels-file" if setup.options.labels_file else "the model's metadata" if names[0] else None
    setup.choices.add(NAMES, f"those of {source}" if source else "the data's, if any", "--labels-file comes first")
    known = _known_categories(setup, names[0]) if setup.label else names[0]
    if poses and decoders[0].classes == 1 and (len(known) > 1 or not known):
        names = [model_names or {0: "person"} for model_names in names]
    models = []
    for participant, decoder, model_names in zip(setup.participants, decoders, names):
        categories = _categories(setup, participant, decoder, model_names, known)
        models.append(ModelClasses(decoder, ClassNames(model_names or categories.class_names(known)), categories))
    annotations = _annotations(setup, known, keypoints) if setup.label else None
    by_model = {int(models[0].categories.of(np.array([index]))[0]): name for index, name in names[0].items()}
    return ObjectPlan(models, known or by_model, annotations)


def _decoder(setup: TaskSetup, participant: Participant, keypoints: int | None) -> Decoder:
    detector = _detector(setup, participant, keypoints)
    wanted = participant.model.spec.decoder
    decoder = decoder_for(detector, wanted)
    if detector.input_size is None:
        raise JobRefused(f"{participant.name} has no input that is a picture, so its boxes have no place")
    reason = "--decoder" if wanted else "its outputs or its metadata are that family's"
    setup.choices.add(f"decoder of {participant.name}", decoder.name, reason, announce=True)
    return decoder


def _categories(
    setup: TaskSetup, participant: Participant, decoder: Decoder, names: Mapping[int, str], known: Mapping[int, str]
) -> Categories:
    offset = setup.options.label_offset if "label_offset" in setup.options.model_fields_set else None
    categories = match_categories(
        participant.name, decoder.classes, names, known if setup.label or names else {}, offset
    )
    if setup.label:
        value = f"matched with the data's categories {categories.how}"
        reason = "--label-offset" if offset is not None else "what the model and the data state of them"
        setup.choices.add(f"classes of {participant.name}", value, reason, announce=True)
        if categories.table and (lacking := [known[at] for at in known.keys() - categories.table.values()]):
            setup.choices.notes.append(
                f"{participant.name} has no class for {listed(sorted(lacking))}; such objects count as missed"
            )
    return categories


def _names(setup: TaskSetup, participant: Participant) -> Mapping[int, str]:
    if setup.options.labels_file:
        return {at: name for at, name in read_names(setup.options.labels_file).by_index.items() if name}
    lists = (output.metadata.labels for output in participant.outputs.values())
    return dict(enumerate(next(filter(None, lists), ())))


def _detector(setup: TaskSetup, participant: Participant, keypoints: int | None) -> Detector:
    model = participant.model
    picture = setup.picture_feed(participant).form.picture() if model.inputs else None
    names = _names(setup, participant) or (setup.dataset.categories(setup.options.label) if setup.options.label else {})
    return Detector(
        participant.name,
        participant.outputs,
        (picture.height, picture.width) if picture else None,
        len(names) or None,
        model.metadata,
        keypoints,
        model.spec.min_score,
        model.spec.nms_iou,
        bool(picture and picture.channels_first),
        partial(setup.first_outputs, participant),
    )


def _first(setup: TaskSetup, part: str) -> list[object]:
    return Annotations.of(setup.dataset.schema.field(setup.label)).all_of(
        part, setup.first_labels[setup.label].to_pylist()
    )


def _keypoint_count(setup: TaskSetup) -> int:
    return max((np.size(np.asarray(points)) // 3 for points in _first(setup, "keypoints")), default=0)


def _known_categories(setup: TaskSetup, names: Mapping[int, str]) -> Mapping[int, str]:
    """Categories that the data gives only by name are numbered as the baseline's classes are, and then on."""
    if known := setup.dataset.categories(str(setup.options.label)):
        if not names and not setup.dataset.numbers_its_categories(str(setup.options.label)) and len(known) > 1:
            setup.choices.open_questions.append(
                f"the model's classes have no names, and the data's have no order; "
                f"list {listed(list(known.values()))} in the model's order in a --labels-file"
            )
        return known
    if not (words := [category for category in _first(setup, "category") if isinstance(category, str)]):
        return {}
    if not names:
        raise JobRefused("the categories are names, and the model's classes have none; give them by --labels-file")
    spelt = {plain(word): word for word in words}
    others = sorted(set(words) - {spelt.get(plain(name)) for name in names.values()})
    return {index: spelt.get(plain(name), name) for index, name in names.items()} | dict(
        enumerate(others, max(names) + 1)
    )


def _annotations(setup: TaskSetup, known: Mapping[int, str], keypoints: int | None) -> Annotations:
    field = setup.dataset.schema.field(setup.label)
    stated = (field.metadata or {}).get(BOX_FORMAT, b"").decode() or setup.options.box_format
    annotations = Annotations.of(field, stated, {name: category for category, name in known.items()}, keypoints)
    if stated:
        return annotations
    head = setup.dataset.head([setup.label, *setup.binding.columns])
    try:
        sizes = setup.binding.inputs(head).picture_sizes[setup.baseline.model.name].tolist()
    except RowError as error:
        head = without_rows(head, error.rows)
        sizes = setup.binding.inputs(head).picture_sizes[setup.baseline.model.name].tolist() if head.num_rows else []
    possible = annotations.possible_formats(head[setup.label].to_pylist(), sizes)
    if not possible:
        raise JobRefused(
            "the boxes are fractions of their picture; give --box-format yolo if they are a centre and a size, "
            "and otherwise store them in pixels"
        )
    if len(possible) > 1:
        setup.choices.open_questions.append(
            "the boxes fit their pictures in two ways; give --box-format coco if they are left, top, width and height, "
            "or --box-format voc if they are two corners"
        )
    else:
        value = "two corners" if possible == ["voc"] else "left, top, width and height"
        setup.choices.add(
            "labelled boxes", value, "only so do they lie within their pictures", announce=possible == ["voc"]
        )
    return replace(annotations, box_format=possible[0])
