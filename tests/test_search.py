"""Searches on real Tune."""

import json

import pandas as pd
import pytest
from support import command, tiny

from rllib_ext.envs import check_task
from rllib_ext.rllib.progress import pack_score
from rllib_ext.store.checkpoints import Checkpoints
from rllib_ext.store.store import Store
from rllib_ext.studies.ledger import Ledger
from rllib_ext.studies.machines import Machines, Node
from rllib_ext.studies.packing import Placement, Planner
from rllib_ext.studies.search import SearchSource
from rllib_ext.studies.study import Options, load_study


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
    assert len(before.merge(after, on=["run_id", "step", "wall_s"])) == len(before) > 6

    records = Store(tmp_path / "out").records()
    assert {record.status for record in records} == {"completed", "pruned"}
    assert all(record.step < 600 for record in records if record.status == "pruned")
    best = max(json.loads(kwargs)["reward"] for kwargs in after.env_kwargs)
    assert f"Best of 4 settings: env_kwargs.reward={best}" in printed


def test_a_resumed_trial_is_judged_on_all_its_seeds_once_a_rung_and_a_bad_draw_is_left_out(tmp_path, capsys):
    search = {"space": {"batch_size": {"qrandint": [64, 256, 64]}}, "samples": 40, "scheduler": "asha"}
    search |= {"grace_steps": 100, "reduction_factor": 2, "floor": -1000}
    text = json.dumps({"algo": "ppo", "env": "Pendulum-v1", "seeds": [0, 1], "steps": 900, "search": search})
    (tmp_path / "study.yaml").write_text(text)
    study, store = load_study(tmp_path / "study.yaml", Options()), Store(tmp_path / "out")
    planner = Planner(Machines([Node(8, 0, 1e10)]), Placement(), lambda run: check_task("ppo", run.env, {}))
    source = SearchSource(study, Ledger(store), planner)
    source.begin_round()
    first, second, third = iter(source.next_pack, None)
    assert "Leaving out batch_size=192" in capsys.readouterr().out

    def evaluate(runs, returns):
        for run in runs:
            store.write_rows(
                run.id, [{"step": step, "eval_return": value} for step, value in returns.items()]
            )

    evaluate(first.runs, {100: -500, 200: -400, 400: -10})
    for run in first.runs:
        Checkpoints(store.folder(run.id)).save(450, {}, {}, 450, None)
    source.ledger.close(third.runs[:1], "diverged", 50)

    source = SearchSource(study, Ledger(store), planner)
    source.begin_round()
    first, second, third = iter(source.next_pack, None)
    assert (first.start, len(third.runs)) == (450, 1)
    assert not any(source.should_prune(first, {"eval_step": 400}) for _ in range(3))
    evaluate(second.runs, {100: -450})
    assert not source.should_prune(second, {"eval_step": 100})  # better than the first was at this step
    evaluate(third.runs, {100: -100})
    assert source.should_prune(third, {"eval_step": 100})  # its diverged seed scores the floor
