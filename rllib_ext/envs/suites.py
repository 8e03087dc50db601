"""The task suites, which are optional extras, by plain names."""

import contextlib
import dataclasses
import importlib.util
import io
import os
import re
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from types import ModuleType
from typing import Any
from unittest import mock

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from rllib_ext.errors import UserError


@dataclasses.dataclass(frozen=True)
class Suite:
    title: str
    extra: str
    package: str
    pattern: str
    """Matches the start of its tasks' names, so that they are recognised when it is not installed."""
    list_names: Callable[[], list[str]]
    make: Callable[[str, Mapping[str, Any]], gym.Env]

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None

    def names(self) -> list[str]:
        if not self.installed:
            raise UserError(
                f'{self.title} is not installed. In a clone of rllib-ext, run: pip install ".[{self.extra}]"'
            )
        return self.list_names()


def make_registered(spec: EnvSpec, kwargs: Mapping[str, Any]) -> gym.Env:
    """As `gymnasium.make`, without the wrappers that only check."""
    env = gym.make(dataclasses.replace(spec, order_enforce=False, disable_env_checker=True), **kwargs)
    if any(kind.__name__ == "MujocoRobotEnv" for kind in type(env.unwrapped).__mro__):
        from rllib_ext.envs.adapters import FreshSimulation

        return FreshSimulation(env)
    return env


def _metaworld_names() -> list[str]:
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    tasks = [task.removesuffix("-v3") for task in ALL_V3_ENVIRONMENTS]
    return [f"metaworld/{task}{reward}" for task in tasks for reward in ("", "-sparse")]


def _make_metaworld(name: str, kwargs: Mapping[str, Any]) -> gym.Env:
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    from rllib_ext.envs.adapters import MetaWorld

    task_class = ALL_V3_ENVIRONMENTS[name.partition("/")[2].removesuffix("-sparse") + "-v3"]
    env = MetaWorld(task_class(**kwargs), sparse=name.endswith("-sparse"))
    return gym.wrappers.TimeLimit(env, task_class.max_path_length)


@cache
def _control_suite() -> ModuleType:
    # dm_control loads OpenGL on import, unless told not to. MuJoCo comes first, to keep its own rendering.
    importlib.import_module("mujoco")
    with mock.patch.dict(os.environ, MUJOCO_GL="off"):
        return importlib.import_module("dm_control.suite")


def _control_names() -> list[str]:
    return [f"dmc/{domain}-{task}" for domain, task in _control_suite().ALL_TASKS]


def _make_control(name: str, kwargs: Mapping[str, Any]) -> gym.Env:
    from rllib_ext.envs.adapters import DeepMindControl

    domain, _, task = name.partition("/")[2].partition("-")
    task_kwargs = {"random": 0, **kwargs}
    render_mode = task_kwargs.pop("render_mode", None)
    env = DeepMindControl(_control_suite().load(domain, task, task_kwargs), render_mode)
    return gym.wrappers.TimeLimit(env, env.own_limit) if env.own_limit else env


def _robotics_names() -> list[str]:
    # Importing it registers its tasks, and prints release notes.
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        importlib.import_module("gymnasium_robotics")
    return [name for name in gym.registry if re.match(_ROBOTICS, name)]


_ROBOTICS = "Fetch[A-Z]|Hand(Reach|Manipulate)|AdroitHand|(Point|Ant)Maze|FrankaKitchen"

SUITES = (
    Suite("Meta-World", "metaworld", "metaworld", "metaworld/", _metaworld_names, _make_metaworld),
    Suite("DeepMind Control", "dmc", "dm_control", "dmc/", _control_names, _make_control),
    Suite(
        "Gymnasium-Robotics",
        "robotics",
        "gymnasium_robotics",
        _ROBOTICS,
        _robotics_names,
        lambda name, kwargs: make_registered(gym.spec(name), kwargs),
    ),
)


def suite_of(name: str) -> Suite | None:
    return next((suite for suite in SUITES if re.match(suite.pattern, name)), None)


def installed_names() -> list[str]:
    return [name for suite in SUITES if suite.installed for name in suite.names()]
