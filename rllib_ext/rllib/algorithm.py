"""The RLlib Algorithm that trains a pack."""

import logging
import math
import time
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, EVALUATION_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from rllib_ext.agents.agent import Agent
from rllib_ext.agents.arithmetic import fixed_threads
from rllib_ext.agents.model import Arrays
from rllib_ext.agents.streams import Purpose
from rllib_ext.envs import check_task
from rllib_ext.errors import UserError
from rllib_ext.rllib.callbacks import CausalWeights, Diagnostics, ScheduledCallback, SoftResets
from rllib_ext.rllib.config import ALGORITHMS, PackConfig
from rllib_ext.rllib.episode_hooks import has_runner_callbacks
from rllib_ext.rllib.gauges import Gauges
from rllib_ext.rllib.learner import Arriving
from rllib_ext.rllib.progress import Progress, mean_or_none, pack_score
from rllib_ext.rllib.sampler import Sampler
from rllib_ext.rollouts.evaluator import BiasRollout, Score, score_columns
from rllib_ext.rollouts.guard import Stop, diverged
from rllib_ext.settings import CAUSAL, Run

logger = logging.getLogger(__name__)
_PROGRESS = "progress"


class Evaluation(NamedTuple):
    """Rows and rollouts are keyed by the index of each live run."""

    step: int
    weights: Arrays
    rows: dict[int, dict[str, Any]]
    bias_rollouts: dict[int, list[BiasRollout]]


