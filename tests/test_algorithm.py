"""The algorithms as RLlib users call them, on real Ray."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest
import ray
import torch
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.callbacks import RLlibCallback
from support import REACH, assert_same_bits, state_of, tiny
from toy_envs import Reach

from rllib_ext import ACEConfig, SACConfig, TD3Config
from rllib_ext.agents.replay import Transitions
from rllib_ext.errors import UserError
from rllib_ext.methods import causal_effects, causal_weights
from rllib_ext.rllib.algorithms import CONFIGS

pytestmark = pytest.mark.usefixtures("ray_cluster")


def config_for(algo, env=REACH, /, **settings):
    return CONFIGS[algo]().environment(env).training(**tiny(algo, **{"steps": 600} | settings))


@contextlib.contextmanager
def built(config):
    algorithm = config.build_algo()
    try:
        yield algorithm
    finally:
        algorithm.stop()


def rows_to_the_end(algorithm, after_each=lambda result: None):
    """Every evaluation's row but for its time, by seed and step."""
    rows = {}
    while True:
        result = algorithm.train()
        for run in algorithm.runs:
            if row := result["evaluation"]["runs"].get(run.id):
                rows[run.seed, row["step"]] = row | {"wall_s": None}
        after_each(result)
        if result["done"]:
            return rows


def rows_of(config):
    with built(config) as algorithm:
        return rows_to_the_end(algorithm)


@pytest.mark.parametrize("algo", ["ace", "td3", "ppo"])
def test_a_seed_gives_the_same_metrics_with_no_runners_with_two_and_when_they_die(algo):
    config = config_for(
        algo, envs_per_run=3, reset_interval=300, **{"rollout_steps": 96} if algo == "ppo" else {}
    )
    expected = rows_of(config.pack([0, 1, 2]))
    assert len(expected) == 9 and expected[0, 600]["resets"] == 1

    def kill_helpers(result):
        if result["step"] == 201:
            ray.kill(algorithm.sampler._runners[1], no_restart=False)
            if algo == "ace":
                ray.kill(algorithm.scheduled[0].client.actor)

    with built(config.env_runners(num_env_runners=2)) as algorithm:
        assert rows_to_the_end(algorithm, kill_helpers) == expected
        assert repr(algorithm) == f"{algo} {REACH} learner"


def test_mujoco_gives_the_same_metrics_twice_however_often_it_is_evaluated():
    config = config_for("sac", "Hopper-v4")
    with built(config) as algorithm:
        assert rows_to_the_end(algorithm, lambda _: algorithm.evaluate()) == rows_of(config)
        with built(config.training(eval_interval=70, bias_rollouts=0)) as other:
            rows_to_the_end(other)
            assert_same_bits(state_of(algorithm.agent), state_of(other.agent))


def test_causal_weights_come_from_the_latest_window_and_take_effect_after_the_delay():
    config = config_for("ace", replay_size=50).debugging(eager=True)
    with built(config.pack([0, {"seed": 1, "causal_weighting": "magnitude"}])) as algorithm:
        assert algorithm.train()["step"] == 200
        assert (algorithm.agent.weights == 1).all()
        windows = Transitions.of(algorithm.agent.replay.read(50, 200).numpy(), algorithm.agent.spaces)
        assert algorithm.train()["step"] == 330
        for run, weighting in enumerate(["signed", "magnitude"]):
            observations, actions, rewards = (column[run] for column in windows[:3])
            expected = causal_weights(causal_effects(observations, actions, rewards), actions, weighting)
            np.testing.assert_allclose(algorithm.agent.weights[run], expected, rtol=1e-6)
            assert expected[0] > 1


def test_a_failed_fit_is_counted_and_leaves_the_last_good_weights(monkeypatch):
    with built(config_for("ace").debugging(eager=True)) as algorithm:
        while algorithm.train()["step"] < 400:
            pass
        good = algorithm.agent.weights[0].tolist()
        monkeypatch.setattr("rllib_ext.rllib.causal_actor.causal_effects", lambda *_: 1 / 0)
        last = rows_to_the_end(algorithm)[0, 600]
        assert (last["causal_weights"], last["causal_fit_failures"]) == (good, 1)
        assert "ZeroDivisionError" in algorithm.progress[0].notes(algorithm.runs[0])[-1]


@pytest.mark.parametrize("algo", ["ace", "ppo"])
def test_rllibs_own_checkpoint_goes_on_exactly(algo, tmp_path):
    with built(config_for(algo, reset_interval=200).pack([0, 1])) as algorithm:
        algorithm.train()
        algorithm.save_to_path(tmp_path)
        expected = rows_to_the_end(algorithm)
    restored = Algorithm.from_checkpoint(str(tmp_path))
    try:
        assert rows_to_the_end(restored) == expected
    finally:
        restored.stop()


