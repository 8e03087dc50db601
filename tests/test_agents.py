"""Runs of a pack share nothing, and training depends on the step alone."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import agent_for, assert_same_bits, state_of, train

from rllib_ext.agents.networks import fresh_network
from rllib_ext.agents.replay import Replay, Transitions
from rllib_ext.errors import UserError
from rllib_ext.methods.running import discounted_sums, merge_moments

ALGOS = ["ace", "td3", "ppo"]
quick = settings(derandomize=True, deadline=None, max_examples=30)


@pytest.mark.parametrize("algo", ALGOS)
def test_changing_one_run_leaves_the_others_bit_for_bit(algo):
    other = {
        "seed": 7,
        "critic_lr": 0.01,
        "gamma": 0.5,
        "critic_entropy_coef": 0.1,
        "critic_weight_decay": 0.1,
    }
    exploding = {"seed": 1, "critic_init_scale": 1e20, "critic_entropy_coef": 0.1}
    plain, changed, broken = (train(agent_for(algo, [0, middle, 2]), 300) for middle in (1, other, exploding))
    assert broken.is_finite() == [True, False, True]
    for run in (0, 2):
        assert_same_bits(state_of(plain, run), state_of(changed, run))
        assert_same_bits(state_of(plain, run), state_of(broken, run))
    assert not np.array_equal(
        state_of(plain, 1)["critic.layers.0.weight"], state_of(changed, 1)["critic.layers.0.weight"]
    )


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("algo", ALGOS)
def test_on_a_cpu_the_pack_size_changes_no_bit_at_default_sizes(algo):
    sizes = (
        {"hidden": [64, 64], "batch_size": 64} if algo == "ppo" else {"hidden": [256, 256], "batch_size": 256}
    )
    steps = 256 if algo == "ppo" else 130
    alone, packed = (
        train(agent_for(algo, seeds, "HalfCheetah-v4", **sizes), steps) for seeds in ([2], [0, 1, 2])
    )
    assert_same_bits(state_of(alone, 0), state_of(packed, 2))


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("algo", ["ace", "td3"])
@pytest.mark.parametrize("hidden", [[7, 5], [251, 255]])
def test_a_runs_place_in_its_pack_changes_no_bit_at_odd_sizes(algo, hidden):
    sizes = {"hidden": hidden, "batch_size": 51, "activation": "elu-relu", "layer_norm": True}
    first, last = (train(agent_for(algo, seeds, **sizes), 110) for seeds in ([2, 0, 1], [0, 1, 2]))
    assert_same_bits(state_of(first, 0), state_of(last, 2))


def test_a_copy_of_an_agent_trains_to_the_same_numbers():
    original = train(agent_for("sac", [0]), 150)
    duplicate = copy.deepcopy(original)
    for agent in (original, duplicate):
        agent.train(10)
    assert_same_bits(state_of(original), state_of(duplicate))


@pytest.mark.parametrize("algo", ALGOS)
@settings(quick, max_examples=3)
@given(cuts=st.lists(st.integers(1, 200), min_size=1, max_size=5))
def test_pausing_anywhere_changes_nothing(algo, cuts):
    options = {"envs_per_run": 2} | ({} if algo == "ppo" else {"replay_size": 70, "updates_per_step": 0.3})
    paused = train(agent_for(algo, [0], **options), *sorted(2 * cut for cut in cuts), 400)
    assert_same_bits(state_of(paused), state_of(train(agent_for(algo, [0], **options), 400)))


def test_every_step_after_the_random_ones_gets_its_updates():
    agent = train(agent_for("td3", [0], updates_per_step=2), 175)
    assert agent.updates_at(175) == agent.critic.adam.steps.item() == 150
    assert agent.actor.adam.steps.item() == 75


def test_random_steps_are_uniform_and_then_the_policy_acts():
    agent = train(agent_for("td3", [0], random_steps=130, exploration_noise=0, actor_lr=0), 200)
    rows = Transitions.of(agent.replay.read(0, 200, 0), agent.spaces)
    policy = fresh_network(agent.runs[0], agent.spaces, "actor")(rows.observations).tanh()
    assert torch.isclose(policy, rows.actions, atol=1e-5).all(1).tolist() == [False] * 130 + [True] * 70
    assert rows.actions[:130].min() < -0.9 and rows.actions[:130].max() > 0.9


def test_seeds_and_environments_share_no_random_stream():
    agent = train(agent_for("sac", [0, 1], envs_per_run=2, random_steps=200), 250)
    rows = Transitions.of(agent.replay.read(0, 200), agent.spaces)
    starts = rows.observations[:, :2, :2]
    first_layers = [
        stack.named(stack.values)["layers.0.weight"] for stack in (agent.model.actor, agent.model.critic)
    ]
    for drawn in (
        rows.actions,
        starts,
        torch.cat([w.flatten() for w in first_layers]),
        agent._draws,
        agent._noise[:, 0],
    ):
        assert len(drawn.unique()) > 0.995 * drawn.numel()


@pytest.mark.parametrize("algo", ALGOS)
def test_a_reset_moves_every_network_toward_one_fresh_draw(algo):
    members = [
        {"seed": 0, "reset_eta_min": 0.25, "reset_eta_max": 0.25},
        {"seed": 1, "dormancy_threshold": 0.9},
    ]
    agent = train(agent_for(algo, members), 256)
    before, dormancy = [state_of(agent, run) for run in range(2)], agent.dormancy(agent.actor)[1].item()
    evaluated = agent.evaluated_weights()
    assert 0.1 < dormancy < 0.8
    assert agent.soft_reset() == [0.25, dormancy]
    for run, eta in enumerate([0.25, dormancy]):
        after = state_of(agent, run)
        for role in ("actor", "critic"):
            fresh = fresh_network(agent.runs[run], agent.spaces, role, 0, 256).layers[1].weight.numpy()
            for name in {f"{role}.layers.1.weight", f"{role}_target.layers.1.weight"} & after.keys():
                np.testing.assert_allclose(
                    after[name][0], (1 - eta) * before[run][name][0] + eta * fresh, atol=1e-6
                )
            assert not after[f"{role}_steps"].any() and not after[f"{role}_square.layers.1.weight"].any()
    if algo == "ppo":  # which can end a run before it has trained on the reset
        assert_same_bits(evaluated, agent.evaluated_weights())


def test_a_users_network_repeats_with_its_seed_and_may_name_a_layer_twice():
    first, second = (
        train(agent_for("td3", [0], actor_network="own_networks:Aliased"), 160) for _ in range(2)
    )
    assert_same_bits(state_of(first), state_of(second))


def test_updates_that_had_nothing_to_sample_are_made_up():
    assert train(agent_for("td3", [0], envs_per_run=4, random_steps=20), 240).critic.adam.steps.item() == 220


def test_the_penalty_costs_nothing_when_no_run_has_it():
    assert not agent_for("td3", [0, 1]).critic.terms


def test_the_replay_never_grows():
    agent = agent_for("td3", [0], replay_size=100, updates_per_step=0.01)
    storage = agent.replay.rows.data_ptr(), agent.replay.rows.shape
    train(agent, 1000)
    assert (agent.replay.rows.data_ptr(), agent.replay.rows.shape) == storage
    assert agent.replay.capacity == 150


@quick
@given(st.lists(st.integers(1, 7), min_size=1, max_size=12))
def test_the_ring_returns_the_latest_rows_in_order(lengths):
    replay, end = Replay(1, 7, 1, torch.device("cpu")), 0
    for length in lengths:
        replay.write(end, np.arange(end, end + length, dtype=np.float32).reshape(1, -1, 1))
        end += length
        assert replay.read(replay.oldest(end), end).flatten().tolist() == list(range(end))[-7:]


@quick
@given(st.lists(st.tuples(st.floats(-9, 9), st.sampled_from([0, 0.5, 0.99, 1])), min_size=1, max_size=40))
def test_discounted_sums_equal_the_loop(pairs):
    expected, total = [], 2.0
    for term, discount in pairs:
        expected.append(total := term + discount * total)
    np.testing.assert_allclose(discounted_sums(*np.array(pairs).T, carry=2.0), expected, atol=1e-9)


@quick
@given(st.lists(st.lists(st.floats(-99, 99), min_size=1, max_size=9), min_size=1, max_size=5))
def test_merged_moments_equal_those_of_all_values(batches):
    moments, seen = np.zeros(2), []
    for batch in batches:
        merge_moments(moments, len(seen), np.array(batch))
        seen += batch
    np.testing.assert_allclose(moments, [np.mean(seen), np.var(seen)], atol=1e-8)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("own_networks:WrongShape", r"should map \[batch, 8\] to \[batch, 1\]"),
        ("own_networks:WithBatchNorm", "buffers"),
        ("own_networks:WithDropout", "random"),
        ("os:getcwd", "subclass of torch.nn.Module"),
        ("no_such_module:Net", "Cannot import"),
    ],
)
def test_an_unusable_network_is_refused_with_the_cause(name, cause):
    with pytest.raises(UserError, match=cause):
        agent_for("td3", [0], critic_network=name)
