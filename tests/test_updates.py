"""The stacked updates against plain single-run references: nn.Linear, autograd and torch.optim.Adam."""

import copy
import math

import numpy as np
import pytest
import torch
from support import REACH, agent_for, assert_same_bits, state_of, train
from torch import nn
from torch.distributions import Categorical, Normal, TanhTransform

from rllib_ext.agents.graph import Captured
from rllib_ext.agents.networks import stored_networks
from rllib_ext.agents.replay import Transitions, row_width
from rllib_ext.agents.streams import Purpose, stream
from rllib_ext.agents.terms import by_products

MEMBERS = [
    {"seed": 0, "actor_lr": 1e-3, "gamma": 0.9},
    {
        "seed": 1,
        "critic_lr": 2e-3,
        "critic_weight_decay": 0.01,
        "critic_entropy_coef": 0.05,
        "critic_init_scale": 2,
    },
]
SHAPES = {
    "small": {},
    "large": {"hidden": [192, 192], "batch_size": 64},
    "paper-like": {"hidden": [16, 16, 16], "activation": "elu-relu", "init": "xavier"},
    "layer norm": {"layer_norm": True},
    "large layer norm": {"hidden": [192, 192], "batch_size": 64, "layer_norm": True},
    "users' own": {"critic_network": "own_networks:Residual", "actor_network": "own_networks:Residual"},
}


class Reference:
    """In float64, so that any disagreement is the stacked update's."""

    def __init__(self, agent, index, eps=1e-8):
        self.settings = agent.runs[index].settings
        self.actor, *self.critics = (
            network.double().requires_grad_()
            for role in ("actor", "critic")
            for network in stored_networks(agent.runs[index], agent.spaces, role, state_of(agent, index))
        )
        self.target_actor, *self.target_critics = copy.deepcopy([self.actor, *self.critics])
        self.critic_parameters = list(nn.ModuleList(self.critics).parameters())
        self.actor_adam = torch.optim.Adam(self.actor.parameters(), self.settings.actor_lr, eps=eps)
        self.critic_adam = torch.optim.Adam(
            self.critic_parameters,
            self.settings.critic_lr,
            eps=eps,
            weight_decay=self.settings.critic_weight_decay,
        )

    def penalty(self):
        shares = [(s := torch.linalg.svdvals(w)) / s.sum() for w in self.critic_parameters if w.ndim == 2]
        return self.settings.critic_entropy_coef * sum(-(p * p.log()).sum() for p in shares)

    def descend(self, adam, loss, max_norm=math.inf):
        adam.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(adam.param_groups[0]["params"], max_norm)
        adam.step()

    def least_q(self, critics, observations, actions):
        return torch.stack([critic(torch.cat([observations, actions], 1))[:, 0] for critic in critics]).amin(
            0
        )

    def fit_critics(self, batch, next_value):
        target = (batch.rewards + self.settings.gamma * (1 - batch.terminated) * next_value).detach()
        errors = [
            self.least_q([critic], batch.observations, batch.actions) - target for critic in self.critics
        ]
        self.critic_loss = sum(error.square().mean() for error in errors)
        self.descend(self.critic_adam, self.critic_loss + self.penalty())

    @torch.no_grad()
    def follow(self):
        for target, source in zip(
            [self.target_actor, *self.target_critics], [self.actor, *self.critics], strict=True
        ):
            for old, new in zip(target.parameters(), source.parameters(), strict=True):
                old.copy_((1 - self.settings.tau) * old + self.settings.tau * new)

    def assert_matches(self, state):
        roles = {"actor": [self.actor], "critic": self.critics}
        roles |= {"critic_target": self.target_critics, "actor_target": [self.target_actor]}
        for role, networks in roles.items():
            for twin, network in enumerate(networks):
                for name, parameter in network.named_parameters():
                    if "target" not in role or f"{role}.{name}" in state:
                        error = np.abs(state[f"{role}.{name}"][twin] - parameter.detach().numpy())
                        # Adam's steps are about 1e-3. It magnifies rounding in the rare gradient near zero.
                        assert np.quantile(error, 0.99) < 3e-6 and error.mean() < 1e-6, f"{role}.{name}"
        assert state["logged.critic_loss"] == pytest.approx(self.critic_loss.item(), rel=1e-3)
        assert state["logged.actor_loss"] == pytest.approx(self.actor_loss.item(), rel=1e-3, abs=1e-5)


