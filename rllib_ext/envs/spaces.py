"""An environment's observations and actions as the flat vectors that networks use."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

from rllib_ext.errors import UserError

_NO_BOUND = 1e10
"""MuJoCo writes this for an actuator without limits, and others write the largest float."""


@dataclass(frozen=True, eq=False)
class Spaces:
    observation_size: int
    action_size: int
    """Action dimensions, or choices if discrete."""
    discrete: bool
    low: np.ndarray
    high: np.ndarray
    """Flat float32 bounds, rounded inward; empty if discrete."""
    observation_layout: list[dict[str, Any]]
    """Each part's name and shape, in flattening order. A discrete part also has `one_hot_from`."""

    @classmethod
    def of(cls, observation_space: Space, action_space: Space) -> "Spaces":
        layout = [_describe(path, part) for path, part in _parts(observation_space)]
        size = sum(math.prod(part["shape"]) for part in layout)
        if size == 0:
            raise UserError(f"The observation space {observation_space} is empty.")
        if isinstance(action_space, Discrete):
            none = np.empty(0, np.float32)
            return cls(size, int(action_space.n), True, none, none, layout)
        low, high = _bounds(action_space)
        return cls(size, len(low), False, low, high, layout)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """Maps actions[..., action_size] in [-1, 1] to a new float32 array in the environment's units."""
        if self.discrete:
            return np.array(actions, np.float32)
        middle, half_range = self._affine
        scaled = np.multiply(actions, half_range, dtype=np.float32)
        scaled += middle
        np.maximum(scaled, self.low, out=scaled)
        return np.minimum(scaled, self.high, out=scaled)

    @cached_property
    def _affine(self) -> tuple[np.ndarray, np.ndarray]:
        return (self.high + self.low) / 2, (self.high - self.low) / 2

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_size": self.observation_size,
            "action_size": self.action_size,
            "discrete": self.discrete,
            "low": self.low.tolist(),
            "high": self.high.tolist(),
            "observation_layout": self.observation_layout,
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Spaces":
        bounds = {name: np.array(document[name], np.float32) for name in ("low", "high")}
        return cls(**{**document, **bounds})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spaces) and self.to_json() == other.to_json()


def observation_flattener(space: Space) -> Callable[[Any], np.ndarray]:
    """The cheapest function that flattens this space's observations, in the order of its layout."""
    if isinstance(space, Dict | Tuple):
        parts = [(key, observation_flattener(part)) for key, part in _children(space)]
        return lambda value: np.concatenate([flatten(value[key]) for key, flatten in parts])
    if isinstance(space, Discrete):
        choices = int(space.start) + np.arange(int(space.n))
        return lambda value: (choices == value).view(np.uint8)
    return np.asarray if len(space.shape or ()) == 1 else np.ravel


def action_converter(space: Space) -> Callable[[np.ndarray], Any] | None:
    """From a flat float32 action to a member of the space; None if it is one already."""
    if isinstance(space, Discrete):
        start = int(space.start)
        return lambda action: start + int(action[0])
    assert isinstance(space, Box)
    shape, dtype = space.shape, space.low.dtype
    if dtype == np.float32 and len(shape) == 1:
        return None
    whole = dtype.kind != "f"
    low, high = _bounds(space)
    if whole or (low < space.low.ravel()).any() or (high > space.high.ravel()).any():
        # No float32 lies between some pair of bounds, or the nearest whole number may not.
        nearest = np.rint if whole else np.asarray
        return lambda action: np.asarray(
            np.clip(nearest(action).reshape(shape).astype(np.float64), space.low, space.high), dtype
        )
    return lambda action: action.astype(dtype, copy=False).reshape(shape)


def _children(space: Dict | Tuple) -> list[tuple[Any, Space]]:
    return list(space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces))


def _parts(space: Space, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Space]]:
    if isinstance(space, Dict | Tuple):
        for key, child in _children(space):
            yield from _parts(child, (*path, str(key)))
    else:
        yield path, space


def _describe(path: tuple[str, ...], space: Space) -> dict[str, Any]:
    name = ".".join(path) or "observation"
    if isinstance(space, Discrete):
        return {"name": name, "shape": [int(space.n)], "one_hot_from": int(space.start)}
    if isinstance(space, Box | MultiBinary):
        return {"name": name, "shape": [int(size) for size in space.shape]}
    raise UserError(
        f"The observation space{f' has a part {name!r} that' if path else ''} is {space}. "
        "Use Box, Discrete or MultiBinary, alone or within Dict and Tuple."
    )


def _bounds(space: Space) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(space, Box) or space.low.size == 0:
        raise UserError(f"The action space is {space}. Use a bounded Box, or Discrete with ppo.")
    exact_low, exact_high = space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)
    if max(np.abs(exact_low).max(), np.abs(exact_high).max()) >= _NO_BOUND:
        raise UserError(f"The action space {space} is unbounded. Give each action a finite low and high.")
    low, high = exact_low.astype(np.float32), exact_high.astype(np.float32)
    np.nextafter(low, np.float32(np.inf), out=low, where=low < exact_low)
    np.nextafter(high, np.float32(-np.inf), out=high, where=high > exact_high)
    return np.minimum(low, high), high
