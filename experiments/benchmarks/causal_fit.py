"""Times one causal fit against lingam's DirectLiNGAM, on one core."""

import argparse
import statistics
import time
import timeit

import gymnasium
import numpy as np
from lingam import DirectLiNGAM
from lingam.utils import make_prior_knowledge
from threadpoolctl import threadpool_limits

from rllib_ext.methods.causal import causal_effects, search_seconds


def random_transitions(task: str, count: int) -> list[np.ndarray]:
    env = gymnasium.make(task)
    env.action_space.seed(0)
    observation, rows = env.reset(seed=0)[0], []
    for _ in range(count):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward))
        observation = env.reset()[0] if terminated or truncated else following
    return [np.array(column, dtype=np.float64) for column in zip(*rows, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="HalfCheetah-v4")
    parser.add_argument("--transitions", type=int, default=10_000)
    options = parser.parse_args()
    s, a, r = random_transitions(options.env, options.transitions)
    window = np.column_stack([s, a, r])
    rows, columns = window.shape
    prior = make_prior_knowledge(columns, sink_variables=[columns - 1])

    # Processor time, which other jobs on the machine disturb less than they do the clock.
    with threadpool_limits(1):
        ours = statistics.median(
            timeit.repeat(lambda: causal_effects(s, a, r), timer=time.process_time, number=1, repeat=9)
        )
        start = time.process_time()
        expected = DirectLiNGAM(prior_knowledge=prior).fit(window).adjacency_matrix_[-1, s.shape[1] : -1]
        theirs = time.process_time() - start
        search = timeit.timeit(lambda: causal_effects(s, a, r, "search"), timer=time.process_time, number=1)

    print(f"{options.env}: {rows:,} transitions, {columns} columns")
    print(f"DirectLiNGAM, reward as a sink  {theirs:.2f} s")
    print(f"causal_ordering: known          {ours:.4f} s, {theirs / ours:.0f} times faster")
    print(f"causal_ordering: search         {search:.2f} s, estimated {search_seconds(rows, columns):.2f} s")
    print(f"largest difference in effects   {np.abs(causal_effects(s, a, r) - expected).max():.1e}")


if __name__ == "__main__":
    main()
