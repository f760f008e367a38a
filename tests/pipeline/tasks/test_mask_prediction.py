import cv2
import numpy as np
import pytest

from pipeline.data.transforms.base import Placement
from pipeline.predictors.heads import Head
from pipeline.predictors.masks import Mask


@pytest.mark.parametrize("size", [(97, 130), (33, 40), (20, 17)])
@pytest.mark.parametrize("coarse", [(4, 5), (33, 40)], ids=["regions", "noise"])
def test_a_smooth_mask_is_the_top_class_of_bilinear_scores(size, coarse, rng):
    scores = cv2.resize(rng.normal(size=(*coarse, 4)).astype(np.float32), (40, 33))
    head = Head("scores", 4)
    mask = Mask(head, scores, head.predict(scores), Placement.of(*size).stretched(33, 40))
    expected = cv2.resize(scores, size[::-1]).argmax(axis=-1)
    np.testing.assert_array_equal(mask.on_picture(*size, smooth=True), expected)
