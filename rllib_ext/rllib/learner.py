"""The Learner of a pack. Its replay, networks and optimisers stay on its device."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from rllib_ext.agents.arithmetic import fixed_threads
from rllib_ext.agents.catalog import make_agent
from rllib_ext.agents.footprint import check_fits
from rllib_ext.agents.model import to_arrays

logger = logging.getLogger(__name__)
_AGENT = "agent"


class Arriving(NamedTuple):
    """Transitions that the runners are sampling while the Learner trains."""

    steps: int
    wait: Callable[[], np.ndarray]


class PackLearner(TorchLearner):
    def build(self) -> None:
        if self.config.num_gpus_per_learner and not torch.cuda.is_available():  # as with a GPU's checkpoint
            logger.warning("The config asks for a GPU and there is none here, so the Learner is on the CPU.")
            self.config.num_gpus_per_learner = 0
        super().build()

    def configure_optimizers(self) -> None:
        model = self.module[DEFAULT_MODULE_ID].model
        on_gpu = model.device.type == "cuda"
        memory = torch.cuda.mem_get_info()[1] if on_gpu else psutil.virtual_memory().total
        check_fits(model.runs[0], model.spaces, memory, len(model.runs))
        with fixed_threads(1):
            self.agent = make_agent(model, self.config.eager)

    def update(self, *, training_data: Any, **kwargs: Any) -> dict[str, Any]:
        arriving: Arriving = training_data.batch
        self.agent.train(arriving.steps)
        self.agent.absorb(arriving.wait())
        return {}

    def compute_loss_for_module(self, **kwargs: Any) -> torch.Tensor:
        raise TypeError("A pack's losses are part of its compiled update. Add to them with rllib_ext.extend.")

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> dict[str, Any]:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if self._check_component(_AGENT, components, not_components):
            agent = self.agent
            rows = agent.replay.read(agent.replay.oldest(agent.step), agent.step).cpu().numpy()
            state[_AGENT] = {"step": agent.step, "arrays": to_arrays(agent.tensors()), "rows": rows}
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if saved := state.get(_AGENT):
            self.agent.step = saved["step"]
            self.agent.load(slice(None), saved["arrays"])
            self.agent.replay.write(saved["step"] - saved["rows"].shape[1], saved["rows"])
