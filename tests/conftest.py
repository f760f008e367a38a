import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import ONNX Runtime themselves

# Seeded, so that a failure in CI is the same failure here. `--hypothesis-profile thorough` searches afresh.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=500)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session", autouse=True)
def _temporary_code_cache(tmp_path_factory):
    """Child processes and actors inherit it too, so that no test writes to the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CIRCLEVAL_CACHE_DIR", str(tmp_path_factory.mktemp("code-cache")))
        yield
