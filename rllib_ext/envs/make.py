"""From a task's name to a Task, or to a message that says why not."""

import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import _find_spec
from gymnasium.wrappers import TimeLimit

from rllib_ext.envs import suites
from rllib_ext.envs.rendering import choose_opengl
from rllib_ext.envs.spaces import Spaces
from rllib_ext.envs.task import Task
from rllib_ext.errors import UserError, did_you_mean
from rllib_ext.extend import import_user_module


def make_task(
    name: str,
    kwargs: Mapping[str, Any],
    max_episode_steps: int | None = None,
    *,
    unlimited: bool = False,
    render: bool = False,
    creator: Callable[[], gym.Env] | None = None,
) -> Task:
    """`max_episode_steps` replaces the task's time limit, and `unlimited` lifts it.

    A `creator` replaces the look-up of `name`, and is given neither `kwargs` nor a render mode.
    """
    if render:
        choose_opengl()
        kwargs = {**kwargs, "render_mode": "rgb_array"}
    try:
        env = creator() if creator else _look_up(name, kwargs)
    except UserError:
        raise
    except Exception as error:
        given = f" with env_kwargs {dict(kwargs)}" if kwargs and not creator else ""
        cause = str(error).partition(" was raised from the environment creator")[0]
        raise UserError(f"Cannot make {name}{given}: {type(error).__name__}: {cause}") from error
    if not isinstance(env, gym.Env):
        raise UserError(f"Cannot make {name}: got {type(env).__name__}, which is not a gymnasium.Env.")

    limits = _time_limits(env)
    time_limit = max_episode_steps or min((limit._max_episode_steps for limit in limits), default=None)
    if unlimited or max_episode_steps:
        for limit in limits:
            limit._max_episode_steps = sys.maxsize
    if max_episode_steps and not unlimited:
        env = TimeLimit(env, max_episode_steps)
    try:
        return Task(name, env, time_limit)
    except (UserError, AttributeError) as error:
        env.close()
        raise UserError(f"{name}: {error}") from error


def check_task(
    algo: str,
    name: str,
    kwargs: Mapping[str, Any],
    max_episode_steps: int | None = None,
    creator: Callable[[], gym.Env] | None = None,
) -> Spaces:
    """The task's spaces, if it can be made and this algorithm can train on it."""
    task = make_task(name, kwargs, max_episode_steps, creator=creator)
    task.close()
    if task.spaces.discrete and algo != "ppo":
        raise UserError(f"{name} has discrete actions, and {algo} needs a bounded Box. Use ppo.")
    return task.spaces


def _look_up(name: str, kwargs: Mapping[str, Any]) -> gym.Env:
    module, _, task_id = name.rpartition(":")
    if module:
        import_user_module(module)
    elif name not in gym.registry and (suite := suites.suite_of(name)):
        if name not in suite.names():
            raise _unknown(name, suite.names())
        return suite.make(name, kwargs)
    try:
        with warnings.catch_warnings():
            # The papers use the v4 tasks.
            warnings.filterwarnings("ignore", ".*is out of date", DeprecationWarning)
            spec = _find_spec(task_id)
    except gym.error.Error:
        raise _unknown(name, [*gym.registry, *suites.installed_names()]) from None
    return suites.make_registered(spec, kwargs)


def _unknown(name: str, known: list[str]) -> UserError:
    module, _, task_id = name.rpartition(":")
    same_but_for_suite = [other for other in known if other.partition("/")[2] == task_id.lower()]
    hint = f" Did you mean {same_but_for_suite[0]!r}?" if same_but_for_suite else did_you_mean(task_id, known)
    if module:
        return UserError(f"Unknown task {name!r}: importing {module} does not register {task_id}.{hint}")
    return UserError(f"Unknown task {name!r}.{hint or ' Name your own as module:Id-v0.'}")


def _time_limits(env: gym.Env) -> list[TimeLimit]:
    found = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, TimeLimit):
            found.append(env)
        env = env.env
    return found
