"""The spectral penalty, rank diagnostics and dormancy resets for stock RLlib PPO and SAC.

Options go in `learner_config_dict["rllib_ext"]`, and results appear in `result["rllib_ext"][module_id]`.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.apis import TargetNetworkAPI
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor, nn

from rllib_ext.errors import UserError
from rllib_ext.methods.dormancy import dormancy, reset_strength, soft_reset_
from rllib_ext.methods.spectral import entropy_and_gradient, spectrum
from rllib_ext.methods.spectral_products import entropy_and_gradient_by_products
from rllib_ext.rllib.stock_parameters import Selection, Weight, select

__all__ = ["ComplexityMixin", "DormancyResets", "PPOLearner", "RankDiagnostics", "SACLearner"]

KEY = "rllib_ext"
Results = dict[str, dict[str, Any]]


class ComplexityMixin(TorchLearner):
    """Adds the penalty's gradient, and serves the two callbacks. List it before the Learner it extends."""

    def build(self) -> None:
        if self.config.num_learners > 1:
            raise UserError(
                "num_learners should be 0 or 1: several Learners would each draw their own reset."
            )
        super().build()
        self._selections: dict[str, Selection | None] = {}
        self._loss_gradients: dict[nn.Parameter, Tensor] = {}
        # Per module: `step` of the latest update, the dormancies, and the resets so far. Checkpointed.
        self._progress: Results = defaultdict(lambda: {"step": 0, "resets": 0, "reset_step": 0})
        selections = self._selected().values()
        if not selections:
            raise UserError(f"Set learner_config_dict={{{KEY!r}: {{'critic_parameters': [...]}}}}.")
        if self._grad_scalers is not None:
            raise UserError("A gradient scaler would shrink the penalty. Remove _torch_grad_scaler_class.")
        if any(selection.settings.reset_interval for selection in selections) and not any(
            isinstance(callback, type) and issubclass(callback, DormancyResets)
            for callback in force_list(self.config.callbacks_class)
        ):
            raise UserError("reset_interval needs DormancyResets among the classes in config.callbacks().")

    def remove_module(self, module_id: str, **kwargs: Any) -> Any:
        self._selections.pop(module_id, None)
        self._progress.pop(module_id, None)
        return super().remove_module(module_id, **kwargs)

    def compute_gradients(self, loss_per_module: dict[str, Tensor], **kwargs: Any) -> dict[Any, Tensor]:
        # Stock SAC differentiates losses that it has put aside, so a term added to the loss would be lost.
        gradients = super().compute_gradients(loss_per_module, **kwargs)
        for selection in self._selected().values():
            for weight in (*selection.critic.weights.values(), *selection.actor.weights.values()):
                if (gradient := gradients.get(self.get_param_ref(weight.parameter))) is not None:
                    # A copy, as the penalty and the clipping that follow would hide dormant neurons.
                    self._loss_gradients[weight.parameter] = gradient.clone()
            if coefficient := selection.settings.critic_entropy_coef:
                for weight in selection.critic.weights.values():
                    if (gradient := gradients.get(self.get_param_ref(weight.parameter))) is not None:
                        gradient.add_(_entropy_gradient(weight), alpha=coefficient)
        return gradients

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        for module_id in self._selected():
            self._progress[module_id]["step"] = int(timesteps.get(NUM_ENV_STEPS_SAMPLED_LIFETIME, 0))

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        progress = {module_id: dict(values) for module_id, values in self._progress.items()}
        return {**super().get_state(*args, **kwargs), KEY: progress}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if KEY in state:
            self._loss_gradients.clear()
            self._progress.clear()
            self._progress.update({module_id: dict(values) for module_id, values in state[KEY].items()})

    def measure_ranks(self) -> Results:
        """Each module's mean rank entropy, and the spectrum of each of its critic's matrices."""
        results: Results = {}
        for module_id, selection in self._selected().items():
            layers = {}
            for name, weight in selection.critic.weights.items():
                summary = spectrum(weight.matrix(weight.parameter))
                layers[name] = {field: float(value) for field, value in summary._asdict().items()}
            mean = sum(layer["entropy"] for layer in layers.values()) / len(layers)
            results[module_id] = {"critic_rank_entropy": mean, "critic_layers": layers}
        return results

    def measure_dormancy(self) -> Results:
        """Each module's dormancies in its latest update, and its resets so far."""
        for module_id, selection in self._selected().items():
            for name, network in {"actor": selection.actor, "critic": selection.critic}.items():
                gradients = [
                    weight.matrix(self._loss_gradients[weight.parameter])
                    for weight in network.weights.values()
                    if weight.parameter in self._loss_gradients
                ]
                if gradients:
                    share = dormancy(gradients, selection.settings.dormancy_threshold)
                    self._progress[module_id][f"{name}_dormancy"] = float(share)
        return {module_id: dict(self._progress[module_id]) for module_id in self._selected()}

    def reset_if_due(self) -> dict[str, Any] | None:
        """Resets the modules past a multiple of their interval. Returns weights for the runners."""
        due = {}
        for module_id, selection in self._selected().items():
            progress, interval = self._progress[module_id], selection.settings.reset_interval
            # A module that is not being trained has no dormancy.
            measured = not math.isnan(progress.get("actor_dormancy", math.nan))
            if interval and measured and progress["step"] // interval > progress["reset_step"] // interval:
                due[module_id] = selection
        if not due:
            return None
        fresh = self._module_spec.build().as_multi_rl_module()
        for module_id, selection in due.items():
            self._reset(module_id, selection, dict(fresh[module_id].named_parameters()))
        self._weights_seq_no += 1  # runners ignore weights whose number has not risen
        return self.get_state(COMPONENT_RL_MODULE, inference_only=True)

    def _reset(self, module_id: str, selection: Selection, fresh: dict[str, nn.Parameter]) -> None:
        module, progress, settings = self.module[module_id], self._progress[module_id], selection.settings
        eta = float(
            reset_strength(progress["actor_dormancy"], settings.reset_eta_min, settings.reset_eta_max)
        )
        targets: dict[nn.Parameter, nn.Parameter] = {}
        if isinstance(module, TargetNetworkAPI):
            for network, target in module.get_target_network_pairs():
                targets.update(zip(network.parameters(), target.parameters(), strict=True))
        for name, parameter in (selection.actor.parameters | selection.critic.parameters).items():
            soft_reset_(parameter, fresh[name], eta)
            if parameter in targets:
                soft_reset_(targets[parameter], fresh[name], eta)
            for _, optimizer in self.get_optimizers_for_module(module_id):
                optimizer.state.pop(parameter, None)
        progress.update(resets=progress["resets"] + 1, reset_step=progress["step"], reset_eta=eta)

    def _selected(self) -> dict[str, Selection]:
        """The modules that have options, which may differ per module. Modules can be added at any time."""
        for module_id, module in self.module.items():
            if module_id not in self._selections:
                options = self.config.get_config_for_module(module_id).learner_config_dict.get(KEY)
                self._selections[module_id] = None if options is None else select(module, options)
        return {module_id: selection for module_id, selection in self._selections.items() if selection}


