import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def third_party():
    """The folder of other projects' data files, which this repository does not hold."""
    folder = os.environ.get("LZREPLAY_THIRD_PARTY")
    if not folder:
        pytest.skip("LZREPLAY_THIRD_PARTY is not set")
    return Path(folder).resolve()
