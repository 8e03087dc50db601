"""Nothing is lost, and nothing is trained twice: real processes, real signals."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from moto.server import ThreadedMotoServer
from support import assert_same_metrics, command, finish, metrics_of, start_command, tiny

from rllib_ext.cli import main
from rllib_ext.errors import UserError
from rllib_ext.store.files import Folder
from rllib_ext.store.lock import Lock
from rllib_ext.store.store import Store

STEPS, HELD_AT = 1000, 730
FORMAT_1 = Path(__file__).parent / "data/format-1"


class Sweep:
    """ACE, TD3 and PPO, two seeds each, in an environment that can be made to wait at a known step."""

    def __init__(self, folder):
        self.file, self.hold = folder / "study.yaml", folder / "hold"
        settings = (
            tiny("ace")
            | tiny("ppo")
            | {"checkpoint_interval": 270, "reset_interval": 300, "replay_size": 333}
        )
        settings["env_kwargs"] = {"at": HELD_AT, "marker": str(self.hold)}
        study = {"algo": ["ace", "td3", "ppo"], "env": "toy_envs:Held-v0", "seeds": [0, 1], "steps": STEPS}
        self.file.write_text(json.dumps(study | {"settings": settings}))

    def arguments(self, out, *more):
        return ["sweep", self.file, "--out", out, "--pack-size", 2, "--env-runners", 0, *more]

    def start_and_hold(self, out, **options):
        """Returns the command, and the process of each of its trials, once they all wait."""
        self.hold.mkdir()
        process = start_command(*self.arguments(out), **options)
        while len(list(self.hold.iterdir())) < 3:
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.1)
        return process, [psutil.Process(int(path.name)) for path in self.hold.iterdir()]

    def release(self):
        shutil.rmtree(self.hold)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return Sweep(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def straight(sweep, ray_cluster, tmp_path_factory):
    out = tmp_path_factory.mktemp("straight")
    command(*sweep.arguments(out), address=ray_cluster)
    metrics = metrics_of(out)
    assert metrics.step.tolist() == [200, 400, 600, 800, 1000] * 6
    return metrics


def test_kill_9_and_the_same_command_equals_an_uninterrupted_run(sweep, straight, ray_cluster, tmp_path):
    process, trials = sweep.start_and_hold(tmp_path, address=ray_cluster)
    for victim in (process, *trials):
        victim.kill()
    process.communicate()
    sweep.release()
    assert {(record.status, record.step) for record in Store(tmp_path).records()} == {("unfinished", 540)}
    assert metrics_of(tmp_path).step.max() == 600
    for run in (tmp_path / "runs").iterdir():  # as a kill within the next checkpoint leaves it
        (run / "checkpoints/810.safetensors").write_bytes(b"whole, but in no manifest")
        (run / "checkpoints/.810.json.0.tmp").write_text('{"form')
    command(*sweep.arguments(tmp_path), address=ray_cluster)
    assert_same_metrics(metrics_of(tmp_path), straight)
    assert not list(tmp_path.rglob("*810*.json*")) and not list(tmp_path.rglob("810.safetensors"))


def test_killed_trials_go_on_within_the_same_command(sweep, straight, ray_cluster, tmp_path):
    process, trials = sweep.start_and_hold(tmp_path, address=ray_cluster)
    for trial in trials:
        trial.kill()
    sweep.release()
    assert "goes on from its checkpoint" in finish(process)
    assert_same_metrics(metrics_of(tmp_path), straight)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_and_exits_non_zero(sweep, straight, ray_cluster, tmp_path, number):
    process, _ = sweep.start_and_hold(tmp_path, address=ray_cluster)
    if number == signal.SIGINT:
        process.stdout.close()  # as Ctrl-C does to a `| tee`
    process.send_signal(number)
    while not json.loads((tmp_path / ".owner").read_text())["stop"]:
        time.sleep(0.05)
    sweep.release()
    assert process.wait(timeout=400) == 1
    assert all(HELD_AT <= record.step <= 800 for record in Store(tmp_path).records())
    if number == signal.SIGTERM:
        assert "6 unfinished" in process.stdout.read()
        command(*sweep.arguments(tmp_path), address=ray_cluster)
        assert_same_metrics(metrics_of(tmp_path), straight)


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    port = server.get_host_and_port()[1]
    query = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1&allow_bucket_creation=true"
    uri = f"s3://key:secret@bucket/study?{query}"
    Folder.at(uri).filesystem.create_dir("bucket")
    yield uri
    server.stop()


def test_more_steps_and_seeds_extend_a_study_on_s3(sweep, straight, ray_cluster, bucket):
    command(*sweep.arguments(bucket, "--steps", 513, "--seeds", 0), address=ray_cluster)
    store = Store(bucket)
    before = {record.run_id: store.rows(record.run_id) for record in store.records()}
    assert [[row["step"] for row in rows] for rows in before.values()] == [[200, 400, 513]] * 3
    printed = command(*sweep.arguments(bucket), address=ray_cluster)
    assert_same_metrics(metrics_of(store.root.path, filesystem=store.root.filesystem), straight)
    assert all(
        store.rows(run_id)[:2] == rows[:2] for run_id, rows in before.items()
    )  # times too: not trained again
    assert "secret" not in printed and b"secret" not in store.root.read("report.html")
    assert "Training" not in command(*sweep.arguments(bucket, "--steps", 400), address=ray_cluster)
    assert {record.step for record in store.records()} == {STEPS}


def test_a_lease_on_a_uri_keeps_out_a_second_command_until_its_holder_is_gone(bucket):
    root = Folder.at(bucket)
    with Lock(root).held():
        holder = root.read_json(".owner")
        with pytest.raises(UserError, match="Another command"), Lock(root).held():
            pass
    root.write_json(".owner", holder | {"host": "elsewhere", "time": time.time() - 100})
    with Lock(root).held() as lock:
        assert root.read_json(".owner")["token"] == lock.token


def test_a_full_disk_leaves_the_previous_checkpoint_usable(sweep, straight, ray_cluster, tmp_path):
    """It fills up between one run's checkpoint and the next's."""
    full_disk = """
