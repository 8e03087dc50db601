"""PPO (Schulman et al., 2017), with separate actor and critic and no value clipping."""

import math

import numpy as np
import torch
from torch import Tensor

from rllib_ext.agents.agent import Agent, Trained
from rllib_ext.agents.arithmetic import update_arithmetic
from rllib_ext.agents.model import Arrays, Model, to_arrays
from rllib_ext.agents.replay import Transitions, action_width, gather
from rllib_ext.agents.streams import Purpose, stream
from rllib_ext.agents.terms import Batch
from rllib_ext.methods.running import discounted_sums, merge_moments

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Gaussian:
    """A diagonal Gaussian with a state-independent σ, at given actions."""

    def __init__(self, outputs: Tensor, actions: Tensor, log_std: Tensor) -> None:
        self.precision = log_std.neg().exp_()
        self.score = (actions - outputs).mul_(self.precision)
        self.square = self.score.square()
        self.entropy = log_std.sum(2).add_(outputs.shape[2] * (0.5 + _HALF_LOG_TWO_PI))
        self.log_prob = torch.add(0.5 * outputs.shape[2] - self.entropy, self.square.sum(2), alpha=-0.5)

    def gradients(self, by_log_prob: Tensor, entropy_coef: Tensor) -> tuple[Tensor, Tensor | None]:
        """Of Σ by_log_prob · log π − entropy_coef · mean entropy, for the outputs and for log σ."""
        by_log_std = (self.square.sub_(1).mul_(by_log_prob)).sum(1, keepdim=True).sub_(entropy_coef)
        return self.score.mul_(self.precision).mul_(by_log_prob), by_log_std


class Categorical:
    def __init__(self, outputs: Tensor, actions: Tensor) -> None:
        self.log_probs = outputs.log_softmax(2)
        self.probs = self.log_probs.exp()
        self.chosen = (actions == torch.arange(outputs.shape[2], device=outputs.device)).float()
        self.log_prob = (self.log_probs * self.chosen).sum(2)
        self.entropy = -(self.probs * self.log_probs).sum(2)

    def gradients(self, by_log_prob: Tensor, entropy_coef: Tensor) -> tuple[Tensor, Tensor | None]:
        by_entropy = (
            self.probs * (self.log_probs + self.entropy.unsqueeze(2)) * (entropy_coef / self.probs.shape[1])
        )
        return by_log_prob * (self.chosen - self.probs) + by_entropy, None


