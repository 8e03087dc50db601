"""One round of Tune: it places the packs that a source offers, and retries those that die."""

import gc
import importlib
import os
import re
import tempfile
import time
from dataclasses import dataclass
from typing import Any
from unittest import mock

from ray import tune
from ray.tune.search import Searcher

from rllib_ext.errors import UserError
from rllib_ext.store.lock import Lock
from rllib_ext.studies.display import ProgressBar, counted, say
from rllib_ext.studies.packing import Pack
from rllib_ext.studies.trial import StudyTrial, describe

_RETRIES = 3
_PATIENCE_S = 30
_LOGGER_CLASSES = {"wandb": "WandbLoggerCallback", "mlflow": "MLflowLoggerCallback"}
_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the older reporter is the one that can be silent
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # users' relative paths keep their meaning
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # the store remembers, not Tune
}


class PackSource:
    """Offers the packs of a plain sweep, in order."""

    def __init__(self, packs: list[Pack]) -> None:
        self._waiting = iter(packs)

    def next_pack(self) -> Pack | None:
        return next(self._waiting, None)

    def should_prune(self, pack: Pack, result: dict[str, Any]) -> bool:
        return False

    def ended(self, pack: Pack, pruned_at: int | None) -> None:
        """The pack's trial is over; `pruned_at` is set if `should_prune` stopped it."""


@dataclass
class Attempt:
    pack: Pack
    step: int
    error: str | None = None


def make_loggers(loggers: dict[str, dict[str, Any]]) -> list[tune.Callback]:
    callbacks = []
    for name, arguments in loggers.items():
        try:
            importlib.import_module(name)
            kind = getattr(importlib.import_module(f"ray.air.integrations.{name}"), _LOGGER_CLASSES[name])
            callbacks.append(kind(**arguments))
        except ImportError as error:
            raise UserError(
                f"The study names the {name} logger. Install it with: pip install {name}"
            ) from error
        except TypeError as error:
            raise UserError(f"loggers: {name}: {error}") from error
    return callbacks


class _Feeder(Searcher):
    def __init__(self, round_: "Round") -> None:
        super().__init__("score", "max")
        self.round = round_

    def suggest(self, trial_id: str) -> Any:
        pack = None if self.round.lock.stopping else self.round.source.next_pack()
        if pack is None:
            return Searcher.FINISHED
        self.round.attempts[trial_id] = Attempt(pack, pack.start)
        return describe(pack)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.round.end(trial_id, None if error else result)

    def save(self, checkpoint_path: str) -> None:
        """The store is what a later command resumes from."""


class Round(tune.Callback, tune.Stopper):
    def __init__(self, source: PackSource, lock: Lock, bar: ProgressBar) -> None:
        self.source, self.lock, self.bar = source, lock, bar
        self.attempts: dict[str, Attempt] = {}
        self._training: set[str] = set()
        self._last_news = time.monotonic()

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune copies and pickles its configuration, to restore from. Nothing here is restored."""
        return tune.Callback, ()

    def __deepcopy__(self, memo: Any) -> "Round":
        return self

    def fit(self, trainable: type[StudyTrial], at_once: int, loggers: list[tune.Callback]) -> None:
        environment = _ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(at_once)}
        with (
            tempfile.TemporaryDirectory(prefix="rllib-ext-tune-") as scratch,
            mock.patch.dict(os.environ, environment),
        ):
            tune_config = tune.TuneConfig(
                search_alg=_Feeder(self),
                num_samples=-1,
                max_concurrent_trials=at_once,
                trial_name_creator=self._name,
                trial_dirname_creator=_folder_name,
            )
            run_config = tune.RunConfig(
                name=f"rllib-ext-{self.lock.token[:8]}",
                storage_path=scratch,
                stop=self,
                callbacks=[self, *loggers],
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            )
            tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()

    def fit_in_process(self, trainable: type[StudyTrial]) -> None:
        """For a debugger: no Tune, no retries, and exceptions go to the caller."""
        while not self.lock.stopping and (pack := self.source.next_pack()):
            self.attempts["eager"] = Attempt(pack, pack.start)
            trial = trainable(describe(pack))
            try:
                while not self("eager", result := trial.train()) and not result["done"]:
                    pass
            finally:
                trial.stop()
            self.end("eager", result)
            del trial
            gc.collect()  # its replay must go before the next pack's comes

    def end(self, trial_id: str, result: dict[str, Any] | None) -> None:
        attempt = self.attempts[trial_id]
        self.source.ended(attempt.pack, attempt.step if result and not result["ended_itself"] else None)

    @staticmethod
    def _name(trial: Any) -> str:
        return re.sub(r"[^\w.-]+", "-", f"{trial.config['algo']}_{trial.config['env']}_pack_{trial.trial_id}")

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Whether to stop the trial. As a Stopper this hears every result, which as a Callback it would not."""
        attempt, self._last_news = self.attempts[trial_id], time.monotonic()
        self.bar.advance(len(attempt.pack.runs) * (result["step"] - attempt.step))
        attempt.step = result["step"]
        self.bar.report(trial_id, len(attempt.pack.runs), result)
        self._training.add(trial_id)
        return self.source.should_prune(attempt.pack, result)

    def stop_all(self) -> bool:
        """After a signal, once every trial that was training has checkpointed."""
        return self.lock.stopping and not self._training

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._training.discard(trial.trial_id)
        self.bar.forget(trial.trial_id)

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.on_trial_complete(iteration, trials, trial)
        say(f"Trial {trial} died, and goes on from its checkpoint: {_cause(trial)}")

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.on_trial_complete(iteration, trials, trial)
        self.attempts[trial.trial_id].error = _cause(trial)

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if time.monotonic() - self._last_news > _PATIENCE_S:
            self._last_news = time.monotonic()
            if not any(trial.status == "RUNNING" for trial in trials) and (
                waiting := [
                    self.attempts[trial.trial_id].pack for trial in trials if trial.status == "PENDING"
                ]
            ):
                say(
                    f"Waiting for the cluster to supply {counted(waiting[0].cpus, 'CPU')} and "
                    f"{counted(waiting[0].gpus, 'GPU')} for a pack."
                )


def _folder_name(trial: Any) -> str:
    return str(trial.trial_id)


def _cause(trial: Any) -> str:
    """The last exception in the trial's traceback."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(trial.get_error() or ""))
    lines = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", text, re.MULTILINE)
    if not lines or "ActorDiedError" in lines[-1]:
        return "its process or node was lost (a kill, a crash, lack of memory, or a hang in native code)"
    return str(lines[-1])
