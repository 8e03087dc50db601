"""Users' own loss terms, networks and metrics, on the manual's tutorial."""

import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import agent_for, assert_same_bits, assignments, command, state_of, tiny, train

from rllib_ext.agents.networks import weight_matrices
from rllib_ext.errors import UserError
from rllib_ext.extend import critic_loss
from rllib_ext.methods import rank_entropy
from rllib_ext.settings import make_run
from rllib_ext.store.store import user_columns

EXAMPLES = Path(__file__).parents[1] / "docs/examples"


@pytest.fixture
def module(monkeypatch, request):
    """Makes hooks importable as a module, and returns its name."""

    def make(**hooks):
        name = f"hooks_{abs(hash(request.node.name))}"
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(**hooks))
        return name

    return make


@pytest.mark.parametrize("algo", ["sac", "td3", "ppo"])
def test_the_spectral_penalty_written_as_a_users_term_equals_the_built_in_one(algo, module):
    @critic_loss(own_coef=0.0)
    def own_penalty(critic, batch, own_coef):
        return own_coef * sum(rank_entropy(weight) for weight in weight_matrices(critic))

    extensions = module(hook=own_penalty)
    own = train(agent_for(algo, [0, {"seed": 1, "own_coef": 0.5}], extensions=extensions, init="torch"), 130)
    built_in = train(agent_for(algo, [0, {"seed": 1, "critic_entropy_coef": 0.5}], init="torch"), 130)
    torch.testing.assert_close(own.critic.stack.values, built_in.critic.stack.values, rtol=0, atol=1e-5)
    torch.testing.assert_close(own.logged["own_penalty"], built_in.logged["spectral_penalty"])


@pytest.mark.parametrize("algo", ["td3", "ppo"])
def test_an_actors_term_moves_only_the_runs_that_have_it(algo, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    members = [0, {"seed": 0, "output_coef": 100}]
    agent = train(agent_for(algo, members, extensions="follow_up", init="torch", actor_lr=0.003), 256)
    outputs = agent.actor.network.forward(agent.latest_batch(1)["observations"].expand(2, -1, -1))[0]
    assert outputs[1].square().mean() < 0.5 * outputs[0].square().mean()
    plain, first = state_of(train(agent_for(algo, [0], init="torch", actor_lr=0.003), 256)), state_of(agent)
    assert_same_bits(plain, {name: first[name] for name in plain})


def test_a_broken_term_is_named(module):
    @critic_loss()
    def broken(critic, batch):
        return batch["no such key"]

    with pytest.raises(UserError, match="The loss term broken failed: KeyError"):
        train(agent_for("td3", [0], extensions=module(hook=broken)), 110)


def test_a_hook_cannot_take_a_built_in_columns_name(module):
    @critic_loss()
    def value_bias(critic, batch):
        return 0

    with pytest.raises(UserError, match="already a column"):
        user_columns([make_run("td3", "Pendulum-v1", 0, 1, {"extensions": module(hook=value_bias)})])


def test_the_tutorial_sweeps_its_scalar_and_its_metric_reaches_parquet(ray_cluster, tmp_path):
    options = ["--steps", 400, "--seeds", 0, "--out", tmp_path, *assignments(tiny("td3", critic_lr=0.003))]
    command("train", "td3", "Pendulum-v1", *options, "--eager", address=ray_cluster)
    command(
        "sweep",
        EXAMPLES / "follow_up.yaml",
        *options,
        "--pack-size",
        3,
        "--env-runners",
        1,
        address=ray_cluster,
    )
    final = pd.read_parquet(tmp_path / "metrics").query("step == 400").sort_values("stable_rank_coef")
    assert final.mean_stable_rank.isna().tolist() == [False, False, False, True]
    swept = final.iloc[:3]
    assert swept.stable_rank_coef.tolist() == [0, 0.01, 0.1]
    assert swept.mean_stable_rank.iloc[2] < swept.mean_stable_rank.iloc[0]
    np.testing.assert_allclose(swept.mean_stable_rank, swept.critic_stable_rank.map(np.mean), rtol=1e-5)
