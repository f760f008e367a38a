import numpy as np
from flatbuffers import flexbuffers

from tests.support.examples.movement import row

DETECTOR_OPTIONS = {
    "num_classes": 3,
    "max_detections": 4,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.5,
    "nms_iou_threshold": 0.4,
    "y_scale": 10.0,
    "x_scale": 10.0,
    "h_scale": 5.0,
    "w_scale": 5.0,
}


def custom(code, **options):
    """The options of a CUSTOM node."""
    return {"code": code, "data": bytes(flexbuffers.Dumps(options)) if options else b""}


def _custom_row(code, *inputs, outputs=("float32",), name=None, **options):
    row("CUSTOM", *inputs, outputs=outputs, name=name or f"custom_{code}", **custom(code, **options))


_custom_row("AddV2", (2, 3), (3,))
_custom_row("BatchMatMulV2", (2, 3, 4), (1, 3, 2), adj_x=True)
_custom_row("MatMul", (2, 3), (4, 3), transpose_b=True)
_custom_row("BroadcastTo", (3, 1), [[3, 2], [3, 1], [3, 4]])
_custom_row("SplitV", (4, 4), np.int64([[1, -1], [0, 4], [2, 2]]), [0, 1, -1], outputs=["float32"] * 2)
_custom_row(
    "MaxPoolWithArgmax",
    (1, 4, 5, 2),
    outputs=["float32", "int64"],
    ksize=[1, 2, 3, 1],
    strides=[1, 2, 2, 1],
    padding="SAME",
)
for _regular in (False, True):
    _custom_row(
        "TFLite_Detection_PostProcess",
        (1, 12, 4),
        (1, 12, 4),
        np.random.default_rng(0).random((3, 12, 4), np.float32),
        outputs=["float32"] * 4,
        name=f"detector_{'regular' if _regular else 'fast'}",
        use_regular_nms=_regular,
        **DETECTOR_OPTIONS,
    )
