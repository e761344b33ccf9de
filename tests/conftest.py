import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_logs():
    """The folder of logs from real rigs."""
    if "ADPKIT_LOGS" not in os.environ:
        pytest.skip("set ADPKIT_LOGS to the folder of real rigs' logs")
    return Path(os.environ["ADPKIT_LOGS"]).resolve()
