"""The machines that a study can use: this one, or a cluster's."""

import os
from dataclasses import dataclass

import joblib
import psutil

_UNSEEN_GPU_MEMORY = 16e9
"""Assumed for a GPU that has not started yet: the smallest in common cloud use."""


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float
    gpu_memory: float = _UNSEEN_GPU_MEMORY


@dataclass(frozen=True)
class Machines:
    nodes: list[Node]
    """Those that are up."""
    promised: list[Node] | None = None
    """What an autoscaler is assumed able to add; None for a fixed cluster."""


def this_node() -> Node:
    import torch  # not needed by the workers that only look for the store

    gpus = torch.cuda.device_count()
    sizes = [torch.cuda.get_device_properties(gpu).total_memory for gpu in range(gpus)]
    memory = float(psutil.virtual_memory().total)
    if os.path.exists(limit := "/sys/fs/cgroup/memory.max"):  # a container's share
        with open(limit) as file:
            memory = min(memory, float(file.read().replace("max", "inf")))
    return Node(joblib.cpu_count(), gpus, memory, min(sizes, default=_UNSEEN_GPU_MEMORY))
