"""Every setting's one definition: type, range, default and help."""

import contextlib
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

CAUSAL = ("ace", "causal-sac")
SOFT = (*CAUSAL, "sac")
OFF_POLICY = (*SOFT, "td3")
ALGOS = (*OFF_POLICY, "ppo")
TD3, PPO = ("td3",), ("ppo",)


def _number(value: Any) -> Any:
    """Reads 1e6 and 100_000 from text, and refuses the booleans that Python would count as 0 and 1."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(value)
    return value


def _sequence(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_number)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Widths = Annotated[tuple[Count, ...], Field(min_length=1), BeforeValidator(_sequence)]
Names = Annotated[tuple[str, ...], BeforeValidator(_sequence)]


@dataclass(frozen=True)
class About:
    """What a setting means, beyond its type and its usual default."""

    help: str
    algos: tuple[str, ...] = ALGOS
    per_run: bool = False
    """May differ between the runs of a pack."""
    affects_results: bool = True
    """Is part of a run's identity."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """Defaults that replace the usual one, for an algorithm, `pendulum`, `ppo on pendulum` or `paper`."""


class Settings(BaseModel):
    """A run's resolved settings. Those that its algorithm does not use hold their usual default."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    preset: Annotated[
        Literal["default", "paper"],
        About("`paper` takes the sizes and schedule of the ACE authors' code.", SOFT, affects_results=False),
    ] = "default"

    hidden: Annotated[
        Widths, About("Widths of the hidden layers.", defaults={"ppo": (64, 64), "paper": (1024,) * 3})
    ] = (256, 256)
    activation: Annotated[
        Literal["relu", "tanh", "elu", "elu-relu"],
        About("`elu-relu` is ELU in the first layer only.", defaults={"ppo": "tanh", "paper": "elu-relu"}),
    ] = "relu"
    init: Annotated[
        Literal["torch", "orthogonal", "xavier"],
        About(
            "Initialiser of the built-in networks; `torch` is `nn.Linear`'s own.",
            per_run=True,
            defaults={"ppo": "orthogonal", "paper": "xavier"},
        ),
    ] = "torch"
    layer_norm: Annotated[bool, About("LayerNorm before each hidden activation of the critic.")] = False
    actor_network: Annotated[str | None, About("Your own actor, as `module:Class`.")] = None
    critic_network: Annotated[str | None, About("Your own critic, as `module:Class`.")] = None
    extensions: Annotated[Names, About("Modules that hold your own loss terms and metrics.")] = ()

    batch_size: Annotated[Count, About("Transitions per update.", defaults={"ppo": 64, "paper": 512})] = 256
    actor_lr: Annotated[
        NonNegative, About("The actor's learning rate.", per_run=True, defaults={"ppo on pendulum": 1e-3})
    ] = 3e-4
    critic_lr: Annotated[
        NonNegative, About("The critic's learning rate.", per_run=True, defaults={"ppo on pendulum": 1e-3})
    ] = 3e-4
    gamma: Annotated[Fraction, About("Discount.", per_run=True, defaults={"ppo on pendulum": 0.9})] = 0.99

    critic_entropy_coef: Annotated[
        NonNegative, About("Weight of the critic's summed rank entropy in its loss.", per_run=True)
    ] = 0.0
    critic_init_scale: Annotated[
        Positive, About("Multiplies the critic's initial weight matrices.", per_run=True)
    ] = 1.0
    critic_weight_decay: Annotated[NonNegative, About("Adam's L2 term for the critic.", per_run=True)] = 0.0

    reset_interval: Annotated[
        Whole, About("Steps between soft resets; 0 for none.", defaults={"ace": 100_000})
    ] = 0
    dormancy_threshold: Annotated[
        NonNegative, About("A neuron is dormant at or below this share of its layer's mean.", per_run=True)
    ] = 0.05
    reset_eta_min: Annotated[
        Fraction, About("Least η of a reset.", per_run=True, defaults={"paper": 0.1})
    ] = 0.0
    reset_eta_max: Annotated[Fraction, About("Greatest η of a reset.", per_run=True)] = 0.8

    causal_interval: Annotated[Count, About("Steps between causal fits.", CAUSAL)] = 10_000
    causal_window: Annotated[Count, About("Latest transitions that a fit sees.", CAUSAL)] = 10_000
    causal_delay: Annotated[Whole, About("Steps from a fit's request to its effect.", CAUSAL)] = 1_000
    causal_ordering: Annotated[
        Literal["known", "search"],
        About(
            "`known` takes reward as a sink; `search` runs unconstrained DirectLiNGAM.",
            CAUSAL,
            per_run=True,
            defaults={"paper": "search"},
        ),
    ] = "known"
    causal_weighting: Annotated[
        Literal["signed", "magnitude"],
        About("`signed` is the paper's; `magnitude` ignores sign and units.", CAUSAL, per_run=True),
    ] = "signed"

    random_steps: Annotated[
        Whole,
        About(
            "Steps of uniform actions before learning.",
            OFF_POLICY,
            defaults={"pendulum": 1_000, "paper": 10_000},
        ),
    ] = 5_000
    replay_size: Annotated[Count, About("Transitions that updates sample from.", OFF_POLICY)] = 1_000_000
    updates_per_step: Annotated[Positive, About("Updates per environment step.", OFF_POLICY)] = 1.0
    chunk_steps: Annotated[Count, About("Steps of each environment between weight syncs.", OFF_POLICY)] = 50
    tau: Annotated[Fraction, About("Rate at which target networks follow.", OFF_POLICY, per_run=True)] = 0.005
    actor_delay: Annotated[
        Count,
        About("Critic updates per actor and target update.", OFF_POLICY, defaults={"td3": 2, "paper": 2}),
    ] = 1
    initial_alpha: Annotated[
        NonNegative, About("Initial temperature; 0 removes the entropy bonus.", SOFT, per_run=True)
    ] = 1.0
    alpha_lr: Annotated[NonNegative, About("The temperature's learning rate.", SOFT, per_run=True)] = 3e-4
    exploration_noise: Annotated[
        NonNegative, About("σ of the noise on actions, which are scaled to [−1, 1].", TD3, per_run=True)
    ] = 0.1
    target_noise: Annotated[NonNegative, About("σ of the noise on target actions.", TD3, per_run=True)] = 0.2
    target_noise_clip: Annotated[NonNegative, About("Bound on that noise.", TD3, per_run=True)] = 0.5

    rollout_steps: Annotated[Count, About("Steps per rollout, over all of a run's environments.", PPO)] = 2048
    epochs: Annotated[Count, About("Passes over each rollout.", PPO)] = 10
    gae_lambda: Annotated[Fraction, About("λ of the advantage estimate.", PPO, per_run=True)] = 0.95
    clip_range: Annotated[Positive, About("Clip on the probability ratio.", PPO, per_run=True)] = 0.2
    max_grad_norm: Annotated[
        Positive, About("Gradient norm of actor and critic, each.", PPO, per_run=True)
    ] = 0.5
    policy_entropy_coef: Annotated[
        NonNegative, About("Bonus for the policy's entropy.", PPO, per_run=True)
    ] = 0.0
    normalize_observations: Annotated[bool, About("Standardise observations, clipped at ±10.", PPO)] = True
    normalize_rewards: Annotated[bool, About("Divide rewards by the σ of discounted returns.", PPO)] = True

    envs_per_run: Annotated[Count, About("Environments that each run steps together.")] = 1
    env_kwargs: Annotated[dict[str, JsonValue], About("Keyword arguments for the environment.")] = {}
    max_episode_steps: Annotated[
        Count | None, About("Replaces the task's own time limit.", defaults={"paper on metaworld": 200})
    ] = None

    eval_interval: Annotated[
        Count,
        About(
            "Steps between evaluations.",
            defaults={"ppo": 50_000, "pendulum": 2_500, "ppo on pendulum": 20_000},
        ),
    ] = 10_000
    eval_episodes: Annotated[Count, About("Episodes per evaluation.", defaults={"ppo": 5})] = 10
    bias_rollouts: Annotated[Whole, About("Rollouts per evaluation for value bias; 0 for none.")] = 3
    bias_max_steps: Annotated[Count, About("Most steps in one of those rollouts.")] = 5_000

    checkpoint_interval: Annotated[
        Count, About("Steps between checkpoints.", affects_results=False, defaults={"ppo": 100_000})
    ] = 50_000
    keep_networks: Annotated[
        bool, About("Keep the networks of every evaluation.", per_run=True, affects_results=False)
    ] = False
    env_timeout: Annotated[
        Positive, Field(le=1e6), About("Seconds that one environment call may take.", affects_results=False)
    ] = 120.0
    learner_threads: Annotated[
        Count, About("Cores of each Learner. More can change the last bits.", affects_results=False)
    ] = 1


DEFINITIONS: dict[str, About] = {
    name: next(entry for entry in definition.metadata if isinstance(entry, About))
    for name, definition in Settings.model_fields.items()
}
