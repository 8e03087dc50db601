"""Shared by the tests of training."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import torch

from rllib_ext.agents.arithmetic import fixed_threads
from rllib_ext.agents.catalog import make_agent
from rllib_ext.agents.model import Model, of_runs, to_arrays
from rllib_ext.envs import check_task, make_task
from rllib_ext.envs.watchdog import Watchdog
from rllib_ext.rollouts.collector import Collector, Episode
from rllib_ext.settings import applies, make_run

REACH = "toy_envs:Reach-v0"
TINY = {
    "hidden": [16, 16],
    "batch_size": 32,
    "random_steps": 100,
    "rollout_steps": 128,
    "epochs": 2,
    "causal_interval": 200,
    "causal_window": 150,
    "causal_delay": 130,
    "eval_interval": 200,
    "eval_episodes": 2,
    "bias_rollouts": 1,
    "gamma": 0.8,
}


def tiny(algo, /, **settings):
    return {name: value for name, value in TINY.items() if applies(name, algo)} | settings


def agent_for(algo, members, env=REACH, device="cpu", eager=False, **shared):
    """`members` are the seeds, or mappings with `seed`, of a pack."""
    members = [dict(member) if isinstance(member, dict) else {"seed": member} for member in members]
    runs = [make_run(algo, env, m.pop("seed"), 10**6, tiny(algo, **shared) | m) for m in members]
    with fixed_threads(1):
        return make_agent(
            Model(runs, check_task(algo, env, runs[0].settings.env_kwargs), torch.device(device)), eager
        )


def train(agent, *cuts):
    """Trains without Ray from step 0 to the last of `cuts`, pausing at the others."""
    run, count = agent.runs[0], agent.settings.envs_per_run
    lanes = [(each, index) for each in agent.runs for index in range(count)]
    collector = Collector(
        lanes, agent.spaces, lambda _: make_task(run.env, run.settings.env_kwargs), Watchdog(None)
    )
    collector.restore(0, {lane: Episode() for lane in range(len(lanes))})
    with fixed_threads(1):
        for cut in cuts:
            while steps := min(cut - agent.step, agent.period - agent.step % agent.period):
                weights = of_runs(agent.acting_weights(), [lane // count for lane in range(len(lanes))])
                agent.train(steps)
                rows = collector.collect(steps // count, weights).rows
                by_run = rows.reshape(len(rows), len(agent.runs), count, -1).swapaxes(0, 1)
                agent.absorb(by_run.reshape(len(agent.runs), steps, -1))
    return agent


def state_of(agent, run=0):
    return of_runs(to_arrays(agent.tensors()), run)


def assert_same_bits(first, second):
    names = first.keys() - {"logged.spectral_penalty"}
    assert names == second.keys() - {"logged.spectral_penalty"}
    for name in names:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def assignments(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


def start_command(*arguments, address=None, cwd=None, **environment):
    """Joins the Ray at `address`, or else starts its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "rllib_ext", *map(str, arguments)],
        env=os.environ | {"RAY_ADDRESS": address or "local"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=cwd,
    )


def finish(process, code=0):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def command(*arguments, code=0, **options):
    return finish(start_command(*arguments, **options), code)


def metrics_of(out, **options):
    """Everything but the times, in a fixed order."""
    frame = pd.read_parquet(f"{out}/metrics", **options).drop(columns=["wall_s", "checkpoint_interval"])
    return frame.sort_values(["run_id", "step"], ignore_index=True)


def assert_same_metrics(first, second):
    pd.testing.assert_frame_equal(first, second, check_exact=True)
