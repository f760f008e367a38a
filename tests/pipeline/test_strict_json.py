import json
import math
import sys

import pytest

from pipeline.storage.strict_json import dumps


def test_json_has_no_words_that_the_standard_lacks_and_no_secrets():
    text = dumps({"numbers": (math.nan, math.inf, -math.inf), "out": "s3://key:se/cret@bucket/out"})
    assert json.loads(text, parse_constant=pytest.fail) == {
        "numbers": [None, sys.float_info.max, -sys.float_info.max],
        "out": "s3://bucket/out",
    }
