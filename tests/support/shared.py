"""The public models and data that lie beside the checkout, where there are any."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("CIRCLEVAL_SHARED", Path(__file__).resolve().parents[3] / "shared"))

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the ../shared folder of models and data is not here")
