"""The command's side of the store: which runs are left, and what became of those that Tune gave up."""

from collections.abc import Callable, Iterable

from rllib_ext.errors import UserError
from rllib_ext.settings import Run
from rllib_ext.store.checkpoints import Checkpoints
from rllib_ext.store.record import RunRecord, Status
from rllib_ext.store.store import Store


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.runs: dict[str, Run] = {}
        """All that this command has been asked for."""

    def _start(self, run: Run, record: RunRecord | None) -> int | None:
        """Where the run would go on from. A stored run is never shortened, and a divergence would only repeat."""
        if record is None:
            return 0
        if record.status == "diverged" or (record.status == "completed" and record.step >= run.last_step):
            return None
        step = max(Checkpoints(self.store.folder(run.id)).steps(), default=0)
        if step == 0 and record.status == "completed":
            raise UserError(
                f"{run.id} cannot be extended, because its checkpoint has been deleted. "
                "Choose another --out to train it from the start."
            )
        return step if step <= run.last_step else None

    def _starts(self, runs: Iterable[Run], start: Callable[[Run], int | None]) -> dict[str, int]:
        found = self.store.root.each(lambda run: (run.id, start(run)), runs)
        return {run_id: step for run_id, step in found if step is not None}

    def wanted(self, runs: Iterable[Run]) -> dict[str, int]:
        """The step to go on from, for each of these that is new, to be extended, or to be tried again."""
        return self._starts(runs, lambda run: self._start(run, self.store.record(run.id)))

    def enrol(self, runs: list[Run]) -> None:
        """Marks the wanted ones as unfinished."""

        def mark(run: Run) -> None:
            stored = self.store.record(run.id)
            if (step := self._start(run, stored)) is not None:
                record = stored or RunRecord.of(run)
                record.steps, record.settings, record.step = run.steps, run.values, step
                record.status, record.reason, record.notes = "unfinished", None, []
                record.write(self.store.folder(run.id))

        self.runs |= {run.id: run for run in runs}
        self.store.root.each(mark, runs)

    def record(self, run: Run) -> RunRecord:
        return RunRecord.read(self.store.folder(run.id))

    def left(self, runs: Iterable[Run]) -> dict[str, int]:
        """As `wanted`, for enrolled runs, and without those that have failed or been pruned since."""

        def start(run: Run) -> int | None:
            record = self.record(run)
            return self._start(run, record) if record.status == "unfinished" else None

        return self._starts(runs, start)

    def close(self, runs: Iterable[Run], status: Status, step: int, reason: str | None = None) -> None:
        """Gives a status to those that their trial left unfinished."""
        for record in map(self.record, runs):
            if record.status == "unfinished":
                record.status, record.step, record.reason = status, step, reason
                record.write(self.store.folder(record.run_id))