class PPOLearner(ComplexityMixin, PPOTorchLearner):
    """Stock PPO's Learner with the mixin."""


class SACLearner(ComplexityMixin, SACTorchLearner):
    """Stock SAC's Learner with the mixin."""


class _LearnerCallback(RLlibCallback):
    def on_algorithm_init(self, *, algorithm: Algorithm, **kwargs: Any) -> None:
        if not issubclass(algorithm.config.learner_class, ComplexityMixin):
            raise UserError(
                f"{type(self).__name__} needs a learner_class with ComplexityMixin, such as "
                "rllib_ext.rllib.stock.PPOLearner or SACLearner."
            )


class RankDiagnostics(_LearnerCallback):
    """Adds the critic's rank entropy, effective rank and stable rank to every result."""

    def on_train_result(self, *, algorithm: Algorithm, result: dict[str, Any], **kwargs: Any) -> None:
        _report(result, _on_learner(algorithm, lambda learner: learner.measure_ranks()))


class DormancyResets(_LearnerCallback):
    """Adds dormancy to every result, and applies a soft reset every `reset_interval` steps."""

    def on_algorithm_init(self, *, algorithm: Algorithm, **kwargs: Any) -> None:
        super().on_algorithm_init(algorithm=algorithm)
        # RLlib has no hook at the start of an iteration. At its end, a reset would precede the checkpoint;
        # at the next update, PPO would learn from a rollout of the policy that it no longer has.
        algorithm.step = functools.partial(_reset_and_step, algorithm, algorithm.step)

    def on_train_result(self, *, algorithm: Algorithm, result: dict[str, Any], **kwargs: Any) -> None:
        _report(result, _on_learner(algorithm, lambda learner: learner.measure_dormancy()))


def _reset_and_step(algorithm: Algorithm, step: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if weights := _on_learner(algorithm, lambda learner: learner.reset_if_due()):
        # Not `sync_weights`, which skips a runner that has yet to acknowledge the previous weights.
        algorithm.env_runner_group.foreach_env_runner(lambda runner: runner.set_state(weights))
    return step()


def _on_learner(algorithm: Algorithm, function: Callable[[ComplexityMixin], Any]) -> Any:
    (reply,) = algorithm.learner_group.foreach_learner(function)
    if not reply.ok:
        raise reply.get()
    return reply.get()


def _report(result: dict[str, Any], by_module: Results) -> None:
    for module_id, values in by_module.items():
        result.setdefault(KEY, {}).setdefault(module_id, {}).update(values)


def _entropy_gradient(weight: Weight) -> Tensor:
    matrix = weight.matrix(weight.parameter)
    route = entropy_and_gradient_by_products if matrix.is_cuda else entropy_and_gradient
    # Autograd only undoes the rearrangement into a matrix.
    return torch.autograd.grad(matrix, weight.parameter, route(matrix)[1])[0]
