import copy
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import scipy.stats
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.examples.envs.classes.multi_agent import MultiAgentCartPole
from torch import nn

from rllib_ext.errors import UserError
from rllib_ext.rllib.stock import DormancyResets, PPOLearner, RankDiagnostics, SACLearner
from rllib_ext.rllib.stock_parameters import select

MODULE, BATCH = "default_policy", 32


class Pictures(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (2, 4, 4))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, config=None):
        self.picture = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.picture = self.np_random.random((2, 4, 4), dtype=np.float32)
        return self.picture, {}

    def step(self, action):
        reward = float(self.picture[action].mean())
        return self.reset()[0], reward, bool(self.np_random.random() < 0.2), False, {}


class OwnModule(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        self.policy = nn.Sequential(nn.Flatten(), nn.Linear(32, 8), nn.ReLU(), nn.Linear(8, 2))
        self.policy[1].bias.data[:3] = -100  # three of the actor's ten neurons never fire
        self.policy[1].bias.data[3:] = 2
        self.value = nn.Sequential(
            nn.Conv2d(2, 4, 3), nn.LayerNorm((4, 2, 2)), nn.Flatten(), nn.Linear(16, 1)
        )

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.policy(batch["obs"])}

    def compute_values(self, batch, embeddings=None):
        return self.value(batch["obs"]).squeeze(-1)


def finished(config, learner_class, options):
    return (
        config.env_runners(num_env_runners=0)
        .learners(learner_class=learner_class, learner_config_dict={"rllib_ext": options})
        .callbacks([RankDiagnostics, DormancyResets])
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=0)
        .debugging(seed=0)
    )


def ppo(**options):
    """One update per iteration, on a user's own module whose critic is convolutional."""
    config = (
        PPOConfig()
        .environment(Pictures)
        .rl_module(rl_module_spec=RLModuleSpec(OwnModule))
        .training(train_batch_size_per_learner=BATCH, minibatch_size=None, num_epochs=1, lr=1e-2)
    )
    named = {"critic_parameters": "value.*", "actor_parameters": "policy.*", "dormancy_threshold": 0}
    return finished(config, PPOLearner, named | options)


def sac(**options):
    """One update per iteration, on RLlib's default module."""
    config = (
        SACConfig()
        .environment("Pendulum-v1")
        .rl_module(model_config={"fcnet_hiddens": [8, 8]})
        .env_runners(rollout_fragment_length=BATCH)
        .training(train_batch_size_per_learner=BATCH, num_steps_sampled_before_learning_starts=0)
    )
    return finished(config, SACLearner, {"critic_parameters": "qf*", "actor_parameters": "pi*"} | options)


@pytest.fixture
def build(ray_cluster):
    algorithms = []

    def build(config):
        algorithms.append(config.build_algo())
        return algorithms[-1]

    yield build
    for algorithm in algorithms:
        algorithm.stop()


def learner_of(algorithm):
    return algorithm.learner_group._learner


def weights_of(algorithm):
    return copy.deepcopy(learner_of(algorithm).module[MODULE].state_dict())


def train(algorithm):
    return algorithm.train()["rllib_ext"][MODULE]


def entropy_gradient(kernel):
    kernel = kernel.double().requires_grad_()
    sigma = torch.linalg.svdvals(kernel.reshape(len(kernel), -1))
    p = sigma / sigma.sum()
    return torch.autograd.grad(-(p * p.log()).sum(), kernel)[0].float()


