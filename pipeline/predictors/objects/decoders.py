"""Chooses a model's decoder. It also has two short ones: MoveNet's, and the one that calls a user's function."""

from collections.abc import Mapping

import numpy as np

from interpreter.ir.types import Array
from pipeline.errors import JobRefused, cause_of
from pipeline.job.plugins import find_function
from pipeline.predictors.objects.found import Decoder, Detector, Found
from pipeline.predictors.objects.mediapipe import MediaPipe
from pipeline.predictors.objects.ssd import Ssd
from pipeline.predictors.objects.yolo import RtDetr, Yolo5, Yolo8

_POINTS = 17


class MoveNet(Decoder):
    """Decodes MoveNet.

    It gives one pose, as y, x and confidence for each point; or several, each followed by its box and its score.
    """

    name = "movenet"
    classes = 1

    def __init__(self, model: Detector) -> None:
        (self._key, output), *others = model.outputs.items()
        self._is_multiple = self.is_ranked = output.spec.shape[-1:] == (3 * _POINTS + 5,)
        if others or not (self._is_multiple or output.spec.shape[-1:] == (3,)):
            raise ValueError("it takes one output of [1, 1, 17, 3] or [1, 6, 56]")
        self._min_score = model.min_score if model.min_score is not None else -np.inf

    @classmethod
    def finds(cls, model: Detector) -> str | None:
        shapes = [output.spec.shape for output in model.outputs.values()]
        return "keypoints" if shapes in ([(1, 1, _POINTS, 3)], [(1, 6, 3 * _POINTS + 5)]) else None

    def __call__(self, outputs: Mapping[str, Array], height: int, width: int) -> Found:
        values = outputs[self._key]
        table = values.reshape(-1, values.shape[-1] if self._is_multiple else 3 * values.shape[-2])
        points = (table[:, :-5] if self._is_multiple else table).reshape(len(table), -1, 3)[..., [1, 0, 2]]
        found = Found.of_poses(
            points * (width, height, 1.0), table[:, -1] if self._is_multiple else points[..., 2].mean(axis=1)
        )
        return found.take(found.scores >= self._min_score)


class Function(Decoder):
    name = "function"

    def __init__(self, model: Detector, reference: str = "") -> None:
        self._reference = reference
        self._names = {key: output.spec.name for key, output in model.outputs.items()}
        find_function(reference)

    def __call__(self, outputs: Mapping[str, Array], height: int, width: int) -> Found:
        outputs_by_name = {
            name: (outputs[key][0] if outputs[key].shape[:1] == (1,) else outputs[key]).copy()
            for key, name in self._names.items()
        }
        try:
            given = find_function(self._reference)(
                outputs_by_name if len(outputs_by_name) > 1 else next(iter(outputs_by_name.values()))
            )
            parts = dict(given if isinstance(given, Mapping) else zip(("boxes", "scores", "classes"), given))
            scores = np.asarray(parts["scores"], np.float64).reshape(-1)
            if "keypoints" in parts:
                points = np.asarray(parts["keypoints"], np.float64) if len(scores) else np.empty((0, _POINTS, 3))
                found = Found.of_poses(np.dstack([points, np.ones(points.shape[:2])])[..., :3], scores)
            else:
                found = Found(
                    np.asarray(parts["boxes"], np.float64).reshape(len(scores), 4), scores, np.zeros(len(scores), int)
                )
            return found._replace(
                classes=np.asarray(parts.get("classes", found.classes), np.int64).reshape(len(scores))
            )
        except Exception as error:  # the user's code may raise anything, and it costs one row
            raise ValueError(
                f"{self._reference} gave no boxes or keypoints, scores and classes: {cause_of(error)}"
            ) from error


DECODERS: dict[str, type[Decoder]] = {kind.name: kind for kind in (Ssd, MediaPipe, Yolo5, Yolo8, RtDetr, MoveNet)}


def recognized(model: Detector) -> tuple[str, str] | None:
    """The decoder's name and the task's, where the model leaves no doubt."""
    return next(((name, task) for name, kind in DECODERS.items() if (task := kind.finds(model))), None)


def decoder_for(model: Detector, wanted: str | None) -> Decoder:
    if wanted and ":" in wanted:
        return Function(model, wanted)
    shapes = ", ".join(str(list(output.spec.shape)) for output in model.outputs.values())
    name = wanted or (recognized(model) or ("",))[0]
    if name == Yolo8.name and model.metadata.head and model.metadata.head.is_rt_detr:
        name = RtDetr.name  # both come from Ultralytics' exporter, and the file knows which it is
    if name not in DECODERS:
        problem = (
            f"there is no decoder {name!r}"
            if name
            else f"cannot tell how to decode the outputs of {model.name} ({shapes})"
        )
        raise JobRefused(f"{problem}; give --decoder {', '.join(DECODERS)}, or MODULE:FUNCTION")
    try:
        return DECODERS[name](model)
    except ValueError as error:
        raise JobRefused(
            f"{'--' if wanted else 'the '}decoder {name} does not fit {model.name}, whose outputs are {shapes}: "
            f"{error}. Give another --decoder, or a MODULE:FUNCTION of your own"
        ) from None
