import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rllib_ext.envs import check_task, make_task, suites
from rllib_ext.errors import UserError
from rllib_ext.studies.study import Options, load_study

ROOT = Path(__file__).parents[1]
ONE_OF_EACH = ["Hopper-v4", "metaworld/drawer-close", "dmc/cheetah-run", "FetchReach-v4"]


def play(task, seed, steps):
    """Rows of observation and reward under random actions."""
    actions = np.random.default_rng(seed).uniform(-1, 1, (steps, task.spaces.action_size))
    rows = [np.append(task.reset(seed), 0)]
    return np.array(rows + [np.append(*task.step(action)[:2]) for action in task.spaces.to_env(actions)])


def python(code, *arguments, **variables):
    environment = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "MUJOCO_GL")} | variables
    command = [sys.executable, "-c", code, *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize(
    "name",
    [
        *ONE_OF_EACH,
        "metaworld/basketball",
        "dmc/reacher-hard",
        "dmc/quadruped-escape",
        "AdroitHandDoor-v1",
        "HandManipulateBlock-v1",
    ],
)
def test_an_episode_depends_on_its_seed_and_actions_alone(name):
    np.random.seed(1)
    fresh = play(make_task(name, {}), 2**32 - 1, 10)
    assert np.random.random() == np.random.RandomState(1).random()
    np.random.seed(2)
    used = make_task(name, {})
    other = play(used, 5, 20)
    np.testing.assert_array_equal(play(used, 2**32 - 1, 10), fresh)
    assert not np.array_equal(other[0], fresh[0])
    assert fresh.shape[1] == used.spaces.observation_size + 1


def test_meta_world_shows_a_goal_that_follows_the_seed():
    task = make_task("metaworld/reach", {})
    goals = [tuple(play(task, seed, 1)[1, -4:-1]) for seed in (0, 1, 2, 0)]
    assert goals[0] == goals[3] == tuple(task.env.unwrapped._target_pos)
    assert len(set(goals)) == 3


@pytest.mark.parametrize("name", ["dial-turn", "disassemble", "window-open", "pick-place"])
def test_meta_world_steps_as_its_own_benchmark_does_for_the_same_goal(name):
    from metaworld import Task

    task = make_task(f"metaworld/{name}", {})
    ours = play(task, 4, 10)
    reference = type(task.env.unwrapped)()
    goal = {"rand_vec": task.env.unwrapped._last_rand_vec, "partially_observable": False}
    reference.set_task(Task(name, pickle.dumps(goal | {"env_cls": type(reference)})))
    np.testing.assert_array_equal(ours[0, :-1], reference.reset()[0])
    for row, action in zip(ours[1:], np.random.default_rng(4).uniform(-1, 1, (10, 4)), strict=True):
        np.testing.assert_array_equal(row, np.append(*reference.step(action.astype(np.float32))[:2]))


@pytest.mark.filterwarnings("ignore:Constant")
def test_meta_world_s_own_policy_succeeds_and_sparse_reward_is_its_flag():
    from metaworld.policies import SawyerDrawerCloseV3Policy

    dense, sparse = make_task("metaworld/drawer-close", {}), make_task("metaworld/drawer-close-sparse", {})
    observation, _ = dense.reset(3), sparse.reset(3)
    flags = []
    for _ in range(120):
        action = dense.spaces.to_env(SawyerDrawerCloseV3Policy().get_action(observation))
        observation, dense_reward, terminated, _, success = dense.step(action)
        assert sparse.step(action)[1] == float(success) and not terminated
        flags.append(success)
    assert (flags[0], flags[-1]) == (False, True) and dense_reward > 1


def test_deepmind_control_steps_as_the_suite_does():
    ours = play(make_task("dmc/walker-walk", {}), 4, 20)
    reference = suites._control_suite().load("walker", "walk", {"random": 4}, {"flat_observation": True})
    np.testing.assert_array_equal(ours[0, :-1], reference.reset().observation["observations"])
    for row, action in zip(ours[1:], np.random.default_rng(4).uniform(-1, 1, (20, 6)), strict=True):
        result = reference.step(action.astype(np.float32))
        np.testing.assert_array_equal(row, np.append(result.observation["observations"], result.reward))


@pytest.mark.parametrize(
    ("name", "own"), [("metaworld/reach", 500), ("dmc/pendulum-swingup", 1000), ("FetchReach-v4", 50)]
)
def test_a_suite_s_time_limit_truncates_and_can_be_moved(name, own):
    def first_end(task):
        task.reset(0)
        for step in range(1, own + 10):
            _, _, terminated, truncated, _ = task.step(np.zeros(task.spaces.action_size, np.float32))
            assert not terminated
            if truncated:
                return task.time_limit, step
        return task.time_limit, None

    assert first_end(make_task(name, {})) == (own, own)
    assert first_end(make_task(name, {}, own + 3)) == (own + 3, own + 3)
    assert first_end(make_task(name, {}, unlimited=True)) == (own, None)


@pytest.mark.parametrize("name", ["FetchReach-v4", "AdroitHandDoor-v1", "HandManipulateBlock-v1"])
def test_robotics_reports_success(name):
    task = make_task(name, {})
    task.reset(0)
    assert task.step(np.zeros(task.spaces.action_size, np.float32))[4] is False


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("drawer-close", "metaworld/drawer-close"),
        ("metaworld/drawer-close-v3", "metaworld/drawer-close"),
        ("cheetah-run", "dmc/cheetah-run"),
        ("dmc/cheetah_run", "dmc/cheetah-run"),
        ("FetchReech-v4", "FetchReach-v4"),
    ],
)
def test_the_nearest_task_is_suggested(typed, meant):
    with pytest.raises(UserError, match=f"Did you mean '{meant}'"):
        check_task("ace", typed, {})


