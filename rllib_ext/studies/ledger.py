"""The command's side of the store: which runs are left, and what became of those that Tune gave up."""

from collections.abc import Iterable

from rllib_ext.settings import Run
from rllib_ext.store.checkpoints import Checkpoints
from rllib_ext.store.record import RunRecord, Status
from rllib_ext.store.store import Store


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.runs: dict[str, Run] = {}
        """All that this command has been asked for."""

    def checkpoint_step(self, run: Run) -> int:
        return max(Checkpoints(self.store.folder(run.id)).steps(), default=0)

    def needs_training(self, run: Run) -> bool:
        """A stored run is never shortened, and a divergence would only repeat."""
        record = self.store.record(run.id)
        if record is None:
            return True
        if record.status == "completed":
            return record.step < run.last_step
        return record.status != "diverged" and self.checkpoint_step(run) <= run.last_step

    def enrol(self, runs: Iterable[Run]) -> None:
        """Marks as unfinished each of these that is new, to be extended, or to be tried again."""
        for run in runs:
            self.runs[run.id] = run
            if self.needs_training(run):
                record = self.store.record(run.id) or RunRecord.of(run)
                record.steps, record.settings, record.step = run.steps, run.values, self.checkpoint_step(run)
                record.status, record.reason, record.notes = "unfinished", None, []
                record.write(self.store.folder(run.id))

    def record(self, run: Run) -> RunRecord:
        return RunRecord.read(self.store.folder(run.id))

    def left(self, runs: Iterable[Run]) -> dict[str, int]:
        """The step from which each of these goes on, for those that are to be trained."""
        return {
            run.id: self.checkpoint_step(run)
            for run in runs
            if self.record(run).status == "unfinished" and self.needs_training(run)
        }

    def close(self, runs: Iterable[Run], status: Status, step: int, reason: str | None = None) -> None:
        """Gives a status to those that their trial left unfinished."""
        for record in map(self.record, runs):
            if record.status == "unfinished":
                record.status, record.step, record.reason = status, step, reason
                record.write(self.store.folder(record.run_id))
