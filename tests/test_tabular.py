"""ACE's three propositions, on small finite MDPs whose policy is a product over two action dimensions."""

import numpy as np
import pytest
from scipy.special import entr, logsumexp, softmax

from rllib_ext.methods import causal_weights

STATES, CHOICES, GAMMA, ALPHA = 5, 3, 0.9, 0.3
pytestmark = pytest.mark.parametrize("seed", range(4))


class MDP:
    """Q is [state, first action, second action]; a policy is [action dimension, state, choice]."""

    def __init__(self, seed, effects=(1.0, -0.5)):
        self.rng = np.random.default_rng(seed)
        self.reward = self.rng.normal(size=(STATES, CHOICES, CHOICES))
        self.transition = self.rng.dirichlet(np.ones(STATES), self.reward.shape)
        self.weights = causal_weights(effects, np.zeros((1, 2)))

    def random_policy(self):
        return self.rng.dirichlet(np.ones(CHOICES), (2, STATES))

    def bonus(self, policy):
        return ALPHA * self.weights @ entr(policy).sum(-1)

    def backup(self, q, policy):
        value = np.einsum("si,sj,sij->s", *policy, q) + self.bonus(policy)
        return self.reward + GAMMA * self.transition @ value

    def exact_q(self, policy):
        reward = np.einsum("si,sj,sij->s", *policy, self.reward) + self.bonus(policy)
        transition = np.einsum("si,sj,sijt->st", *policy, self.transition)
        value = np.linalg.solve(np.eye(STATES) - GAMMA * transition, reward)
        return self.reward + GAMMA * self.transition @ value

    def greedy(self, q, policy):
        first = softmax(np.einsum("sj,sij->si", policy[1], q) / (ALPHA * self.weights[0]), -1)
        second = softmax(np.einsum("si,sij->sj", first, q) / (ALPHA * self.weights[1]), -1)
        return np.stack([first, second])

    def policy_iteration(self):
        policy = self.random_policy()
        history = [self.exact_q(policy)]
        for _ in range(200):
            policy = self.greedy(history[-1], policy)
            history.append(self.exact_q(policy))
        return np.stack(history)


def test_the_weighted_operator_contracts_to_the_policys_value(seed):
    mdp = MDP(seed)
    policy = mdp.random_policy()
    q, other = mdp.rng.normal(0, 10, (2, *mdp.reward.shape))
    for _ in range(200):
        distance = np.abs(q - other).max()
        q, other = mdp.backup(q, policy), mdp.backup(other, policy)
        assert np.abs(q - other).max() <= GAMMA * distance + 1e-12
    np.testing.assert_allclose(q, mdp.exact_q(policy), atol=1e-6)


def test_policy_iteration_never_lowers_q(seed):
    history = MDP(seed).policy_iteration()
    assert np.diff(history, axis=0).min() > -1e-10
    assert (history[-1] > history[0] + 0.1).all()
    np.testing.assert_allclose(history[-1], history[-2], atol=1e-8)


@pytest.mark.parametrize("effects", [(0.0, 0.0), (1.0, -0.5)])
def test_policy_iteration_reaches_the_optimum(seed, effects):
    # If the two actions add up in reward and in dynamics, the optimum has a closed form.
    mdp = MDP(seed, effects)
    rewards = mdp.rng.normal(size=(2, STATES, CHOICES))
    moves = mdp.rng.dirichlet(np.ones(STATES), rewards.shape) / 2
    mdp.reward = rewards[0][:, :, None] + rewards[1][:, None]
    mdp.transition = moves[0][:, :, None] + moves[1][:, None]
    temperatures = ALPHA * 2 * softmax(effects)
    value = np.zeros(STATES)
    for _ in range(300):
        parts = rewards + GAMMA * moves @ value
        value = temperatures @ logsumexp(parts / temperatures[:, None, None], -1)
    optimum = mdp.reward + GAMMA * mdp.transition @ value
    np.testing.assert_allclose(mdp.policy_iteration()[-1], optimum, atol=1e-8)
