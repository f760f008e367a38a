import json
import math

import pytest

from pipeline.strict_json import dumps


def test_json_has_no_words_that_the_standard_lacks_and_no_secrets():
    text = dumps({"numbers": (math.nan, math.inf, -math.inf), 'say "Infinity"': "s3://key:se/cret@bucket/Infinity"})
    assert json.loads(text, parse_constant=pytest.fail) == {
        "numbers": [None, math.inf, -math.inf],
        'say "Infinity"': "s3://bucket/Infinity",
    }
