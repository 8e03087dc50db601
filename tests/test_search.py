"""Searches on real Tune."""

import json

import pandas as pd
import pytest
from support import command, tiny

from rllib_ext.rllib.progress import pack_score
from rllib_ext.store.store import Store


def test_a_trial_scores_its_seeds_interquartile_mean_and_a_diverged_seed_the_floor():
    assert pack_score([1, 2, 4, 100]) == 3
    assert pack_score([None, 10], floor=-20) == -5


@pytest.mark.parametrize("searcher", ["random", "optuna"])
def test_a_search_prunes_and_carries_on_from_its_stored_results(ray_cluster, tmp_path, searcher):
    def sweep(samples, space, *options):
        search = {
            "space": space,
            "samples": samples,
            "searcher": searcher,
            "scheduler": "asha",
            "grace_steps": 200,
            "seed": 0,
        }
        study = {
            "algo": "td3",
            "env": "toy_envs:Constant-v0",
            "seeds": [0, 1],
            "steps": 600,
            "settings": tiny("td3"),
        }
        (tmp_path / "study.yaml").write_text(json.dumps(study | {"search": search}))
        return command(
            "sweep", tmp_path / "study.yaml", "--out", tmp_path / "out", *options, address=ray_cluster
        )

    space = {"env_kwargs.reward": {"loguniform": [0.1, 10]}, "activation": {"choice": ["relu", "tanh"]}}
    sweep(2, space, "--eager")
    before = pd.read_parquet(tmp_path / "out/metrics")
    printed = sweep(4, space)
    after = pd.read_parquet(tmp_path / "out/metrics")
    assert after.env_kwargs.nunique() == 4 and after.run_id.nunique() == 8
    assert len(before.merge(after, on=["run_id", "step", "wall_s"])) == len(before) == 12

    records = Store(tmp_path / "out").records()
    assert {record.status for record in records} == {"completed", "pruned"}
    assert all(record.step < 600 for record in records if record.status == "pruned")
    best = max(json.loads(kwargs)["reward"] for kwargs in after.env_kwargs)
    assert f"Best of 4 settings: env_kwargs.reward={best}" in printed
