"""What `submit` sends and says, against a stand-in dashboard. test_multi_node.py uses a real one."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray.job_submission import JobStatus

import rllib_ext
from rllib_ext.errors import UserError
from rllib_ext.studies.bundle import MAX_BYTES, Bundle
from rllib_ext.studies.submit import follow, submit


def create(root, *names, text=""):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def project(tmp_path, monkeypatch):
    create(tmp_path, "project/study.yaml")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def sent(study="study.yaml"):
    return {str(name) for name in Bundle.around(Path(study)).files if name.parts[0] != "rllib_ext"}


def test_results_and_environments_stay_behind_whatever_their_names(project):
    create(project, "monday/store.json", "monday/runs/a/actor.safetensors", "a/b/store.json", "a/b/x.parquet")
    create(project, "py311/pyvenv.cfg", "py311/lib/torch.py", "mamba/conda-meta/history", "mamba/bin/python")
    create(project, "runs/mine.py", "venv/task.py", "a/model.xml")
    assert sent() == {"study.yaml", "runs/mine.py", "venv/task.py", "a/model.xml"}


def test_a_working_directory_that_is_itself_a_store_sends_only_its_top_level(project):
    create(project, "store.json", "task.py", "runs/a/run.json")
    assert sent() == {"study.yaml", "store.json", "task.py"}


def test_secrets_stay_behind_and_gitignored_models_travel(project):
    create(project, ".env", "sub/.env.local", "prod.env", ".aws/credentials", ".git/config", "tls.pem")
    create(project, "credentials.json", "secrets/wandb.txt", "id_rsa", "__pycache__/task.pyc")
    create(project, "meshes/arm.stl", "encoder.pt")
    create(project, ".gitignore", text="meshes/\n*.pt\n")
    assert sent() == {"study.yaml", "meshes/arm.stl", "encoder.pt"}


def test_rayignore_drops_files_and_brings_them_back(project):
    create(project, "videos/a.mp4", "answer.key", "tls.key", "studies/s.yaml", "studies/notes.md")
    create(project, ".rayignore", text="\ufeffvideos/\r\n*.md\r\n!answer.key\r\n")
    assert sent("studies/s.yaml") == {"study.yaml", "studies/s.yaml", "answer.key"}


def test_links_are_followed_unless_broken_or_circular(project):
    create(project.parent, "assets/arm.xml")
    (project / "assets").symlink_to(project.parent / "assets")
    (project / "loop").symlink_to(project)
    (project / "broken").symlink_to(project / "nowhere")
    assert sent() == {"study.yaml", "assets/arm.xml"}


def test_a_study_elsewhere_brings_its_own_folder(project):
    create(project.parent, "other/s.yaml", "other/task.py", "other/.env")
    assert sent("../other/s.yaml") == {"study.yaml", "_study/s.yaml", "_study/task.py"}
    assert str(Bundle.around(Path("../other/s.yaml")).study) == "_study/s.yaml"


def test_the_home_folder_is_never_sent(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    with pytest.raises(UserError, match="folder of their own"):
        sent()


def test_too_much_is_refused_by_name(project):
    create(project, "data/big.npy")
    os.truncate(project / "data/big.npy", MAX_BYTES + 1)
    with pytest.raises(UserError, match=r"largest are data \(100 MiB\).*\.rayignore"):
        Bundle.around(Path("study.yaml")).write(project / "out.zip")


def test_editing_a_nested_requirements_file_makes_ray_install_again(project):
    assert Bundle.around(Path("study.yaml")).requirements() == []
    create(project, "requirements.txt", text="-r base.txt")
    create(project, "base.txt", text="six==1.16.0")
    before = Bundle.around(Path("study.yaml")).requirements()
    create(project, "task.py", text="x = 1")
    assert Bundle.around(Path("study.yaml")).requirements() == before
    create(project, "base.txt", text="six==1.17.0")
    assert Bundle.around(Path("study.yaml")).requirements() != before


@pytest.mark.parametrize("out", ["runs", "./runs/a", "../runs", "~/runs"])
def test_a_relative_out_is_refused_with_the_fix(project, out):
    with pytest.raises(UserError, match=r"relative path.*absolute path that every node shares"):
        submit(Path("study.yaml"), "http://127.0.0.1:1", out, [], [], detach=True)


class Dashboard(BaseHTTPRequestHandler):
    def do_GET(self):
        state = self.server.state
        state.authorizations.append(self.headers.get("Authorization"))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if state.mode == "not ray":
            self.reply(200, "<html>")
        elif self.path == "/api/authentication_mode":
            self.reply(200, {"authentication_mode": state.mode})
        elif state.mode == "disabled":
            self.reply(401, "")
        elif self.headers["Authorization"] != "Bearer right":
            self.reply(403, "")
        elif self.path == "/api/version":
            self.reply(200, {"ray_version": state.version})
        elif self.command == "PUT":
            state.archive = zipfile.ZipFile(BytesIO(body))
            self.reply(200, "")
        elif self.command == "POST":
            state.job = json.loads(body)
            self.reply(200, dict.fromkeys(["job_id", "submission_id"], state.job["submission_id"]))
        else:
            self.reply(404, "")

    do_PUT = do_POST = do_GET

    def reply(self, status, value):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def dashboard():
    with ThreadingHTTPServer(("127.0.0.1", 0), Dashboard) as server:
        address = f"127.0.0.1:{server.server_port}"
        server.state = SimpleNamespace(address=address, mode="token", version=ray.__version__, job=None)
        server.state.authorizations = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.state
        server.shutdown()


SUBMIT = """
import json, pathlib, sys
from rllib_ext.errors import UserError
from rllib_ext.studies.submit import submit
study, address, arguments, pip = json.loads(sys.argv[1])
try:
    sys.exit(submit(pathlib.Path(study), address, "s3://bucket/a b", arguments, pip, detach=True))
