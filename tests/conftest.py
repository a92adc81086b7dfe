import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run. `pytest --hypothesis-profile thorough` searches afresh.
settings.register_profile(
    "quick",
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=500, derandomize=False
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("TMNLITE_DATA")
    if not folder:
        pytest.skip("needs the real data sets: set TMNLITE_DATA to their folder")
    return Path(folder)
