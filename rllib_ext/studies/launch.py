"""Carries out a study: checks it, plans it, and runs Tune on whatever the store says is left."""

import contextlib
import json
import os
import signal
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rllib_ext.agents.networks import fresh_network
from rllib_ext.envs import Spaces, check_task
from rllib_ext.settings import Run
from rllib_ext.store.lock import Lock
from rllib_ext.store.store import Store, user_columns
from rllib_ext.studies import cluster, display
from rllib_ext.studies.display import ProgressBar, counted, say
from rllib_ext.studies.ledger import Ledger
from rllib_ext.studies.machines import Machines, this_node
from rllib_ext.studies.packing import Placement, Planner
from rllib_ext.studies.search import SearchSource, check_searcher
from rllib_ext.studies.study import Study
from rllib_ext.studies.trial import StudyTrial
from rllib_ext.studies.tuning import Attempt, PackSource, Round, make_loggers


class Launch:
    def __init__(self, study: Study, out: str, placement: Placement, eager: bool = False) -> None:
        """Refuses all that can be refused before Ray starts."""
        self.study, self.eager, self.store = study, eager, Store(out)
        self.placement = replace(placement, env_runners=placement.env_runners or 0) if eager else placement
        self.ledger = Ledger(self.store)
        self.location = out if "://" in out else self.store.root.path
        self._spaces: dict[str, Spaces] = {}
        for run in {run.pack_key: run for run in study.runs}.values():
            for role in ("actor", "critic"):
                if run.values[f"{role}_network"]:
                    fresh_network(run, self.spaces(run), role)
            self.spaces(run)
        user_columns(study.runs)
        self.loggers = make_loggers(study.loggers)
        if study.search:
            check_searcher(study.search)
        self.was_stopped = False
        self.embedded = None
        if os.environ.get("RAY_ADDRESS", "local") in ("local", ""):
            # Requested runners may share cores here, which pays when an environment mostly waits.
            node, threads = this_node(), max(run.settings.learner_threads for run in study.runs)
            wanted = min(threads, node.cpus) + (placement.env_runners or 0)
            self.embedded = replace(node, cpus=max(node.cpus, wanted))
            self.planner()

    def spaces(self, run: Run) -> Spaces:
        key = json.dumps([run.algo, run.env, run.settings.env_kwargs])
        if key not in self._spaces:
            self._spaces[key] = check_task(
                run.algo, run.env, run.settings.env_kwargs, run.settings.max_episode_steps
            )
        return self._spaces[key]

    def planner(self) -> Planner:
        """For the machines as they are now."""
        machines = Machines([self.embedded]) if self.embedded else cluster.joined_machines()
        planner = Planner(machines, self.placement, self.spaces)
        planner.check_request(self.study.runs)
        planner.plan(self.study.runs, {})
        return planner

    def dry_run(self) -> None:
        with contextlib.nullcontext() if self.embedded else cluster.connected(self.study.folder, None):
            planner = self.planner()
        runs = self.study.runs
        if search := self.study.search:
            say(
                f"{counted(search.samples * len(runs), 'run')}: {search.samples} settings of {len(runs)} seeds."
            )
            packs = [planner.pack(runs, 0, search.samples)] * search.samples
        else:
            starts = self.ledger.wanted(runs) if self.store.exists else {run.id: 0 for run in runs}
            left = [run for run in runs if run.id in starts]
            say(f"{counted(len(runs), 'run')}, {len(left):,} to train.")
            packs = planner.plan(left, starts) if left else []
        if packs:
            display.show_plan(packs, planner.concurrency(packs), self.spaces)
            display.warn_of_slow_searches(packs, self.spaces)

    def run(self) -> bool:
        """Returns whether every run is completed, diverged or pruned."""
        lock = Lock(self.store.root)
        with lock.held():
            self.store.prepare(self.study.runs)
            if self.study.search or self.ledger.wanted(self.study.runs):
                with cluster.connected(
                    self.study.folder, self.embedded, dashboard=not self.eager
                ) as dashboard:
                    if dashboard:
                        say(f"Ray dashboard: http://{dashboard}")
                    if not self.embedded:
                        cluster.check_shared(self.location, lock.token)
                    with _stopping_on_signals(lock), warnings.catch_warnings():
                        warnings.filterwarnings("ignore", module="ray")
                        self._train(lock)
            else:
                self.ledger.enrol(self.study.runs)
        is_settled = display.show_summary(self.ledger)
        self.was_stopped = lock.stopping
        if lock.stopping:
            say("Stopped. The same command goes on from here.")
        return is_settled and not lock.stopping

    def _train(self, lock: Lock) -> None:
        """Tune retries a trial a few times. Rounds go on for as long as they get some run further."""
        search, planner = self.study.search, self.planner()
        source = SearchSource(self.study, self.ledger, planner) if search else None
        if not search:
            self.ledger.enrol(self.study.runs)
        attributes: dict[str, Any] = {"out": self.location, "token": lock.token, "eager": self.eager}
        trainable = type("Pack", (StudyTrial,), attributes)
        left, attempts = self._left(), list[Attempt]()
        while not lock.stopping and (left or (source and source.undrawn)):
            attempts = self._round(trainable, source, left, lock)
            before, left = left, self._left()
            if left == before:
                break
        for attempt in attempts:
            if attempt.error and not lock.stopping:
                reason = f"After step {attempt.step}, the trial on {attempt.pack.runs[0].env} failed: {attempt.error}"
                self.ledger.close(attempt.pack.runs, "failed", attempt.step, reason)
        if source:
            source.show_best()

    def _left(self) -> dict[str, int]:
        return self.ledger.left(self.ledger.runs.values())

    def _round(
        self, trainable: type[StudyTrial], source: SearchSource | None, left: dict[str, int], lock: Lock
    ) -> list[Attempt]:
        planner, runs = self.planner(), [self.ledger.runs[run_id] for run_id in left]
        if source:
            source.begin_round()
            packs = [planner.pack(self.study.runs, 0, source.search.samples)]
            runs += self.study.runs * source.undrawn
        else:
            packs = planner.plan(runs, left)
            say(f"Training {counted(len(runs), 'run')} in {counted(len(packs), 'pack')}.")
        display.warn_of_slow_searches(packs, self.spaces)
        with contextlib.closing(ProgressBar(len(runs), sum(run.last_step for run in runs))) as bar:
            bar.advance(sum(left.values()))
            round_ = Round(source or PackSource(packs), lock, bar)
            if self.eager:
                round_.fit_in_process(trainable)
            else:
                round_.fit(trainable, planner.concurrency(packs), self.loggers)
        return list(round_.attempts.values())


@contextlib.contextmanager
def _stopping_on_signals(lock: Lock) -> Iterator[None]:
    def stop(*_: object) -> None:
        if lock.stopping:
            raise KeyboardInterrupt
        lock.ask_trials_to_stop()
        with contextlib.suppress(BrokenPipeError):
            os.write(2, b"\nCheckpointing, then stopping. Interrupt again to stop at once.\n")

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
