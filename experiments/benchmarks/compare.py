"""Times rllib-ext, through its command, and its peers in turns: equal networks, batches, updates and cores.

    python experiments/benchmarks/compare.py [--tasks HalfCheetah-v4] [--work sac td3] [--seconds 15]

The first use installs the peers into .peers. Needs Linux and an otherwise idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

from stopwatch import HERE, Entry, Timing, time_in_turns

CORES = sorted(os.sched_getaffinity(0))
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


def ours(algo: str, settings: dict[str, Any], out: str, runs: int, *options: str) -> list[str]:
    """No evaluation falls within the timing, since the peers make none, and being frozen is no time-out."""
    settings = settings | {"eval_interval": 10**6, "env_timeout": 10**6}
    assignments = [f"--set={name}={value}" for name, value in settings.items()]
    pack = [f"--seeds=0-{runs - 1}", f"--pack-size={runs}", f"--out={out}/{uuid.uuid4().hex}"]
    return [sys.executable, "-m", "rllib_ext", "train", algo, "clock:Clock-v0", *assignments, *pack, *options]


def peers_python(folder: Path) -> str:
    python = str(folder / "bin/python")
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qr", HERE / "peers.txt"], check=True)
        (folder / "ready").touch()
    return python


def schedule(algo: str, settings: dict[str, Any], library: str = "rllib-ext") -> tuple[int, int]:
    """Steps between marks, which fall where a round of updates ends, and the marks before the first round."""
    if algo == "ppo":
        return 2048, 0
    every = 50 if settings["batch_size"] == 256 else 10
    every //= 5 if library == "rllib" else 1  # it would take minutes over the others' rounds
    return every, settings["random_steps"] // every


def row(cells: list[str], timing: Timing, ratio: str) -> None:
    digits = 1 if timing.rate < 100 else 0
    cells = [
        *cells,
        f"{timing.rate:,.{digits}f}",
        f"{min(timing.windows):,.{digits}f}–{max(timing.windows):,.{digits}f}",
        ratio,
        *(f"{value:.1f}" for value in (timing.first_step_s, timing.warm_up_s, timing.peak_bytes / 1e9)),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def compare(task: str, work: str, out: str, args: argparse.Namespace) -> None:
    algo, settings, peers, packs = WORK[work]
    every, idle_marks = schedule(algo, settings)
    own = settings | ({} if algo == "ppo" else {"chunk_steps": every})
    entries = {}
    for runs in packs:
        name = "rllib-ext" if runs == 1 else f"rllib-ext, pack of {runs}"
        entries[name] = Entry(ours(algo, own, out, runs, "--gpus=0"), every, idle_marks, runs)
    for peer in (peer for peer in peers if peer in args.peers):
        command = [peers_python(args.venv), str(HERE / "peer.py"), peer, work[:3], json.dumps(settings)]
        entries[peer] = Entry(command, *schedule(algo, settings, peer))
    timings = time_in_turns([*entries.values()], task, seconds=args.seconds, cores=CORES[-1:])
    for name, timing in zip(entries, timings, strict=True):
        ratios = [f"{mine.rate / timing.rate:.2f}×" for mine in timings[: len(packs)] if name in PEERS]
        row([task, work, name], timing, " and ".join(ratios))


def runners(out: str, args: argparse.Namespace) -> None:
    """PPO on eight environments that each sleep 5 ms a step."""
    settings, rates = {"envs_per_run": 8, "rollout_steps": 512}, []
    for count in (1, 8):  # not in turns, since a frozen environment would go on sleeping
        entry = Entry(ours("ppo", settings, out, 1, f"--env-runners={count}", "--gpus=0"), 64, 0, 8)
        [timing] = time_in_turns([entry], "Pendulum-v1", seconds=args.seconds, cores=CORES, sleep=0.005)
        rates.append(timing.rate)
        row(["5 ms a step", "ppo", f"{count} runner(s)"], timing, f"{rates[-1] / rates[0]:.2f}×")


def gpu(out: str, args: argparse.Namespace) -> None:
    """HalfCheetah on one GPU and all the cores."""
    penalty = OFF_POLICY | {"critic_entropy_coef": 0.001}
    for algo, settings, runs in [
        ("ace", OFF_POLICY, 1),
        ("ace", OFF_POLICY, 64),
        ("td3", penalty, 16),
        ("ppo", PPO, 64),
    ]:
        entry = Entry(ours(algo, settings, out, runs, "--gpus=1"), *schedule(algo, settings), runs)
        [timing] = time_in_turns([entry], "HalfCheetah-v4", seconds=args.seconds, cores=CORES)
        row(["HalfCheetah-v4", algo, f"GPU, pack of {runs}"], timing, "")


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
    parser.add_argument("--seconds", type=float, default=9, help="of steady training in each timing")
    parser.add_argument("--venv", type=Path, default=HERE.parents[1] / ".peers")
    args = parser.parse_args()
    print("| task | work | library | steps/s | range | ours is | first step, s | warm-up, s | peak GB |")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as out:
        for task in args.tasks:
            for work in (work for work in args.work if work in WORK):
                compare(task, work, out, args)
        for name, measure in (("runners", runners), ("gpu", gpu)):
            if name in args.work:
                measure(out, args)
    limit()


if __name__ == "__main__":
    main()
