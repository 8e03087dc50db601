"""What only a GPU can show. The rest of its path is traced on a CPU in test_updates.py."""

import pytest
import torch
from support import agent_for, assert_same_bits, state_of, train

from rllib_ext.agents.model import to_arrays
from rllib_ext.methods.spectral import entropy_and_gradient, spectrum

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MEMBERS = [0, {"seed": 1, "critic_entropy_coef": 0.01, "reset_eta_min": 0.5, "reset_eta_max": 0.5}]


def absorb_periods(agent, rows, count):
    for _ in range(count):
        agent.train(agent.period)
        agent.absorb(rows[:, agent.step : agent.step + agent.period])


@pytest.mark.parametrize("algo", ["ace", "td3", "ppo"])
def test_graph_replay_equals_the_eager_update_across_a_reset_new_weights_and_a_resume(algo):
    rows = train(
        agent_for(algo, MEMBERS, **{"rollout_steps": 1024} if algo == "ppo" else {}), 1000
    ).replay.read(0, 1000)
    eager, graphed, resumed = (
        agent_for(algo, MEMBERS, device="cuda", eager=flag) for flag in (True, False, False)
    )
    for agent in (eager, graphed, resumed):
        absorb_periods(agent, rows.numpy(), 3)
    for agent in (eager, graphed):
        agent.soft_reset()
        if algo == "ace":
            agent.weights[:] = torch.tensor([1.5, 0.5])
    resumed.load(slice(None), to_arrays(graphed.tensors()))
    for agent in (eager, graphed, resumed):
        absorb_periods(agent, rows.numpy(), 1)
    assert_same_bits(state_of(graphed, 1), state_of(resumed, 1))
    for role in ("actor", "critic"):
        difference = getattr(eager.model, role).values - getattr(graphed.model, role).values
        assert difference.abs().mean() < 1e-4


def test_in_tf32_the_penalty_lowers_entropy_as_the_svds_gradient_does():
    def entropy(coefficient, exact):
        sizes = {"hidden": [256, 256], "batch_size": 256, "gamma": 0.99, "critic_entropy_coef": coefficient}
        agent = agent_for("td3", [0], "Pendulum-v1", device="cuda", eager=exact, **sizes)
        if exact:
            agent.critic.terms["spectral_penalty"].route = entropy_and_gradient
        stack = train(agent, 4100).critic.stack
        return torch.stack([spectrum(weight).entropy for weight in stack.matrices(stack.values)])

    by_products = entropy(0.01, exact=False)
    torch.testing.assert_close(by_products, entropy(0.01, exact=True), rtol=0, atol=0.03)
    assert by_products[1].max() < entropy(0, exact=False)[1].min() - 0.05