@pytest.mark.parametrize(("make", "critic", "matrices"), [(ppo, r"value\.[03]", 2), (sac, "qf", 16)])
def test_the_optimiser_gets_exactly_the_penalty_on_top_of_the_stock_gradient(build, make, critic, matrices):
    stock = make().callbacks(None)
    stock.learners(learner_class=stock.get_default_learner_class())
    received = []
    for config in (stock, make(critic_entropy_coef=5.0)):
        algorithm = build(config)
        initial = weights_of(algorithm)
        if algorithm.local_replay_buffer is not None:
            algorithm.local_replay_buffer.rng = np.random.default_rng(0)  # RLlib's seed does not reach it
        algorithm.train()
        learner = learner_of(algorithm)
        state = {p: s for _, o in learner.get_optimizers_for_module(MODULE) for p, s in o.state.items()}
        # After Adam's first step, its first moment is a tenth of the gradient.
        named = learner.module[MODULE].named_parameters()
        received.append({name: 10 * state[p]["exp_avg"] for name, p in named if p in state})
    penalised = [name for name in received[0] if re.fullmatch(critic + r".*\.weight", name)]
    assert len(penalised) == matrices
    for name, plain in received[0].items():
        if name in penalised:
            expected = 5 * entropy_gradient(initial[name])
            assert 1 in plain.shape or expected.norm() > 0.05
            torch.testing.assert_close(received[1][name] - plain, expected, atol=1e-4, rtol=1e-3)
        else:
            assert torch.equal(received[1][name], plain)


def test_diagnostics_match_numpy_and_the_penalty_lowers_entropy(build):
    final = []
    for coefficient in (0, 10):
        algorithm = build(ppo(critic_entropy_coef=coefficient))
        result = [train(algorithm) for _ in range(12)][-1]
        final.append(result["critic_rank_entropy"])
    sigma = np.linalg.svd(weights_of(algorithm)["value.0.weight"].reshape(4, 18), compute_uv=False)
    entropy = scipy.stats.entropy(sigma)
    assert list(result["critic_layers"]) == ["value.0.weight", "value.3.weight"]
    assert result["critic_layers"]["value.0.weight"] == pytest.approx(
        {"entropy": entropy, "effective_rank": np.exp(entropy), "stable_rank": sum(sigma**2) / sigma[0] ** 2},
        rel=1e-5,
    )
    assert final[1] == pytest.approx(entropy / 2, rel=1e-5)
    assert final[1] < final[0] - 0.02


def test_a_reset_waits_for_more_training_and_survives_a_checkpoint(build, tmp_path):
    plain = build(ppo())
    train(plain), train(plain)
    algorithm = build(ppo(reset_interval=2 * BATCH))
    result = [train(algorithm) for _ in range(2)][-1]
    assert (result["step"], result["resets"]) == (2 * BATCH, 0)
    assert result["actor_dormancy"] == pytest.approx(0.3)
    torch.testing.assert_close(weights_of(algorithm), weights_of(plain), rtol=0, atol=0)

    restored = Algorithm.from_checkpoint(algorithm.save_to_path(tmp_path))
    torch.testing.assert_close(weights_of(restored), weights_of(plain), rtol=0, atol=0)
    for continued in (algorithm, restored):
        results = [train(continued) for _ in range(3)]
        assert [result["resets"] for result in results] == [1, 1, 2]
        assert results[0]["reset_step"] == 2 * BATCH
        assert results[0]["reset_eta"] == pytest.approx(0.3)
    restored.stop()


def test_a_reset_moves_targets_to_the_same_draw_and_clears_the_optimisers(build):
    algorithm = build(sac(reset_interval=BATCH, reset_eta_min=0.25, reset_eta_max=0.25))
    train(algorithm)
    before, learner = weights_of(algorithm), learner_of(algorithm)
    torch.manual_seed(7)
    fresh = RLModuleSpec.from_module(learner.module[MODULE]).build().state_dict()
    torch.manual_seed(7)
    algorithm.training_step = lambda: None  # to look between the reset and the next update
    algorithm.step()

    after = weights_of(algorithm)
    moved = [name for name in after if name.endswith(("weight", "bias"))]
    assert sum(name.startswith("target_") for name in moved) == 32
    for name in moved:
        torch.testing.assert_close(
            after[name], 0.75 * before[name] + 0.25 * fresh[name.removeprefix("target_")]
        )
    remembering = [name for name, optimizer in learner.get_optimizers_for_module(MODULE) if optimizer.state]
    assert remembering == ["alpha"]
    for name, value in algorithm.env_runner.module.state_dict().items():
        assert torch.equal(value, after[name])


