"""Times a training command from the inside of its environments, and then kills it."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

HERE = Path(__file__).parent
WINDOWS = 3


@dataclass
class Timing:
    first_step_s: float
    """From the start of the process."""
    warm_up_s: float
    """What the first updates took beyond their steady cost: compiling, mostly."""
    rates: list[float]
    """Steps per second, summed over environments, in consecutive windows."""
    peak_bytes: int
    """Proportional set size of the whole process tree at the end, when its replay is largest."""


def _marks(folder: str) -> list[list[float]]:
    return [[float(line) for line in path.read_text().split()] for path in Path(folder).iterdir()]


def _memory(family: list[psutil.Process]) -> int:
    total = 0
    for member in family:
        with contextlib.suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total


def time_command(
    command: list[str],
    task: str,
    *,
    every: int,
    idle_marks: int,
    seconds: float,
    cores: list[int],
    environments: int = 1,
    sleep: float = 0.0,
) -> Timing:
    """Environments note the time `every` so many steps. Updates begin after `idle_marks` of those."""
    steady = idle_marks + 2
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        plan = json.dumps({"task": task, "folder": folder, "every": every, "sleep": sleep})
        variables = {
            "CLOCK": plan,
            "PYTHONPATH": str(HERE),
            "OMP_NUM_THREADS": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        began = time.time()
        process = psutil.Popen(
            ["taskset", "-c", ",".join(map(str, cores)), *command],
            env=os.environ | variables,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        try:
            while True:
                time.sleep(1)
                if process.poll() is not None:
                    output.seek(0)
                    raise RuntimeError(f"{command} ended early:\n{output.read()}")
                marks = _marks(folder)
                counts = sorted(map(len, marks))[-environments:]
                if len(counts) == environments and counts[0] > steady + WINDOWS:
                    times = [
                        max(each[i] for each in marks if len(each) >= counts[0]) for i in range(counts[0])
                    ]
                    if times[-1] - times[steady] >= seconds:
                        break
            peak = _memory([process, *process.children(recursive=True)])  # reading it stalls the processes
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for member in [process, *process.children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()
    span = len(times) - 1 - steady
    edges = [steady + span * window // WINDOWS for window in range(WINDOWS + 1)]
    rates = [environments * every * (b - a) / (times[b] - times[a]) for a, b in pairwise(edges)]
    warm_up = times[steady] - times[idle_marks] - 2 * (times[-1] - times[steady]) / span
    return Timing(min(each[0] for each in marks) - began, max(0.0, warm_up), rates, peak)