except UserError as error:
    sys.exit(str(error))
"""


def submit_in_new_process(address, study="study.yaml", arguments=(), pip=(), **variables):
    """Ray reads the token once in a process's life."""
    environment = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "right"} | variables
    command = [sys.executable, "-c", SUBMIT, json.dumps([study, address, arguments, pip])]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_job_holds_the_study_the_installed_package_and_the_requirements(project, dashboard):
    site_packages = project.parent / "venv/lib/site-packages"
    shutil.copytree(Path(rllib_ext.__file__).parent, site_packages / "rllib_ext")
    create(project.parent, "venv/pyvenv.cfg", "venv/lib/site-packages/rllib_ext/from_the_wheel.py")
    create(project, "my studies/it's.yaml", "my studies/requirements.txt")
    arguments = ["--set", "env_kwargs={name: 'a b', cost: $HOME}"]

    result = submit_in_new_process(
        dashboard.address,
        "my studies/it's.yaml",
        arguments,
        ["six>=1"],
        PYTHONPATH=str(site_packages),
        RAY_ADDRESS=f"http://{dashboard.address}/another-cluster",
    )

    assert result.returncode == 0, result.stderr
    assert f"http://{dashboard.address}/#/jobs/{dashboard.job['submission_id']}" in result.stdout
    sweep = ["python", "-m", "rllib_ext", "sweep", "./my studies/it's.yaml"]
    assert shlex.split(dashboard.job["entrypoint"]) == [*sweep, *arguments, "--out", "s3://bucket/a b"]
    expected = {"my studies/it's.yaml", "rllib_ext/__main__.py", "rllib_ext/from_the_wheel.py"}
    assert expected <= set(dashboard.archive.namelist())
    own, from_file, _ = dashboard.job["runtime_env"]["pip"]["packages"]
    assert own == "six>=1"
    assert shlex.split(from_file) == [
        "-r",
        "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/my studies/requirements.txt",
    ]


@pytest.mark.parametrize(
    ("cluster", "token", "message"),
    [
        ({}, "wrong", "Set RAY_AUTH_TOKEN"),
        ({"mode": "disabled"}, "right", "Set RAY_AUTH_MODE=disabled"),
        ({"version": "2.40.0"}, "right", "runs Ray 2.40.0"),
    ],
)
def test_a_cluster_that_will_not_do_gets_one_plain_line(project, dashboard, cluster, token, message):
    vars(dashboard).update(cluster)
    result = submit_in_new_process(dashboard.address, RAY_AUTH_TOKEN=token)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert message in line
    assert dashboard.job is None


def test_some_other_server_is_named_and_never_sees_the_token(project, dashboard):
    dashboard.mode = "not ray"
    assert "is not a Ray" in submit_in_new_process(dashboard.address).stderr
    assert dashboard.authorizations == [None]


def test_an_address_where_nothing_listens_is_named(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UserError, match=f"No Ray dashboard answers at {address}"):
            submit(Path("study.yaml"), address, "/results", [], [], detach=True)


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "http://", "http://127.0.0.1:port"])
def test_an_address_of_the_wrong_form_gets_an_example(project, address):
    with pytest.raises(UserError, match=r"such as http://127\.0\.0\.1:8265"):
        submit(Path("study.yaml"), address, "/results", [], [], detach=True)


@pytest.mark.parametrize(
    ("status", "exit_code", "interruption", "expected", "message"),
    [
        (JobStatus.SUCCEEDED, 0, None, 0, "Job j SUCCEEDED"),
        (JobStatus.FAILED, 1, None, 1, "Job j FAILED: exit code 1"),
        (JobStatus.FAILED, None, None, 1, "Job j FAILED: pip failed"),
        (JobStatus.STOPPED, None, None, 1, "Job j STOPPED"),
        (JobStatus.RUNNING, None, None, 1, "Lost the connection"),
        (JobStatus.RUNNING, None, RuntimeError, 1, "ray job logs --address http://head --follow j"),
        (JobStatus.RUNNING, None, KeyboardInterrupt, 130, "ray job stop --address http://head j"),
    ],
)
def test_only_a_job_seen_to_succeed_exits_zero(capsys, status, exit_code, interruption, expected, message):
    async def tail_job_logs(job_id):
        yield "a line\n"
        if interruption:
            raise interruption

    reason = 'Traceback (most recent call last):\n  File "pip.py", line 1\n    await task\npip failed'
    job = SimpleNamespace(status=status, driver_exit_code=exit_code, message=reason)
    client = SimpleNamespace(
        tail_job_logs=tail_job_logs, get_job_info=lambda job_id: job, get_address=lambda: "http://head"
    )
    assert follow(client, "j") == expected
    printed = "".join(capsys.readouterr())
    assert printed.startswith("a line\n")
    assert message in printed
