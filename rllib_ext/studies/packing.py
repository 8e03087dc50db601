"""Groups runs into packs, and gives each its resources, so that every device is busy."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rllib_ext.agents.footprint import check_fits, memory_bytes
from rllib_ext.envs import Spaces
from rllib_ext.errors import UserError
from rllib_ext.settings import Run
from rllib_ext.settings.run import check_runners
from rllib_ext.studies.machines import Machines, Node
from rllib_ext.studies.workload import Group, even_out, fill_slots

_LARGEST_PACK = {0: 16, 1: 64}
"""By GPUs. Larger packs are no faster, and lose more when they die."""
_MOST_PENDING = 256
_USABLE_MEMORY = 0.8
_PROCESS_BYTES = 0.6e9


@dataclass(frozen=True)
class Placement:
    """What the user fixed; None is left to the plan."""

    env_runners: int | None = None
    gpus: int | None = None
    pack_size: int | None = None


@dataclass(frozen=True)
class Pack:
    runs: list[Run]
    start: int
    """The step at which all its runs stand."""
    runners: int
    gpus: int

    @property
    def cpus(self) -> int:
        return self.runs[0].settings.learner_threads + self.runners


class Planner:
    def __init__(self, machines: Machines, placement: Placement, spaces: Callable[[Run], Spaces]) -> None:
        self.machines, self.placement, self.spaces = machines, placement, spaces
        present = sum(node.gpus for node in machines.nodes)
        self.total_gpus = present if placement.gpus is None else placement.gpus
        self.gpus = min(1, self.total_gpus)
        """Of each pack."""
        self.nodes = self._usable(machines.nodes)
        if not self.nodes or present < self.total_gpus:
            self.nodes += self._usable(machines.promised or [])
        possible = sum(node.gpus for node in self.nodes)
        if possible < self.total_gpus:
            raise UserError(
                f"--gpus {self.total_gpus} is {self.total_gpus - possible} more than the {possible} available."
            )
        if not self.nodes:
            raise UserError("The cluster has no CPU for a trial: it needs at least 1.")

    def _usable(self, nodes: list[Node]) -> list[Node]:
        return [node for node in nodes if node.cpus and node.gpus >= self.gpus]

    def slots(self, run: Run) -> int:
        """How many packs of such runs can train at once."""
        if self.gpus:
            return self.total_gpus
        cpus = run.settings.learner_threads + (self.placement.env_runners or 0)
        return max(1, sum(node.cpus for node in self.nodes) // cpus)

    def _largest_pack(self, run: Run) -> int:
        """Also refuses a run, or a requested pack size, that no device can hold."""
        spaces, cpus = self.spaces(run), run.settings.learner_threads + (self.placement.env_runners or 0)
        if self.gpus:
            device = share = min(node.gpu_memory for node in self.nodes)
        else:
            device = max(node.memory for node in self.nodes)
            share = min(node.memory / max(1, node.cpus // cpus) for node in self.nodes) - _PROCESS_BYTES
        check_fits(run, spaces, device)
        fitting = int(_USABLE_MEMORY * share // memory_bytes(run, spaces))
        return self.placement.pack_size or max(1, min(fitting, _LARGEST_PACK[self.gpus]))

    def concurrency(self, packs: list[Pack]) -> int:
        """Packs at once: one for each slot, unless single runs are so large that memory is the limit."""
        slots = max(self.slots(pack.runs[0]) for pack in packs)
        if self.gpus:
            return slots
        largest = _PROCESS_BYTES + max(
            len(p.runs) * memory_bytes(p.runs[0], self.spaces(p.runs[0])) for p in packs
        )
        fitting = int(sum(node.memory // largest for node in self.nodes))
        if self.machines.promised and fitting >= slots:  # an autoscaler grows only for demand that it can see
            return max(slots, min(len(packs), _MOST_PENDING))
        return max(1, min(slots, fitting))

    def plan(self, runs: list[Run], starts: Mapping[str, int]) -> list[Pack]:
        """Costliest first, so that the end of a study is made of short packs."""
        grouped: dict[tuple[str, int], list[Run]] = defaultdict(list)
        for run in runs:
            grouped[run.pack_key, starts.get(run.id, 0)].append(run)
        groups = [
            Group(members, start, self.spaces(members[0]), self.placement.env_runners or 0)
            for (_, start), members in grouped.items()
        ]
        counts = [math.ceil(len(group.runs) / self._largest_pack(group.runs[0])) for group in groups]
        if not self.placement.pack_size:
            slots = max(self.slots(group.runs[0]) for group in groups)
            counts = fill_slots(groups, counts, slots)
            if not self.gpus:
                counts = even_out(groups, counts, slots)
        parts = [
            (group, part) for group, count in zip(groups, counts, strict=True) for part in group.cut(count)
        ]
        parts.sort(key=lambda entry: -entry[0].seconds(entry[1]))
        return [self.pack(part, group.start, len(parts)) for group, part in parts]

    def pack(self, runs: list[Run], start: int, among: int) -> Pack:
        """One of `among` packs that share the machines."""
        run, lanes = runs[0], len(runs) * runs[0].settings.envs_per_run
        threads, runners = run.settings.learner_threads, self.placement.env_runners
        if runners is None:
            if self.gpus:
                spare = min(node.cpus // node.gpus for node in self.nodes) - threads
            else:
                spare = (
                    min(sum(node.cpus for node in self.nodes) // among, max(n.cpus for n in self.nodes))
                    - threads
                )
            runners = max(0, min(lanes, spare))
            # A lone runner overlaps a GPU's updates. On a CPU it saves less than it costs to start.
            runners = 0 if runners == 1 and not self.gpus else runners
        pack = Pack(runs, start, min(lanes, runners), self.gpus)
        check_fits(
            run, self.spaces(run), max(n.gpu_memory if self.gpus else n.memory for n in self.nodes), len(runs)
        )
        self._check_cpus(pack)
        return pack

    def check_request(self, runs: list[Run]) -> None:
        """Refuses runners that the study as a whole could never use. Leftover packs may have fewer."""
        sizes: dict[str, list[Run]] = defaultdict(list)
        for run in runs:
            sizes[run.pack_key].append(run)
        for group in sizes.values():
            check_runners(
                self.placement.env_runners or 0, min(len(group), self._largest_pack(group[0])), group[0]
            )

    def _check_cpus(self, pack: Pack) -> None:
        nodes = [*self.machines.nodes, *(self.machines.promised or [])]
        threads, total = pack.runs[0].settings.learner_threads, sum(node.cpus for node in nodes)
        if threads > (largest := max(node.cpus for node in self._usable(nodes))):
            raise UserError(
                f"learner_threads = {threads} is {threads - largest} more than any node's {largest} CPUs."
            )
        if pack.cpus > total:
            raise UserError(
                f"A pack with {pack.runners} env runners needs {pack.cpus} CPUs, which is {pack.cpus - total} "
                f"more than the cluster's {total}."
            )
