"""Starts an embedded Ray that stays on this machine, or joins a cluster and looks it over."""

import contextlib
import logging
import os
import site
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._private import services
from ray.job_config import JobConfig
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rllib_ext.errors import UserError
from rllib_ext.store.files import Folder
from rllib_ext.store.lock import owner
from rllib_ext.studies.machines import Machines, Node, this_node

_OBJECT_STORE_SHARE = 0.05
_MOST_NEW_NODES = 1_000
_UNSEEN_NODE = Node(cpus=4, gpus=1, memory=16e9)
"""Assumed of an autoscaler's nodes until one is up: the smallest GPU machine in common cloud use."""


@contextlib.contextmanager
def _dashboard_without_cloud_probe() -> Iterator[None]:
    """Ray's dashboard asks cloud metadata addresses who hosts it, unless its home holds a cluster file.

    So that one process gets a home of its own. Workers keep the user's.
    """
    start = services.start_api_server
    with tempfile.TemporaryDirectory(prefix="rllib-ext-home-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        Path(home, ".ray").symlink_to(Path.home() / ".ray")  # the authentication token

        def start_in_own_home(*args: Any, **kwargs: Any) -> Any:
            with mock.patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
                return start(*args, **kwargs)

        with mock.patch.object(services, "start_api_server", start_in_own_home):
            yield


@contextlib.contextmanager
def connected(modules: Path, embedded: Node | None, dashboard: bool = True) -> Iterator[str | None]:
    """Yields the dashboard's address. Workers import users' code from `modules`."""
    options = {
        "job_config": JobConfig(_py_driver_sys_path=[str(modules)]),
        "log_to_driver": False,
        "logging_level": logging.CRITICAL,
    }
    with contextlib.ExitStack() as stack:
        if embedded:
            stack.enter_context(_dashboard_without_cloud_probe())
            stack.callback(ray.shutdown)
            context = ray.init(
                "local",
                num_cpus=embedded.cpus,
                num_gpus=embedded.gpus,
                object_store_memory=int(max(1e8, _OBJECT_STORE_SHARE * embedded.memory)),
                include_dashboard=dashboard,
                _system_config={"enable_worker_prestart": False},  # Tune starts its own, so these only idle
                **options,
            )
        else:
            stack.callback(ray.shutdown)
            try:
                context = ray.init(**options)
            except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
                raise UserError(
                    f"Cannot join Ray at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {error}"
                ) from error
        yield context.dashboard_url


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _on(node: dict[str, Any], function: Any, *args: Any) -> Any:
    here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=here, max_calls=1)(function).remote(*args)


def _gpu_memory() -> float:
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # Ray hides the GPUs from a task that reserves none
    return this_node().gpu_memory


def _node(resources: Any) -> Node:
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), float(resources.get("memory", 0)))


def joined_machines() -> Machines:
    nodes = []
    for entry in _alive():
        node = _node(entry["Resources"])
        nodes.append(replace(node, gpu_memory=ray.get(_on(entry, _gpu_memory))) if node.gpus else node)
    return Machines(nodes, _promised(nodes))


def _promised(nodes: list[Node]) -> list[Node] | None:
    """KubeRay and the cluster launcher label their nodes, but do not say what they could add."""
    if not any("ray.io/node-group" in entry["Labels"] for entry in _alive()):
        return None
    return [next((node for node in nodes if node.gpus), _UNSEEN_NODE)] * _MOST_NEW_NODES


def _sees(location: str, token: str) -> bool:
    try:
        return owner(Folder.at(location)).get("token") == token
    except (OSError, UserError):
        return False


def check_shared(location: str, token: str) -> None:
    """Refuses a cluster in which some node that could run a trial does not see the store."""
    nodes = [node for node in _alive() if node["Resources"].get("CPU")]
    for node, answer in [(node, _on(node, _sees, location, token)) for node in nodes]:
        with contextlib.suppress(ray.exceptions.RayError):  # a node that has just gone runs no trial
            if not ray.get(answer):
                raise UserError(
                    f"Node {node['NodeManagerAddress']} cannot see --out. On a cluster it must be a folder "
                    "that every node mounts, or a URI such as s3://bucket/study that every node can open."
                )
