"""Actor-critic research on Ray: ACE and critic complexity as RLlib Learners and callbacks."""

import importlib
from typing import Any

__all__ = [
    "ACE",
    "PPO",
    "SAC",
    "TD3",
    "ACEConfig",
    "CausalSAC",
    "CausalSACConfig",
    "PPOConfig",
    "SACConfig",
    "TD3Config",
]


def __getattr__(name: str) -> Any:
    # Lazy, so that the command's help and the report load neither Ray nor torch.
    if name in __all__:
        return getattr(importlib.import_module("rllib_ext.rllib.algorithms"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
