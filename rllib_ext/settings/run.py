"""A run: one seed of one setting of one algorithm on one task."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rllib_ext.errors import UserError, did_you_mean
from rllib_ext.extend import scalar_defaults
from rllib_ext.settings.definitions import ALGOS, DEFINITIONS, Names, Real, Settings, Whole

_WHOLE: TypeAdapter[int] = TypeAdapter(Whole)
_REAL: TypeAdapter[float] = TypeAdapter(Real)
_NAMES: TypeAdapter[tuple[str, ...]] = TypeAdapter(Names)
_USED_BY = {algo: {name for name, about in DEFINITIONS.items() if algo in about.algos} for algo in ALGOS}
_SPECIAL_DEFAULTS = {name: about for name, about in DEFINITIONS.items() if about.defaults}


@dataclass(frozen=True)
class Run:
    algo: str
    env: str
    seed: int
    steps: int
    settings: Settings
    scalars: dict[str, float] = field(default_factory=dict)
    """The settings that users' loss terms declare."""

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every setting that this algorithm uses, users' scalars included, as JSON values."""
        return self.settings.model_dump(mode="json", include=_USED_BY[self.algo]) | self.scalars

    @cached_property
    def id(self) -> str:
        """Derives from all that affects results, and not from `steps` or placement."""
        identity = {
            k: v for k, v in self.values.items() if k in self.scalars or DEFINITIONS[k].affects_results
        }
        text = json.dumps([self.algo, self.env, self.seed, identity], sort_keys=True)
        task = re.sub(r"[^A-Za-z0-9-]+", "-", self.env.rpartition(":")[2]).strip("-")[:40]
        return f"{self.algo}_{task}_s{self.seed}_{hashlib.sha256(text.encode()).hexdigest()[:12]}"

    @cached_property
    def pack_key(self) -> str:
        """Equal for runs that have the same shapes and schedule, and so can share a pack."""
        shared = {
            k: v for k, v in self.values.items() if k not in self.scalars and not DEFINITIONS[k].per_run
        }
        return json.dumps([self.algo, self.env, self.steps, shared], sort_keys=True)

    @property
    def last_step(self) -> int:
        return self.round_up(self.steps)

    def round_up(self, step: int) -> int:
        """A run's environments step together, so it can only stop at multiples of their number."""
        return step + -step % self.settings.envs_per_run

    def is_due(self, interval: int, step: int) -> bool:
        """Whether an event that comes every `interval` steps falls at `step`."""
        return interval > 0 and step > 0 and step % interval < self.settings.envs_per_run

    def next_due(self, interval: int, step: int) -> int:
        """The first step after `step` at which such an event falls."""
        return self.round_up((step // interval + 1) * interval)


def applies(name: str, algo: str) -> bool:
    """Whether an algorithm uses a setting. A name that is not built in is left for `make_run` to judge."""
    return name not in DEFINITIONS or algo in DEFINITIONS[name].algos


def whole_number(name: str, value: Any, least: int = 0) -> int:
    number = _validated(_WHOLE, name, value)
    if number < least:
        raise UserError(f"{name} = {value!r} should be at least {least}.")
    return number


def check_runners(runners: int, pack_size: int, run: Run) -> None:
    environments = pack_size * run.settings.envs_per_run
    if runners > environments:
        raise UserError(
            f"{runners} env runners are more than the pack's {environments} environment(s). "
            f"Set envs_per_run to at least {-(-runners // pack_size)}, or ask for fewer runners."
        )


def make_run(algo: str, env: str, seed: Any, steps: Any, given: Mapping[str, Any]) -> Run:
    """Checks what the user gave and fills in the defaults for this algorithm and task."""
    if algo not in ALGOS:
        raise UserError(
            f"Unknown algorithm {algo!r}.{did_you_mean(algo, ALGOS)} Choose from {', '.join(ALGOS)}."
        )
    scalars = scalar_defaults(_validated(_NAMES, "extensions", given.get("extensions", ())))
    if taken := scalars.keys() & DEFINITIONS.keys():
        raise UserError(f"A loss term declares {min(taken)!r}, which is a built-in setting. Rename it.")
    values = _special_defaults(algo, env, given.get("preset") == "paper")
    for name, value in given.items():
        if name in scalars:
            scalars[name] = _validated(_REAL, name, value)
        elif name not in DEFINITIONS:
            raise UserError(f"Unknown setting {name!r}.{did_you_mean(name, [*DEFINITIONS, *scalars])}")
        elif not applies(name, algo):
            raise UserError(f"{name} is a setting of {', '.join(DEFINITIONS[name].algos)}, not of {algo}.")
        else:
            values[name] = value
    try:
        settings = Settings(**values)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise _out_of_range(name, values[name], error) from None
    _check_together(algo, settings)
    return Run(
        algo, env, whole_number("seed", seed), whole_number("steps", steps, least=1), settings, scalars
    )


def _special_defaults(algo: str, env: str, paper: bool) -> dict[str, Any]:
    """Later cases win: the algorithm, then the task, then the preset."""
    cases = [algo]
    if env.startswith("Pendulum-"):
        cases += ["pendulum", f"{algo} on pendulum"]
    if paper:
        cases += ["paper", f"paper on {env.partition('/')[0]}"]
    return {
        name: about.defaults[case]
        for case in cases
        for name, about in _SPECIAL_DEFAULTS.items()
        if case in about.defaults and algo in about.algos
    }


def _check_together(algo: str, settings: Settings) -> None:
    if settings.reset_eta_min > settings.reset_eta_max:
        raise UserError(
            f"reset_eta_min = {settings.reset_eta_min} is above reset_eta_max = {settings.reset_eta_max}."
        )
    if settings.layer_norm and settings.critic_network:
        raise UserError("layer_norm changes the built-in critic. Put nn.LayerNorm in your critic_network.")
    if algo == "ppo":
        if settings.batch_size < 2:
            raise UserError("batch_size should be at least 2 for ppo, which standardises each minibatch.")
        for name in ("batch_size", "envs_per_run"):
            if settings.rollout_steps % getattr(settings, name):
                raise UserError(
                    f"rollout_steps = {settings.rollout_steps} should be a multiple of "
                    f"{name} = {getattr(settings, name)}."
                )


def _validated(adapter: TypeAdapter[Any], name: str, value: Any) -> Any:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise _out_of_range(name, value, error) from None


def _out_of_range(name: str, value: Any, error: ValidationError) -> UserError:
    reason = re.sub(r"^(Input|Value error,) ", "", error.errors()[0]["msg"])
    return UserError(f"{name} = {value!r}: {reason}.")
