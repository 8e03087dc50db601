import math
import os
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)
# Ray reads these as it is imported: they keep the tests' instances on loopback.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@pytest.fixture(scope="session")
def ray_cluster():
    """The address of a local Ray, to which this process is connected."""
    import ray

    from rllib_ext.studies.cluster import connected
    from rllib_ext.studies.machines import Node

    with connected(Path(__file__).parent, Node(cpus=4, gpus=0, memory=8e9), dashboard=False):
        yield ray.get_runtime_context().gcs_address


@pytest.fixture(params=["numpy", "onednn"])
def library(request, monkeypatch):
    """Which of them multiplies a CPU's large matrices depends on the machine, so test both."""
    least = 0 if request.param == "onednn" else math.inf
    monkeypatch.setattr("rllib_ext.agents.recorder._LARGE", least)
    monkeypatch.setattr("rllib_ext.agents.recorder._is_blas_handicapped", lambda: True)