import os, sys
from rllib_ext.cli import main
sync = os.fsync
def fsync(descriptor):
    if "_s1_" in (path := os.readlink(f"/proc/self/fd/{descriptor}")) and ".540.safetensors" in path:
        raise OSError(28, "No space left on device")
    sync(descriptor)
os.fsync = fsync
sys.exit(main(sys.argv[1:]))
"""
    arguments = list(map(str, sweep.arguments(tmp_path, "--eager")))
    environment = os.environ | {"RAY_ADDRESS": ray_cluster}
    ended = subprocess.run(
        [sys.executable, "-c", full_disk, *arguments], env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 2 and "No space left" in ended.stderr
    assert {record.step for record in Store(tmp_path).records()} == {0, 270}
    command(*arguments, address=ray_cluster)
    assert_same_metrics(metrics_of(tmp_path), straight)


def test_a_store_of_format_1_opens_and_resumes(ray_cluster, tmp_path):
    out = shutil.copytree(FORMAT_1, tmp_path / "out")
    before = metrics_of(out)
    assert main(["evaluate", str(out)]) == 0
    command("sweep", FORMAT_1 / "study.yaml", "--steps", 400, "--eager", "--out", out, address=ray_cluster)
    after = metrics_of(out)
    assert after.step.tolist() == [200, 400] * 3
    assert_same_metrics(after[after.step == 200].reset_index(drop=True), before)


def test_extending_a_run_whose_checkpoint_is_gone_is_refused_and_loses_nothing(tmp_path, capsys):
    out = shutil.copytree(FORMAT_1, tmp_path / "out", ignore=shutil.ignore_patterns("checkpoints"))
    assert main(["sweep", str(FORMAT_1 / "study.yaml"), "--steps", "400", "--out", str(out)]) == 2
    assert "checkpoint has been deleted" in capsys.readouterr().err
    assert Store(out).records() == Store(FORMAT_1).records()


def test_a_store_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "store.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="Upgrade rllib-ext"):
        Store(tmp_path)
