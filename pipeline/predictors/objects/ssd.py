"""SSD and EfficientDet: boxes, classes, scores and their number, as TFLite's post-processing lists them."""

from collections.abc import Mapping

import numpy as np

from interpreter.formats.metadata import BoxLayout
from interpreter.ir.types import Array
from pipeline.predictors.objects.found import Decoder, Detector, Found
from pipeline.runners.outputs import Output

_OPERATOR = "TFLite_Detection_PostProcess"
_ROLES = ("boxes", "classes", "scores", "count")
_WORDS = {
    "count": ("num", "count"),
    "boxes": ("box", "location"),
    "classes": ("class", "categor", "label"),
    "scores": ("score", "conf"),
}
_USUAL_BOXES = BoxLayout((1, 0, 3, 2), "boundaries", "ratio")


class Ssd(Decoder):
    name = "ssd"
    is_ranked = True

    def __init__(self, model: Detector) -> None:
        self._keys = _stated_roles(model.outputs)
        self._by_order = False
        if not self._keys:
            self._keys = _roles_by_order(model.outputs)
            self._by_order = True
        boxes, scores = (model.outputs[self._keys[role]] for role in ("boxes", "scores"))
        self._layout = boxes.metadata.box or _USUAL_BOXES
        self._calibration = scores.metadata.calibration
        self._min_score = model.min_score if model.min_score is not None else -np.inf
        self.classes = boxes.choices

    @classmethod
    def finds(cls, model: Detector) -> str | None:
        is_stated = any(out.last_op == _OPERATOR or out.metadata.box for out in model.outputs.values())
        return "detection" if is_stated and _stated_roles(model.outputs) else None

    def __call__(self, outputs: Mapping[str, Array], height: int, width: int) -> Found:
        classes, scores = (outputs[self._keys[role]].ravel() for role in ("classes", "scores"))
        if self._by_order and not _is_whole(classes):
            classes, scores = scores, classes
        count = outputs[self._keys["count"]].item() if "count" in self._keys else len(scores)
        if not _is_whole(classes) or not 0 <= count <= len(scores):
            raise ValueError("its classes are no whole numbers, or its count is out of range; is it an SSD?")
        boxes = outputs[self._keys["boxes"]].reshape(-1, 4)[:, self._layout.index].astype(np.float64)
        if self._layout.type in ("upper_left", "center"):
            boxes[:, :2] -= boxes[:, 2:] / 2 * (self._layout.type == "center")
            boxes[:, 2:] += boxes[:, :2]
        boxes *= (width, height, width, height) if self._layout.coordinate_type == "ratio" else 1
        found = Found(boxes, scores, classes.astype(np.int64)).take(np.arange(round(count)))
        if self._calibration:
            found = found._replace(scores=self._calibration(found.scores, found.classes))
        return found.take(found.scores >= self._min_score)


def _is_whole(values: Array) -> bool:
    return bool((values == np.floor(values)).all())


def _stated_roles(outputs: Mapping[str, Output]) -> dict[str, str]:
    """Finds the outputs' roles from the operator that gives them, or else from their names."""
    by_operator = {_ROLES[out.position]: key for key, out in outputs.items() if out.last_op == _OPERATOR}
    by_name: dict[str, str] = {}
    for key, out in outputs.items():
        name = (out.metadata.name or out.spec.name).lower()
        if role := next((role for role, words in _WORDS.items() if any(word in name for word in words)), None):
            by_name.setdefault(role, key)
    return next((roles for roles in (by_operator, by_name) if roles.keys() >= set(_ROLES[:3])), {})


def _roles_by_order(outputs: Mapping[str, Output]) -> dict[str, str]:
    """TensorFlow 1 lists boxes, classes, scores and count; TensorFlow 2 scores, boxes, count and classes."""
    shapes = [out.spec.shape for out in outputs.values()]
    boxes = [at for at, shape in enumerate(shapes) if shape[-1:] == (4,) and len(shape) == max(map(len, shapes))]
    counts = [at for at, shape in enumerate(shapes) if shape in ((), (1,))] or [
        at for at, s in enumerate(shapes) if np.prod(s) == 1
    ]
    lists = [at for at in range(len(shapes)) if at not in (*boxes, *counts)]
    if (len(boxes), len(lists)) != (1, 2):
        raise ValueError("it takes boxes [1, N, 4], classes [1, N], scores [1, N] and their number")
    return dict(zip(_ROLES, (list(outputs)[at] for at in (*boxes, *(lists if boxes == [0] else lists[::-1]), *counts))))