class PackAlgorithm(Algorithm):
    """One `train()` runs to the next scheduled event: an evaluation, a causal refresh or a reset."""

    CONFIG: ClassVar[type[PackConfig]]
    iteration_limit_s = math.inf
    """After this long `train()` returns early, which changes no number."""

    def __init_subclass__(cls) -> None:
        if "CONFIG" in vars(cls):
            ALGORITHMS[cls.CONFIG.ALGO] = cls

    @classmethod
    def get_default_config(cls) -> PackConfig:
        return cls.CONFIG(cls)

    def setup(self, config: Any) -> None:
        self.runs: list[Run] = self.config.runs()
        run, settings = self.runs[0], self.runs[0].settings
        self.label = f"{run.algo} {run.env}"
        creator = self.config.env_creator(settings.env_kwargs)
        spaces = check_task(run.algo, run.env, settings.env_kwargs, settings.max_episode_steps, creator)
        self.progress = [Progress() for _ in self.runs]
        self.evaluation: Evaluation | None = None
        self.scheduled: list[ScheduledCallback] = []
        super().setup(config)
        self.sampler = Sampler(self.runs, spaces, self.env_runner_group)
        self.scheduled = [CausalWeights()] if run.algo in CAUSAL else []
        self.scheduled += [SoftResets()] if settings.reset_interval else []
        self.scheduled += [Diagnostics(), Gauges()]
        self.callbacks: list[Any] = [*self.scheduled, *self.callbacks]
        make_callback("on_algorithm_init", self.scheduled, kwargs={"algorithm": self})
        self._clock = time.perf_counter()

    def __repr__(self) -> str:
        return f"{self.label} learner" if hasattr(self, "label") else type(self).__name__

    @property
    def agent(self) -> Agent:
        return self.learner_group._learner.agent

    @property
    def live(self) -> list[int]:
        """The indices of the runs that have neither diverged nor failed."""
        return [index for index, progress in enumerate(self.progress) if progress.stop is None]

    @property
    def is_done(self) -> bool:
        return not self.live or self.agent.step >= self.runs[0].last_step

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> Any:
        return self.learner_group._learner.module.get(module_id)

    @classmethod
    def _should_create_evaluation_env_runners(cls, eval_config: Any) -> bool:
        return False

    def step(self) -> dict[str, Any]:
        began, first = time.perf_counter(), self.agent.step
        self.restart_clock()
        result = super().step()
        self._count_time()
        return result | self._summary(result, (self.agent.step - first) / (time.perf_counter() - began))

    def training_step(self) -> None:
        run, agent = self.runs[0], self.agent
        with fixed_threads(run.settings.learner_threads):
            if not self.is_done:
                for callback in self.scheduled:
                    callback.before_steps(self)
                goal, deadline = self.next_event(), time.perf_counter() + self.iteration_limit_s
                while True:
                    self._advance(min(goal - agent.step, agent.period - agent.step % agent.period))
                    if agent.step == goal or not self.live or time.perf_counter() > deadline:
                        break
                for callback in self.scheduled:
                    callback.after_steps(self)
        is_due = self.is_done or run.is_due(run.settings.eval_interval, agent.step)
        self._count_time()
        if is_due and any(self.progress[index].latest.get("step") != agent.step for index in self.live):
            self.evaluate()
        if has_runner_callbacks(self.config):
            self.metrics.aggregate(self.sampler.metrics(), key=ENV_RUNNER_RESULTS)
        self.conclude_step()

    def next_event(self) -> int:
        run = self.runs[0]
        steps = [run.last_step, run.next_due(run.settings.eval_interval, self.agent.step)]
        return int(min(*steps, *(callback.next_step(self) for callback in self.scheduled)))

    def conclude_step(self) -> None:
        """With no store to record it in, the failure of every run is the caller's to see."""
        stops = [
            progress.stop for progress in self.progress if progress.stop and progress.stop.status == "failed"
        ]
        if stops and not self.live:
            raise UserError(stops[0].reason)

    def _advance(self, steps: int) -> None:
        agent, per_run = self.agent, self.sampler.per_run
        arrival = self.sampler.sample(agent.step, steps // per_run, agent.acting_weights(), self.live)

        def rows_by_run() -> np.ndarray:
            chunk = arrival()
            for episode in chunk.finished:
                self.progress[episode.lane // per_run].add_return(episode.episode_return)
            for lane, stop in sorted(chunk.stops.items(), key=lambda item: (item[1].step, item[0])):
                self.freeze(lane // per_run, stop)
            by_tick = chunk.rows.reshape(len(chunk.rows), len(self.runs), per_run, -1)
            return by_tick.swapaxes(0, 1).reshape(len(self.runs), steps, -1)

        self.learner_group.update(batch=Arriving(steps, rows_by_run))
        self.metrics.log_value(
            (ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME),
            steps,
            reduce="lifetime_sum",
            with_throughput=True,
        )
        for index in self.sampler.unrepeatable:
            if not self.progress[index].unrepeatable:
                logger.warning(
                    "%s is not deterministic: its episode in progress begins anew.", self.runs[0].env
                )
                self.progress[index].unrepeatable = True
        if agent.step % agent.period == 0:
            self._freeze_non_finite()

    def _freeze_non_finite(self) -> None:
        for index, is_finite in enumerate(self.agent.is_finite()):
            if not is_finite:
                self.freeze(index, diverged(self.agent.step, "a network or its optimiser"))

    def freeze(self, index: int, stop: Stop) -> None:
        if self.progress[index].stop is None:
            self.progress[index].stop = stop
            logger.warning("%s %s. %s.", self.runs[index].id, stop.status, stop.reason)

    def restart_clock(self) -> None:
        """Time between calls of `train()` is the caller's, and no part of `wall_s`."""
        self._clock = time.perf_counter()

    def _count_time(self) -> None:
        before, self._clock = self._clock, time.perf_counter()
        for index in self.live:
            self.progress[index].wall_s += self._clock - before

    def evaluate(self, parallel_train_future: Any = None) -> dict[str, Any]:
        """Scores every live run and takes its diagnostics. Training is not affected."""
        event = {"algorithm": self, "metrics_logger": self.metrics}
        make_callback(
            "on_evaluate_start", self.callbacks, self.config.callbacks_on_evaluate_start, kwargs=event
        )
        self._freeze_non_finite()
        step, settings, weights = self.agent.step, self.runs[0].settings, self.agent.evaluated_weights()
        plays = [(Purpose.EVALUATION, settings.eval_episodes), (Purpose.BIAS, settings.bias_rollouts)]
        scored, rolled = (
            wait() for wait in [self.sampler.play(p, step, weights, self.live, n) for p, n in plays]
        )
        evaluation = self.evaluation = Evaluation(step, weights, {}, {})
        for index in self.live:
            outcomes = scored[index] + rolled[index]
            if stops := [outcome for outcome in outcomes if isinstance(outcome, Stop)]:
                self.freeze(index, stops[0])
                continue
            row = {"step": step, "updates": self.agent.updates_at(step)} | self.progress[index].columns(
                self.runs[index]
            )
            row |= score_columns([outcome for outcome in outcomes if isinstance(outcome, Score)])
            self.progress[index].latest = evaluation.rows[index] = row
            evaluation.bias_rollouts[index] = [
                outcome for outcome in outcomes if isinstance(outcome, BiasRollout)
            ]
        results = self._evaluation_results()
        with fixed_threads(1):
            event["evaluation_metrics"] = results
            make_callback(
                "on_evaluate_end", self.callbacks, self.config.callbacks_on_evaluate_end, kwargs=event
            )
        return results

    def _evaluation_results(self) -> dict[str, Any]:
        rows = {self.runs[index].id: self.progress[index].latest for index in self.live}
        mean = mean_or_none(row.get("eval_return") for row in rows.values())
        return {ENV_RUNNER_RESULTS: {"episode_return_mean": math.nan if mean is None else mean}, "runs": rows}

    def _summary(self, result: dict[str, Any], rate: float) -> dict[str, Any]:
        train_return = mean_or_none(mean_or_none(self.progress[index].recent_returns) for index in self.live)
        sampling = {"episode_return_mean": math.nan if train_return is None else train_return}
        return {
            "step": self.agent.step,
            "steps_per_second": rate,
            "eval_step": max(progress.latest.get("step", 0) for progress in self.progress),
            "score": pack_score(None if p.stop else p.latest.get("eval_return") for p in self.progress),
            "stopped": {
                run.id: p.stop._asdict() for run, p in zip(self.runs, self.progress, strict=True) if p.stop
            },
            "done": self.is_done,
            ENV_RUNNER_RESULTS: result.get(ENV_RUNNER_RESULTS, {}) | sampling,
            EVALUATION_RESULTS: self._evaluation_results(),
        }

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> dict[str, Any]:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if self._check_component(_PROGRESS, components, not_components):
            state[_PROGRESS] = [
                (asdict(p), self.sampler.state(index)) for index, p in enumerate(self.progress)
            ]
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        for index, (facts, episodes) in enumerate(state.get(_PROGRESS, ())):
            self.progress[index] = Progress(**facts)
            self.sampler.load(index, episodes)
        make_callback("on_checkpoint_loaded", self.scheduled, kwargs={"algorithm": self})

    def cleanup(self) -> None:
        for callback in getattr(self, "scheduled", ()):
            callback.close()
        super().cleanup()
