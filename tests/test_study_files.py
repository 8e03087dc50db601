import itertools
import pickle
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ext.errors import UserError
from rllib_ext.settings import make_run
from rllib_ext.studies.study import Options, load_study, single_study
from rllib_ext.studies.yaml_file import read_value

ROOT = Path(__file__).parents[1]
HEAD = "algo: sac\nenv: Hopper-v4\n"
SEARCH = HEAD + "search:\n  space:\n    "
GAMMA = SEARCH + "gamma: {uniform: [0.9, 1]}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(text, *assignments, **options):
        (tmp_path / "s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_study(tmp_path / "s.yaml", Options(assignments=assignments, **options))

    return load


def test_axes_and_overrides_expand_in_order(load):
    study = load(
        "algo: [td3, ppo]\nenv: [A-v0, B-v0]\nseeds: [0, 2-3]\nsteps: 1e5\ngrid: {gamma: [0.9, 0.8]}\n"
        "settings: {tau: 1e-2}\noverrides:\n"
        "- {when: {algo: ppo, env: [B-v0]}, set: {steps: 200_000, hidden: [8, 8]}}\n"
        "- {when: {seed: 3, gamma: 8e-1}, set: {hidden: 4}}\n"
    )
    expected = []
    for algo, env, gamma, seed in itertools.product(["td3", "ppo"], ["A-v0", "B-v0"], [0.9, 0.8], [0, 2, 3]):
        values, steps = {"gamma": gamma} | ({"tau": 0.01} if algo == "td3" else {}), 100_000
        if (algo, env) == ("ppo", "B-v0"):
            values["hidden"], steps = [8, 8], 200_000
        if (seed, gamma) == (3, 0.8):
            values["hidden"] = [4]
        expected.append(make_run(algo, env, seed, steps, values))
    assert study.runs == expected


def test_duplicates_count_once_at_the_greater_length(load):
    study = load(
        "algo: [td3, ppo]\nenv: A-v0\nseeds: [0, 0]\ngrid: {tau: [0.1, 1e-1, 0.2]}\n"
        "variants: [{steps: 5}, {steps: 9}, {steps: 7}]"
    )
    assert [(run.algo, run.values.get("tau"), run.steps) for run in study.runs] == [
        ("td3", 0.1, 9),
        ("td3", 0.2, 9),
        ("ppo", None, 9),
    ]


def test_a_list_valued_setting_is_an_axis_of_lists(load):
    runs = load(
        HEAD + "grid: {hidden: [[8, 8], [8]]}\noverrides: {when: {hidden: [8, 8]}, set: {steps: 3}}"
    ).runs
    assert [(run.settings.hidden, run.steps) for run in runs] == [((8, 8), 3), ((8,), 1_000_000)]


def test_the_command_line_wins_over_everything(load):
    text = HEAD + (
        "seeds: 0-3\ngrid: {gamma: [0.1, 0.2], env_kwargs.a: [1, 2]}\nsettings: {env_kwargs: {b: 1, c: 1}}\n"
        "overrides:\n- {when: {env: Hopper-v4}, set: {steps: 5, gamma: 0.3, env_kwargs: {c: 2}}}\n"
        "- {when: {seed: 3}, set: {tau: 1}}\n- {when: {gamma: 0.1}, set: {tau: 1}}\n"
    )
    runs = load(text, "gamma=0.5", "env_kwargs.b=1e-3", steps="1e3", seeds="7").runs
    assert {(run.seed, run.steps, run.settings.gamma, run.settings.tau) for run in runs} == {
        (7, 1000, 0.5, 0.005)
    }
    assert [run.settings.env_kwargs for run in runs] == [{"a": a, "b": 0.001, "c": 2} for a in (1, 2)]
    assert all(run.settings.env_kwargs == {"z": 1} for run in load(text, "env_kwargs={z: 1}").runs)


@pytest.mark.parametrize(
    ("algo", "env", "steps"),
    [("ace", "Hopper-v4", 1_000_000), ("td3", "Pendulum-v1", 50_000), ("ppo", "Pendulum-v1", 200_000)],
)
def test_train_has_default_steps_and_seed(algo, env, steps):
    assert single_study(algo, env, Options()).runs == [make_run(algo, env, 0, steps, {})]


def test_train_reads_seeds_and_assignments():
    assignments = ["hidden=64,32", "layer_norm=yes", "actor_network=mine:Actor", "env_kwargs.x=a=b"]
    runs = single_study("sac", "A-v0", Options(seeds="0,2,5-7", assignments=assignments)).runs
    values = {
        "hidden": [64, 32],
        "layer_norm": True,
        "actor_network": "mine:Actor",
        "env_kwargs": {"x": "a=b"},
    }
    assert runs == [make_run("sac", "A-v0", seed, 1_000_000, values) for seed in (0, 2, 5, 6, 7)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (Options(steps="0"), "--steps: steps = '0' should be at least 1"),
        (Options(seeds="4-1"), "run backwards"),
        (Options(seeds=""), "seed = ''"),
        (Options(seeds="0-99999999999"), "100,000,000,000 runs"),
        (Options(assignments=["gamma"]), "Write KEY=VALUE"),
        (Options(assignments=["gama=0.9"]), "--set gama=0.9: Unknown setting 'gama'. Did you mean 'gamma'"),
        (Options(assignments=["steps=5"]), "use --steps"),
        (Options(assignments=["epochs=5"]), "epochs is a setting of ppo only"),
        (Options(assignments=["hidden=1,024"]), "ambiguous"),
        (Options(assignments=["env_kwargs.x=no"]), "ambiguous"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        single_study("sac", "A-v0", options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_type_them(load, encoding):
    text = (
        "---\r\nalgo: sac\r\nenv:\tA-v0 # σ\r\nsteps: 1e6\r\ngrid:\r\npip: numpy\r\nsettings:\r\n"
        "  env_kwargs: {<<: &base {a: 1, b: 2}, a: 1e-3, c: [100_000, -.inf], d: 'no', e: None, f: *base}\r\n"
    )
    study = load(text.encode(encoding))
    keywords = {"a": 0.001, "b": 2, "c": [100000, -np.inf], "d": "no", "e": None, "f": {"a": 1, "b": 2}}
    assert study.runs == [make_run("sac", "A-v0", 0, 1_000_000, {"env_kwargs": keywords})]
    assert study.pip == ["numpy"]


@settings(derandomize=True, deadline=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("abc :#-'é"),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("abc", min_size=1), inner),
        max_leaves=10,
    )
)
def test_what_pyyaml_writes_is_read_back(value):
    assert repr(read_value(yaml.safe_dump(value, sort_keys=False), "").data) == repr(value)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "needs `algo:`"),
        ("- a", 1, "should be a mapping"),
        ("algo: sac", 1, "needs `env:`"),
        ("env: A-v0\nalgo:\n- sac\n- tf3", 4, "Did you mean 'td3'"),
        (HEAD + "algo: td3", 3, "Duplicate key 'algo'; the first is at .*line 1"),
        (HEAD + "seed: 1", 3, "Unknown key 'seed' .* Did you mean 'seeds'"),
        (HEAD + "seeds:\xa01\nsteps: 1", 3, "no-break space"),
        ("```yaml\n" + HEAD, 1, "Not valid YAML.*```yaml"),
        (HEAD + "seeds: []", 3, "seeds is empty"),
        (HEAD + "seeds: [1.5]", 3, "seed = 1.5"),
        (HEAD + "steps: [1, 2]", 3, "steps = "),
        (HEAD + "steps: 1,000", 3, "ambiguous"),
        (HEAD + "settings:\n\tgamma: 0.9", 4, "tab"),
        (HEAD + "settings:\n  gamma: 0.9\n\ttau: 0.9", 5, "tab"),
        (HEAD + "settings: {gamma: 0.9\nsteps: 3", 4, "Not valid YAML.*from line 3"),
        (HEAD + "settings:\n  gamma: 0.9\n  gama: 1", 5, "Unknown setting 'gama'"),
        (HEAD + "settings:\n  gamma: 0.9\n  epochs: 1", 5, "changes no run"),
        (HEAD + "settings:\n  gamma: 0.9\n  extensions: absent_module", 5, "Cannot import"),
        (HEAD + "settings:\n  env_kwargs:\n    a: 1\n    b: [no]", 6, "no is ambiguous"),
        (HEAD + "settings:\n  env_kwargs: {a: 010}", 4, "010 is ambiguous"),
        (HEAD + "settings:\n  env_kwargs.a: 1:30", 4, "1:30 is ambiguous"),
        (HEAD + "settings:\n  env_kwargs.a: 0,5", 4, "0,5 is ambiguous"),
        (HEAD + "settings:\n  env_kwargs: [a]", 4, "should be a mapping"),
        (HEAD + "grid:\n  gamma:", 4, "gamma is empty"),
        (HEAD + "grid:\n  gamma:\n  - 0.5\n  - 2", 6, "gamma = 2"),
        (HEAD + "grid:\n  hidden: [64, 64]", 4, r"ambiguous. Write \[\[64, 64\]\]"),
        (HEAD + "grid:\n  env: [A-v0]", 4, "top level"),
        (HEAD + "grid: {gamma: [1]}\nsettings: {gamma: 1}", 3, "also set at .*line 4"),
        (HEAD + "variants:\n- {}\n- {algo: td3, alpha_lr: 1}", 5, "changes no run"),
        (HEAD + "variants: [{algo: td3}]", 1, "Every variant"),
        (HEAD + "overrides:\n- when: {env: Hoper-v4}\n  set: {steps: 1}", 4, "Did you mean 'Hopper-v4'"),
        (HEAD + "overrides:\n- when: {seed: 4}\n  set: {steps: 1}", 4, "matches no run"),
        (HEAD + "overrides:\n- when: {gamma: 1}\n  set: {steps: 1}", 4, "Unknown key 'gamma' in when"),
        (HEAD + "overrides:\n- when: {seed: 0}\n  set: {epochs: 1}", 5, "changes no run"),
        (HEAD + "overrides:\n- when: {seed: 0}", 4, "needs both"),
        (HEAD + "loggers: {wanbd: {}}", 3, "Did you mean 'wandb'"),
        (HEAD + "steps: !!python/object/apply:builtins.int [1]", 3, "Tags"),
        (HEAD + "pip: &a [*a]", 3, "no complete anchor"),
        (HEAD + "pip: " + "[" * 60, 3, "nested"),
        (HEAD + "---\nsteps: 1", 4, "second document"),
        (HEAD.encode() + b"# caf\xe9 au lait\n", 3, "UTF-8"),
        (HEAD + f"seeds: 0-1000\ngrid: {{tau: {[0] * 100}}}", 4, "100,100 runs"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 10}]\n" for i in range(30)),
            7,
            "aliases",
        ),
        (HEAD + "search: {samples: 3}", 3, "needs a `space:`"),
        (SEARCH + "gamma: [0, 1]", 5, "needs one distribution"),
        (SEARCH + "gamma: {unifrom: [0, 1]}", 5, "Did you mean 'uniform'"),
        (SEARCH + "gamma: {uniform: [0.5, 1.5]}", 5, "gamma = 1.5"),
        (SEARCH + "gamma: {uniform: [1, 0]}", 5, "should be below"),
        (SEARCH + "gamma: {loguniform: [0, 1]}", 5, "above 0"),
        (SEARCH + "gamma: {quniform: [0, 1]}", 5, "low, high, step"),
        (SEARCH + "gamma: {quniform: [0, 1, 0.3]}", 5, "multiples"),
        (SEARCH + "gamma: {choice: [0.9, 0.8, 7]}", 5, "gamma = 7"),
        (SEARCH + "batch_size: {uniform: [64, 256]}", 5, "valid integer"),
        (SEARCH + "epochs: {randint: [1, 5]}", 5, "changes no run"),
        (SEARCH + "reset_eta_min: {uniform: [0, 0.6]}\n    reset_eta_max: {choice: [1, 0.5]}", 5, "is above"),
        (GAMMA + "  scheduler: pbt", 6, "none or asha"),
        (GAMMA + "  floor: -.inf", 6, "finite"),
        (GAMMA + "  samples: 0", 6, "at least 1"),
        (GAMMA + "  reduction_factor: 1", 6, "above 1"),
        (GAMMA + "  grace_steps: 1e7", 6, "above steps"),
        (GAMMA + "grid: {tau: [1]}", 6, "no grid"),
        (GAMMA + "settings: {gamma: 1}", 5, "also set"),
        (GAMMA.replace("sac", "[sac, td3]"), 3, "one algorithm"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_errors_name_the_file_and_line(load, text, line, message):
    with pytest.raises(UserError, match=rf"s\.yaml, line {line}: .*{message}"):
        load(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*absent\.yaml"):
        load_study(tmp_path / "absent.yaml", Options())


def test_a_search_gives_the_seeds_of_a_point(load):
    text = GAMMA + "    hidden: {choice: [[8], [8, 8]]}\n    env_kwargs.n: {randint: [1, 1e1]}\nseeds: 0-1"
    search = pickle.loads(pickle.dumps(load(text, "tau=0.5", steps="100").search))
    assert search.space == {
        "gamma": ("uniform", [0.9, 1]),
        "hidden": ("choice", [[8], [8, 8]]),
        "env_kwargs.n": ("randint", [1, 10]),
    }
    assert (search.searcher, search.scheduler, search.grace_steps, search.floor) == (
        "random",
        "none",
        10,
        -1e9,
    )
    values = {"gamma": 0.95, "hidden": [8], "tau": 0.5, "env_kwargs": {"n": 3}}
    point = {"gamma": np.float64(0.95), "hidden": [8], "env_kwargs.n": np.int64(3)}
    assert search.runs(point) == [make_run("sac", "Hopper-v4", seed, 100, values) for seed in (0, 1)]
    assert list(load(text, "hidden=4").search.space) == ["gamma", "env_kwargs.n"]
    assert load(GAMMA, "gamma=0.5").search is None


def test_a_module_beside_the_study_declares_scalars_to_sweep(load, tmp_path):
    (tmp_path / "beside_the_study.py").write_text(
        "from rllib_ext.extend import critic_loss\n@critic_loss(pull=0.0)\ndef term(critic, batch, pull): ..."
    )
    study = load(
        HEAD + "settings: {extensions: beside_the_study}\ngrid: {pull: [0, 1e-2]}\nloggers:\n  mlflow:"
    )
    assert [run.scalars for run in study.runs] == [{"pull": 0}, {"pull": 0.01}]
    assert (study.folder, study.loggers) == (tmp_path, {"mlflow": {}})


def test_the_manual_s_studies_have_the_runs_that_it_says(load):
    page = (ROOT / "docs/studies.md").read_text()
    examples = re.findall(r"```yaml\n# (\d+) (.*?)\n(.*?)```", page, re.DOTALL)
    assert [len(load(text).runs) for *_, text in examples] == [int(n) for n, *_ in examples] == [32, 24, 3]
    counts = {}
    for path in (ROOT / "experiments").glob("*.yaml"):
        study = load_study(path, Options())
        counts[path.name] = len(study.runs) * (study.search.samples if study.search else 1)
    assert counts == {name: int(n) for name, n in re.findall(r"\| `([\w-]+\.yaml)` \| (\d+) ", page)}
    assert [counts[f"{name}.yaml"] for name in ("observational", "intervention", "transfer")] == [360, 32, 32]


def test_the_papers_studies_have_their_cells():
    observational = load_study(ROOT / "experiments/observational.yaml", Options()).runs
    assert Counter((run.algo, run.env, run.steps) for run in observational) == {
        ("td3", "Pendulum-v1", 50_000): 90,
        ("ppo", "Pendulum-v1", 200_000): 90,
        ("td3", "HalfCheetah-v4", 1_000_000): 90,
        ("ppo", "HalfCheetah-v4", 1_000_000): 90,
    }
    ablation = load_study(ROOT / "experiments/ace-ablation.yaml", Options()).runs
    assert Counter((run.algo, run.settings.reset_interval > 0) for run in ablation) == {
        ("sac", False): 15,
        ("sac", True): 15,
        ("causal-sac", False): 30,
        ("ace", True): 45,
    }


def test_reading_a_study_imports_neither_ray_nor_torch():
    code = (
        "import sys; from rllib_ext.studies.study import *; load_study('experiments/search.yaml', Options());"
        "assert not {'ray', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
