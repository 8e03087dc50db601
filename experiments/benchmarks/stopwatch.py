"""Times training commands from the inside of their environments, and then kills them.

A shared machine's speed wanders by more than the libraries differ. So the commands take short turns, each frozen
while another runs, and all meet the same conditions.
"""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

HERE = Path(__file__).parent
WINDOWS = 3
TURN_S = 1.5


@dataclass(frozen=True)
class Entry:
    command: list[str]
    every: int
    """Steps between an environment's marks of the time."""
    idle_marks: int
    """Marks before updates begin."""
    environments: int = 1

    @property
    def steady_mark(self) -> int:
        return self.idle_marks + 2


@dataclass
class Timing:
    first_step_s: float
    """From the start of the process."""
    warm_up_s: float
    """What the first updates took beyond their steady cost: compiling, mostly."""
    rate: float
    """Steps per second, summed over environments."""
    windows: list[float]
    """The same, in consecutive parts of the timing."""
    peak_bytes: int
    """Resident in the whole process tree at the end, when its replay is largest."""


class _Running:
    def __init__(self, entry: Entry, folder: Path, task: str, cores: list[int], sleep: float) -> None:
        self.entry, self.folder, self.log = entry, folder / "marks", folder / "log"
        self.folder.mkdir()
        plan = {"task": task, "folder": str(self.folder), "every": entry.every, "sleep": sleep}
        variables = {
            "CLOCK": json.dumps(plan),
            "PYTHONPATH": str(HERE),
            "OMP_NUM_THREADS": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        self.began = time.time()
        self.pauses: list[tuple[float, float]] = []
        self.frozen_at = self.began
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                ["taskset", "-c", ",".join(map(str, cores)), *entry.command],
                env=os.environ | variables,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self.family = [self.process]

    def _signal(self, number: int) -> None:
        for member in self.family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    def _find_family(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self.family = [self.process, *self.process.children(recursive=True)]

    def kill(self) -> None:
        self._find_family()
        self._signal(signal.SIGKILL)
        self.process.wait()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        self.pauses.append((self.frozen_at, time.time()))
        self._signal(signal.SIGCONT)
        yield
        self._find_family()
        self._signal(signal.SIGSTOP)
        self.frozen_at = time.time()

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.entry.command} ended early:\n{self.log.read_text()}")

    def _marks(self) -> list[np.ndarray]:
        """Each environment's, in seconds for which the command had run."""
        files = [np.array(path.read_text().split(), dtype=float) for path in self.folder.iterdir()]
        return [
            marks - self.began - sum(marks.clip(start, end) - start for start, end in self.pauses)
            for marks in files
        ]

    def times(self) -> np.ndarray:
        """When the last of the training environments made each mark. A library may hold idle ones too."""
        busiest = sorted(self._marks(), key=len)[-self.entry.environments :]
        if len(busiest) < self.entry.environments:
            return np.empty(0)
        return np.max([marks[: len(busiest[0])] for marks in busiest], axis=0)

    def steady(self) -> np.ndarray:
        return self.times()[self.entry.steady_mark :]

    def has_run(self, seconds: float) -> bool:
        steady = self.steady()
        return len(steady) > WINDOWS and steady[-1] - steady[0] >= seconds

    def _memory(self) -> int:
        """A file's pages count once. The kernel's proportional size would split them with the other commands."""
        anonymous, files = 0, {}
        for member in self.family:
            with contextlib.suppress(psutil.Error):
                for mapping in member.memory_maps():
                    if mapping.path.startswith("/"):
                        files[mapping.path] = max(files.get(mapping.path, 0), mapping.rss)
                    else:
                        anonymous += mapping.pss
        return anonymous + sum(files.values())

    def timing(self) -> Timing:
        entry, times, steady = self.entry, self.times(), self.steady()
        span = len(steady) - 1

        def rate(first: int, last: int) -> float:
            return entry.environments * entry.every * (last - first) / (steady[last] - steady[first])

        edges = [span * window // WINDOWS for window in range(WINDOWS + 1)]
        warm_up = steady[0] - times[entry.idle_marks] - 2 * (steady[-1] - steady[0]) / span
        return Timing(
            first_step_s=min(marks[0] for marks in self._marks()),
            warm_up_s=max(0.0, warm_up),
            rate=rate(0, span),
            windows=[rate(first, last) for first, last in pairwise(edges)],
            peak_bytes=self._memory(),
        )


def time_in_turns(
    entries: list[Entry], task: str, *, seconds: float, cores: list[int], sleep: float = 0.0
) -> list[Timing]:
    """Each starts up alone. Then they take turns until each has trained steadily for `seconds`."""
    with contextlib.ExitStack() as stack:
        started = []
        for entry in entries:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            running = _Running(entry, folder, task, cores, sleep)
            stack.callback(running.kill)
            started.append(running)
            with running.turn():
                while len(running.steady()) == 0:
                    running.wait(0.2)
        while waiting := [running for running in started if not running.has_run(seconds)]:
            for running in waiting:
                with running.turn():
                    running.wait(TURN_S if len(waiting) > 1 else seconds / WINDOWS)
        return [running.timing() for running in started]