class PPOAgent(Agent):
    ADAM_EPS = 1e-5
    LOGGED = (*Agent.LOGGED, "policy_entropy")

    def __init__(self, model: Model, eager: bool = False) -> None:
        super().__init__(model, eager)
        runs, observed = len(self.runs), self.spaces.observation_size
        self.clip = model.per_run("clip_range")
        self.max_norm = model.per_run("max_grad_norm").unsqueeze(2)
        self.entropy_coef = model.per_run("policy_entropy_coef").unsqueeze(2)
        self._widths = [observed, action_width(self.spaces), 1, 1, 1]
        self.table = torch.zeros(runs, self.period, sum(self._widths), device=self.device)
        """The rollout being learnt: standardised observation, action, old log π, advantage, return."""
        self.observation_moments = np.zeros((runs, 2, observed))
        self.return_moments = np.zeros((runs, 2))
        self.running_returns = np.zeros((runs, self.settings.envs_per_run))
        self._evaluated = to_arrays(model.tensors())
        self._update = self._fast(self.update)

    def updates_at(self, step: int) -> int:
        return step // self.period * self.settings.epochs * (self.period // self.settings.batch_size)

    def train(self, steps: int) -> None:
        """Nothing overlaps the sampling, since every rollout comes from the current policy."""

    def absorb(self, rows: np.ndarray) -> None:
        super().absorb(rows)
        if self.step % self.period:
            return
        rollout = Transitions.of(self.replay.read(self.step - self.period, self.step), self.spaces)
        with update_arithmetic():
            self._fill_table(rollout)
            for positions in self._shuffled().split(self.settings.batch_size, dim=1):
                self._update(positions)
            if self.settings.normalize_observations:
                self._follow_observations(rollout.observations.cpu().numpy())
        self._evaluated = to_arrays(self.model.tensors())

    def _shuffled(self) -> Tensor:
        ordered = np.tile(np.arange(self.period), (self.settings.epochs, 1))
        orders = [
            stream(run.seed, Purpose.UPDATE, self.step).permuted(ordered, axis=1).ravel() for run in self.runs
        ]
        return torch.from_numpy(np.stack(orders)).to(self.device)

    def _by_time(self, values: Tensor) -> np.ndarray:
        """[R, rollout] -> [time, R, environment], on the host."""
        return values.reshape(len(self.runs), -1, self.settings.envs_per_run).transpose(0, 1).cpu().numpy()

    def _fill_table(self, rollout: Transitions) -> None:
        extras = self.model.extras
        observations, next_observations = map(
            self.model.network_inputs, (rollout.observations, rollout.next_observations)
        )
        goes_on = self.gamma * (1 - rollout.ended)
        if self.settings.normalize_rewards:
            self._follow_returns(self._by_time(rollout.rewards), self._by_time(goes_on))
        values, next_values = (
            self.critic.network.forward(o)[0][:, 0, :, 0] for o in (observations, next_observations)
        )
        rewards = rollout.rewards / extras["reward_scale"][:, None]
        errors = rewards + self.gamma * (1 - rollout.terminated) * next_values - values
        decays = self._by_time(goes_on * self.model.per_run("gae_lambda"))
        backwards = discounted_sums(self._by_time(errors)[::-1], decays[::-1])
        advantages = torch.from_numpy(backwards).flip(0).transpose(0, 1).flatten(1).to(values)
        log_prob = self._policy(self.actor.network.forward(observations)[0][:, 0], rollout.actions).log_prob
        scalars = torch.stack([log_prob, advantages, advantages + values], 2)
        self.table.copy_(torch.cat([observations, rollout.actions, scalars], 2))

    def _follow_returns(self, rewards: np.ndarray, goes_on: np.ndarray) -> None:
        """Sets the reward's scale before the update, so the critic is always in the units it was trained in."""
        discounts = np.concatenate([np.ones_like(goes_on[:1]), goes_on[:-1]])
        returns = discounted_sums(rewards, discounts, self.running_returns)
        self.running_returns[:] = returns[-1] * goes_on[-1]
        for run, moments in enumerate(self.return_moments):
            merge_moments(moments, self.step - self.period, returns[:, run].ravel())
        mean, variance = self.return_moments.T
        # Returns that never vary would otherwise be divided by nothing.
        scale = np.maximum(np.sqrt(variance), 0.01 * np.abs(mean))
        self.model.extras["reward_scale"].copy_(torch.from_numpy(np.where(scale > 0, scale, 1.0)))

    def _follow_observations(self, observations: np.ndarray) -> None:
        for moments, own in zip(self.observation_moments, observations, strict=True):
            merge_moments(moments, self.step - self.period, own)
        mean, variance = torch.from_numpy(self.observation_moments).unbind(1)
        self.model.extras["observation_mean"].copy_(mean)
        self.model.extras["observation_std"].copy_((variance + 1e-8).sqrt())

    def _policy(self, outputs: Tensor, actions: Tensor) -> Gaussian | Categorical:
        if self.spaces.discrete:
            return Categorical(outputs, actions)
        return Gaussian(outputs, actions, self.actor.stack.view(self.actor.stack.values, "log_std"))

    def update(self, positions: Tensor) -> None:
        """One step of each network on the table's rows at positions [R, B]."""
        observations, actions, *scalars = gather(self.table, positions).split(self._widths, 2)
        old_log_prob, advantages, returns = (column.squeeze(2) for column in scalars)
        batch = {
            "observations": observations,
            "actions": actions,
            "advantages": advantages,
            "targets": returns,
        }
        self._regress(observations, batch)
        self._clip_and_step(self.critic)
        self._policy_gradient(batch, old_log_prob)
        self._clip_and_step(self.actor)

    def _policy_gradient(self, batch: Batch, old_log_prob: Tensor) -> None:
        """Of −mean min(ρ A, clip(ρ, 1 ± ε) A) − policy_entropy_coef · entropy, with A standardised."""
        outputs, tape = self.actor.network.forward(batch["observations"])
        policy = self._policy(outputs.squeeze(1), batch["actions"])
        spread, mean = torch.std_mean(batch["advantages"], 1, keepdim=True)
        advantages = (batch["advantages"] - mean).div_(spread.add_(1e-8))
        ratio = (policy.log_prob - old_log_prob).exp_()
        gain = ratio * advantages
        ceiling = torch.addcmul(advantages, advantages.abs(), self.clip)  # the gain at the clip that can bind
        self.logged["actor_loss"].copy_(torch.minimum(gain, ceiling).mean(1).neg_())
        self.logged["policy_entropy"].copy_(policy.entropy.mean(1))
        by_log_prob = gain.masked_fill_(gain > ceiling, 0).mul_(-1 / gain.shape[1])
        by_output, by_log_std = policy.gradients(by_log_prob.unsqueeze(2), self.entropy_coef)
        self.actor.network.backward(tape, by_output.unsqueeze(1))
        if by_log_std is not None:
            self.actor.stack.view(self.actor.stack.gradient, "log_std").copy_(by_log_std)
        self._add_terms(self.actor, batch)

    def _clip_and_step(self, trained: Trained) -> None:
        gradient = trained.stack.gradient
        norm = torch.linalg.vector_norm(gradient, dim=2, keepdim=True)
        gradient.mul_((self.max_norm / norm.add_(1e-6)).clamp_(max=1))
        trained.adam.step()

    @property
    def reset_stride(self) -> int:
        """A reset within a rollout would make the rest of it come from another policy."""
        return self.period

    def evaluated_weights(self) -> Arrays:
        """As the latest update left them: a reset shows only once it has been trained on."""
        return self._evaluated

    def tensors(self) -> dict[str, Tensor]:
        arrays = {f"evaluated.{name}": array for name, array in self._evaluated.items()}
        arrays |= {
            name: getattr(self, name) for name in ("observation_moments", "return_moments", "running_returns")
        }
        return super().tensors() | {name: torch.from_numpy(array) for name, array in arrays.items()}