def test_a_diverged_run_is_frozen_with_its_step_and_the_rest_finish_unchanged():
    wild = {"seed": 1, "critic_init_scale": 10, "critic_lr": 1e6}
    with built(config_for("td3").pack([0, wild])) as algorithm:
        rows = rows_to_the_end(algorithm)
        stop = algorithm.progress[1].stop
    assert stop.status == "diverged" and 100 < stop.step <= 200
    assert rows == {key: row for key, row in rows_of(config_for("td3").pack([0, 1])).items() if key[0] == 0}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "raised RuntimeError: the arm fell off"),
        ("nan", "returned a NaN"),
        ("hang", "hung for more than"),
    ],
)
def test_a_faulty_environment_fails_with_its_name_and_step(fault, message):
    config = config_for("td3", env_kwargs={"fault": fault, "at": 137}, env_timeout=1)
    with pytest.raises(UserError, match=f"At step 137, {REACH} {message}"):
        rows_of(config)


def test_a_nondeterministic_environment_starts_a_new_episode_and_says_so(tmp_path):
    with built(config_for("td3", env_kwargs={"noisy": True})) as algorithm:
        algorithm.train()
        algorithm.restore_from_path(algorithm.save_to_path(tmp_path))
        rows_to_the_end(algorithm)
        assert "not deterministic" in algorithm.progress[0].notes(algorithm.runs[0])[0]


class UsersCallback(RLlibCallback):
    def on_episode_end(self, *, episode, metrics_logger, **kwargs):
        assert "is_success" in episode.get_infos(-1)
        metrics_logger.log_value("longest", len(episode), reduce="max")

    def on_evaluate_end(self, *, evaluation_metrics, **kwargs):
        [row] = evaluation_metrics["runs"].values()
        row["doubled"] = 2 * row["critic_rank_entropy"]

    def on_train_result(self, *, result, **kwargs):
        result["seen"] = True


@pytest.mark.parametrize("runners", [0, 1])
def test_users_callbacks_hear_episodes_evaluations_and_results(runners):
    with built(config_for("sac").callbacks(UsersCallback).env_runners(num_env_runners=runners)) as algorithm:
        result = algorithm.train()
    [row] = result["evaluation"]["runs"].values()
    assert result["seen"] and result["env_runners"]["longest"] == 23
    assert row["doubled"] == 2 * row["critic_rank_entropy"]
    assert result["num_env_steps_sampled_lifetime"] == result["step"] == 200


def test_a_plain_tuner_sweeps_a_setting_of_a_registered_environment(tmp_path):
    tune.register_env("registered-reach", lambda config: gym.wrappers.TimeLimit(Reach(), config["limit"]))
    config = config_for("ace", "registered-reach", steps=None, critic_lr=tune.grid_search([1e-3, 1e-2]))
    config.environment(env_config={"limit": 9})
    run_config = tune.RunConfig(storage_path=tmp_path, stop={"step": 400}, verbose=0)
    results = tune.Tuner(config.algo_class, param_space=config, run_config=run_config).fit()
    assert not results.errors
    assert len({result.metrics["score"] for result in results}) == 2
    restored = Algorithm.from_checkpoint(results.get_best_result("score", "max").checkpoint)
    assert restored.evaluate()["env_runners"]["episode_return_mean"] == max(
        r.metrics["score"] for r in results
    )
    restored.stop()


def test_the_module_acts_in_the_units_of_an_environment_class():
    with built(config_for("td3", Reach, max_episode_steps=5).evaluation(evaluation_interval=1)) as algorithm:
        assert algorithm.train()["evaluation"]["env_runners"]["episode_return_mean"] < 9
        module, batch = algorithm.get_module(), {"obs": torch.randn(7, 6)}
        actions = module.forward_inference(batch)["actions"]
        assert all(Reach.action_space.contains(action) for action in actions.numpy()) and len(actions) == 7
        assert not torch.equal(module.forward_exploration(batch)["actions"], actions)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ACEConfig().training(critic_rl=1), "Did you mean 'critic_lr'"),
        (lambda: config_for("sac").update_from_dict({"gama": 0.9}), "Did you mean 'gamma'"),
        (lambda: config_for("sac", lr=0.01), "Use actor_lr and critic_lr"),
        (lambda: config_for("sac").learners(num_learners=2), "num_learners must be 0"),
        (lambda: config_for("sac").env_runners(num_env_runners=2), "envs_per_run to at least 2"),
        (lambda: config_for("sac").pack([0, {"seed": 1, "hidden": [8]}]), "may differ only"),
        (lambda: config_for("sac", replay_size=10**12), "Lower replay_size"),
        (lambda: TD3Config().environment("CartPole-v1"), "discrete"),
        (SACConfig, "names no task"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(UserError, match=message):
        make().build_algo()
