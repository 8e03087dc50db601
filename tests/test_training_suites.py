"""Every suite trains ACE through a causal fit and a reset."""

import json

import pandas as pd
from support import command, tiny

TASKS = [
    "metaworld/drawer-close",
    "metaworld/reach-sparse",
    "dmc/cheetah-run",
    "FetchReach-v4",
    "AdroitHandDoor-v1",
    "HandReach-v3",
]


def test_ace_trains_on_every_suite(ray_cluster, tmp_path):
    settings = tiny("ace", causal_interval=300, causal_window=300, causal_delay=20, reset_interval=310)
    settings |= {"random_steps": 280, "eval_interval": 340, "eval_episodes": 1, "max_episode_steps": 25}
    (tmp_path / "study.yaml").write_text(
        json.dumps({"algo": "ace", "env": TASKS, "steps": 340, "settings": settings})
    )
    assert "6 completed" in command(
        "sweep", tmp_path / "study.yaml", "--eager", "--out", tmp_path / "out", address=ray_cluster
    )
    rows = pd.read_parquet(tmp_path / "out/metrics").set_index("env")
    assert (
        (rows.resets == 1).all() and (rows.causal_fit_failures == 0).all() and rows.value_bias.notna().all()
    )
    assert rows.index[rows.success_rate.isna()].tolist() == ["dmc/cheetah-run"]
    assert any((weights != 1).any() for weights in rows.causal_weights)
