"""Random streams, keyed by seed, purpose and position. There is no generator state to store or to share."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """The values are part of every result: add new ones at the end."""

    ACTOR_INIT = 1
    CRITIC_INIT = 2
    EPISODE = 3
    ACTION = 4
    UPDATE = 5
    EVALUATION = 6
    BIAS = 7
    FRESH_EVALUATION = 8


def _sequence(seed: int, purpose: Purpose, position: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(purpose, *position))


def stream(seed: int, purpose: Purpose, *position: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, purpose, position))


def stream_seed(seed: int, purpose: Purpose, *position: int) -> int:
    """A 32-bit seed for a generator that is not ours: an environment's, or torch's."""
    return int(_sequence(seed, purpose, position).generate_state(1)[0])
