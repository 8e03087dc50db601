"""How much memory and disk a run takes, known before it starts."""

import math
from itertools import pairwise

from rllib_ext.agents.networks import Role, copies, sizes
from rllib_ext.agents.replay import ring_rows, row_width
from rllib_ext.envs import Spaces
from rllib_ext.errors import UserError
from rllib_ext.settings import Run

_FLOAT = 4
_ROLES: tuple[Role, ...] = ("actor", "critic")


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


def parameter_count(run: Run, spaces: Spaces) -> int:
    """Of the built-in networks; a user's own are taken to be about as large."""
    count = 0
    for role in _ROLES:
        inputs, outputs = sizes(run, spaces, role)
        count += copies(run, role) * sum(
            (a + 1) * b for a, b in pairwise([inputs, *run.settings.hidden, outputs])
        )
    return count


def replay_bytes(run: Run, spaces: Spaces, steps: float = math.inf) -> int:
    return _FLOAT * ring_rows(run, steps) * row_width(spaces)


def memory_bytes(run: Run, spaces: Spaces) -> int:
    """Replay, the copies of the networks that training keeps, and an update's activations."""
    activations = 16 * run.settings.batch_size * (sum(run.settings.hidden) + row_width(spaces))
    return replay_bytes(run, spaces, run.last_step) + _FLOAT * (
        10 * parameter_count(run, spaces) + activations
    )


def disk_bytes(run: Run, spaces: Spaces) -> int:
    """One checkpoint, and the policies that are kept."""
    policies = run.steps // run.settings.eval_interval + 1 if run.settings.keep_networks else 2
    return replay_bytes(run, spaces, run.last_step) + _FLOAT * (5 + policies) * parameter_count(run, spaces)


def check_fits(run: Run, spaces: Spaces, memory: float, count: int = 1) -> None:
    """Refuses `count` such runs on one device, or a replay that would not fit there once it is full."""
    if replay_bytes(run, spaces) > memory:
        setting = "rollout_steps" if run.algo == "ppo" else "replay_size"
        raise UserError(
            f"A replay with {setting} = {run.values[setting]:,} on {run.env} takes "
            f"{gigabytes(replay_bytes(run, spaces))}, and there are {gigabytes(memory)} of memory. Lower {setting}."
        )
    if count * memory_bytes(run, spaces) > memory:
        raise UserError(
            f"A pack of {count} on {run.env} takes {gigabytes(count * memory_bytes(run, spaces))}, and there are "
            f"{gigabytes(memory)} of memory. Lower the pack size, replay_size, hidden or batch_size."
        )
