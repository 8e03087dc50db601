"""Searches a space of settings. A trial is one setting's seeds, judged on their interquartile mean."""

import hashlib
import json
from types import SimpleNamespace
from typing import Any

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from rllib_ext.errors import UserError
from rllib_ext.rllib.progress import pack_score
from rllib_ext.settings import Run
from rllib_ext.store.record import FORMAT, check_format
from rllib_ext.studies.display import say
from rllib_ext.studies.ledger import Ledger
from rllib_ext.studies.packing import Pack, Planner
from rllib_ext.studies.study import Search, Study
from rllib_ext.studies.tuning import PackSource

Point = dict[str, Any]
"""A `choice` is held as its index, since Optuna takes no lists."""


def check_searcher(search: Search) -> None:
    if search.searcher == "optuna":
        try:
            import optuna
        except ImportError as error:
            raise UserError(
                'The study searches with Optuna. Install it with: pip install ".[optuna]"'
            ) from error
        optuna.logging.set_verbosity(optuna.logging.ERROR)


class SearchSource(PackSource):
    """Offers the stored points that are unfinished, and then new ones until there are `samples`."""

    def __init__(self, study: Study, ledger: Ledger, planner: Planner) -> None:
        assert study.search
        self.search, self.ledger, self.planner = study.search, ledger, planner
        search = self.search
        identity = json.dumps([search.space, search.searcher, search.metric, search.seed, study.runs[0].id])
        self._file, self._folder = (
            f"{hashlib.sha256(identity.encode()).hexdigest()[:12]}.json",
            ledger.store.root / "searches",
        )
        self.points: list[Point] = []
        if self._folder.has(self._file):
            document = self._folder.read_json(self._file)
            check_format(document, self._file)
            self.points = document["points"]
        self._space = {
            name: tune.choice(range(len(arguments))) if kind == "choice" else getattr(tune, kind)(*arguments)
            for name, (kind, arguments) in search.space.items()
        }
        self._last_step = max(run.last_step for run in study.runs)
        for point in self.points:
            self._enrol(point)

    def begin_round(self) -> None:
        """Tells a fresh searcher and scheduler what the store knows."""
        search = self.search
        self._unfinished = [point for point in self.points if self.ledger.left(self._runs(point))]
        self._in_flight: dict[str, Point] = {}
        self._untold: dict[int, Point] = {}
        """Drawn in this round, by number, and waiting for a score."""
        self._optuna = None
        if search.searcher == "optuna":
            from ray.tune.search.optuna import OptunaSearch

            space = OptunaSearch.convert_search_space(self._space)
            self._optuna = OptunaSearch(space, "score", "max", seed=(search.seed + len(self.points)) % 2**32)
        if search.scheduler == "asha":
            # Past the last step, since a trial ends itself there, after its checkpoint.
            rungs = {"grace_period": search.grace_steps, "reduction_factor": search.reduction_factor}
            self.scheduler = ASHAScheduler("eval_step", "score", "max", max_t=self._last_step + 1, **rungs)
        for number, point in enumerate(self.points):
            if point not in self._unfinished and (scores := self._scores(point)):
                if self._optuna:
                    self._optuna.add_evaluated_point(point, scores[max(scores)])
                if self.scheduler:
                    stored = SimpleNamespace(trial_id=f"stored-{number}")
                    self.scheduler.on_trial_add(None, stored)
                    for step, score in scores.items():
                        self.scheduler.on_trial_result(None, stored, {"eval_step": step, "score": score})

    def _settings(self, point: Point) -> dict[str, Any]:
        space = self.search.space
        return {name: space[name][1][v] if space[name][0] == "choice" else v for name, v in point.items()}

    def _runs(self, point: Point) -> list[Run]:
        return self.search.runs(self._settings(point))

    def _enrol(self, point: Point) -> None:
        runs = self._runs(point)
        records = {run.id: record for run in runs if (record := self.ledger.store.record(run.id))}
        if any(record.status == "pruned" for record in records.values()):
            self.ledger.runs |= {run.id: run for run in runs if run.id in records}
        else:
            self.ledger.enrol(runs)

    def _scores(self, point: Point) -> dict[int, float]:
        """By step. A seed that has no value there scores the floor."""
        metric, by_run = self.search.metric, []
        for run in self._runs(point):
            if run.id in self.ledger.runs:
                table = self.ledger.store.table(run.id, ["step", metric]).to_pydict()
                by_run.append(dict(zip(table["step"], table[metric], strict=True)))
        steps = {step for values in by_run for step in values if step <= self._last_step}
        if all(
            self.ledger.record(run).status == "diverged"
            for run in self._runs(point)
            if run.id in self.ledger.runs
        ):
            steps.add(self._last_step)
        return {
            step: pack_score((values.get(step) for values in by_run), self.search.floor)
            for step in sorted(steps)
        }

    def _draw(self, number: int) -> Point:
        if self._optuna:
            return dict(self._optuna.suggest(str(number)))
        generator = np.random.default_rng([self.search.seed, number])
        return {
            name: np.asarray(domain.sample(random_state=generator)).item()
            for name, domain in self._space.items()
        }

    def next_pack(self) -> Pack | None:
        while self._unfinished or len(self.points) < self.search.samples:
            point = self._unfinished.pop(0) if self._unfinished else self._new_point()
            runs = self._runs(point)
            if runs[0].id in self._in_flight:  # drawn twice: its one trial answers for both
                continue
            if left := self.ledger.left(run for run in runs if run.id in self.ledger.runs):
                start = min(left.values())
                self._in_flight[runs[0].id] = point
                together = [run for run in runs if left.get(run.id) == start]
                return self.planner.pack(together, start, among=self.search.samples)
            self._tell(point)
        return None

    def _new_point(self) -> Point:
        point = self._draw(len(self.points))
        self._untold[len(self.points)] = point
        self.points.append(point)
        self._folder.write_json(
            self._file, {"format": FORMAT, "space": self.search.space, "points": self.points}
        )
        self._enrol(point)
        return point

    def ended(self, pack: Pack, pruned_at: int | None) -> None:
        if pruned_at is not None:
            self.ledger.close(pack.runs, "pruned", pruned_at)
        for key, point in list(self._in_flight.items()):
            if pack.runs[0] in self._runs(point):
                self._tell(self._in_flight.pop(key))

    def _tell(self, point: Point) -> None:
        if not self._optuna:
            return
        scores = self._scores(point)
        for number in [number for number, untold in self._untold.items() if untold == point]:
            del self._untold[number]
            self._optuna.on_trial_complete(
                str(number), {"score": scores[max(scores)]} if scores else None, not scores
            )

    def show_best(self) -> None:
        """Among the settings that were trained to the end."""
        finals = [(self._scores(point).get(self._last_step), point) for point in self.points]
        scored = [
            (score, point) for score, point in finals if score is not None and score > self.search.floor
        ]
        if not scored:
            say(f"No setting reached step {self._last_step:,} with a {self.search.metric} above the floor.")
            return
        score, point = max(scored, key=lambda entry: entry[0])
        settings = " ".join(f"{name}={json.dumps(value)}" for name, value in self._settings(point).items())
        say(
            f"Best of {len(self.points)} settings: {settings}, "
            f"with an interquartile mean {self.search.metric} of {score:,.4g}."
        )