def test_remote_runners_sample_with_the_weights_of_a_remote_learners_reset(build):
    config = ppo(reset_interval=BATCH, reset_eta_min=0.8).env_runners(num_env_runners=1)
    algorithm = build(config.learners(num_learners=1))
    train(algorithm)
    before = algorithm.learner_group.get_weights()[MODULE]
    algorithm.training_step = lambda: None
    algorithm.step()
    after = algorithm.learner_group.get_weights()[MODULE]
    assert np.abs(after["policy.1.weight"] - before["policy.1.weight"]).max() > 0.1
    (held,) = algorithm.env_runner_group.foreach_env_runner(
        lambda runner: runner.module.get_state(), local_env_runner=False
    )
    np.testing.assert_equal(dict(held), dict(after))


def test_modules_have_their_own_options_and_an_untrained_one_is_not_reset(build):
    options = {"critic_parameters": "vf.*", "actor_parameters": "pi.*", "reset_interval": BATCH}
    config = (
        PPOConfig()
        .environment(MultiAgentCartPole, env_config={"num_agents": 3})
        .rl_module(model_config={"fcnet_hiddens": [8]})
        .training(train_batch_size_per_learner=BATCH, minibatch_size=16, num_epochs=1)
        .multi_agent(
            policies={"trained", "frozen", "exempt"},
            policy_mapping_fn=lambda agent, episode: ["trained", "frozen", "exempt"][agent],
            policies_to_train=["trained", "exempt"],
            algorithm_config_overrides_per_module={
                "exempt": PPOConfig.overrides(learner_config_dict={"rllib_ext": None})
            },
        )
    )
    algorithm = build(finished(config, PPOLearner, options | {"critic_entropy_coef": 0.1}))
    results = [algorithm.train()["rllib_ext"] for _ in range(2)][-1]
    assert {name: result["resets"] for name, result in results.items()} == {"trained": 1, "frozen": 0}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (ppo(critic_parameters=["value.*", "vf.*"]), r"'vf\.\*' .* no parameter.*value\.0\.weight"),
        (sac(critic_parameters="target_qf*"), "matches no parameter"),
        (ppo(critic_parameters=None), "Name the critic"),
        (ppo(critic_parameters=3), "list of patterns"),
        (ppo(critic_parameters="value.*.bias"), "no weight matrix"),
        (ppo(critic_parameters="*"), "in both"),
        (ppo(actor_parameters=None, reset_interval=10), "need actor_parameters"),
        (ppo(critic_entropy_coeff=1), "Did you mean 'critic_entropy_coef'"),
        (ppo(critic_entropy_coef=-1), "critic_entropy_coef = -1"),
        (ppo(reset_eta_min=0.9), "above reset_eta_max"),
        (ppo(reset_interval=10).callbacks(RankDiagnostics), "needs DormancyResets"),
        (ppo().learners(learner_config_dict={"rllib_ext": None}), "Set learner_config_dict"),
        (ppo().learners(learner_class=PPOConfig().learner_class), "needs a learner_class"),
        (ppo().experimental(_torch_grad_scaler_class=lambda: torch.GradScaler("cpu")), "gradient scaler"),
    ],
)
def test_refuses_a_setup_that_would_silently_do_something_else(build, config, message):
    with pytest.raises(UserError, match=message):
        build(config)


def test_refuses_several_learners():
    with pytest.raises(UserError, match="num_learners"):
        PPOLearner(config=ppo().learners(num_learners=2)).build()


def test_a_transposed_convolution_has_a_row_per_output_channel_too():
    layer = nn.ConvTranspose1d(4, 6, 3, groups=2, bias=False)
    weight = select(layer, {"critic_parameters": "*"}).critic.weights["weight"]
    for channel, row in enumerate(weight.matrix(layer.weight)):
        (used,) = torch.autograd.grad(layer(torch.ones(4, 1))[channel].sum(), layer.weight)
        assert torch.equal(row, layer.weight[used != 0])


def test_the_documented_example_runs(ray_cluster):
    page = (Path(__file__).parents[1] / "docs" / "stock-rllib.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert 0 < names["result"]["critic_rank_entropy"] < np.log(256)
    assert 0 <= names["result"]["actor_dormancy"] < 1
