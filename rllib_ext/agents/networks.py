"""One run's networks as ordinary modules. They define the parameters' names, shapes and initial values."""

import contextlib
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rllib_ext.agents.streams import Purpose, stream_seed
from rllib_ext.envs import Spaces
from rllib_ext.errors import UserError
from rllib_ext.extend import import_user_module
from rllib_ext.settings import SOFT, Run

Role = Literal["actor", "critic"]


def activations(setting: str, layers: int) -> list[str]:
    first, _, rest = setting.partition("-")
    return [first] + [rest or first] * (layers - 1)


class MLP(nn.Module):
    def __init__(self, widths: Sequence[int], activation: str, layer_norm: bool = False) -> None:
        super().__init__()
        hidden = widths[1:-1]
        self.activations = activations(activation, len(hidden))
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in hidden if layer_norm)

    def forward(self, x: Tensor) -> Tensor:
        for index, activation in enumerate(self.activations):
            x = self.layers[index](x)
            x = getattr(functional, activation)(self.norms[index](x) if self.norms else x)
        return self.layers[-1](x)


def weight_matrices(network: nn.Module) -> list[Tensor]:
    """A network's weights, with one row for each neuron or output channel. Biases and gains are left out."""
    return [parameter.flatten(1) for parameter in network.parameters() if parameter.ndim > 1]


def copies(run: Run, role: Role) -> int:
    """Off-policy critics come as twins."""
    return 2 if role == "critic" and run.algo != "ppo" else 1


def sizes(run: Run, spaces: Spaces, role: Role) -> tuple[int, int]:
    """Inputs and outputs. A soft actor gives means, then log standard deviations."""
    if role == "actor":
        return spaces.observation_size, spaces.action_size * (2 if run.algo in SOFT else 1)
    return spaces.observation_size + (0 if run.algo == "ppo" else spaces.action_size), 1


def fresh_network(run: Run, spaces: Spaces, role: Role, copy: int = 0, step: int = 0) -> nn.Module:
    """A newly initialised network, which depends on the run and on the step it is drawn for alone."""
    purpose = Purpose.ACTOR_INIT if role == "actor" else Purpose.CRITIC_INIT
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_seed(run.seed, purpose, copy, step))
        network = _construct(run, spaces, role)
        if isinstance(network, MLP):
            _initialise(network, run.settings.init, output_gain=0.01 if role == "actor" else 1.0)
    if role == "critic":
        for parameter in network.parameters():
            if parameter.ndim > 1:
                parameter.mul_(run.settings.critic_init_scale)
    return network


def stored_networks(run: Run, spaces: Spaces, role: Role, arrays: Mapping[str, Any]) -> list[nn.Module]:
    """The actor, or each critic, from one run's named arrays."""
    networks = []
    for copy in range(copies(run, role)):
        with torch.random.fork_rng(devices=[]):
            network = _construct(run, spaces, role)
        for name, parameter in network.named_parameters():
            parameter.copy_(torch.tensor(arrays[f"{role}.{name}"][copy]))
        networks.append(network)
    return networks


def _construct(run: Run, spaces: Spaces, role: Role) -> nn.Module:
    settings = run.settings
    inputs, outputs = sizes(run, spaces, role)
    network: nn.Module
    if name := getattr(settings, f"{role}_network"):
        network = _users_network(name, inputs, outputs, settings.hidden)
    else:
        layer_norm = settings.layer_norm and role == "critic"
        network = MLP([inputs, *settings.hidden, outputs], settings.activation, layer_norm)
    if role == "actor" and run.algo == "ppo" and not spaces.discrete:
        network.register_parameter("log_std", nn.Parameter(torch.zeros(outputs)))
    return network.requires_grad_(False)


def _initialise(network: MLP, init: str, output_gain: float) -> None:
    if init == "torch":
        return
    layers: list[Any] = list(network.layers)
    for layer in layers:
        if init == "xavier":
            nn.init.xavier_uniform_(layer.weight)
        else:
            nn.init.orthogonal_(layer.weight, output_gain if layer is layers[-1] else math.sqrt(2))
        nn.init.zeros_(layer.bias)


@contextlib.contextmanager
def _other_generators_follow_torch() -> Iterator[None]:
    """A user's initialiser may draw from NumPy or from `random`, and must repeat with the seed too."""
    numpys, pythons = np.random.get_state(), random.getstate()
    np.random.seed(torch.initial_seed() % 2**32)
    random.seed(torch.initial_seed())
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)


def _users_network(name: str, inputs: int, outputs: int, hidden: Sequence[int]) -> nn.Module:
    module, _, attribute = name.partition(":")
    kind = getattr(import_user_module(module), attribute, None)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise UserError(f"{name!r} should name a subclass of torch.nn.Module, as module:Class.")
    try:
        with _other_generators_follow_torch():
            network = kind(inputs, outputs, hidden)
        if any(True for _ in network.buffers()) or not all(p.requires_grad for p in network.parameters()):
            raise TypeError("buffers and frozen parameters are not supported")
        shape = torch.func.vmap(network)(torch.zeros(1, 2, inputs)).shape[1:]
    except Exception as error:
        raise UserError(
            f"The network {name}({inputs}, {outputs}, {hidden}) cannot be used: {error}"
        ) from error
    if shape != (2, outputs):
        raise UserError(f"{name} should map [batch, {inputs}] to [batch, {outputs}], not to {list(shape)}.")
    return network
