"""A pack's networks as an RLModule."""

from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from rllib_ext.agents.arithmetic import fixed_threads
from rllib_ext.agents.model import Arrays, Model, of_runs, to_arrays
from rllib_ext.envs import Spaces
from rllib_ext.errors import UserError
from rllib_ext.rollouts.actor import Actor, draw_noise


class PackModule(TorchRLModule):
    """Takes flat observations [batch, size], or [run, batch, size] for a pack of several.

    Returns actions in the environment's units.
    """

    def setup(self) -> None:
        runs = self.model_config["runs"]
        device = torch.device("cuda" if self.model_config["gpu"] and torch.cuda.is_available() else "cpu")
        with fixed_threads(1):
            self.model = Model(runs, Spaces.of(self.observation_space, self.action_space), device)
        self.actor, self.critic = (
            torch.nn.Parameter(stack.values, requires_grad=False)
            for stack in (self.model.actor, self.model.critic)
        )

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._act(batch, explore=False)

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._act(batch, explore=True)

    def _act(self, batch: dict[str, Any], explore: bool) -> dict[str, Any]:
        runs, spaces = self.model.runs, self.model.spaces
        observations = torch.as_tensor(batch[Columns.OBS], dtype=torch.float32).cpu().numpy()
        by_run = observations[None] if observations.ndim == 2 else observations
        if by_run.ndim != 3 or by_run.shape[::2] != (len(runs), spaces.observation_size):
            expected = f"[{len(runs)}, batch, {spaces.observation_size}]"
            raise UserError(f"Observations should be {expected}, not {list(observations.shape)}.")
        weights, actions = self.get_state(inference_only=True), []
        for index, (run, rows) in enumerate(zip(runs, by_run, strict=True)):
            actor = Actor([run], spaces, of_runs(weights, [index]))
            noise = draw_noise(np.random.default_rng(), len(rows), spaces) if explore else None
            actions.append(spaces.to_env(actor.act(actor.outputs(rows), noise)))
        stacked = torch.from_numpy(np.stack(actions)).reshape(*observations.shape[:-1], -1)
        if spaces.discrete:
            stacked = stacked[..., 0].long() + int(self.action_space.start)
        return {Columns.ACTIONS: stacked}

    def get_state(self, *args: Any, inference_only: bool = False, **kwargs: Any) -> Arrays:
        return to_arrays(self.model.tensors(with_critic=not inference_only))

    def set_state(self, state: Arrays) -> None:
        tensors = self.model.tensors()
        for name, array in state.items():
            tensors[name].copy_(torch.tensor(array))
