"""Finds a run's last or best policy in a store."""

from dataclasses import dataclass

from rllib_ext.agents.model import Arrays
from rllib_ext.envs import Spaces
from rllib_ext.errors import UserError, did_you_mean
from rllib_ext.settings import Run
from rllib_ext.store.history import Policies, best_row
from rllib_ext.store.record import RunRecord
from rllib_ext.store.store import Store

_MOST_LISTED = 10


@dataclass(frozen=True)
class StoredPolicy:
    record: RunRecord
    step: int
    weights: Arrays

    @property
    def run(self) -> Run:
        return self.record.run()

    @property
    def spaces(self) -> Spaces:
        return Spaces.from_json(self.record.spaces)


def find_runs(store: Store, wanted: str | None) -> list[RunRecord]:
    """The run with this id, or else those whose ids contain it; all runs for None."""
    if wanted and "/" not in wanted and (exact := store.record(wanted)):
        return [exact]
    records = store.records()
    found = [record for record in records if (wanted or "") in record.run_id]
    if not found:
        hint = did_you_mean(wanted, [record.run_id for record in records])
        raise UserError(f"{store.location} has no run{f' {wanted!r}' if wanted else 's'}.{hint}")
    return found


def find_run(store: Store, wanted: str | None) -> RunRecord:
    first, *others = records = find_runs(store, wanted)
    if others:
        listed = "\n".join(f"  {record.run_id}" for record in records[:_MOST_LISTED])
        more = f"\n  and {len(records) - _MOST_LISTED} more" if len(records) > _MOST_LISTED else ""
        raise UserError(f"Choose one of these {len(records)} runs with --run:\n{listed}{more}")
    return first


def load_policy(store: Store, record: RunRecord, which: str = "last") -> StoredPolicy:
    """`which` is `last`, `best`, or the step of an evaluation whose networks were kept."""
    policies = Policies(store, record.run_id)
    kept = policies.steps()
    rows = [
        row for row in store.table(record.run_id, ["step", "eval_return"]).to_pylist() if row["step"] in kept
    ]
    if not rows:
        raise UserError(f"{record.run_id} has no policy yet: it is {record.status}, and was never evaluated.")
    choices = {str(row["step"]): row for row in rows} | {"last": rows[-1], "best": best_row(rows)}
    if which not in choices:
        raise UserError(f"{record.run_id} has no policy {which!r}. Choose from {', '.join(choices)}.")
    row = choices[which]
    return StoredPolicy(record, row["step"], policies.read(row["step"]))
