"""`evaluate` and `export`, on stored runs that end on a reset step."""

import json
import os
import subprocess
import sys

import imageio.v3 as imageio
import numpy as np
import pytest
from support import REACH, command, tiny

from rllib_ext.agents.model import of_runs
from rllib_ext.cli import main
from rllib_ext.deploy.evaluate import evaluate
from rllib_ext.deploy.stored import find_run, load_policy
from rllib_ext.rollouts.actor import Actor
from rllib_ext.store.history import Policies
from rllib_ext.store.store import Store

ALGOS = ["ace", "td3", "ppo"]
WITHOUT_US = """
import json, sys
import numpy as np
sys.modules.update(ray=None, rllib_ext=None)
path, observations = sys.argv[1], np.array(json.load(sys.stdin), np.float32)
if path.endswith(".onnx"):
    sys.modules["torch"] = None
    import onnxruntime
    actions = onnxruntime.InferenceSession(path).run(["action"], {"observation": observations})[0]
else:
    import torch
    actions = torch.export.load(path).module()(torch.tensor(observations))
print(json.dumps(actions.tolist()))
"""


@pytest.fixture(scope="module")
def store(ray_cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deploy")
    settings = tiny("ace") | tiny("ppo") | {"reset_interval": 320, "reset_eta_min": 0.5, "actor_lr": 0.01}
    study = {"steps": 640, "settings": settings | {"eval_interval": 80}, "algo": ALGOS, "env": [REACH]}
    study["overrides"] = [{"when": {"algo": "td3"}, "set": {"keep_networks": True}}]
    (folder / "study.yaml").write_text(json.dumps(study))
    command("sweep", folder / "study.yaml", "--eager", "--out", folder / "out", address=ray_cluster)
    cartpole = [
        "train",
        "ppo",
        "CartPole-v1",
        "--steps",
        256,
        "--set=rollout_steps=128",
        "--set=bias_rollouts=0",
    ]
    command(*cartpole, "--eager", "--out", folder / "out", address=ray_cluster)
    return Store(folder / "out")


def name(algo):
    return algo if "_" in algo else f"{algo}_Reach"


@pytest.mark.parametrize("algo", ALGOS)
def test_the_last_and_best_policies_reproduce_their_evaluations(store, algo, monkeypatch):
    for unpickler in ("pickle.load", "pickle.loads", "torch.load"):
        monkeypatch.delattr(unpickler)
    record = find_run(store, name(algo))
    rows = store.rows(record.run_id)
    assert rows[-1]["resets"] == 1
    for which, expected in {
        "last": rows[-1]["eval_return"],
        "best": max(r["eval_return"] for r in rows),
    }.items():
        policy = load_policy(store, record, which)
        assert np.mean([score.episode_return for score in evaluate(policy)]) == expected
        assert np.mean([score.episode_return for score in evaluate(policy, fresh=True)]) != expected
    assert (len(Policies(store, record.run_id).steps()) == 8) == (algo == "td3")


@pytest.mark.parametrize(
    ("algo", "suffix"), [*((algo, "onnx") for algo in ALGOS), ("ppo", "pt2"), ("ppo_CartPole", "onnx")]
)
def test_exported_actions_match_evaluations(store, tmp_path, algo, suffix):
    path = tmp_path / f"policy.{suffix}"
    assert main(["export", store.location, "--run", name(algo), "--to", str(path)]) == 0
    assert list(tmp_path.iterdir()) == [path] and os.getcwd().encode() not in path.read_bytes()
    policy = load_policy(store, find_run(store, name(algo)))
    observations = (
        np.random.default_rng(0).normal(0, 3, (50, policy.spaces.observation_size)).astype(np.float32)
    )
    actor = Actor([policy.run], policy.spaces, of_runs(policy.weights, None))
    expected = policy.spaces.to_env(actor.act(actor.outputs(observations), None))
    python = os.environ.get("ONNX_PYTHON", sys.executable) if suffix == "onnx" else sys.executable
    printed = subprocess.check_output(
        [python, "-c", WITHOUT_US, path], input=json.dumps(observations.tolist()).encode()
    )
    np.testing.assert_allclose(np.reshape(json.loads(printed), expected.shape), expected, atol=1e-5, rtol=0)
    assert len(np.unique(expected)) > 1


def test_evaluate_prints_every_run(store, capsys):
    assert main(["evaluate", store.location, "--episodes", "3"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 4 and all("n = 3" in line for line in lines) and "success rate" in lines[0]


def test_a_video_is_recorded_without_a_display(ray_cluster, tmp_path):
    options = ["--steps", 20, "--set=max_episode_steps=6", "--set=bias_rollouts=0", "--set=eval_episodes=1"]
    command("train", "sac", "Reacher-v5", *options, "--eager", "--out", tmp_path, address=ray_cluster)
    for suffix in ("mp4", "gif"):
        command("evaluate", tmp_path, "--video", tmp_path / f"episode.{suffix}", DISPLAY="")
        frames = list(imageio.imiter(tmp_path / f"episode.{suffix}"))
        assert len(frames) > 1 and frames[0].std() > 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export --to p.onnx", "Choose one of these 4 runs"),
        ("export --to p.txt --run ace", "should end in .onnx"),
        ("evaluate --run nothing", "has no run 'nothing'"),
        ("evaluate --run ace --policy 7", "has no policy '7'"),
        ("evaluate --run ace --video v.avi", ".mp4 or .gif"),
    ],
)
def test_a_wrong_request_is_refused(store, capsys, arguments, message):
    action, *rest = arguments.split()
    assert main([action, store.location, *rest]) == 2
    assert message in capsys.readouterr().err
