"""Acts for many environments at once, one row each, so an action never depends on which others are there."""

from collections.abc import Callable, Sequence
from itertools import cycle

import numpy as np
import torch

from rllib_ext.agents.model import OBSERVATION_CLIP, Arrays, of_runs
from rllib_ext.agents.networks import activations, stored_networks
from rllib_ext.agents.sac import LOG_STD_MAX, LOG_STD_MIN
from rllib_ext.envs import Spaces
from rllib_ext.settings import SOFT, Run

_ZERO = np.zeros((), np.float32)
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, _ZERO, out=x),
    "tanh": lambda x: np.tanh(x, out=x),
    "elu": lambda x: np.maximum(x, _ZERO) + np.expm1(np.minimum(x, _ZERO)),
}


def draw_noise(generator: np.random.Generator, steps: int, spaces: Spaces) -> np.ndarray:
    """[steps, actions]. The largest logit after Gumbel noise is a sample of their softmax."""
    shape = (steps, spaces.action_size)
    if spaces.discrete:
        return generator.gumbel(size=shape).astype(np.float32)
    return generator.standard_normal(shape, np.float32)


class Actor:
    """NumPy spends a microsecond on an operation where torch spends several, and acting is all overhead."""

    def __init__(self, runs: Sequence[Run], spaces: Spaces, weights: Arrays) -> None:
        """`runs` and `weights` have one entry for each row, or one for all rows."""
        self.spaces, self.algo, settings = spaces, runs[0].algo, runs[0].settings
        self._mean, self._std = weights.get("observation_mean"), weights.get("observation_std")
        self._modules, self._layers = [], []
        if settings.actor_network:
            for row, run in enumerate(runs):
                self._modules += stored_networks(run, spaces, "actor", of_runs(weights, row))
        else:
            functions = [
                _ACTIVATIONS[name] for name in activations(settings.activation, len(settings.hidden))
            ]
            for i, function in enumerate([*functions, None]):
                weight, bias = (weights[f"actor.layers.{i}.{part}"][:, 0] for part in ("weight", "bias"))
                self._layers.append((np.ascontiguousarray(weight), bias[:, :, None], function))
        if self.algo == "td3":
            self._spread = np.array([[run.settings.exploration_noise] for run in runs], np.float32)
        elif "actor.log_std" in weights:
            self._spread = np.exp(weights["actor.log_std"][:, 0])

    def outputs(self, observations: np.ndarray) -> np.ndarray:
        x = observations
        if self._mean is not None:
            x = x - self._mean
            x /= self._std
            np.minimum(np.maximum(x, -OBSERVATION_CLIP, out=x), OBSERVATION_CLIP, out=x)
        if self._modules:
            rows = torch.tensor(x).split(1)
            return torch.cat([module(row) for module, row in zip(cycle(self._modules), rows)]).numpy()
        x = x[:, :, None]
        for weight, bias, activation in self._layers:
            x = weight @ x
            x += bias
            if activation:
                x = activation(x)
        return x[:, :, 0]

    def act(self, outputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        """Actions as the replay holds them: explored with `noise`, or else deterministic."""
        if self.spaces.discrete:
            choices = (outputs if noise is None else outputs + noise).argmax(1, keepdims=True)
            return choices.astype(np.float32) + 0 * outputs.sum(1, keepdims=True)  # NaN logits stay NaN
        if self.algo in SOFT:
            mean, log_std = outputs[:, : self.spaces.action_size], outputs[:, self.spaces.action_size :]
            if noise is None:
                return np.tanh(mean.copy())
            return np.tanh(mean + np.exp(np.minimum(np.maximum(log_std, LOG_STD_MIN), LOG_STD_MAX)) * noise)
        if self.algo == "ppo":
            return outputs if noise is None else outputs + self._spread * noise
        actions = np.tanh(outputs)
        return actions if noise is None else np.minimum(np.maximum(actions + self._spread * noise, -1), 1)