class PlainSAC(Reference):
    def __init__(self, agent, index):
        super().__init__(agent, index)
        self.weights = agent.weights[index].double()
        self.log_alpha = torch.tensor(
            math.log(self.settings.initial_alpha), dtype=torch.float64, requires_grad=True
        )
        self.alpha_adam = torch.optim.Adam([self.log_alpha], self.settings.alpha_lr)

    def sample(self, observations, noise):
        mean, log_std = self.actor(observations).chunk(2, 1)
        normal = Normal(mean, log_std.clamp(-20, 2).exp())
        raw = normal.mean + normal.stddev * noise
        log_probs = normal.log_prob(raw) - TanhTransform().log_abs_det_jacobian(raw, raw.tanh())
        return raw.tanh(), log_probs @ self.weights

    def update(self, batch, noise, with_actor):
        alpha = self.log_alpha.exp().detach()
        actions, log_prob = self.sample(batch.next_observations, noise[0])
        self.fit_critics(
            batch, self.least_q(self.target_critics, batch.next_observations, actions) - alpha * log_prob
        )
        if with_actor:
            actions, log_prob = self.sample(batch.observations, noise[1])
            self.actor_loss = (
                alpha * log_prob - self.least_q(self.critics, batch.observations, actions)
            ).mean()
            self.descend(self.actor_adam, self.actor_loss)
            self.descend(self.alpha_adam, -(self.log_alpha * (log_prob.detach() - len(self.weights))).mean())
            self.follow()

    def assert_matches(self, state):
        super().assert_matches(state)
        assert state["alpha"] == pytest.approx(self.log_alpha.exp().item(), rel=1e-6)


class PlainTD3(Reference):
    def update(self, batch, noise, with_actor):
        actions = (
            self.target_actor(batch.next_observations).tanh() + (0.2 * noise[0]).clamp(-0.5, 0.5)
        ).clamp(-1, 1)
        self.fit_critics(batch, self.least_q(self.target_critics, batch.next_observations, actions))
        if with_actor:
            actions = self.actor(batch.observations).tanh()
            self.actor_loss = -self.least_q(self.critics[:1], batch.observations, actions).mean()
            self.descend(self.actor_adam, self.actor_loss)
            self.follow()


def random_rows(agent, count):
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(len(agent.runs), count, row_width(agent.spaces))).astype(np.float32)
    parts = Transitions.of(rows, agent.spaces)
    parts.terminated[:] = generator.random(parts.terminated.shape) < 0.05
    parts.ended[:] = np.maximum(parts.terminated, generator.random(parts.ended.shape) < 0.05)
    if agent.spaces.discrete:
        parts.actions[:] = parts.actions > 0
    return rows


def off_policy_inputs(agent, seed):
    generator, shape = torch.Generator().manual_seed(seed), (len(agent.runs), agent.settings.batch_size)
    noise = torch.randn(shape[0], agent.NOISES, shape[1], agent.spaces.action_size, generator=generator)
    return torch.randint(300, shape, generator=generator), noise


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("algo", ["ace", "td3"])
def test_off_policy_update_equals_the_reference(algo, shape):
    members = [member | {"initial_alpha": 0.5} for member in MEMBERS] if algo == "ace" else MEMBERS
    agent = agent_for(algo, members, **SHAPES[shape])
    if algo == "ace":
        agent.weights[1] = torch.tensor([1.6, 0.4])
    rows = random_rows(agent, 300)
    agent.absorb(rows)
    references = [(PlainSAC if algo == "ace" else PlainTD3)(agent, index) for index in range(2)]
    for step in range(6):
        positions, noise = off_policy_inputs(agent, step)
        agent.update(positions, noise, with_actor=step != 2)
        for index, reference in enumerate(references):
            batch = Transitions.of(torch.tensor(rows[index])[positions[index]].double(), agent.spaces)
            reference.update(batch, noise[index].double(), with_actor=step != 2)
    for index, reference in enumerate(references):
        reference.assert_matches(state_of(agent, index))


