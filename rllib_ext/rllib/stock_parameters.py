"""The user's options for stock RLlib, and the parameters of their RLModule that those name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn

from rllib_ext.errors import UserError, did_you_mean
from rllib_ext.methods.spectral import as_matrix
from rllib_ext.settings import Settings, make_run

_PATTERNS = ("critic_parameters", "actor_parameters")
_SETTINGS = ("critic_entropy_coef", "reset_interval", "dormancy_threshold", "reset_eta_min", "reset_eta_max")


@dataclass(frozen=True)
class Weight:
    """A parameter with two or more axes, and the layer that says which of them is the output."""

    parameter: nn.Parameter
    layer: nn.Module

    def matrix(self, like_parameter: Tensor) -> Tensor:
        """The parameter, or its gradient, with a row per output channel."""
        if getattr(self.layer, "transposed", False):  # stored as [in, out / groups, ...]
            groups = like_parameter.unflatten(0, (self.layer.groups, -1))
            like_parameter = groups.transpose(1, 2).flatten(0, 1)
        return as_matrix(like_parameter)


@dataclass(frozen=True)
class Network:
    """The named part of an RLModule. `weights` leaves out biases and normalisation gains."""

    parameters: dict[str, nn.Parameter]
    weights: dict[str, Weight]


@dataclass(frozen=True)
class Selection:
    """What to do with one RLModule. The actor is empty if the user named none."""

    settings: Settings
    critic: Network
    actor: Network


def select(module: nn.Module, options: Mapping[str, Any]) -> Selection:
    """Checks the options, and finds the trainable parameters that their patterns match."""
    known = (*_PATTERNS, *_SETTINGS)
    for name in options:
        if name not in known:
            raise UserError(
                f"Unknown option {name!r}.{did_you_mean(name, known)} Stock RLlib takes {', '.join(known)}."
            )
    # The settings have the ranges and defaults that they have in our own `sac`.
    given = {name: options[name] for name in _SETTINGS if name in options}
    settings = make_run("sac", env="", seed=0, steps=1, given=given).settings
    critic, actor = (_network(module, name, options.get(name) or ()) for name in _PATTERNS)
    if not critic.parameters:
        raise UserError(f"Name the critic in critic_parameters. {_listing(module)}")
    if settings.reset_interval and not actor.parameters:
        raise UserError(f"Resets need actor_parameters: the actor's dormancy sets η. {_listing(module)}")
    if both := critic.parameters.keys() & actor.parameters.keys():
        raise UserError(
            f"{min(both)} is in both critic_parameters and actor_parameters. Name a shared layer in one: "
            "in the critic's, it is penalised."
        )
    return Selection(settings, critic, actor)


def _network(module: nn.Module, option: str, patterns: Any) -> Network:
    patterns = [patterns] if isinstance(patterns, str) else patterns
    if not isinstance(patterns, list | tuple) or not all(isinstance(pattern, str) for pattern in patterns):
        raise UserError(f"{option} = {patterns!r} should be a list of patterns such as 'vf.*'.")
    parameters = {}
    for pattern in patterns:
        matches = {name: parameter for name, parameter in _trainable(module) if fnmatchcase(name, pattern)}
        if not matches:
            raise UserError(f"{pattern!r} in {option} matches no parameter. {_listing(module)}")
        parameters.update(matches)
    weights = {}
    for name, parameter in parameters.items():
        layer = module.get_submodule(name.rpartition(".")[0])
        # After a convolution, these layers' gains and biases have the shape of an image.
        if parameter.ndim >= 2 and not isinstance(layer, nn.LayerNorm | nn.RMSNorm):
            weights[name] = Weight(parameter, layer)
    if parameters and not weights:
        raise UserError(f"{option} matches no weight matrix, only {', '.join(parameters)}.")
    return Network(parameters, weights)


def _trainable(module: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    """Leaves out target networks and frozen layers."""
    return ((name, parameter) for name, parameter in module.named_parameters() if parameter.requires_grad)


def _listing(module: nn.Module) -> str:
    return f"The module's trainable parameters are: {', '.join(name for name, _ in _trainable(module))}."
