"""Searches a space of settings. A trial is one setting's seeds, judged on their interquartile mean.

Scores come from the store and not from the trial, which after a resume may hold only some of the seeds.
"""

import hashlib
import json
from dataclasses import dataclass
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


@dataclass
class Candidate:
    point: dict[str, Any]
    """As drawn. A `choice` is held as its index, since Optuna takes no lists."""
    settings: dict[str, Any]
    runs: list[Run]
    """Empty if the settings do not fit together."""
    trial_id: str
    """What ASHA and Optuna know it by, whichever trials train it."""
    judged: int = 0
    """The last step whose score ASHA has seen."""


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
    """Offers the stored candidates that are unfinished, and then new ones until there are `samples`."""

    def __init__(self, study: Study, ledger: Ledger, planner: Planner) -> None:
        assert study.search
        search = self.search = study.search
        self.ledger, self.planner = ledger, planner
        identity = json.dumps([search.space, search.searcher, search.metric, search.seed, study.runs[0].id])
        self._folder = ledger.store.root / "searches"
        self._file = f"{hashlib.sha256(identity.encode()).hexdigest()[:12]}.json"
        self._space = {
            name: tune.choice(range(len(arguments))) if kind == "choice" else getattr(tune, kind)(*arguments)
            for name, (kind, arguments) in search.space.items()
        }
        self._last_step = max(run.last_step for run in study.runs)
        self.candidates: list[Candidate] = []
        if self._folder.has(self._file):
            document = self._folder.read_json(self._file)
            check_format(document, self._file)
            for point in document["points"]:
                self._add(point)

    @property
    def undrawn(self) -> int:
        return max(0, self.search.samples - len(self.candidates))

    def _add(self, point: dict[str, Any]) -> Candidate:
        space = self.search.space
        settings = {name: space[name][1][v] if space[name][0] == "choice" else v for name, v in point.items()}
        try:
            runs = self.search.runs(settings)
            self.planner.pack(runs, 0, self.search.samples)
        except UserError as error:
            say(f"Leaving out {_written(settings)}: {error}")
            runs = []
        stored = {run.id: record.status for run in runs if (record := self.ledger.store.record(run.id))}
        if "pruned" in stored.values():
            runs = [run for run in runs if run.id in stored]
            self.ledger.runs |= {run.id: run for run in runs}
        else:
            self.ledger.enrol(runs)
        self.candidates.append(Candidate(point, settings, runs, str(len(self.candidates))))
        return self.candidates[-1]

    def _scores(self, candidate: Candidate) -> dict[int, float]:
        """At each step that all its seeds have reached. Where one has diverged or failed, it scores the floor."""
        metric, by_run, sound = self.search.metric, [], []
        for run in candidate.runs:
            table = self.ledger.store.table(run.id, ["step", metric]).to_pydict()
            by_run.append(dict(zip(table["step"], table[metric], strict=True)))
            if self.ledger.record(run).status not in ("diverged", "failed"):
                sound.append(set(table["step"]))
        if not sound:
            return {self._last_step: self.search.floor}
        steps = sorted(step for step in set.intersection(*sound) if step <= self._last_step)
        return {
            step: pack_score((values.get(step) for values in by_run), self.search.floor) for step in steps
        }

    def begin_round(self) -> None:
        """Tells a fresh searcher and scheduler what the store knows."""
        search, self._optuna, self._asha = self.search, None, None
        self._unfinished: list[Candidate] = []
        self._untold: list[Candidate] = []
        self._training: dict[str, Candidate] = {}
        """By the id of each of its runs."""
        if search.searcher == "optuna":
            from ray.tune.search.optuna import OptunaSearch

            space = OptunaSearch.convert_search_space(self._space)
            self._optuna = OptunaSearch(
                space, "score", "max", seed=(search.seed + len(self.candidates)) % 2**32
            )
        if search.scheduler == "asha":
            rungs = {"grace_period": search.grace_steps, "reduction_factor": search.reduction_factor}
            self._asha = ASHAScheduler(
                "step", "score", "max", self._last_step, stop_last_trials=False, **rungs
            )
        for candidate in self.candidates:
            candidate.judged, left = 0, self.ledger.left(candidate.runs)
            self._judge(candidate, min(left.values(), default=self._last_step))
            if left:
                self._unfinished.append(candidate)
            elif self._optuna and (scores := self._scores(candidate)):
                self._optuna.add_evaluated_point(candidate.point, scores[max(scores)])

    def _judge(self, candidate: Candidate, step: int) -> bool:
        """Shows ASHA each score up to `step`, once. Returns whether it would stop the candidate."""
        if not self._asha or step <= candidate.judged:
            return False
        self._asha.on_trial_add(None, candidate)
        new = [
            {"step": at, "score": s}
            for at, s in self._scores(candidate).items()
            if candidate.judged < at <= step
        ]
        candidate.judged = step
        return ASHAScheduler.STOP in [self._asha.on_trial_result(None, candidate, result) for result in new]

    def should_prune(self, pack: Pack, result: dict[str, Any]) -> bool:
        return self._judge(self._training[pack.runs[0].id], result["eval_step"])

    def _draw(self) -> Candidate:
        number = len(self.candidates)
        if self._optuna:
            point = dict(self._optuna.suggest(str(number)))
        else:
            generator = np.random.default_rng([self.search.seed, number])
            point = {
                name: np.asarray(domain.sample(random_state=generator)).item()
                for name, domain in self._space.items()
            }
        points = [*(candidate.point for candidate in self.candidates), point]
        self._folder.write_json(self._file, {"format": FORMAT, "space": self.search.space, "points": points})
        self._untold.append(self._add(point))
        return self._untold[-1]

    def next_pack(self) -> Pack | None:
        while self._unfinished or self.undrawn:
            candidate = self._unfinished.pop(0) if self._unfinished else self._draw()
            if any(
                run.id in self._training for run in candidate.runs
            ):  # drawn twice: one trial answers for both
                continue
            if left := self.ledger.left(candidate.runs):
                self._training |= {run.id: candidate for run in candidate.runs}
                start = min(left.values())
                together = [run for run in candidate.runs if left.get(run.id) == start]
                return self.planner.pack(together, start, among=self.search.samples)
            self._tell(candidate)
        return None

    def ended(self, pack: Pack, pruned_at: int | None) -> None:
        candidate = self._training[pack.runs[0].id]
        if pruned_at is not None:
            self.ledger.close(candidate.runs, "pruned", pruned_at)
        for run in candidate.runs:
            del self._training[run.id]
        self._tell(candidate)

    def _tell(self, candidate: Candidate) -> None:
        if self._optuna:
            scores = self._scores(candidate)
            for untold in [untold for untold in self._untold if untold.point == candidate.point]:
                self._untold.remove(untold)
                result = {"score": scores[max(scores)]} if scores else None
                self._optuna.on_trial_complete(untold.trial_id, result, error=not scores)

    def show_best(self) -> None:
        """Among the settings that were trained to the end."""
        metric, floor = self.search.metric, self.search.floor
        finals = [
            (self._scores(candidate).get(self._last_step, floor), candidate) for candidate in self.candidates
        ]
        score, best = max(finals, key=lambda entry: entry[0], default=(floor, None))
        if best is None or score <= floor:
            say(f"No setting reached step {self._last_step:,} with a {metric} above the floor.")
        else:
            say(
                f"Best of {len(finals)} settings: {_written(best.settings)}, "
                f"with an interquartile mean {metric} of {score:,.4g}."
            )


def _written(settings: dict[str, Any]) -> str:
    return " ".join(f"{name}={json.dumps(value)}" for name, value in settings.items())
