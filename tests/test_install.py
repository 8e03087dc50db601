"""A built wheel and a git install each train from outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_trains(ray_cluster, tmp_path, way):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "rllib_ext", source / "rllib_ext", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if way == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source], check=True)
        [requirement] = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            subprocess.run([*git, *arguments], check=True)
        requirement = f"git+{source.as_uri()}"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, requirement], check=True)

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site), "RAY_ADDRESS": ray_cluster}}
    where = subprocess.check_output(
        [sys.executable, "-c", "import rllib_ext; print(rllib_ext.__file__)"], **options
    )
    assert where.decode().startswith(str(site))
    train = ["train", "ace", "Pendulum-v1", "--steps", "1020", "--set", "eval_episodes=1", "--eager"]
    subprocess.run([sys.executable, site / "bin/rllib-ext", *train], check=True, **options)
    assert (tmp_path / "runs/ace-Pendulum-v1/report.html").exists()
