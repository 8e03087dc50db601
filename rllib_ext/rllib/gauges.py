"""Each run's vital signs as Prometheus metrics. Ray adds the prefix `ray_`."""

from typing import Any

from ray.util.metrics import Gauge

from rllib_ext.rllib.callbacks import CausalWeights, ScheduledCallback

_TAGS = ("run_id", "algo", "env", "seed")
GAUGES = {
    "step": "Environment steps of the run.",
    "steps_per_second": "Its rate over the latest iteration.",
    "eval_return": "Its latest evaluation return.",
    "train_return": "Mean return of its last 25 training episodes.",
    "critic_rank_entropy": "Mean rank entropy of its critics.",
    "actor_dormancy": "Share of its actor's neurons that are dormant.",
    "critic_dormancy": "Share of its critics' neurons that are dormant.",
    "resets": "Soft resets so far.",
    "causal_fit_seconds": "How long its latest causal fit took.",
    "causal_fit_failures": "Causal fits that failed so far.",
}


class Gauges(ScheduledCallback):
    def on_algorithm_init(self, *, algorithm: Any, **kwargs: Any) -> None:
        self.gauges = {name: Gauge(f"rllib_ext_{name}", meaning, _TAGS) for name, meaning in GAUGES.items()}
        causal = [callback for callback in algorithm.callbacks if isinstance(callback, CausalWeights)]
        self.fit_seconds = causal[0].fit_seconds if causal else {}

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **kwargs: Any) -> None:
        for index, (run, progress) in enumerate(zip(algorithm.runs, algorithm.progress, strict=True)):
            is_running = progress.stop is None and not result["done"]
            values = progress.latest | progress.columns(run)
            values["step"] = progress.stop.step if progress.stop else result["step"]
            values["steps_per_second"] = result["steps_per_second"] if is_running else 0.0
            values["causal_fit_seconds"] = self.fit_seconds.get(index)
            tags = dict(zip(_TAGS, (run.id, run.algo, run.env, str(run.seed)), strict=True))
            for name, gauge in self.gauges.items():
                if values.get(name) is not None:
                    gauge.set(values[name], tags)
