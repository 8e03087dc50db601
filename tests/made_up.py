"""Stores of made-up runs, written as training writes them."""

from rllib_ext.settings import make_run
from rllib_ext.store.record import RunRecord
from rllib_ext.store.store import Store, identity_columns


def add_run(
    location,
    algo="td3",
    env="A-v0",
    seed=0,
    *,
    steps=100,
    status="completed",
    settings=None,
    rows=None,
    reason=None,
    notes=(),
    **final,
):
    """Stores one run and returns its id. Without `rows`, it has a decoy row and then `final`."""
    run = make_run(algo, env, seed, steps, settings or {})
    store = Store(location)
    store.prepare([run])
    if rows is None:
        decoy = dict.fromkeys(["eval_return", "critic_rank_entropy", "value_bias"], 777.0 - seed)
        rows = [{"step": 10, "wall_s": 1.0} | decoy, {"step": steps, "wall_s": steps / 10} | final]
    record = RunRecord.of(run)
    record.status, record.reason, record.notes = status, reason, list(notes)
    record.step = rows[-1]["step"] if rows else 0
    record.write(store.folder(run.id))
    if rows:
        store.write_rows(run.id, [identity_columns(run) | row for row in rows])
    return run.id
