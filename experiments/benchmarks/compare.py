"""Times rllib-ext, through its command, and its peers in turn: equal networks, batches, updates and cores.

    python experiments/benchmarks/compare.py [--tasks HalfCheetah-v4] [--work sac td3] [--repeats 3]

The first use installs the peers into .peers. Needs Linux and an otherwise idle machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from stopwatch import HERE, Timing, time_command

OFF_POLICY = {"hidden": [256, 256], "batch_size": 256, "random_steps": 600}
PPO = {"hidden": [64, 64], "batch_size": 64}
PEERS = ("stable_baselines3", "sbx", "rllib")
WORK: dict[str, tuple[str, dict[str, Any], tuple[str, ...], tuple[int, ...]]] = {
    # Our algorithm, the settings that all share, the peers that have it, and our pack sizes.
    "sac": ("ace", OFF_POLICY, PEERS, (1,)),
    "sac-paper": ("ace", OFF_POLICY | {"hidden": [1024] * 3, "batch_size": 512}, PEERS, (1,)),
    "td3": ("td3", OFF_POLICY, PEERS[:2], (1,)),
    "ppo": ("ppo", PPO, PEERS, (1, 16)),
}


def ours(algo: str, settings: dict[str, Any], out: str, *options: str) -> list[str]:
    """No evaluation falls within the timing, since the peers make none."""
    assignments = [f"--set={name}={value}" for name, value in (settings | {"eval_interval": 10**6}).items()]
    return [
        sys.executable,
        "-m",
        "rllib_ext",
        "train",
        algo,
        "clock:Clock-v0",
        *assignments,
        "--out",
        out,
        *options,
    ]


def peers_python(folder: Path) -> str:
    python = str(folder / "bin/python")
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qr", HERE / "peers.txt"], check=True)
        (folder / "ready").touch()
    return python


def schedule(algo: str, settings: dict[str, Any]) -> dict[str, int]:
    """Marks fall where everyone has finished a round of updates."""
    if algo == "ppo":
        return {"every": 2048, "idle_marks": 0}
    every = 50 if settings["batch_size"] == 256 else 10
    return {"every": every, "idle_marks": settings["random_steps"] // every}


def rate(timings: list[Timing]) -> float:
    return statistics.median(value for timing in timings for value in timing.rates)


def row(cells: list[str], timings: list[Timing], ratio: str) -> None:
    rates = [value for timing in timings for value in timing.rates]
    first, warm_up = (
        statistics.median(getattr(t, name) for t in timings) for name in ("first_step_s", "warm_up_s")
    )
    digits = 1 if rate(timings) < 100 else 0
    cells = [
        *cells,
        f"{rate(timings):,.{digits}f}",
        f"{min(rates):,.{digits}f}–{max(rates):,.{digits}f}",
        ratio,
    ]
    cells += [f"{first:.1f}", f"{warm_up:.1f}", f"{max(t.peak_bytes for t in timings) / 1e9:.1f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


def compare(task: str, work: str, args: argparse.Namespace) -> None:
    algo, settings, peers, packs = WORK[work]
    options = schedule(algo, settings) | {"seconds": args.seconds, "cores": [max(os.sched_getaffinity(0))]}
    own = settings | ({} if algo == "ppo" else {"chunk_steps": options["every"]})
    timings: dict[str, list[Timing]] = {}
    for _ in range(args.repeats):
        for size in packs:
            with tempfile.TemporaryDirectory() as out:
                command = ours(algo, own, out, f"--seeds=0-{size - 1}", f"--pack-size={size}", "--gpus=0")
                name = "rllib-ext" if size == 1 else f"rllib-ext, pack of {size}"
                timings.setdefault(name, []).append(time_command(command, task, environments=size, **options))
        for peer in (peer for peer in peers if peer in args.peers):
            command = [peers_python(args.venv), str(HERE / "peer.py"), peer, work[:3], json.dumps(settings)]
            timings.setdefault(peer, []).append(time_command(command, task, **options))
    mine = [rate(each) for name, each in timings.items() if name not in PEERS]
    for name, each in timings.items():
        row(
            [task, work, name],
            each,
            " and ".join(f"{r / rate(each):.2f}×" for r in mine) if name in PEERS else "",
        )


def runners(args: argparse.Namespace) -> None:
    """PPO on eight environments that each sleep 5 ms a step."""
    options = {
        "every": 64,
        "idle_marks": 0,
        "seconds": args.seconds,
        "cores": sorted(os.sched_getaffinity(0)),
    }
    rates = []
    for count in (1, 8):
        with tempfile.TemporaryDirectory() as out:
            command = ours(
                "ppo", {"envs_per_run": 8, "rollout_steps": 512}, out, f"--env-runners={count}", "--gpus=0"
            )
            timings = [time_command(command, "Pendulum-v1", environments=8, sleep=0.005, **options)]
        rates.append(rate(timings))
        row(["5 ms a step", "ppo", f"{count} runner(s)"], timings, f"{rates[-1] / rates[0]:.2f}×")


def gpu(args: argparse.Namespace) -> None:
    """HalfCheetah on one GPU and all the cores."""
    penalty = OFF_POLICY | {"critic_entropy_coef": 0.001}
    for algo, settings, size in [
        ("ace", OFF_POLICY, 1),
        ("ace", OFF_POLICY, 64),
        ("td3", penalty, 16),
        ("ppo", PPO, 64),
    ]:
        options = schedule(algo, settings) | {
            "seconds": args.seconds,
            "cores": sorted(os.sched_getaffinity(0)),
        }
        with tempfile.TemporaryDirectory() as out:
            command = ours(algo, settings, out, f"--seeds=0-{size - 1}", f"--pack-size={size}", "--gpus=1")
            timings = [time_command(command, "HalfCheetah-v4", environments=size, **options)]
        row(["HalfCheetah-v4", algo, f"GPU, pack of {size}"], timings, "")


def limit() -> None:
    """The core's best rate of float32 products, by the fastest routine that we know."""
    import torch

    from rllib_ext.agents.arithmetic import fixed_threads
    from rllib_ext.agents.recorder import Recorder

    matrix, recorder, times = torch.randn(1024, 1024), Recorder(), []
    with fixed_threads(1):
        recorder.product(matrix, matrix)
        for _ in range(100):
            began = time.perf_counter()
            recorder.run()
            times.append(time.perf_counter() - began)
    flops = 2 * 1024**3 / min(times)
    print(f"\nOne core multiplies matrices at {flops / 1e9:.0f} GFLOP/s.", end=" ")
    print(f"At 0.59 GFLOP an update, that allows SAC {flops / 0.59e9:.0f} steps/s on HalfCheetah.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", nargs="+", default=["HalfCheetah-v4", "Pendulum-v1", "Humanoid-v4"])
    parser.add_argument("--work", nargs="+", default=[*WORK, "runners"], choices=[*WORK, "runners", "gpu"])
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=9, help="of steady training in each timing")
    parser.add_argument("--venv", type=Path, default=HERE.parents[1] / ".peers")
    args = parser.parse_args()
    print("| task | work | library | steps/s | range | ours is | first step, s | warm-up, s | peak GB |")
    print("|---" * 9 + "|")
    for task in args.tasks:
        for work in (work for work in args.work if work in WORK):
            compare(task, work, args)
    for name, measure in (("runners", runners), ("gpu", gpu)):
        if name in args.work:
            measure(args)
    limit()


if __name__ == "__main__":
    main()
