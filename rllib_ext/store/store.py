"""The folder in `--out`: its layout, its list of runs, and their metrics."""

import json
import os
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rllib_ext.errors import UserError
from rllib_ext.extend import hooks
from rllib_ext.settings import Run
from rllib_ext.store.columns import metrics_schema
from rllib_ext.store.files import Folder, shown
from rllib_ext.store.record import FORMAT, RunRecord, check_format

Row = dict[str, Any]


def user_columns(runs: Iterable[Run]) -> list[str]:
    """The columns that these runs' extensions add."""
    built_in = set(metrics_schema().names)
    columns = set()
    for modules, scalars in {(run.settings.extensions, tuple(run.scalars)) for run in runs}:
        names = [*scalars, *(hook.column for hook in hooks(modules))]
        for name in names:
            if name in built_in or names.count(name) > 1:
                raise UserError(f"An extension defines {name!r}, which is already a column. Rename it.")
        columns.update(names)
    return sorted(columns)


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = shown(location)
        self.root = Folder.at(location)
        self.metrics = self.root / "metrics"
        self.user_columns: list[str] = []
        self.exists = self.root.has("store.json")
        if self.exists:
            description = self.root.read_json("store.json")
            check_format(description, f"{self.location}/store.json")
            self.user_columns = description["user_columns"]

    @classmethod
    def existing(cls, location: str | os.PathLike[str]) -> "Store":
        store = cls(location)
        if not store.exists:
            raise UserError(
                f"{store.location} holds no results: it has no store.json. Name the --out of a run."
            )
        return store

    def prepare(self, runs: Iterable[Run]) -> None:
        """Creates the store, or widens its metrics files so that they still share one schema."""
        columns = sorted({*self.user_columns, *user_columns(runs)})
        if self.exists and columns == self.user_columns:
            return
        self.user_columns = columns
        for name in self.metrics.names():
            run_id = name.removesuffix(".parquet")
            self.write_rows(run_id, self.rows(run_id))
        self.root.write_json("store.json", {"format": FORMAT, "user_columns": columns})
        self.exists = True

    def folder(self, run_id: str) -> Folder:
        return self.root / "runs" / run_id

    def record(self, run_id: str) -> RunRecord | None:
        try:
            return RunRecord.read(self.folder(run_id))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def records(self) -> list[RunRecord]:
        return list(filter(None, self.root.each(self.record, (self.root / "runs").names())))

    def table(self, run_id: str, columns: list[str] | None = None) -> pa.Table:
        """A run's metrics, a row for each evaluation; empty before its first."""
        if not self.metrics.has(f"{run_id}.parquet"):
            empty = metrics_schema(self.user_columns).empty_table()
            return empty.select(columns) if columns else empty
        data = pa.BufferReader(self.metrics.read(f"{run_id}.parquet"))
        return pq.ParquetFile(data).read(columns, use_threads=False)

    def rows(self, run_id: str) -> list[Row]:
        return list(self.table(run_id).to_pylist())

    def write_rows(self, run_id: str, rows: list[Row]) -> None:
        schema = metrics_schema(self.user_columns).with_metadata({"rllib_ext_format": str(FORMAT)})
        sink = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows, schema), sink)
        self.metrics.write(f"{run_id}.parquet", sink.getvalue().to_pybytes())


def identity_columns(run: Run) -> Row:
    """The columns that are the same in each of a run's rows."""
    env_kwargs = json.dumps(run.values["env_kwargs"], sort_keys=True)
    return run.values | {
        "run_id": run.id,
        "algo": run.algo,
        "env": run.env,
        "seed": run.seed,
        "env_kwargs": env_kwargs,
    }
