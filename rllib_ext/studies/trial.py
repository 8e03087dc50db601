"""A pack as a Tune trial that keeps itself in the store, and restores itself from there."""

import time
from dataclasses import asdict
from importlib import metadata
from typing import Any, ClassVar

from rllib_ext.agents.model import of_runs, to_arrays
from rllib_ext.errors import UserError
from rllib_ext.rllib.algorithm import PackAlgorithm
from rllib_ext.rllib.algorithms import CONFIGS
from rllib_ext.rllib.config import PackConfig
from rllib_ext.rllib.progress import Progress
from rllib_ext.rollouts.guard import Stop
from rllib_ext.store.checkpoints import Checkpoints
from rllib_ext.store.history import History
from rllib_ext.store.lock import owner
from rllib_ext.store.record import RunRecord, Status
from rllib_ext.store.store import Store
from rllib_ext.studies.packing import Pack

_PACKAGES = ("rllib-ext", "ray", "torch", "numpy", "gymnasium", "mujoco", "lingam", "scikit-learn")
_SUITES = ("metaworld", "dm_control", "gymnasium-robotics")


def describe(pack: Pack) -> dict[str, Any]:
    """A trial's config, which loggers show."""
    run = pack.runs[0]
    shared = {name: v for name, v in run.values.items() if all(each.values[name] == v for each in pack.runs)}
    runs = [
        {"seed": each.seed} | {k: v for k, v in each.values.items() if k not in shared} for each in pack.runs
    ]
    placement = {"env_runners": pack.runners, "gpus": pack.gpus}
    return {
        "algo": run.algo,
        "env": run.env,
        "steps": run.steps,
        "settings": shared,
        "runs": runs,
    } | placement


def _pack_config(description: dict[str, Any], eager: bool = False) -> PackConfig:
    config = CONFIGS[description["algo"]]().environment(description["env"])
    config.pack(description["settings"] | run for run in description["runs"])
    config.training(steps=description["steps"]).debugging(eager=eager)
    config.env_runners(num_env_runners=description["env_runners"])
    config.resources(num_cpus_for_main_process=description["settings"]["learner_threads"])
    return config.learners(num_gpus_per_learner=description["gpus"])


def _versions() -> dict[str, str]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in (*_PACKAGES, *_SUITES)}
    return {name: distribution.version for name, distribution in found.items() if distribution}


