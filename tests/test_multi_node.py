"""One study, submitted from a laptop to a head and two workers, one of which dies. Prometheus watches."""

import json
import re
import secrets
import time
from pathlib import Path
from urllib.parse import urlencode

import pandas as pd
import pytest
from namespaces import network, why_unavailable

from rllib_ext.store.store import Store

MONITORING = Path(__file__).parent.parent / "cluster/monitoring"
UNAVAILABLE = why_unavailable("prometheus")

STUDY = """
algo: ace
env: held_task:Held-v0
seeds: [0, 1]
steps: 600
settings:
  env_kwargs: {model: assets/mass.txt, signals: SIGNALS}
  hidden: [16, 16]
  batch_size: 32
  updates_per_step: 0.2
  random_steps: 50
  causal_interval: 100
  causal_window: 100
  causal_delay: 50
  reset_interval: 200
  eval_interval: 100
  checkpoint_interval: 100
  eval_episodes: 1
  bias_rollouts: 0
"""

# Holding the runs half way lets the test look at the cluster, and kill a worker, without racing them.
TASK = """
import os, pathlib, time
import gymnasium, rllib_ext
from gymnasium.envs.classic_control import PendulumEnv

class Held(PendulumEnv):
    def __init__(self, model, signals):
        super().__init__()
        self.m = float(pathlib.Path(model).read_text())
        self.signals, self.steps = pathlib.Path(signals), 0

    def step(self, action):
        self.steps += 1
        if self.steps == 375 and not (self.signals / "go").exists():
            (self.signals / pathlib.Path.home().name).write_text(rllib_ext.__file__)
            while not (self.signals / "go").exists():
                time.sleep(0.2)
        return super().step(action)

gymnasium.register("Held-v0", Held, max_episode_steps=20)
"""

FETCH = """
import sys, urllib.request, urllib.error
headers = {"Authorization": f"Bearer {sys.argv[2]}"} if sys.argv[2] else {}
try:
    print(urllib.request.urlopen(urllib.request.Request(sys.argv[1], headers=headers)).read().decode())
except urllib.error.HTTPError as error:
    print(error.code)
except OSError:
    print("null")
"""


def fetch(machine, url, token=""):
    """The reply's JSON, an error's status, or None if nothing listens."""
    return json.loads(machine.run("python", "-S", "-c", FETCH, url, token).stdout)


def wait_until(condition, explain):
    deadline = time.monotonic() + 400
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(1)


class Cluster:
    def __init__(self, machines, token):
        self.laptop, self.head, *self.workers = machines
        self.token, self.url = token, f"http://{self.head.address}:8265"
        self.start_node(self.head, "--head", "--port=6379", "--num-cpus=0", "--dashboard-host=0.0.0.0")
        self.wait_for_nodes(1)
        for worker in self.workers:
            self.start_node(worker, f"--address={self.head.address}:6379", "--num-cpus=1")
        self.wait_for_nodes(3)

    def start_node(self, machine, *arguments):
        machine.start(
            "ray.log",
            *["ray", "start", "--block", f"--node-ip-address={machine.address}", *arguments],
            *["--num-gpus=0", "--memory=4000000000", "--object-store-memory=100000000"],
            RAY_AUTH_TOKEN=self.token,
            RAY_USAGE_STATS_ENABLED=0,
            RAY_health_check_period_ms=1000,
            RAY_health_check_failure_threshold=3,
        )

    def api(self, path):
        return fetch(self.laptop, f"{self.url}/api/{path}", self.token)

    def listed(self, kind):
        reply = self.api(f"v0/{kind}?detail=1")
        return reply["data"]["result"]["result"] if isinstance(reply, dict) else []

    def wait_for_nodes(self, count):
        logs = [machine.folder / "ray.log" for machine in [self.head, *self.workers][:count]]
        wait_until(lambda: len(self.listed("nodes")) == count, lambda: [log.read_text() for log in logs])

    def start_prometheus(self):
        config = (MONITORING / "prometheus.yml").read_text()
        for old, new in {"http://head:8265": self.url, "/run/secrets/": "", "10s": "2s"}.items():
            config = config.replace(old, new)
        (self.laptop.folder / "prometheus.yml").write_text(config)
        (self.laptop.folder / "ray_token").write_text(self.token)
        self.laptop.start(
            "prometheus.log", "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"
        )

    def query(self, expression):
        """The latest value of each series. Ray drops a gauge that has not been set for 20 seconds."""
        expression = re.sub(r"\$\w+", ".*", expression)  # Grafana's variables, each set to All
        expression = f"last_over_time(({expression})[15m:1s])"
        reply = fetch(self.laptop, f"http://127.0.0.1:9090/api/v1/query?{urlencode({'query': expression})}")
        return reply["data"]["result"] if isinstance(reply, dict) else []

    def submit_command(self, study, out):
        options = ["--address", self.url, "--out", out, "--pack-size", "1", "--env-runners", "0"]
        return ["rllib-ext", "submit", study, *options]


