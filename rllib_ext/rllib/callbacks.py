"""What happens at fixed step counts: causal refreshes, soft resets, and the diagnostics of an evaluation."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from ray.rllib.callbacks.callbacks import RLlibCallback

from rllib_ext.agents.model import of_runs
from rllib_ext.agents.replay import Transitions
from rllib_ext.rllib.causal_actor import CausalClient, Fit, Window
from rllib_ext.rollouts.diagnostics import RunView, measure

logger = logging.getLogger(__name__)


class ScheduledCallback(RLlibCallback):
    """`train()` runs from one scheduled step to the next. It may stop in between too, so check the step."""

    def next_step(self, algorithm: Any) -> float:
        """The next step at which this callback must be called."""
        return math.inf

    def before_steps(self, algorithm: Any) -> None:
        """Training is about to go on from the current step, after any evaluation and checkpoint there."""

    def after_steps(self, algorithm: Any) -> None:
        """Training has reached the current step, and any evaluation there is still to come."""

    def close(self) -> None:
        """The algorithm is stopping."""


class CausalWeights(ScheduledCallback):
    """A pending fit follows from the step and the replay, so a checkpoint holds it without storing it."""

    def __init__(self) -> None:
        super().__init__()
        self.fit_seconds: dict[int, float] = {}
        self._asked: dict[int, tuple[list[int], Callable[[], list[Fit]]]] = {}

    def on_algorithm_init(self, *, algorithm: Any, **kwargs: Any) -> None:
        self.client = CausalClient(algorithm.label, in_process=algorithm.config.eager)

    def on_checkpoint_loaded(self, *, algorithm: Any, **kwargs: Any) -> None:
        self._asked.clear()

    def _in_flight(self, algorithm: Any, since: int) -> dict[int, int]:
        """The steps of the requests so far that take effect at `since` or later, and when each does."""
        run, step = algorithm.runs[0], algorithm.agent.step
        interval, delay = run.settings.causal_interval, run.round_up(run.settings.causal_delay)
        requests = {
            run.round_up(n * interval)
            for n in range(max(1, (since - delay) // interval - 1), step // interval + 1)
        }
        return {request: request + delay for request in sorted(requests) if request + delay >= since}

    def next_step(self, algorithm: Any) -> float:
        run, step = algorithm.runs[0], algorithm.agent.step
        return min(
            [run.next_due(run.settings.causal_interval, step), *self._in_flight(algorithm, step + 1).values()]
        )

    def before_steps(self, algorithm: Any) -> None:
        for request in self._in_flight(algorithm, algorithm.agent.step + 1):
            self._ask(algorithm, request)

    def _ask(self, algorithm: Any, step: int) -> None:
        if step in self._asked:
            return
        windows = []
        for index in algorithm.live:
            settings = algorithm.runs[index].settings
            rows = (
                algorithm.agent.replay.read(max(0, step - settings.causal_window), step, index).cpu().numpy()
            )
            columns = (column.copy() for column in Transitions.of(rows, algorithm.agent.spaces)[:3])
            windows.append(Window(*columns, settings.causal_ordering, settings.causal_weighting))  # type: ignore[call-arg]
        self._asked[step] = (algorithm.live, self.client.request(windows))

    def after_steps(self, algorithm: Any) -> None:
        for request, effect in self._in_flight(algorithm, algorithm.agent.step).items():
            if effect == algorithm.agent.step:
                self._ask(algorithm, request)
                indices, wait = self._asked.pop(request)
                for index, fit in zip(indices, wait(), strict=True):
                    self._apply(algorithm, index, fit)

    def _apply(self, algorithm: Any, index: int, fit: Fit) -> None:
        progress, self.fit_seconds[index] = algorithm.progress[index], fit.seconds
        if fit.weights is None:
            progress.causal_fit_failures += 1
            progress.causal_fit_error = fit.error
            logger.warning(
                "A causal fit of %s failed, so its weights stay: %s", algorithm.runs[index].id, fit.error
            )
        else:
            algorithm.agent.model.extras["causal_weights"][index] = torch.tensor(fit.weights)
            progress.was_weighted |= bool((fit.weights != 1).any())

    def close(self) -> None:
        self.client.close()


class SoftResets(ScheduledCallback):
    """Applied only when training goes on, so a finished policy is never a freshly reset one."""

    def next_step(self, algorithm: Any) -> float:
        interval, stride = algorithm.runs[0].settings.reset_interval, algorithm.agent.reset_stride
        step = algorithm.agent.step
        nominal = ((step - step % stride) // interval + 1) * interval
        return nominal + -nominal % stride

    def before_steps(self, algorithm: Any) -> None:
        agent, interval = algorithm.agent, algorithm.runs[0].settings.reset_interval
        is_due = agent.step % agent.reset_stride == 0 and agent.step % interval < agent.reset_stride
        if is_due and agent.updates_at(agent.step) > 0:
            for progress, eta in zip(algorithm.progress, agent.soft_reset(), strict=True):
                progress.resets, progress.reset_step, progress.reset_eta = (
                    progress.resets + 1,
                    agent.step,
                    eta,
                )
                progress.was_reset |= eta > 0


class Diagnostics(ScheduledCallback):
    """Adds losses, dormancy, and the metric hooks (rank, value bias, users' own) to each evaluation's rows."""

    def on_evaluate_end(self, *, algorithm: Any, **kwargs: Any) -> None:
        agent, evaluation = algorithm.agent, algorithm.evaluation
        tensors = agent.logged | {
            f"{part.role}_dormancy": agent.dormancy(part) for part in (agent.actor, agent.critic)
        }
        by_column = {name: tensor.tolist() for name, tensor in tensors.items()}
        for index, row in evaluation.rows.items():
            run, weights = algorithm.runs[index], of_runs(evaluation.weights, index)
            row |= {
                name: None if math.isnan(values[index]) else values[index]
                for name, values in by_column.items()
            }
            if not run.settings.critic_entropy_coef:
                row["spectral_penalty"] = 0.0
            row |= {name: weights[name].tolist() for name in ("alpha", "causal_weights") if name in weights}
            rollouts, batch = evaluation.bias_rollouts[index], partial(agent.latest_batch, index)
            row |= measure(RunView(run, agent.step, agent.spaces, weights, rollouts, batch))
