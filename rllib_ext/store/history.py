"""One run's evaluations: its rows of metrics, their TensorBoard events, and the networks that were scored."""

import struct
import time

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from rllib_ext.settings import Run
from rllib_ext.store.checkpoints import Arrays, read_arrays, write_arrays
from rllib_ext.store.store import Row, Store, identity_columns

_EVENTS = "events.out.tfevents.0"


def best_row(rows: list[Row]) -> Row:
    """The highest evaluation return, and the latest of equals."""
    return max(rows, key=lambda row: (row["eval_return"], row["step"]))


class Policies:
    def __init__(self, store: Store, run_id: str) -> None:
        self.folder = store.folder(run_id) / "policies"

    def steps(self) -> list[int]:
        return sorted(int(name.removesuffix(".safetensors")) for name in self.folder.names())

    def read(self, step: int) -> Arrays:
        return read_arrays(self.folder, f"{step}.safetensors")

    def write(self, step: int, weights: Arrays) -> None:
        write_arrays(self.folder, f"{step}.safetensors", weights)

    def keep(self, steps: set[int]) -> None:
        for name in set(self.folder.names(hidden=True)) - {f"{step}.safetensors" for step in steps}:
            self.folder.delete(name)


class History:
    def __init__(self, store: Store, run: Run) -> None:
        self.store, self.run, self.policies = store, run, Policies(store, run.id)
        self.rows: list[Row] = []
        self._events = store.root / "tensorboard" / run.id
        self._identity = identity_columns(run)

    def _on_schedule(self, row: Row) -> bool:
        return self.run.is_due(self.run.settings.eval_interval, row["step"])

    def rewind(self, step: int) -> None:
        """Forgets what came after the checkpoint at `step`, and the closing evaluation of a shorter run."""
        stored = self.store.rows(self.run.id)
        self.rows = [
            row
            for row in stored
            if row["step"] <= step and (self._on_schedule(row) or row["step"] == self.run.last_step)
        ]
        if len(self.rows) < len(stored):
            self.store.write_rows(self.run.id, self.rows)
        if stored:
            self._events.write(_EVENTS, b"".join(map(self._event, self.rows)))

    def add(self, row: Row, weights: Arrays) -> None:
        self.policies.write(row["step"], weights)
        self.rows.append(self._identity | row)
        self.store.write_rows(self.run.id, self.rows)
        self._events.append(_EVENTS, self._event(row))

    def prune(self) -> None:
        """Call once a checkpoint covers every row. The best on schedule outlives a closing evaluation."""
        scheduled = [row for row in self.rows if self._on_schedule(row)]
        kept = [*self.rows[-1:], *([best_row(scheduled), scheduled[-1]] if scheduled else [])]
        kept += [row for row in self.rows if row["keep_networks"]]
        self.policies.keep({row["step"] for row in kept})

    def _event(self, row: Row) -> bytes:
        """One record of a TensorBoard file: the length and the event, each followed by its checksum."""
        scalars: Row = {}
        for name, value in row.items():
            if name not in self._identity and name != "step":
                scalars |= (
                    {f"{name}/{i}": v for i, v in enumerate(value)}
                    if isinstance(value, list)
                    else {name: value}
                )
        values = [
            Summary.Value(tag=tag, simple_value=v) for tag, v in scalars.items() if isinstance(v, int | float)
        ]
        data = Event(
            wall_time=time.time(), step=row["step"], summary=Summary(value=values)
        ).SerializeToString()
        return b"".join(
            part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(data)), data)
        )
