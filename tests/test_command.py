"""`rllib-ext train`, as a user types it."""

import ipaddress
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from support import REACH, assignments, command, finish, start_command, tiny
from tensorboardX.proto.event_pb2 import Event

from rllib_ext.cli import main
from rllib_ext.store.columns import COLUMNS
from rllib_ext.store.store import Store

SPY = """
import os, sys

def note(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = arguments[:1] if event == "socket.getaddrinfo" else arguments[-1]
        if isinstance(address, tuple) and address[0]:
            with open(os.environ["SPY_LOG"], "a") as log:
                log.write(f"{address[0]}\\n")
            if address[0] not in ("127.0.0.1", "::1", "localhost", os.uname().nodename):
                raise OSError("refused by the test")

sys.addaudithook(note)
"""


@pytest.fixture
def refused(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)

    def run(line):
        assert main(line.split()) == 2
        assert not list(tmp_path.iterdir())
        [message] = capsys.readouterr().err.splitlines()
        return message

    return run


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train acee Hopper-v4", "Did you mean 'ace'"),
        ("train ace HalfCheeta-v4", "Did you mean 'HalfCheetah-v4'"),
        ("train ace Hopper-v4 --set gama=0.9", "Did you mean 'gamma'"),
        ("train ace Hopper-v4 --set gamma=1.5", "less than or equal to 1"),
        ("train ace Hopper-v4 --set critic_lr=nan", "critic_lr"),
        ("train ace Hopper-v4 --set reset_eta_min=0.9", "above reset_eta_max"),
        ("train ace Hopper-v4 --steps 0", "at least 1"),
        ("train td3 Hopper-v4 --set causal_window=5", "a setting of ace, causal-sac"),
        ("train ace CartPole-v1", "discrete"),
        ("train ace toy_envs:Unbounded-v0", "unbounded"),
        ("train ace Hopper-v4 --set replay_size=1e11", "Lower replay_size"),
        ("train ace Hopper-v4 --env-runners 2", "envs_per_run"),
        ("train ace Hopper-v4 --gpus 999", "--gpus 999 is"),
        ("train ace Hopper-v4 --set critic_network=own_networks:WrongShape", "should map"),
        ("report .", "holds no results"),
        ("evaluate nowhere", "holds no results"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(refused, line, message):
    assert message in refused(line)


@pytest.mark.parametrize("arguments", [["--help"], ["train", "ace", "Hopper-v4", "--set", "gama=1"]])
def test_help_and_misspellings_load_neither_ray_nor_torch(arguments):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rllib_ext", *arguments], capture_output=True
    )
    names = {line.split("|")[-1].strip() for line in imports.stderr.decode().splitlines()}
    assert "rllib_ext.cli" in names and not names & {"ray", "torch"}


def test_a_logger_that_is_not_installed_is_refused_with_the_fix(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    (tmp_path / "study.yaml").write_text("algo: ppo\nenv: Pendulum-v1\nloggers: {wandb: {project: p}}")
    assert main(["sweep", str(tmp_path / "study.yaml"), "--out", str(tmp_path / "out")]) == 2
    assert "pip install wandb" in capsys.readouterr().err


def test_a_dry_run_prints_the_plan_and_warns_of_a_slow_search(capsys, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    arguments = "train ace Humanoid-v4 --steps 1000 --seeds 0-3 --pack-size 2 --set preset=paper --dry-run"
    assert main([*arguments.split(), "--out", str(tmp_path / "out")]) == 0
    printed = capsys.readouterr().out
    assert (
        "4 runs" in printed
        and "2 packs" in printed
        and "of disk" in printed
        and "hold training up" in printed
    )
    assert not list(tmp_path.iterdir())


def test_an_embedded_ray_trains_writes_everything_and_stays_on_this_machine(tmp_path):
    out, hold, log = tmp_path / "out", tmp_path / "hold", tmp_path / "addresses"
    (tmp_path / "sitecustomize.py").write_text(SPY)
    hold.mkdir()
    settings = assignments(
        tiny("ace", causal_interval=9999) | {"env_kwargs.at": 150, "env_kwargs.marker": hold}
    )
    arguments = ["train", "ace", "toy_envs:Held-v0", "--steps", 450, *settings, "--out", out]
    paths = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    process = start_command(*arguments, SPY_LOG=str(log), PYTHONPATH=paths)
    while not list(hold.iterdir()) and process.poll() is None:
        time.sleep(0.1)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    listening = {c.laddr.ip for member in family for c in member.net_connections() if c.status == "LISTEN"}
    assert "Another command" in command(*arguments, code=2)
    shutil.rmtree(hold)
    printed = finish(process)

    assert listening and all(
        ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening
    ), listening
    assert set(log.read_text().split()) <= {"127.0.0.1", "::1", "localhost", os.uname().nodename}
    assert "Ray dashboard: http://127.0.0.1:" in printed and "steps/s" in printed
    assert "weights stayed uniform" in printed and "ended before its first reset" in printed
    assert len(printed.splitlines()) < 16 and "\r" not in printed, printed

    metrics = pd.read_parquet(out / "metrics")
    assert metrics.step.tolist() == [200, 400, 450] and metrics.hidden[0].tolist() == [16, 16]
    assert {name for name in COLUMNS if metrics[name].isna().any()} == {
        "bias_note",
        "reset_step",
        "reset_eta",
    }
    [record] = Store(out).records()
    assert (record.status, record.step, record.versions["ray"]) == ("completed", 450, "2.61.0")
    assert json.loads((out / "runs" / record.run_id / "checkpoints/450.json").read_text())["format"] == 1
    assert (out / "report.html").exists()
    assert {path.suffix for path in (out / "runs").rglob("*.*")} == {".json", ".safetensors"}

    [events] = (out / "tensorboard" / record.run_id).iterdir()
    data = events.read_bytes()
    first = Event.FromString(data[12 : 12 + int.from_bytes(data[:8], "little")])
    logged = {value.tag: value.simple_value for value in first.summary.value}
    assert first.step == 200 and logged["eval_return"] == pytest.approx(metrics.eval_return[0])


def test_a_failed_run_exits_non_zero_and_a_diverged_one_does_not(ray_cluster, tmp_path):
    study = {"algo": "td3", "env": REACH, "steps": 300, "settings": tiny("td3")}
    study["variants"] = [{"critic_lr": 1e6, "critic_init_scale": 10}, {"tau": 0.01}]
    Path(tmp_path, "study.yaml").write_text(json.dumps(study))
    sweep = [
        "sweep",
        tmp_path / "study.yaml",
        "--pack-size",
        2,
        "--env-runners",
        0,
        "--out",
        tmp_path / "out",
    ]
    assert "1 diverged, 1 completed" in command(*sweep, address=ray_cluster)
    printed = command(*sweep, "--set=env_kwargs={fault: raise, at: 37}", address=ray_cluster, code=1)
    assert f"At step 37, {REACH} raised RuntimeError: the arm fell off" in printed and "2 failed" in printed
    stored = sorted((record.status, record.step) for record in Store(tmp_path / "out").records())
    assert stored == [("completed", 300), ("diverged", 150), ("failed", 37), ("failed", 37)]


def test_a_trial_that_always_dies_fails_with_the_task_and_the_cause(ray_cluster, tmp_path):
    settings = assignments(tiny("td3") | {"env_kwargs.fault": "crash", "env_kwargs.at": 250})
    printed = command("train", "td3", REACH, *settings, "--out", tmp_path, address=ray_cluster, code=1)
    assert f"After step 200, the trial on {REACH} failed: its process or node was lost" in printed
