"""What the deployment files promise, checked without Docker, Kubernetes or a cloud."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml

ROOT = Path(__file__).parent.parent
FILES = sorted(path for path in [*ROOT.glob("cluster/**/*"), *ROOT.glob("docker/*")] if path.is_file())
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


COMPOSE = load("docker/compose.yaml")
VM = load("cluster/vm/aws.yaml")
RAY_JOB = load("cluster/kuberay/rayjob.yaml")["spec"]
CLUSTERS = {
    "raycluster": load("cluster/kuberay/raycluster.yaml")["spec"],
    "rayjob": RAY_JOB["rayClusterSpec"],
}
each_cluster = pytest.mark.parametrize("cluster", CLUSTERS.values(), ids=CLUSTERS)


def pods(cluster):
    return [group["template"]["spec"] for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]]


def entries(value):
    """Every (key, value) at any depth."""
    if isinstance(value, dict):
        yield from value.items()
        yield from entries(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from entries(item)


def test_every_cluster_uses_token_authentication():
    for node in ("head", "worker"):
        service = COMPOSE["services"][node]
        assert service["environment"]["RAY_AUTH_MODE"] == "token"
        assert service["environment"]["RAY_AUTH_TOKEN_PATH"] == f"/run/secrets/{service['secrets'][0]}"
    assert [cluster["authOptions"]["mode"] for cluster in CLUSTERS.values()] == ["token", "token"]
    assert VM["auth_mode"] == "token"


def test_the_token_comes_from_the_users_environment():
    assert COMPOSE["secrets"] == {"ray_token": {"environment": "RAY_AUTH_TOKEN"}}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_no_file_holds_a_secret(path):
    text = path.read_text()
    assert not re.search(r"[0-9a-fA-F]{32}|[A-Za-z0-9+]{40}|PRIVATE KEY|://[^/\s]+:[^/\s]+@", text)
    settings = [line.split("#")[0] for line in text.splitlines()]
    named_secret = re.compile(r"(password|auth_token|access_key|credentials)\"?\s*[:=]", re.IGNORECASE)
    assert [line for line in settings if named_secret.search(line)] == []


def test_nothing_is_published_beyond_localhost():
    published = [port for service in COMPOSE["services"].values() for port in service.get("ports", [])]
    assert sorted(published) == [f"127.0.0.1:{port}:{port}" for port in (3000, 8265, 9090)]
    assert [cluster["headGroupSpec"]["serviceType"] for cluster in CLUSTERS.values()] == ["ClusterIP"] * 2
    assert "--dashboard-host=127.0.0.1" in VM["head_start_ray_commands"][-1]
    keys = {key for key, _ in entries([COMPOSE, load("docker/compose.gpu.yaml"), CLUSTERS, VM])}
    assert not keys & {"network_mode", "hostNetwork", "hostPort", "enableIngress", "security_group"}


def test_both_images_end_as_an_ordinary_user():
    stages = re.split(r"^FROM .* AS (\w+)$", (ROOT / "docker/Dockerfile").read_text(), flags=re.MULTILINE)
    body = dict(zip(stages[1::2], stages[2::2], strict=True))
    for target in ("cpu", "cuda"):
        assert re.findall(r"^USER (.*)$", body[target], flags=re.MULTILINE)[-1] == "1000:1000"


def test_the_builder_is_sent_exactly_what_the_image_copies():
    copies = re.findall(r"^COPY (.*) \S+$", (ROOT / "docker/Dockerfile").read_text(), flags=re.MULTILINE)
    copied = set(" ".join(copies).split())
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied
    assert [name for name in copied if not (ROOT / name).exists()] == []


@each_cluster
def test_pods_are_not_root_and_share_the_results(cluster):
    claim = load("cluster/kuberay/storage.yaml")
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    for pod in pods(cluster):
        assert pod["securityContext"]["runAsNonRoot"] is True
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        mounts = {
            mount["mountPath"]: volumes[mount["name"]] for mount in pod["containers"][0]["volumeMounts"]
        }
        assert mounts["/results"]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]


@each_cluster
def test_the_gpu_group_scales_from_zero(cluster):
    (group,) = cluster["workerGroupSpecs"]
    assert cluster["enableInTreeAutoscaling"] is True
    assert group["minReplicas"] == 0 < group["maxReplicas"]
    assert pods(cluster)[1]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"


def test_the_ray_job_plans_for_its_whole_group_and_writes_to_the_shared_volume():
    words = shlex.split(RAY_JOB["entrypoint"])
    (group,) = RAY_JOB["rayClusterSpec"]["workerGroupSpecs"]
    assert int(words[words.index("--gpus") + 1]) == group["maxReplicas"]
    assert words[words.index("--out") + 1].startswith("/results/")


def test_versions_agree_with_the_package():
    (pinned,) = re.findall(r"^ray\[.*\]==(.*)$", "\n".join(PROJECT["dependencies"]), flags=re.MULTILINE)
    assert {cluster["rayVersion"] for cluster in CLUSTERS.values()} == {pinned}
    text = "".join(path.read_text() for path in [*FILES, ROOT / "docs/clusters.md"])
    assert set(re.findall(r"rllib-ext:([\d.]+)-", text)) == {PROJECT["version"]}


def test_the_vm_file_fits_the_launchers_schema():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    assert list(jsonschema.Draft7Validator(schema).iter_errors(VM)) == []


def test_compose_mounts_files_that_exist_and_monitoring_names_its_services():
    volumes = [volume for service in COMPOSE["services"].values() for volume in service["volumes"]]
    sources = {volume.split(":")[0] for volume in volumes} - set(COMPOSE["volumes"])
    assert {(ROOT / "docker" / source).resolve() for source in sources} == set(
        (ROOT / "cluster/monitoring").resolve().iterdir()
    )
    monitoring = [
        load(f"cluster/monitoring/{name}") for name in ("prometheus.yml", "grafana-datasource.yaml")
    ]
    for url in [value for key, value in entries(monitoring) if key == "url"]:
        host, port = re.match(r"http://(\w+):(\d+)", url).groups()
        assert COMPOSE["services"][host]["ports"][0].endswith(f":{port}")