@pytest.mark.parametrize("name", ONE_OF_EACH[1:])
def test_unknown_keywords_are_refused(name):
    with pytest.raises(UserError, match="keyword argument 'colour'"):
        check_task("ace", name, {"colour": 1})


def test_a_missing_extra_names_its_install_command():
    code = """
import sys
sys.modules.update(metaworld=None, dm_control=None, gymnasium_robotics=None)
from rllib_ext.envs import check_task
for name in sys.argv[1:]:
    try:
        check_task("ace", name, {})
    except ValueError as error:
        print(error)
"""
    output = python(code, *ONE_OF_EACH).stdout
    assert re.findall(r'pip install "\.\[(\w+)\]"', output) == ["metaworld", "dmc", "robotics"]


def test_training_loads_no_opengl_and_drawing_without_it_says_what_to_install(tmp_path):
    (tmp_path / "OpenGL.py").write_text("raise AttributeError('no GL library')")
    code = """
import sys
from rllib_ext.envs import make_task
for name in sys.argv[1:]:
    task = make_task(name, {})
    task.reset(0)
    task.step(task.spaces.low)
print("trained", file=sys.stderr)
task = make_task("Hopper-v4", {}, render=True)
task.reset(0)
try:
    task.frame()
except ValueError as error:
    print(error)
"""
    result = python(code, *ONE_OF_EACH, "dmc/quadruped-escape", PYTHONPATH=str(tmp_path))
    assert result.stderr.startswith("trained")
    assert "apt install libosmesa6" in result.stdout


def test_every_suite_draws_headless_after_it_has_been_used_for_training():
    code = """
import sys
from rllib_ext.envs import check_task, make_task
for name in sys.argv[1:]:
    check_task("ace", name, {})
for name in sys.argv[1:]:
    task = make_task(name, {}, render=True)
    task.reset(0)
    first = task.frame()
    for _ in range(10):
        task.step(task.spaces.high)
    last = task.frame()
    assert last.dtype == "uint8" and last.shape[2] == 3 and last.std() > 10 and (first != last).any()
    print(round(task.fps))
    task.close()
"""
    assert python(code, *ONE_OF_EACH).stdout.split() == ["125", "80", "100", "25"]


def test_the_tasks_in_the_studies_and_the_manual_exist():
    names = set(
        re.findall(r"`((?:metaworld|dmc)/[\w-]+|\w+-v\d)`", (ROOT / "docs/environments.md").read_text())
    )
    for suite in suites.SUITES:
        names |= {run.env for run in load_study(ROOT / f"experiments/{suite.extra}.yaml", Options()).runs}
    assert len(names) > 14 and names <= set(suites.installed_names())
