"""The spectral penalty's matrix-product route against the SVD: where training ends up, and what each costs.

python experiments/benchmarks/penalty.py [training] [cost]
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import torch

from rllib_ext.agents.arithmetic import fixed_threads, update_arithmetic
from rllib_ext.agents.catalog import make_agent
from rllib_ext.agents.graph import Captured
from rllib_ext.agents.model import Model
from rllib_ext.agents.terms import by_products
from rllib_ext.envs import make_task
from rllib_ext.envs.watchdog import Watchdog
from rllib_ext.methods.spectral import entropy_and_gradient, spectrum
from rllib_ext.rollouts.collector import Collector, Episode
from rllib_ext.settings import make_run

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
UPDATES = 4_000


def entropies(coefficient: float, route: Callable[..., object]) -> np.ndarray:
    """[twin, layer], after TD3's updates on Pendulum with seed 0."""
    run = make_run("td3", "Pendulum-v1", 0, 1_000 + UPDATES, {"critic_entropy_coef": coefficient})
    task = make_task(run.env, {})
    agent = make_agent(Model([run], task.spaces, DEVICE), eager=route is entropy_and_gradient)
    for term in agent.critic.terms.values():
        term.route = route
    collector = Collector([(run, 0)], task.spaces, lambda _: task, Watchdog(None))
    collector.restore(0, {0: Episode()})
    while agent.step < run.steps:
        rows = collector.collect(agent.period, agent.acting_weights()).rows
        agent.train(agent.period)
        agent.absorb(rows.swapaxes(0, 1))
    stack = agent.critic.stack
    return torch.stack([spectrum(w[0]).entropy for w in stack.matrices(stack.values)[:2]], 1).cpu().numpy()


def training() -> None:
    print("| coefficient | route | first layer, each twin | second layer, each twin |\n|---|---|---|---|")
    svd = ("SVD", entropy_and_gradient)
    for coefficient, (name, route) in [
        (0, svd),
        (0.001, svd),
        (0.01, svd),
        (0.01, ("products", by_products)),
    ]:
        layers = [", ".join(f"{value:.3f}" for value in layer) for layer in entropies(coefficient, route).T]
        print(f"| {coefficient} | {name} | {' | '.join(layers)} |", flush=True)


def seconds(function: Callable[[], object]) -> float:
    times = []
    for _ in range(7):
        began = time.perf_counter()
        function()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def cost(runs: int) -> None:
    """Of both twins' 256×256 layers."""
    weights = torch.randn(runs, 2, 256, 256, device=DEVICE)
    gradient = torch.zeros_like(weights)

    def autograd() -> None:
        sigma = torch.linalg.svdvals(weights.detach().requires_grad_())
        torch.special.entr(sigma / sigma.sum(-1, keepdim=True)).sum().backward()

    def ours() -> None:
        gradient.copy_((by_products if DEVICE.type == "cuda" else entropy_and_gradient)(weights)[1])

    plain = seconds(autograd)
    with update_arithmetic():
        fast = seconds(Captured(ours, list) if DEVICE.type == "cuda" else ours)
    print(
        f"{DEVICE}, {runs} run(s): autograd {plain * 1e3:.2f} ms, ours {fast * 1e3:.2f} ms, {plain / fast:.1f}×"
    )


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["training", "cost"]
    with fixed_threads(1):
        if "training" in wanted:
            training()
        if "cost" in wanted:
            cost(1)
            cost(16)
