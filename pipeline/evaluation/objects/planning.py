"""From a job to each model's decoder and categories, and the reading of its labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from interpreter import RowError
from pipeline.data.arrow.schemas import BOX_FORMAT
from pipeline.data.arrow.tensor_columns import without_rows
from pipeline.errors import JobRefused
from pipeline.evaluation.names_file import read_names
from pipeline.evaluation.objects.annotations import Annotations, fields_of
from pipeline.evaluation.objects.categories import Categories, match_categories, plain, without_background
from pipeline.evaluation.objects.decoders import decoder_for, recognized
from pipeline.evaluation.objects.found import Decoder, Detector
from pipeline.evaluation.objects.matching import COCO_SIGMAS
from pipeline.evaluation.refusals import listed
from pipeline.evaluation.setup import TaskSetup

_POSE_DECODERS = ("movenet",)


@dataclass(frozen=True)
class ObjectPlan:
    decoders: Sequence[Decoder]
    categories: Sequence[Categories]
    names: Mapping[int, str]
    """Of the categories."""
    annotations: Annotations | None


def meant_task(setup: TaskSetup) -> str | None:
    """`detection` or `keypoints`, if the baseline is known to be for one, and any labels are objects."""
    fields = fields_of(setup.dataset.schema.field(setup.options.label).type) if setup.column else {}
    if setup.column and not fields:
        return None
    wanted, known = setup.model_of(0).spec.decoder, recognized(_detector(setup, 0, None))
    if wanted in _POSE_DECODERS or (known and known[1] == "keypoints"):
        return "keypoints"
    is_open = not known and (not wanted or ":" in wanted)
    if is_open and "keypoints" in fields and _keypoint_count(setup):
        return None
    # Labels that are boxes leave only the decoder to be asked for.
    return "detection" if wanted or known or fields else None


def plan_objects(setup: TaskSetup, *, poses: bool) -> ObjectPlan:
    keypoints = (_keypoint_count(setup) if setup.column else len(COCO_SIGMAS)) if poses else None
    if keypoints == 0:
        raise JobRefused("the first labels have no keypoints; give a data set with them, as person_keypoints.json is")
    detectors = [_detector(setup, index, keypoints) for index in range(len(setup.predictors))]
    decoders = [decoder_for(each, setup.model_of(index).spec.decoder) for index, each in enumerate(detectors)]
    for each, decoder in zip(detectors, decoders):
        if each.input_size is None:
            raise JobRefused(f"{each.name} has no input that is a picture, so its boxes have no place")
        setup.notes.append(f"{each.name} is decoded as {decoder.name}")
    own = [without_background(_names(setup, index), decoder.classes) for index, decoder in enumerate(decoders)]
    # A converter often drops the names that the model's twin still has.
    own = [
        names or next((other for other in own if other and decoder.classes in (None, max(other) + 1)), {})
        for names, decoder in zip(own, decoders)
    ]
    known = _known_categories(setup, own[0]) if setup.column else own[0]
    offset = setup.options.label_offset if "label_offset" in setup.options.model_fields_set else None
    if poses and decoders[0].classes == 1 and len(known) > 1:
        own = [names or {0: "person"} for names in own]
    categories = [
        match_categories(each.name, decoder.classes, names, known if setup.column or names else {}, offset)
        for each, decoder, names in zip(detectors, decoders, own)
    ]
    for each, found in zip(detectors, categories if setup.column else ()):
        setup.notes.append(f"the classes of {each.name} are matched with the data's categories {found.how}")
        if found.table and (lacking := [known[at] for at in known.keys() - found.table.values()]):
            setup.notes.append(f"{each.name} has no class for {listed(sorted(lacking))}; such objects count as missed")
    annotations = _annotations(setup, known, keypoints) if setup.column else None
    shifted = {int(categories[0].of(np.array([index]))[0]): name for index, name in own[0].items()}
    return ObjectPlan(decoders, categories, known or shifted, annotations)


def _names(setup: TaskSetup, index: int) -> Mapping[int, str]:
    if setup.options.labels_file:
        return {at: name for at, name in read_names(setup.options.labels_file).by_index.items() if name}
    lists = (output.metadata.labels for output in setup.predictors[index].outputs.values())
    return dict(enumerate(next(filter(None, lists), ())))


def _detector(setup: TaskSetup, index: int, keypoints: int | None) -> Detector:
    predictor, model = setup.predictors[index], setup.model_of(index)
    picture = setup.binding.picture_feed(predictor.model or 0).form.picture()
    names = _names(setup, index) or (setup.dataset.categories(str(setup.options.label)) if setup.column else {})
    size = (picture.height, picture.width) if picture else None
    options = model.spec.min_score, model.spec.nms_iou
    return Detector(
        predictor.name, predictor.outputs, size, len(names) or None, model.metadata.task, keypoints, *options
    )


def _first(setup: TaskSetup, part: str) -> list[object]:
    return Annotations.of(setup.dataset.schema.field(setup.column)).all_of(
        part, setup.first_labels[setup.column].to_pylist()
    )


def _keypoint_count(setup: TaskSetup) -> int:
    return max((np.size(np.asarray(points)) // 3 for points in _first(setup, "keypoints")), default=0)


def _known_categories(setup: TaskSetup, names: Mapping[int, str]) -> Mapping[int, str]:
    """Categories that the data gives only by name are numbered as the baseline's classes are, and then on."""
    if known := setup.dataset.categories(str(setup.options.label)):
        if not names and not setup.dataset.numbers_its_categories(str(setup.options.label)) and len(known) > 1:
            setup.warnings.append(
                f"the model's classes have no names, so they are taken to be {listed(list(known.values()))} in this "
                "order; give --labels-file if they are not"
            )
        return known
    if not (words := [each for each in _first(setup, "category") if isinstance(each, str)]):
        return {}
    if not names:
        raise JobRefused("the categories are names, and the model's classes have none; give them by --labels-file")
    spelt = {plain(word): word for word in words}
    others = sorted(set(words) - {spelt.get(plain(name)) for name in names.values()})
    return {index: spelt.get(plain(name), name) for index, name in names.items()} | dict(
        enumerate(others, max(names) + 1)
    )


def _annotations(setup: TaskSetup, known: Mapping[int, str], keypoints: int | None) -> Annotations:
    field = setup.dataset.schema.field(setup.column)
    stated = (field.metadata or {}).get(BOX_FORMAT, b"").decode() or setup.options.box_format
    annotations = Annotations.of(field, stated, {name: category for category, name in known.items()}, keypoints)
    if stated:
        return annotations
    head = setup.dataset.head([setup.column, *setup.binding.columns])
    try:
        sizes = setup.binding.inputs(head).picture_sizes[0].tolist()
    except RowError as error:
        head = without_rows(head, error.rows)
        sizes = setup.binding.inputs(head).picture_sizes[0].tolist() if head.num_rows else []
    possible = annotations.possible_formats(head[setup.column].to_pylist(), sizes)
    if not possible:
        raise JobRefused(
            "the boxes are fractions of their picture; give --box-format yolo if they are a centre and a size, "
            "and otherwise store them in pixels"
        )
    if len(possible) > 1:
        setup.warnings.append(
            "the boxes are taken as left, top, width and height; if they are two corners, give --box-format voc"
        )
    elif possible != ["coco"]:
        setup.notes.append("the boxes are taken as two corners, since only so do they lie within their pictures")
    return replace(annotations, box_format=possible[0])
