"""The papers' mathematics, as pure functions of arrays."""

import importlib
from typing import Any

_MODULES = {"causal_effects": "causal", "causal_weights": "causal", "rank_entropy": "spectral"}
__all__ = ["causal_effects", "causal_weights", "rank_entropy"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the causal actor loads no torch and a Learner no scikit-learn.
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