class StudyTrial(PackAlgorithm):
    # Set on a subclass for each command, and not in the config, since a URI may hold a password.
    out: ClassVar[str]
    token: ClassVar[str]
    eager: ClassVar[bool] = False

    iteration_limit_s = 2.0
    """Often enough to show progress and to hear a request to stop."""

    def __init__(self, config: dict[str, Any], **kwargs: Any) -> None:
        self._algo = config["algo"]
        super().__init__(_pack_config(config, self.eager), **kwargs)

    def get_default_config(self) -> PackConfig:  # type: ignore[override]
        return CONFIGS[self._algo]()

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        pack_config = _pack_config(config)
        return pack_config.algo_class.default_resource_request(pack_config.to_dict())

    def setup(self, config: Any) -> None:
        super().setup(config)
        self.store = Store(self.out)
        self.interrupted = self._asked_to_stop()
        self.histories = [History(self.store, run) for run in self.runs]
        self.checkpoints = [Checkpoints(self.store.folder(run.id)) for run in self.runs]
        self.records = [RunRecord.read(self.store.folder(run.id)) for run in self.runs]
        self._versions = _versions()
        self._restore()
        for index in self.live:  # so that a policy can be used before the first checkpoint
            self._record(index, "unfinished", self.agent.step)
        self._clock = time.perf_counter()

    def _asked_to_stop(self) -> bool:
        holder = owner(self.store.root)
        if holder.get("token") != self.token:
            raise RuntimeError("This node does not share --out with the command, or the command has ended.")
        return bool(holder["stop"])

    def _restore(self) -> None:
        """From the latest checkpoint that every run has: a crash may have come between one's and the next's."""
        for progress, record in zip(self.progress, self.records, strict=True):
            if record.status == "diverged" or record.status == "failed":
                progress.stop = Stop(record.step, record.status, record.reason or "")
        common = [{0, *self.checkpoints[index].steps()} for index in self.live]
        self.agent.step = self._saved_step = max(set.intersection(*common)) if common else 0
        for index in self.live:
            try:
                self._restore_run(index, self.agent.step)
            except UserError as error:
                self.freeze(index, Stop(self.agent.step, "failed", str(error)))

    def _restore_run(self, index: int, step: int) -> None:
        if step:
            arrays, facts = self.checkpoints[index].load(step)
            self.agent.load(index, arrays)
            for first, rows in self.checkpoints[index].replay(self.agent.replay.oldest(step)):
                self.agent.replay.write(first, rows, index)
            self.sampler.load(index, arrays)
            self.progress[index] = Progress(**facts)
        self.checkpoints[index].prune(step)
        self.histories[index].rewind(step)
        if self.progress[index].latest.get("step") not in [row["step"] for row in self.histories[index].rows]:
            self.progress[index].latest = {}  # a closing evaluation, which an extension has dropped

    def restart_clock(self) -> None:
        """A trial's time between iterations is part of what its runs cost."""

    def next_event(self) -> int:
        run = self.runs[0]
        return min(super().next_event(), run.next_due(run.settings.checkpoint_interval, self.agent.step))

    def training_step(self) -> None:
        try:
            super().training_step()
        except UserError as error:  # a fault in the user's own code, which a retry would only repeat
            if self.eager:
                raise
            for index in self.live:
                self.freeze(index, Stop(self.agent.step, "failed", str(error)))
            self.evaluation = None
            self.conclude_step()

    def conclude_step(self) -> None:
        """Rows and stops are written before the checkpoint that depends on them, and completion after it."""
        self.interrupted = self._asked_to_stop()
        run, step = self.runs[0], self.agent.step
        if evaluation := self.evaluation:
            self.store.root.each(
                lambda i: self.histories[i].add(evaluation.rows[i], of_runs(evaluation.weights, i)),
                evaluation.rows,
            )
            self.evaluation = None
        for index, progress in enumerate(self.progress):
            if progress.stop and self.records[index].status == "unfinished":
                self._record(index, progress.stop.status, progress.stop.step, progress.stop.reason)
        if self.is_done or self.interrupted or run.is_due(run.settings.checkpoint_interval, step):
            self._checkpoint(step)

    def _checkpoint(self, step: int) -> None:
        tensors, replay = self.agent.tensors(), self.agent.replay

        def save(index: int) -> None:
            arrays = to_arrays(
                {name: tensor[index] for name, tensor in tensors.items()}
            ) | self.sampler.state(index)
            self.checkpoints[index].save(
                step,
                arrays,
                asdict(self.progress[index]),
                replay.oldest(step),
                lambda first, end: replay.read(first, end, index).cpu().numpy(),
            )

        def settle(index: int) -> None:
            self.checkpoints[index].prune(step)
            self.histories[index].prune()
            self._record(index, "completed" if self.is_done else "unfinished", step)

        if step > self._saved_step:
            self.store.root.each(save, self.live)
            self._saved_step = step
        self.store.root.each(settle, self.live)

    def _record(self, index: int, status: Status, step: int, reason: str | None = None) -> None:
        record = self.records[index]
        record.status, record.step, record.reason = status, step, reason
        record.notes = self.progress[index].notes(self.runs[index]) if status == "completed" else []
        record.spaces, record.versions = self.agent.spaces.to_json(), self._versions
        record.write(self.store.folder(record.run_id))

    def step(self) -> dict[str, Any]:
        result = super().step()
        ended = self.is_done or self.interrupted
        return result | {"done": ended, "ended_itself": ended}