def write_project(project, signals):
    for name, text in {
        "studies/held.yaml": STUDY.replace("SIGNALS", str(signals)),
        "studies/held_task.py": TASK,
        "assets/mass.txt": "1.5",
    }.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)


def check_the_token_is_needed(cluster, project, out):
    assert fetch(cluster.laptop, f"{cluster.url}/api/jobs/") == 401
    assert fetch(cluster.laptop, f"{cluster.url}/api/jobs/", "wrong") == 403
    refused = cluster.laptop.run(*cluster.submit_command("studies/held.yaml", out), cwd=project)
    assert refused.returncode != 0
    assert "RAY_AUTH_TOKEN" in refused.stderr
    assert "Traceback" not in refused.stderr
    assert cluster.api("jobs/") == []


def check_an_unshared_out_fails_the_job(cluster, project):
    command = cluster.submit_command("studies/held.yaml", project / "results")
    refused = cluster.laptop.run(*command, cwd=project, RAY_AUTH_TOKEN=cluster.token)
    assert refused.returncode == 1
    assert "cannot see --out" in refused.stdout
    assert [job["status"] for job in cluster.api("jobs/")] == ["FAILED"]


def check_every_panel_has_data(cluster):
    panels = json.loads((MONITORING / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]

    def empty():
        return [query for query in queries if not cluster.query(query)]

    wait_until(lambda: len(cluster.query("ray_rllib_ext_step >= 300")) == 2 and not empty(), empty)
    return cluster.query("ray_rllib_ext_eval_return")


@pytest.mark.skipif(UNAVAILABLE is not None, reason=str(UNAVAILABLE))
def test_a_submitted_study_is_monitored_and_outlives_a_worker(tmp_path):
    project, signals, out = tmp_path / "project", tmp_path / "signals", tmp_path / "results"
    signals.mkdir()
    write_project(project, signals)

    with network(tmp_path, ["laptop", "head", "worker1", "worker2"]) as machines:
        for node in machines[1:]:
            node.cover(project)  # so whatever a node uses of it has come through the Jobs API
        cluster = Cluster(machines, secrets.token_hex(32))
        cluster.start_prometheus()
        check_the_token_is_needed(cluster, project, out)
        check_an_unshared_out_fails_the_job(cluster, project)

        command = cluster.submit_command("studies/held.yaml", out)
        submit = cluster.laptop.start("submit.log", *command, cwd=project, RAY_AUTH_TOKEN=cluster.token)
        log = (cluster.laptop.folder / "submit.log").read_text
        wait_until(lambda: len(list(signals.iterdir())) == 2 or submit.poll() is not None, log)
        assert {path.name for path in signals.iterdir()} == {"worker1", "worker2"}, log()
        scraped = check_every_panel_has_data(cluster)
        actors = {actor["repr_name"] for actor in cluster.listed("actors")}

        cluster.workers[1].kill()
        (signals / "go").touch()
        assert submit.wait(timeout=400) == 0, log()
        (job,) = [job for job in cluster.api("jobs/") if job["status"] == "SUCCEEDED"]

    assert f"{cluster.url}/#/jobs/{job['submission_id']}" in log()
    assert "died, and goes on from its checkpoint" in log()
    assert "working_dir_files" in (signals / "worker1").read_text(), "the package did not travel"
    assert {f"ace held_task:Held-v0 {role}" for role in ("learner", "causal actor")} <= actors

    assert [record.status for record in Store.existing(out).records()] == ["completed"] * 2
    metrics = pd.read_parquet(out / "metrics")
    for _, rows in metrics.groupby("seed"):
        assert [step for step in rows["step"] if step] == [100, 200, 300, 400, 500, 600]
    stored = metrics[metrics["step"] == 300]
    labels = ["run_id", "algo", "env", "seed"]
    assert {
        tuple(s["metric"][label] for label in labels): float(s["value"][1]) for s in scraped
    } == pytest.approx(
        {tuple(str(row[label]) for label in labels): row["eval_return"] for _, row in stored.iterrows()}
    )
