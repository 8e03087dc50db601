"""In an environment with a known value function, an exact critic shows no bias."""

import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm
from support import agent_for

from rllib_ext.agents.model import of_runs
from rllib_ext.agents.streams import Purpose
from rllib_ext.envs import make_task
from rllib_ext.envs.watchdog import Watchdog
from rllib_ext.methods.value_bias import Trajectory, biases, horizon, monte_carlo_returns
from rllib_ext.rollouts.diagnostics import RunView, measure
from rllib_ext.rollouts.evaluator import Evaluator

GAMMA, ALPHA, WEIGHT, REWARD_SCALE = 0.8, 0.5, 1.5, 7.0
ENDINGS = {
    "time limit": ({}, 20),
    "the environment's own limit": ({"own_limit": 40}, 20),
    "termination": ({"hazard": 0.3}, 400),
    "both": ({"hazard": 0.04, "own_limit": 25}, 400),
}


def squashed_entropy():
    """Of tanh(u) for a standard normal u."""
    return norm.entropy() + quad(lambda u: norm.pdf(u) * math.log(1 - math.tanh(u) ** 2), -8, 8)[0]


def exact_value(algo, hazard):
    going_on = GAMMA * (1 - hazard)
    bonus = ALPHA * WEIGHT * squashed_entropy() if algo == "ace" else 0
    return (1 + going_on * bonus) / (1 - going_on)


def diagnose(algo, env_kwargs, rollouts, estimates, **settings):
    """With a constant critic for each of `estimates`, and a standard normal policy."""
    agent = agent_for(algo, [0], "toy_envs:Constant-v0", env_kwargs=env_kwargs, **settings)
    weights, run = agent.evaluated_weights(), agent.runs[0]
    for name, array in weights.items():
        array *= not name.startswith(("actor", "critic"))
    weights["critic.layers.2.bias"][0, :, 0] = np.array(estimates) / (REWARD_SCALE if algo == "ppo" else 1)
    for name, value in {"alpha": ALPHA, "causal_weights": WEIGHT, "reward_scale": REWARD_SCALE}.items():
        weights.get(name, np.empty(1))[:] = value
    evaluator = Evaluator(
        agent.spaces, lambda lift: make_task(run.env, env_kwargs, unlimited=lift), Watchdog(None)
    )
    [played] = evaluator.play(Purpose.BIAS, 0, [run], weights, [range(rollouts)])
    return measure(RunView(run, 0, agent.spaces, of_runs(weights, 0), played, dict))


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("algo", ["td3", "ace", "ppo"])
def test_an_exact_critic_shows_no_bias_and_a_shifted_one_its_shift(algo, ending):
    env_kwargs, rollouts = ENDINGS[ending]
    value, twins = exact_value(algo, env_kwargs.get("hazard", 0)), 1 if algo == "ppo" else 2
    exact, shifted = (diagnose(algo, env_kwargs, rollouts, [value + shift] * twins) for shift in (0, 5))
    assert exact["value_bias"] == pytest.approx(0, abs=0.03 * value)
    assert shifted["value_bias"] - exact["value_bias"] == pytest.approx(5, abs=0.05)


def test_the_least_twin_is_the_estimate_and_the_first_is_logged_too():
    row = diagnose("td3", {}, 1, [7, 5])
    assert (row["value_bias"], row["value_bias_first_twin"]) == pytest.approx((0, 2), abs=1e-6)
    assert row["bias_volatility"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("env_kwargs", "settings", "rollouts", "reason"),
    [
        ({"own_limit": 10}, {}, 2, "needs 21 steps, and the environment's own limit cut a rollout at 10"),
        ({}, {"bias_max_steps": 15}, 2, "bias_max_steps cut a rollout at 15"),
        ({}, {"gamma": 1, "bias_max_steps": 99}, 1, "needs inf steps"),
        ({}, {}, 0, "bias_rollouts is 0"),
    ],
)
def test_without_a_whole_horizon_the_bias_is_null_with_the_reason(env_kwargs, settings, rollouts, reason):
    row = diagnose("td3", env_kwargs, rollouts, [5, 5], **settings)
    assert "value_bias" not in row and reason in row["bias_note"]


def test_returns_match_a_worked_example():
    parts = np.array([1.0, 2.0]), np.array([[0, 0, 8.0], [0, 0, 12.0]]), np.array([100, 0.5, 4.0])
    assert monte_carlo_returns(Trajectory(*parts, terminated=False), 0.5).tolist() == [5.25, 8]
    assert monte_carlo_returns(Trajectory(*parts, terminated=True), 0.5).tolist() == [2.25, 2]


def test_states_are_chosen_by_time_index_alone():
    def rollout(steps, terminated):
        return Trajectory(np.zeros(steps), np.zeros((1, steps + 1)), np.zeros(steps + 1), terminated)

    assert (horizon(0.5), horizon(0.99), horizon(0)) == (7, 459, 1)
    assert biases([rollout(10, False), rollout(9, True), rollout(2, True)], 0.5, 100).shape == (1, 4 + 4 + 2)