class PlainPPO(Reference):
    def __init__(self, agent, index):
        super().__init__(agent, index, eps=1e-5)
        self.seed, self.discrete, self.step = agent.runs[index].seed, agent.spaces.discrete, 0
        self.seen, self.returns, self.running = [], [], [0.0] * self.settings.envs_per_run

    def policy(self, observations, actions):
        if self.discrete:
            distribution = Categorical(logits=self.actor(observations))
            return distribution.log_prob(actions[:, 0]), distribution.entropy()
        distribution = Normal(self.actor(observations), self.actor.log_std.exp())
        return distribution.log_prob(actions).sum(1), distribution.entropy().sum(1)

    def standard(self, observations):
        if not self.seen:
            return observations
        seen = torch.cat(self.seen)
        return ((observations - seen.mean(0)) / (seen.var(0, correction=0) + 1e-8).sqrt()).clamp(-10, 10)

    @torch.no_grad()
    def advantages(self, rollout):
        settings, envs = self.settings, self.settings.envs_per_run
        for row, (reward, ended) in enumerate(zip(rollout.rewards.tolist(), rollout.ended, strict=True)):
            self.returns.append(settings.gamma * self.running[row % envs] + reward)
            self.running[row % envs] = 0.0 if ended else self.returns[-1]
        values, later = (
            self.critics[0](self.standard(o))[:, 0] for o in (rollout.observations, rollout.next_observations)
        )
        errors = (
            rollout.rewards / np.std(self.returns)
            + settings.gamma * (1 - rollout.terminated) * later
            - values
        )
        advantages = torch.zeros(len(errors) + envs, dtype=torch.float64)
        for row in reversed(range(len(errors))):
            decay = settings.gamma * settings.gae_lambda * (1 - rollout.ended[row])
            advantages[row] = errors[row] + decay * advantages[row + envs]
        return advantages[:-envs], advantages[:-envs] + values

    def update(self, rollout):
        settings, observations = self.settings, self.standard(rollout.observations)
        advantages, returns = self.advantages(rollout)
        old = self.policy(observations, rollout.actions)[0].detach()
        self.step += len(old)
        order = stream(self.seed, Purpose.UPDATE, self.step).permuted(
            np.tile(range(len(old)), (settings.epochs, 1)), axis=1
        )
        for rows in order.reshape(-1, settings.batch_size):
            self.critic_loss = (self.critics[0](observations[rows])[:, 0] - returns[rows]).square().mean()
            self.descend(self.critic_adam, self.critic_loss + self.penalty(), 0.5)
            log_prob, entropy = self.policy(observations[rows], rollout.actions[rows])
            ratio, own = (log_prob - old[rows]).exp(), advantages[rows]
            own = (own - own.mean()) / (own.std() + 1e-8)
            clipped = ratio.clamp(1 - settings.clip_range, 1 + settings.clip_range)
            self.clips = getattr(self, "clips", 0) + int((clipped != ratio).sum())
            self.actor_loss = -torch.minimum(ratio * own, clipped * own).mean()
            self.descend(
                self.actor_adam, self.actor_loss - settings.policy_entropy_coef * entropy.mean(), 0.5
            )
        self.seen.append(rollout.observations)


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("shape", ["small", "large", "users' own"])
@pytest.mark.parametrize(("env", "envs_per_run"), [(REACH, 1), (REACH, 4), ("CartPole-v1", 2)])
def test_ppo_update_equals_the_reference(env, envs_per_run, shape):
    settings = {"policy_entropy_coef": 0.02, "clip_range": 0.002, "init": "torch"} | SHAPES[shape]
    agent = agent_for("ppo", MEMBERS, env, envs_per_run=envs_per_run, **settings)
    references = [PlainPPO(agent, index) for index in range(2)]
    for rows in np.split(random_rows(agent, 2 * agent.period), 2, axis=1):
        agent.absorb(rows)
        for index, reference in enumerate(references):
            reference.update(Transitions.of(torch.tensor(rows[index]).double(), agent.spaces))
    for index, reference in enumerate(references):
        assert reference.clips
        reference.assert_matches(state_of(agent, index))


