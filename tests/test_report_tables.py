"""Tables against values worked out by hand."""

import shutil
from math import nan, sqrt

import pytest
from made_up import add_run

from rllib_ext.errors import UserError
from rllib_ext.report import tables
from rllib_ext.report.complexity_tables import penalty_effects
from rllib_ext.report.formats import to_latex, to_markdown
from rllib_ext.report.study import Study

NAMES = ["critic_rank_entropy", "eval_return", "value_bias", "return_volatility", "bias_volatility"]


def close(values):
    return pytest.approx(values, nan_ok=True)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Has ties, a constant column, a null, a diverged run and a single-seed cell."""
    folder = tmp_path_factory.mktemp("study")
    for coefficient, seed, status, *values in [
        (0, 0, "completed", 1, 10, 4, 5, 3),
        (0, 1, "completed", 2, 30, 3, 5, None),
        (0, 2, "completed", 2, 20, 3, 5, 1),
        (0, 3, "completed", 3, 20, -2, 5, 2),
        (0, 4, "diverged", 9, -900, 90, 90, 90),
        (0.001, 0, "completed", 1, 26, -4, 4, 6),
        (0.001, 1, "completed", 2, 34, -2, 6, 8),
        (0.01, 0, "completed", 0.5, 15, -1, 7, 9),
        (0.01, 1, "unfinished", 0.1, 900, 0, 0, 0),
    ]:
        final = dict(zip(NAMES, values, strict=True))
        add_run(folder, seed=seed, status=status, settings={"critic_entropy_coef": coefficient}, **final)
    add_run(folder, "ppo", **dict.fromkeys(NAMES, 1.0))
    return folder


def test_table_1(study):
    ppo, td3 = tables(study)["table1"].to_dict("records")
    # Centred ranks: entropy (−1.5, 0, 0, 1.5), return (−1.5, 1.5, 0, 0), bias (1.5, 0, 0, −1.5).
    assert td3["n"] == 4
    assert td3["eval_return_rho"] == close(2.25 / 4.5)
    assert td3["value_bias_rho"] == close(-1)
    assert td3["return_volatility_rho"] == close(nan)
    # Without the null: ranks (1, 2, 3) against (3, 1, 2), so 1 − 6 · 6 / (3 · 8).
    assert (td3["bias_volatility_rho"], td3["bias_volatility_n"]) == close((-0.5, 3))
    assert (ppo["n"], ppo["eval_return_rho"]) == close((1, nan))


def test_table_2(study):
    table = tables(study)["table2"]
    assert table["critic_entropy_coef"].tolist() == [0, 0.001, 0.01]
    assert (table["n"].tolist(), table["left_out"].tolist()) == ([4, 2, 1], [1, 0, 1])
    for metric, means, sems, best in [
        ("eval_return", [20, 30, 15], [sqrt(200 / 3 / 4), 4, nan], [0, 1, 0]),
        ("return_volatility", [5, 5, 7], [0, 1, nan], [1, 1, 0]),
        ("bias_volatility", [2, 7, 9], [sqrt(1 / 3), 1, nan], [1, 0, 0]),
        ("value_bias", [2, -3, -1], [sqrt(22 / 3 / 4), 1, nan], [0, 0, 1]),
        ("critic_rank_entropy", [2, 1.5, 0.5], [sqrt(2 / 3 / 4), 0.5, nan], [0, 0, 1]),
    ]:
        assert table[f"{metric}_mean"].tolist() == close(means)
        assert table[f"{metric}_sem"].tolist() == close(sems)
        assert table[f"{metric}_best"].tolist() == best


def test_table_2_as_people_read_it(study):
    table = penalty_effects(Study([study]))
    assert to_markdown(table).splitlines()[-3:] == [
        "| td3 | A-v0 | 100 | 0 | 4 | 1 | 20.0 ± 4.1 | **5.000 ± 0** | **2.00 ± 0.58 (n = 3)** | 2.0 ± 1.4 "
        "| 2.00 ± 0.41 |",
        "| td3 | A-v0 | 100 | 0.001 | 2 | 0 | **30.0 ± 4.0** | **5.0 ± 1.0** | 7.0 ± 1.0 | −3.0 ± 1.0 "
        "| 1.50 ± 0.50 |",
        "| td3 | A-v0 | 100 | 0.01 | 1 | 1 | 15.00 | 7.000 | 9.000 | **−1.000** | **0.5000** |",
    ]
    assert r"\textbf{\boldmath 30.0 $\pm$ 4.0}" in to_latex(table)


def test_runs_that_did_not_complete_are_counted_and_named(study):
    result = tables(study)
    td3 = result["status"].set_index("algo").loc["td3"]
    assert td3[["completed", "diverged", "unfinished", "failed"]].tolist() == [7, 1, 1, 0]
    assert result["left_out"][["status", "seed"]].values.tolist() == [["diverged", 4], ["unfinished", 1]]
    assert result["runs"].query("status != 'completed'")["eval_return"].isna().all()


def test_table_2_keeps_other_settings_and_lengths_apart(tmp_path):
    for seed, (gamma, steps) in enumerate([(0.9, 100), (0.9, 200), (0.99, 100)]):
        for coefficient in (0, 0.01):
            settings = {"gamma": gamma, "critic_entropy_coef": coefficient}
            add_run(tmp_path, seed=seed, steps=steps, settings=settings, eval_return=seed + coefficient)
    table = tables(tmp_path)["table2"]
    assert table["variant"].tolist() == ["td3 gamma=0.9"] * 4 + ["td3 gamma=0.99"] * 2
    assert table["eval_return_mean"].tolist() == [0, 0.01, 1, 1.01, 2, 2.01]
    assert table["eval_return_best"].tolist() == [False, True] * 3


def test_lengths_are_never_pooled(tmp_path):
    for seed, (steps, value) in enumerate([(100, 1), (100, 2), (100, 3), (200, 10), (200, 20)]):
        add_run(tmp_path, seed=seed, steps=steps, eval_return=value, critic_rank_entropy=-value)
    add_run(tmp_path, "sac", steps=200, eval_return=0)
    result = tables(tmp_path)
    final = result["final"].query("variant == 'td3'")
    assert final[["steps", "n", "eval_return_mean"]].values.tolist() == [[200, 2, 15], [100, 3, 2]]
    assert result["table1"].query("algo == 'td3'")["n"].tolist() == [3, 2]
    assert result["iqm"].loc[0, ["variant", "n", "left_out", "iqm"]].tolist() == ["td3", 2, 3, 0.75]


def test_a_null_or_infinite_final_value_is_not_replaced_by_an_earlier_one(tmp_path):
    for seed, value in enumerate([None, float("inf"), 5.0]):
        add_run(tmp_path, seed=seed, eval_return=value)
    row = tables(tmp_path)["final"].iloc[0]
    assert row[["n", "eval_return_n", "eval_return_mean", "iqm_low"]].tolist() == close([3, 1, 5, nan])


def test_scores_are_normalised_on_each_task_before_pooling(tmp_path):
    returns = {"sac": {"A-v0": [0, 4], "B-v0": [-1000, -500]}, "td3": {"A-v0": [4, 10], "B-v0": [-800, 0]}}
    for algo, tasks in returns.items():
        for task, values in tasks.items():
            for seed, value in enumerate(values):
                add_run(tmp_path, algo, task, seed, eval_return=value)
    add_run(tmp_path, "ppo", "C-v0", eval_return=1e6)
    result = tables(tmp_path)
    # td3 scores (0.4, 1, 0.2, 1) and sac (0, 0.4, 0, 0.5); td3 wins 3.5 and 3 of 4 pairs.
    assert result["iqm"]["variant"].tolist() == ["td3", "sac"]
    assert result["iqm"]["iqm"].tolist() == close([0.7, 0.2])
    assert result["improvement"]["probability"].tolist() == close([6.5 / 8])


def labels(*folders):
    runs = tables(*folders)["runs"]
    return {label: sorted(set(group["env"])) for label, group in runs.groupby("variant")}


def test_defaults_and_overrides_of_a_task_do_not_split_a_variant(tmp_path):
    both = ["A-v0", "Pendulum-v1"]
    for task, steps, override in zip(both, [100, 200], [{"hidden": [32]}, {}], strict=True):
        for swept in ({}, {"critic_lr": 1e-4}):
            add_run(tmp_path, "ppo", task, steps=steps, settings=override | swept, eval_return=1)
        add_run(tmp_path, "td3", task, steps=steps, settings=override, eval_return=2)
    assert labels(tmp_path) == {"ppo critic_lr=default": both, "ppo critic_lr=0.0001": both, "td3": both}
    result = tables(tmp_path)
    assert result["iqm"]["tasks"].tolist() == [2, 2, 2]
    assert result["status"]["shared_settings"].tolist() == ["hidden=[32]", ""] * 2


def test_a_swept_value_that_is_one_tasks_default_keeps_its_name(tmp_path):
    both = ["A-v0", "Pendulum-v1"]
    for task in both:
        for rate in (3e-4, 1e-3):
            add_run(tmp_path, "ppo", task, settings={"critic_lr": rate})
    assert labels(tmp_path) == {"ppo critic_lr=0.0003": both, "ppo critic_lr=0.001": both}


def test_labels_name_a_preset_and_not_what_it_brings_nor_what_leaves_results_alone(tmp_path):
    add_run(tmp_path, "ace", settings={"preset": "paper"})
    add_run(tmp_path, "ace")
    add_run(tmp_path, "ace", seed=1, settings={"checkpoint_interval": 7})
    assert set(labels(tmp_path)) == {"ace preset=default", "ace preset=paper"}


def test_extensions_add_settings_and_metrics(tmp_path, monkeypatch):
    (tmp_path / "reported_hooks.py").write_text(
        "from rllib_ext.extend import critic_loss\n"
        "@critic_loss(strength=0.0)\n"
        "def shrink(critic, batch, strength): ...\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for strength in (0, 2):
        settings = {"extensions": ["reported_hooks"], "strength": strength}
        add_run(tmp_path / "out", settings=settings, eval_return=strength, shrink=strength + 5)
    final = tables(tmp_path / "out")["final"]
    assert final[["variant", "shrink_mean"]].values.tolist() == [["td3 strength=2", 7], ["td3 strength=0", 5]]
    assert "strength_mean" not in final


def test_a_copied_run_counts_once_and_new_seeds_add_up(tmp_path):
    add_run(tmp_path / "a", eval_return=1)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    add_run(tmp_path / "b", seed=1, eval_return=3)
    add_run(tmp_path / "a", seed=1, status="unfinished", rows=[])
    result = tables(tmp_path / "a", tmp_path / "b", tmp_path / "a")
    assert result["final"][["variant", "n", "eval_return_mean"]].values.tolist() == [["td3", 2, 2]]
    assert "left_out" not in result


def test_folders_with_different_results_for_a_run_are_compared(tmp_path):
    folders = [tmp_path / "before" / "out", tmp_path / "after" / "out"]
    for folder, slope in zip(folders, (1, -10), strict=True):
        for seed in range(3):
            add_run(folder, seed=seed, eval_return=slope * (seed + 1), critic_rank_entropy=seed)
    result = tables(*folders)
    final = result["final"][["variant", "n", "eval_return_mean"]]
    assert final.values.tolist() == [["td3 [before/out]", 3, 2], ["td3 [after/out]", 3, -20]]
    assert result["table1"][["n", "eval_return_rho"]].values.tolist() == [[3, 1]]


def test_results_that_share_no_evaluation_are_not_taken_for_copies(tmp_path):
    for steps in (100, 200):
        add_run(tmp_path / str(steps), steps=steps, rows=[{"step": steps, "eval_return": steps}])
    assert set(labels(tmp_path / "100", tmp_path / "200")) == {"td3 [100]", "td3 [200]"}


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no results"):
        tables(tmp_path)
    with pytest.raises(UserError, match="at least one folder"):
        tables()
