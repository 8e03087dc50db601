import json
import re
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ext.envs import Spaces, check_task, make_task
from rllib_ext.errors import UserError

UNIT = Box(-1, 1, (1,))


class Echo(gym.Env):
    """Returns a given observation and info, and keeps the action."""

    def __init__(self, observation_space=UNIT, action_space=UNIT, observation=None, info=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.observation = np.zeros(1) if observation is None else observation
        self.info = info or {}

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        self.action = action
        return self.observation, np.float32(1), np.False_, np.False_, self.info


def echo(**arguments):
    return make_task("echo", {}, creator=lambda: Echo(**arguments))


def episode_length(task, most):
    task.reset(0)
    for step in range(1, most + 1):
        _, _, terminated, truncated, _ = task.step(np.zeros(task.spaces.action_size, np.float32))
        assert not terminated
        if truncated:
            return step
    return None


@pytest.mark.parametrize("name", ["Pendulum-v1", "Hopper-v4"])
def test_a_task_steps_as_gymnasium_does(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        task = make_task(name, {})
    assert not [warning for warning in caught if "out of date" in str(warning.message)]
    with warnings.catch_warnings(action="ignore"):
        reference = gym.make(name)
    assert task.env.env is task.env.unwrapped
    np.testing.assert_array_equal(task.reset(np.uint32(2**32 - 1)), reference.reset(seed=2**32 - 1)[0])
    for action in task.spaces.to_env(np.random.default_rng(0).uniform(-1, 1, (200, task.spaces.action_size))):
        ours, theirs = task.step(action), reference.step(action)
        np.testing.assert_array_equal(ours[0], theirs[0])
        assert ours[1:] == (*theirs[1:4], None)
        assert [type(value) for value in ours[1:4]] == [float, bool, bool]


def test_nested_observations_flatten_as_gymnasium_does():
    pair = Tuple([Discrete(3, start=-1), Box(-1, 1, (), np.float64)])
    space = Dict({"b": Box(0, 255, (2, 3), np.uint8), "a": pair, "c": Dict({"on": MultiBinary(2)})}, seed=0)
    for _ in range(10):
        observation = space.sample()
        task = echo(observation_space=space, observation=dict(reversed(observation.items())))
        np.testing.assert_array_equal(task.reset(0), gym.spaces.flatten(space, observation))
    assert task.spaces.observation_size == 12
    assert task.spaces.observation_layout == [
        {"name": "a.0", "shape": [3], "one_hot_from": -1},
        {"name": "a.1", "shape": []},
        {"name": "b", "shape": [2, 3]},
        {"name": "c.on", "shape": [2]},
    ]


def test_an_observation_that_does_not_fit_its_space_is_refused():
    with pytest.raises(UserError, match=r"echo returned an observation of shape \(1,\)"):
        echo(observation_space=Box(-1, 1, (3,))).reset(0)


def test_actions_map_onto_asymmetric_bounds():
    spaces = Spaces.of(UNIT, Box(np.float32([0, -3]), np.float32([10, -1])))
    actions = spaces.to_env(np.array([[[-1, 1], [0, 0.5], [7, -7]]]))
    assert actions.dtype == np.float32
    assert actions.tolist() == [[[0, -1], [5, -1.5], [10, -3]]]
    assert np.isnan(spaces.to_env(np.array([np.nan, 0]))).tolist() == [True, False]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    ends=st.tuples(st.floats(-1e4, 1e4), st.sampled_from([0, 1e-9]) | st.floats(0, 1e4)),
    dtype=st.sampled_from([np.float16, np.float32, np.float64, np.int32]),
    shape=st.sampled_from([(), (2,), (2, 3)]),
    action=st.sampled_from([-1, 1]) | st.floats(-2, 2),
)
def test_the_environment_gets_a_member_of_its_action_space(ends, dtype, shape, action):
    low, high = np.full(shape, ends[0]).astype(dtype), np.full(shape, sum(ends)).astype(dtype)
    space = Box(low, high, shape, dtype)
    task = echo(action_space=space)
    task.step(task.spaces.to_env(np.full(task.spaces.action_size, action)))
    assert task.env.action.dtype == dtype and space.contains(task.env.action)
    wanted = np.interp(action, [-1, 1], [low.flat[0], high.flat[0]])
    np.testing.assert_allclose(task.env.action, wanted, rtol=1e-3, atol=0.51 if dtype is np.int32 else 0.01)
    assert Spaces.from_json(json.loads(json.dumps(task.spaces.to_json()))) == task.spaces


def test_discrete_actions_count_from_the_start_of_their_space():
    task = echo(action_space=Discrete(3, start=5))
    task.step(task.spaces.to_env(np.array([2])))
    assert task.env.action == 7
    assert (task.spaces.discrete, task.spaces.action_size, task.spaces.low.size) == (True, 3, 0)
    assert check_task("ppo", "CartPole-v1", {}).action_size == 2


@pytest.mark.parametrize(
    ("info", "success"),
    [({"other": 1}, None), ({"success": 0.0}, False), ({"is_success": np.float32(1)}, True)],
)
def test_success_comes_from_the_info(info, success):
    assert echo(info=info).step(np.zeros(1, np.float32))[4] is success


@pytest.mark.parametrize("creator", [None, lambda: gym.make("Pendulum-v1")])
@pytest.mark.parametrize(
    ("limit", "unlimited", "reported", "length"),
    [
        (None, False, 200, 200),
        (7, False, 7, 7),
        (230, False, 230, 230),
        (None, True, 200, None),
        (7, True, 7, None),
    ],
)
def test_time_limits_are_replaced_and_lifted(creator, limit, unlimited, reported, length):
    task = make_task("Pendulum-v1", {}, limit, unlimited=unlimited, creator=creator)
    assert (task.time_limit, episode_length(task, 250)) == (reported, length)


def test_a_task_without_a_limit_can_be_given_one():
    assert echo().time_limit is None
    assert episode_length(make_task("echo", {}, 3, creator=Echo), 10) == 3


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("halfcheetah-v4", {}, "Did you mean 'HalfCheetah-v4'"),
        ("Pendulum-v0", {}, "Did you mean 'Pendulum-v1'"),
        ("no spaces allowed!", {}, "Unknown task"),
        ("absent_module:Thing-v0", {}, "Cannot import module 'absent_module'"),
        ("json:Thing-v0", {}, "importing json does not register Thing-v0"),
        ("Pendulum-v1", {"gravity": 3}, "Pendulum-v1 with env_kwargs .* keyword argument 'gravity'$"),
        ("CartPole-v1", {}, "discrete actions, and ace needs"),
    ],
)
def test_bad_tasks_are_refused(name, kwargs, message):
    with pytest.raises(UserError, match=message):
        check_task("ace", name, kwargs)