def test_ppo_equals_the_reference_when_a_rollout_is_one_batch():
    agent = agent_for("ppo", MEMBERS, batch_size=128, init="torch")
    reference, rows = PlainPPO(agent, 1), random_rows(agent, agent.period)
    agent.absorb(rows)
    reference.update(Transitions.of(torch.tensor(rows[1]).double(), agent.spaces))
    reference.assert_matches(state_of(agent, 1))


def test_causal_sac_with_uniform_weights_is_sac():
    assert_same_bits(*(state_of(train(agent_for(algo, [3]), 300)) for algo in ("sac", "causal-sac")))


@pytest.mark.parametrize("algo", ["sac", "td3"])
@pytest.mark.parametrize(("env_kwargs", "value"), [({"own_limit": 1}, 10), ({"hazard": 1.0}, 1)])
def test_truncation_bootstraps_and_termination_does_not(algo, env_kwargs, value):
    settings = {"gamma": 0.9, "tau": 0.5, "critic_lr": 0.01, "actor_delay": 1, "env_kwargs": env_kwargs}
    settings |= {"initial_alpha": 0} if algo == "sac" else {}
    agent = train(agent_for(algo, [0], "toy_envs:Constant-v0", **settings), 700)
    for critic in stored_networks(agent.runs[0], agent.spaces, "critic", state_of(agent)):
        assert critic(torch.tensor([[0.0, -0.5], [0.0, 0.5]])).numpy() == pytest.approx(value, rel=0.02)


def _one_update(algo, agent):
    if algo == "ppo":
        agent.absorb(random_rows(agent, agent.period))
        return agent.update, (torch.arange(64).view(2, 32),)
    agent.absorb(random_rows(agent, 300))
    return lambda *inputs: agent.update(*inputs, with_actor=True), off_policy_inputs(agent, 0)


@pytest.mark.parametrize("algo", ["ace", "td3", "ppo"])
def test_the_gpus_update_traces_whole_and_its_warm_up_leaves_no_trace(algo, monkeypatch):
    """All of the GPU's path that a CPU can run: its kernels, its Adam and its penalty, in one graph."""
    whole = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **kw: whole(f, backend="aot_eager", fullgraph=True, **kw))
    eager, traced = (agent_for(algo, MEMBERS, hidden=[16], layer_norm=True, init="torch") for _ in range(2))
    (update, inputs), (to_trace, _) = _one_update(algo, eager), _one_update(algo, traced)
    penalty = traced.critic.terms["spectral_penalty"]
    penalty.route, penalty.groups = by_products, [slice(None)]
    captured = Captured(to_trace, lambda: traced.tensors().values())
    captured.warm_up(*inputs)
    assert_same_bits(state_of(eager, 1), state_of(traced, 1))
    for _ in range(3):
        update(*inputs)
        captured.compiled(*inputs)
    for name, tensor in eager.tensors().items():
        torch.testing.assert_close(traced.tensors()[name], tensor, rtol=1e-2, atol=1e-4, msg=name)


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("first_twins_rows", [0, 1, 16, 33, 70])
def test_skipping_rows_without_gradient_equals_autograd(first_twins_rows, layer_norm, monkeypatch):
    monkeypatch.setattr("rllib_ext.agents.passes._SKIPPING_PAYS", 0)
    shape = {"hidden": [192, 192], "batch_size": 70, "activation": "elu-relu", "layer_norm": layer_norm}
    agent = agent_for("sac", [0, 1], **shape)
    first = agent.spaces.observation_size
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(2, 70, first + agent.spaces.action_size, generator=generator)
    twin = torch.stack([torch.randperm(70, generator=generator) >= first_twins_rows for _ in range(2)])
    by_q = torch.stack([~twin, twin], 1).unsqueeze(3) * torch.randn(2, 2, 70, 1, generator=generator)

    network = agent.critic.network
    result = network.input_gradient(network.forward(inputs)[1], by_q, first)

    for run in range(2):
        own = inputs[run].double().requires_grad_()
        torch.stack([critic(own) for critic in Reference(agent, run).critics]).backward(by_q[run].double())
        torch.testing.assert_close(result[run], own.grad[:, first:].float())
