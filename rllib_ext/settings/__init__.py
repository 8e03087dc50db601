"""What a run is: its settings, their defaults, and its identity. Imports neither Ray nor torch."""

from rllib_ext.settings.definitions import ALGOS, CAUSAL, DEFINITIONS, OFF_POLICY, SOFT, Settings
from rllib_ext.settings.run import Run, applies, make_run, whole_number

__all__ = [
    "ALGOS",
    "CAUSAL",
    "DEFINITIONS",
    "OFF_POLICY",
    "SOFT",
    "Run",
    "Settings",
    "applies",
    "make_run",
    "whole_number",
]