@pytest.mark.parametrize(
    ("creator", "message"),
    [
        (lambda: 1 / 0, "Cannot make mine: ZeroDivisionError"),
        (dict, "not a gymnasium.Env"),
        (gym.Env, "mine: .*observation_space"),
        (lambda: Echo(action_space=Box(0, np.inf, (2,))), "mine: .* is unbounded"),
        (lambda: Echo(action_space=Box(0, np.finfo(np.float32).max, (2,))), "is unbounded"),
        (lambda: Echo(action_space=MultiDiscrete([2, 2])), "Use a bounded Box"),
        (lambda: Echo(observation_space=Dict({"note": Text(5)})), "part 'note'"),
        (lambda: Echo(observation_space=Dict({})), "is empty"),
    ],
)
def test_bad_environments_are_refused(creator, message):
    with pytest.raises(UserError, match=message):
        check_task("ppo", "mine", {}, creator=creator)


def test_a_task_that_cannot_draw_says_so():
    with pytest.raises(UserError, match="Cannot draw echo"):
        echo().frame()


def test_the_manual_s_examples_run_without_ray_or_torch(tmp_path):
    page = (Path(__file__).parents[1] / "docs/environments.md").read_text()
    module, usage = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "slider.py").write_text(module)
    checks = """
import sys
assert action.tolist() == [3] and np.isclose(observation[1], 0.6) and success is False
assert np.isclose(reward, -abs(0.6 - observation[0])) and task.time_limit == 50
assert not {"ray", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", usage + checks], cwd=tmp_path, check=True)
