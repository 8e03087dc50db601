"""Times `write_report` in a fresh process, imports included, on made-up studies of several sizes.

python experiments/benchmarks/report_size.py [--keep DIR] [STUDY ...]
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from rllib_ext.settings import CAUSAL, Run, make_run
from rllib_ext.store.record import RunRecord
from rllib_ext.store.store import Store, identity_columns

STEPS, EVALUATIONS = 1_000_000, 200


def observational(seeds: int, learning_rates: Iterable[float]) -> list[Run]:
    """The shape of the critic-complexity paper's observational study."""
    names = ("critic_init_scale", "critic_weight_decay", "critic_lr")
    grid = list(itertools.product([0.1, 1, 10], [0, 1e-4, 1e-2], learning_rates))
    return [
        make_run(algo, env, seed, STEPS, dict(zip(names, values, strict=True)))
        for algo in ("td3", "ppo")
        for env in ("Pendulum-v1", "HalfCheetah-v4")
        for values in grid
        for seed in range(seeds)
    ]


STUDIES = {
    "2-runs": lambda: [make_run("ace", "HalfCheetah-v4", seed, STEPS, {}) for seed in range(2)],
    "360-runs": lambda: observational(5, [1e-4, 3e-4]),
    "3600-by-seeds": lambda: observational(50, [1e-4, 3e-4]),
    "3600-by-variants": lambda: observational(5, np.geomspace(1e-5, 1e-3, 20).tolist()),
}


def make_up(location: Path, runs: list[Run]) -> None:
    """Noisy curves, since smooth ones would compress too well."""
    store, rng = Store(location), np.random.default_rng(0)
    store.prepare(runs)
    progress = np.arange(1, EVALUATIONS + 1) / EVALUATIONS
    for run in runs:
        noise = rng.normal(size=(7, EVALUATIONS))
        steps = (progress * STEPS).round().astype(int)
        columns = {
            "step": steps,
            "wall_s": progress * rng.uniform(3000, 4000),
            "eval_return": rng.uniform(2000, 9000) * (1 - np.exp(-4 * progress)) + 300 * noise[0],
            "critic_rank_entropy": rng.normal(2.6, 0.1) - 0.2 * progress + 0.01 * noise[1],
            "value_bias": 20 * noise[2],
            "return_volatility": 100 * np.exp(noise[3]),
            "bias_volatility": 10 * np.exp(noise[4]),
            "actor_dormancy": 0.3 + 0.03 * noise[5],
            "critic_dormancy": 0.5 + 0.03 * noise[6],
        }
        if run.algo in CAUSAL:
            columns["causal_weights"] = 6 * rng.dirichlet(np.arange(40, 100, 10), EVALUATIONS)
            columns["reset_step"] = (steps - 1) // 100_000 * 100_000
            columns["reset_eta"] = np.full(EVALUATIONS, 0.3)
        identity = identity_columns(run)
        rows = zip(*(values.tolist() for values in columns.values()), strict=True)
        store.write_rows(run.id, [identity | dict(zip(columns, row, strict=True)) for row in rows])
        record = RunRecord.of(run).model_copy(update={"status": "completed", "step": STEPS})
        record.write(store.folder(run.id))


def measure(location: Path) -> str:
    program = "import sys; from rllib_ext.report import write_report; write_report(sys.argv[1:])"
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program, location], check=True)
    seconds = time.perf_counter() - start
    page = (location / "report.html").stat().st_size
    beside = sum(file.stat().st_size for file in (location / "report").iterdir())
    return f"{seconds:.1f} s, page {page / 1e6:.2f} MB, figures and tables {beside / 1e6:.2f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"any of {', '.join(STUDIES)}")
    parser.add_argument("--keep", type=Path, help="keep the studies in this folder, and reuse them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in arguments.studies or STUDIES:
            location = (arguments.keep or Path(temporary)) / name
            if not location.exists():
                make_up(location, STUDIES[name]())
            print(f"{name}: {measure(location)}", flush=True)


if __name__ == "__main__":
    main()
