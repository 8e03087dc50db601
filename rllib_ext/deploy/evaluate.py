"""Scores a stored policy, and records a video of it."""

import contextlib
import importlib.util
from collections.abc import Callable
from pathlib import Path

import imageio.v2 as imageio

from rllib_ext.agents.arithmetic import fixed_threads
from rllib_ext.agents.streams import Purpose
from rllib_ext.deploy.output import replacing
from rllib_ext.deploy.stored import StoredPolicy
from rllib_ext.envs import Task, make_task
from rllib_ext.envs.watchdog import Watchdog
from rllib_ext.errors import UserError
from rllib_ext.rollouts.diagnostics import sample_deviation
from rllib_ext.rollouts.evaluator import Evaluator, Score, score_columns
from rllib_ext.rollouts.guard import Stop


def _task(policy: StoredPolicy, render: bool) -> Task:
    run = policy.run
    task = make_task(run.env, run.settings.env_kwargs, run.settings.max_episode_steps, render=render)
    if task.spaces != policy.spaces:
        raise UserError(
            f"{run.env} now has other observations or actions than {policy.record.run_id} was trained on."
        )
    return task


def _play(
    policy: StoredPolicy,
    task: Task,
    episodes: int,
    fresh: bool,
    on_step: Callable[[Task], None] | None = None,
) -> list[Score]:
    evaluator = Evaluator(task.spaces, lambda _: task, Watchdog(policy.run.settings.env_timeout))
    evaluator.on_step = on_step
    purpose = Purpose.FRESH_EVALUATION if fresh else Purpose.EVALUATION
    weights = {name: array[None] for name, array in policy.weights.items()}
    with contextlib.closing(evaluator), fixed_threads(1):
        [outcomes] = evaluator.play(purpose, policy.step, [policy.run], weights, [range(episodes)])
    if isinstance(outcomes[-1], Stop):
        raise UserError(f"{outcomes[-1].reason}.")
    return [outcome for outcome in outcomes if isinstance(outcome, Score)]


def evaluate(policy: StoredPolicy, episodes: int | None = None, fresh: bool = False) -> list[Score]:
    """Plays the episodes of the stored evaluation again, or with `fresh` ones that nothing was selected on."""
    return _play(policy, _task(policy, render=False), episodes or policy.run.settings.eval_episodes, fresh)


def summarise(policy: StoredPolicy, scores: list[Score]) -> str:
    columns, spread = score_columns(scores), sample_deviation(score.episode_return for score in scores)
    text = f"{policy.record.run_id} at step {policy.step:,}: return {columns['eval_return']:,.2f}"
    text += f" (n = {len(scores)})" if spread is None else f" (sd {spread:,.2f}, n = {len(scores)})"
    text += "" if columns["success_rate"] is None else f", success rate {columns['success_rate']:.2f}"
    return text + ("" if policy.record.status == "completed" else f"; the run is {policy.record.status}")


def record_video(policy: StoredPolicy, path: Path, fresh: bool = False) -> None:
    """Of the first episode that `evaluate` plays."""
    if path.suffix not in (".mp4", ".gif"):
        raise UserError(f"--video {path} should end in .mp4 or .gif.")
    if path.suffix == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise UserError('An .mp4 needs the video extra: pip install ".[video]". A .gif needs nothing more.')
    task = _task(policy, render=True)
    timing = (
        {"fps": task.fps, "macro_block_size": 2} if path.suffix == ".mp4" else {"duration": 1000 / task.fps}
    )
    with replacing(path) as temporary, imageio.get_writer(temporary, **timing) as writer:  # type: ignore[arg-type]
        _play(policy, task, 1, fresh, lambda drawn: writer.append_data(drawn.frame()))
    # Gymnasium can keep the first environment alive until Python exits, when freeing its OpenGL context fails.
    vars(task.env.unwrapped).pop("mujoco_renderer", None)
