"""Everything else that a user waits for, at the usual size and at ten times it; and memory over a long run.

python experiments/benchmarks/waits.py [waits] [memory]
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from rllib_ext.cli import main

STUDY = Path(__file__).parents[1] / "observational.yaml"
COMMAND = [sys.executable, "-m", "rllib_ext"]


def command_seconds(line: str) -> float:
    began = time.perf_counter()
    code = subprocess.run([*COMMAND, *line.split()], capture_output=True).returncode
    assert code == (2 if "gama" in line else 0), line
    return time.perf_counter() - began


@contextlib.contextmanager
def timing(method: str, seconds: dict[str, float]) -> Iterator[None]:
    """Keeps the time of the latest call of a trial's method."""
    from rllib_ext.studies.trial import StudyTrial

    original = getattr(StudyTrial, method)

    def timed(*args: Any) -> Any:
        began = time.perf_counter()
        result = original(*args)
        seconds[method] = time.perf_counter() - began
        return result

    with mock.patch.object(StudyTrial, method, timed):
        yield


def within_a_trial(line: str) -> dict[str, float]:
    seconds: dict[str, float] = {}
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        for method in ("evaluate", "_checkpoint", "_restore"):
            stack.enter_context(timing(method, seconds))
        assert main([*line.split(), "--eager"]) == 0
    return seconds


def waits(scale: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as out:
        pack = f"HalfCheetah-v4 --seeds 0-{scale - 1} --pack-size {scale}"
        sac = f"train sac {pack} --set random_steps=1e6 --set eval_interval=1e6 --out {out}/sac"
        first = within_a_trial(f"{sac} --steps 50000")
        again = within_a_trial(f"{sac} --steps 50001")
        ppo = within_a_trial(f"train ppo {pack} --steps 2048 --out {out}/ppo")
        return {
            "`--help`": command_seconds("--help"),
            "a misspelt setting": command_seconds("train ace Hopper-v4 --set gama=1"),
            "`--dry-run` of 360 runs": command_seconds(f"sweep {STUDY} --dry-run --seeds 0-{5 * scale - 1}"),
            "one SAC evaluation with diagnostics": first["evaluate"],
            "one PPO evaluation with diagnostics": ppo["evaluate"],
            "a checkpoint with 50,000 new transitions": first["_checkpoint"],
            "restoring it": again["_restore"],
            "`evaluate`": command_seconds(f"evaluate {out}/sac"),
            "`export` to ONNX": command_seconds(f"export {out}/sac --run _s0_ --to {out}/policy.onnx"),
        }


def memory() -> None:
    """ACE with a small replay and few updates, so that many steps, fits, evaluations and checkpoints pass."""
    line = "train ace HalfCheetah-v4 --steps 500000 --set replay_size=20000 --set updates_per_step=0.01"
    with tempfile.TemporaryDirectory() as out:
        process = psutil.Popen(
            [*COMMAND, *line.split(), "--set=eval_episodes=1", "--out", out], stdout=-1, text=True
        )
        for printed in process.stdout:
            if printed.startswith("step "):
                sizes = [each.memory_full_info().pss for each in [process, *process.children(recursive=True)]]
                print(f"{printed.split()[1]}: {sum(sizes) / 1e6:,.0f} MB", flush=True)


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["waits", "memory"]
    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    if "waits" in wanted:
        usual, large = waits(1), waits(10)
        print("| seconds | one run | ten times the runs |\n|---|---|---|")
        for name in usual:
            print(f"| {name} | {usual[name]:.2f} | {large[name]:.2f} |")
    if "memory" in wanted:
        memory()
