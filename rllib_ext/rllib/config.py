"""The AlgorithmConfig of a pack. Its settings have the names that they have everywhere else."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import gymnasium as gym
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_context import EnvContext
from ray.tune.registry import ENV_CREATOR, _global_registry

from rllib_ext.errors import UserError, did_you_mean
from rllib_ext.rllib.learner import PackLearner
from rllib_ext.rllib.module import PackModule
from rllib_ext.rllib.runner import PackEnvRunner
from rllib_ext.settings import DEFINITIONS, Run, make_run
from rllib_ext.settings.run import check_runners

ALGORITHMS: dict[str, type] = {}
"""Filled as each is defined. Ray cannot export an actor class whose attributes refer back to it."""

_ENDLESS = 2**62
_REPLACED = {
    "lr": "actor_lr and critic_lr",
    "train_batch_size": "batch_size, or PPO's rollout_steps",
    "_train_batch_size_per_learner": "batch_size, or PPO's rollout_steps",
    "minibatch_size": "batch_size",
    "num_epochs": "epochs",
    "grad_clip": "PPO's max_grad_norm",
    "num_envs_per_env_runner": "envs_per_run",
    "rollout_fragment_length": "chunk_steps",
    "evaluation_duration": "eval_episodes",
    "evaluation_num_env_runners": "num_env_runners, which evaluate too",
    "evaluation_config": "eval_episodes and eval_interval",
    "explore": "evaluate()",
    "_model_config": "hidden, activation, actor_network and critic_network",
    "_rl_module_spec": "actor_network and critic_network",
    "_env_to_module_connector": "a gymnasium wrapper",
    "_module_to_env_connector": "a gymnasium wrapper",
    "_learner_connector": "a gymnasium wrapper",
    "clip_rewards": "a gymnasium wrapper",
}
"""RLlib's settings that would have no effect here, and so are refused, with what takes their place."""


class PackConfig(AlgorithmConfig):
    """A setting that is None takes its default for the algorithm and the task."""

    ALGO: ClassVar[str]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or ALGORITHMS[self.ALGO])
        for name in DEFINITIONS:
            setattr(self, name, None)
        self.steps: int | None = None
        self.members: list[dict[str, Any]] = [{}]
        self.eager = False
        self.num_env_runners = 0
        self.num_gpus_per_learner = int(torch.cuda.is_available())
        self.env_runner_cls = PackEnvRunner
        self.create_env_on_local_worker = True
        self.min_time_s_per_iteration = 0
        self.log_sys_usage = False
        self._dont_auto_sync_env_runner_states = True

    def training(self, **settings: Any) -> Self:
        """Sets any setting, a scalar of your own loss terms, or `steps`, after which `train()` is done."""
        rllib_names = AlgorithmConfig.training.__annotations__.keys() - DEFINITIONS.keys()
        super().training(**{name: settings.pop(name) for name in rllib_names & settings.keys()})
        for name, value in settings.items():
            if (
                name not in DEFINITIONS
                and name != "steps"
                and not (settings.get("extensions") or self.extensions)
            ):
                raise UserError(f"Unknown setting {name!r}.{did_you_mean(name, DEFINITIONS)}")
            setattr(self, name, value)
        return self

    def pack(self, runs: Iterable[int | Mapping[str, Any]]) -> Self:
        """Trains several runs at once. Each is a seed, or a mapping of `seed` and per-run settings."""
        self.members = [dict(run) if isinstance(run, Mapping) else {"seed": run} for run in runs]
        return self

    def debugging(self, *, eager: bool | None = None, **kwargs: Any) -> Self:
        """`eager` runs everything in this process, uncompiled and without the environment's time-out."""
        if eager is not None:
            self.eager = eager
        return super().debugging(**kwargs)

    def runs(self) -> list[Run]:
        """The pack's runs, with every setting resolved."""
        if self.env is None:
            raise UserError("The config names no task. Call .environment('HalfCheetah-v4'), for example.")
        own = DEFINITIONS.keys() | (vars(self).keys() - vars(type(self)()).keys() - {"class"})
        shared = {name: getattr(self, name) for name in sorted(own) if getattr(self, name) is not None}
        if self.env_config:
            shared["env_kwargs"] = {**self.env_config, **shared.get("env_kwargs", {})}
        env, steps = (
            str(getattr(self.env, "__name__", self.env)),
            _ENDLESS if self.steps is None else self.steps,
        )
        runs = []
        for member in self.members:
            given = {"seed": self.seed or 0} | shared | member
            runs.append(make_run(self.ALGO, env, given.pop("seed"), steps, given))
        return runs

    def env_creator(
        self, env_kwargs: Mapping[str, Any], worker_index: int = 0
    ) -> Callable[[], gym.Env] | None:
        """For an environment that is a class or is in Tune's registry; None for gymnasium's own names."""
        context = EnvContext(dict(env_kwargs), worker_index, num_workers=self.num_env_runners)
        if not isinstance(self.env, str):
            return partial(self.env, context)
        if _global_registry.contains(ENV_CREATOR, self.env):
            return partial(_global_registry.get(ENV_CREATOR, self.env), context)
        return None

    def validate(self) -> None:
        if self.in_evaluation:  # RLlib derives this copy for evaluation runners, which a pack does not have
            return
        defaults = type(self)()
        for name, replacement in _REPLACED.items():
            if (getattr(self, name) or None) != (getattr(defaults, name) or None):
                raise UserError(f"RLlib's {name.lstrip('_')} has no effect here. Use {replacement}.")
        if self.num_learners:
            raise UserError(
                "The Learner lives in the trial, so num_learners must be 0. Scale out with more packs."
            )
        runs = self.runs()
        if not runs or len({run.id for run in runs}) < len(runs):
            raise UserError("A pack needs at least one run, and no run twice.")
        if len({run.pack_key for run in runs}) > 1:
            per_run = ", ".join(name for name, about in DEFINITIONS.items() if about.per_run)
            raise UserError(f"The runs of a pack may differ only in seed, your own scalars, and {per_run}.")
        check_runners(self.num_env_runners, len(runs), runs[0])
        if self.eager and self.num_env_runners:
            raise UserError("eager runs everything in one process, so it takes no env runners.")
        super().validate()

    def _validate_new_api_stack_settings(self) -> None:
        """RLlib's own check warns of a migration that does not concern this algorithm."""
        if not (self.enable_rl_module_and_learner and self.enable_env_runner_and_connector_v2):
            raise UserError(f"{self.ALGO} runs on RLlib's new API stack only.")

    def get_default_learner_class(self) -> type:
        return PackLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(
            PackModule, model_config={"runs": self.runs(), "gpu": self.num_gpus_per_learner > 0}
        )
