"""From runs and machines to packs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ext.envs import check_task
from rllib_ext.errors import UserError
from rllib_ext.settings import make_run
from rllib_ext.studies import cluster
from rllib_ext.studies.machines import Machines, Node
from rllib_ext.studies.packing import Placement, Planner

SPACES = {env: check_task("sac", env, {}) for env in ("HalfCheetah-v4", "Humanoid-v4")}
LAPTOP, GPU_NODE, HEAD = Node(8, 0, 32e9), Node(16, 1, 128e9, 80e9), Node(0, 0, 8e9)


def runs_of(count, algo="ace", env="HalfCheetah-v4", **given):
    return [make_run(algo, env, seed, 10**6, given) for seed in range(count)]


def planner_for(nodes, promised=None, **placement):
    return Planner(Machines(nodes, promised), Placement(**placement), lambda run: SPACES[run.env])


def shapes(packs):
    return sorted((len(pack.runs), pack.runners, pack.gpus) for pack in packs)


def test_cores_get_a_pack_each_and_spare_ones_become_runners():
    assert shapes(planner_for([LAPTOP]).plan(runs_of(24), {})) == [(3, 0, 0)] * 8
    assert shapes(planner_for([LAPTOP]).plan(runs_of(1), {})) == [(1, 0, 0)]
    assert shapes(planner_for([LAPTOP]).plan(runs_of(2, "ppo", envs_per_run=8), {})) == [(1, 3, 0)] * 2


def test_costly_runs_are_spread_over_the_cores_and_cheap_ones_stay_packed():
    def sizes(nodes, runs):
        return [(pack.runs[0].algo, len(pack.runs)) for pack in planner_for(nodes).plan(runs, {})]

    mixed, two_cores = runs_of(6, "ppo") + runs_of(6, "sac"), Node(2, 0, 32e9)
    assert sizes([two_cores], mixed) == [("sac", 3), ("sac", 3), ("ppo", 6)]
    assert sizes([GPU_NODE], mixed) == [("sac", 6), ("ppo", 6)]
    # The penalty's SVD costs several updates.
    for coefficient, is_cut in [(0, False), (0.01, True)]:
        both = runs_of(4, "td3", critic_entropy_coef=coefficient) + runs_of(4, "sac")
        assert (("td3", 4) not in sizes([two_cores], both)) == is_cut
    # Starting another trial would take longer than these train.
    brief = [make_run(algo, "HalfCheetah-v4", seed, 100, {}) for algo in ("sac", "ppo") for seed in range(6)]
    assert sizes([two_cores], brief) == [("sac", 6), ("ppo", 6)]


def test_gpus_get_a_large_pack_each_with_their_cores_as_runners():
    assert shapes(planner_for([HEAD, GPU_NODE, GPU_NODE]).plan(runs_of(90), {})) == [(45, 15, 1)] * 2


def test_memory_bounds_packs_and_how_many_run_at_once():
    humanoids = runs_of(64, env="Humanoid-v4")
    assert max(len(pack.runs) for pack in planner_for([GPU_NODE]).plan(humanoids, {})) <= 80 / 3.1
    planner = planner_for([Node(16, 0, 16e9)])
    assert planner.concurrency(planner.plan(humanoids, {})) == 4
    with pytest.raises(UserError, match="A pack of 64"):
        planner_for([GPU_NODE], pack_size=64).plan(humanoids, {})


def test_an_autoscaling_cluster_at_zero_is_planned_for_and_a_fixed_one_refused():
    assert shapes(planner_for([HEAD], [GPU_NODE] * 4, gpus=2).plan(runs_of(10), {})) == [(5, 5, 1)] * 2
    with pytest.raises(UserError, match="2 more than the 1 available"):
        planner_for([GPU_NODE], gpus=3)
    with pytest.raises(UserError, match="needs 10 CPUs, which is 2 more than the cluster's 8"):
        planner_for([LAPTOP], env_runners=9).plan(runs_of(9), {})
    with pytest.raises(UserError, match="no CPU"):
        planner_for([HEAD])


def test_a_launched_cluster_is_told_from_a_fixed_one_and_shown_all_the_demand(ray_cluster, monkeypatch):
    assert cluster.joined_machines().promised is None
    labelled = [entry | {"Labels": {"ray.io/node-group": "head"}} for entry in cluster._alive()]
    monkeypatch.setattr(cluster, "_alive", lambda: labelled)
    machines = cluster.joined_machines()
    assert planner_for(machines.nodes, machines.promised, gpus=4).slots(runs_of(1)[0]) == 4
    planner = planner_for(machines.nodes, machines.promised, pack_size=1)
    assert planner.concurrency(planner.plan(runs_of(9), {})) == 9


def test_a_node_that_cannot_see_the_store_is_refused(ray_cluster, tmp_path):
    with pytest.raises(UserError, match="cannot see --out"):
        cluster.check_shared(str(tmp_path), "a token that only the head's disk holds")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    counts=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    nodes=st.lists(st.sampled_from([LAPTOP, GPU_NODE]), min_size=1, max_size=3),
    pack_size=st.none() | st.integers(1, 9),
)
def test_every_run_is_in_one_pack_of_its_own_shape_and_step(counts, nodes, pack_size):
    runs = [run for width, count in enumerate(counts) for run in runs_of(count, hidden=8 + width)]
    starts = {run.id: 500 for run in runs[::3]}
    planner = planner_for(nodes, pack_size=pack_size)
    packs = planner.plan(runs, starts)
    assert sorted(run.id for pack in packs for run in pack.runs) == sorted(run.id for run in runs)
    for pack in packs:
        assert {(run.pack_key, starts.get(run.id, 0)) for run in pack.runs} == {
            (pack.runs[0].pack_key, pack.start)
        }
        assert pack.runners <= len(pack.runs) <= (pack_size or 64)
    assert pack_size or len(packs) >= min(len(runs), planner.slots(runs[0]))


def test_a_runs_id_follows_what_affects_results_and_nothing_else():
    def run_id(steps=10, **given):
        return make_run("ace", "Hopper-v4", 0, steps, given).id

    assert run_id() == run_id(
        99, checkpoint_interval=5, gamma="0.99", hidden="256,256", critic_entropy_coef=0
    )
    assert len({run_id(), run_id(gamma=0.9), run_id(preset="paper"), run_id(env_kwargs={"a": 1})}) == 4
