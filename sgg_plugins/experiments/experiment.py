"""Brings the entries of one `compare` up to date: here, on a cluster, or only on paper."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sgg_plugins.data.catalog import Catalog
from sgg_plugins.experiments import local, slurm
from sgg_plugins.experiments.entries import Entry
from sgg_plugins.experiments.jobs import Job, into_jobs
from sgg_plugins.experiments.standing import Standing, make_room, standing_of


class Experiment:
    """`standings` has each entry by its key, but for those in `queued`, which has their SLURM job instead."""

    def __init__(self, entries: list[Entry], output: Path, alone: bool, dry_run: bool) -> None:
        self.output = output
        self.alone = alone
        self.catalog = Catalog()
        keys = [entry.key for entry in entries]
        self.queued, self._failed_on_cluster = slurm.look_back(output, keys, forget_ended=not dry_run)
        self.standings = {
            entry.key: standing_of(entry, self.catalog, output) for entry in entries if entry.key not in self.queued
        }

    def devices(self) -> set[str]:
        return {standing.config.model.device for standing in self._due() if standing.config}

    def unread_keys(self) -> set[str]:
        """Those that the user set and no run reads. Each run's log names its own."""
        unread: set[str] = set()
        read: set[str] = set()
        for standing in self.standings.values():
            if standing.config:
                unread |= standing.unread_keys
                read |= standing.config.request.own_keys - standing.unread_keys
        return set() if self.queued else unread - read  # A run in the queue may read them.

    def run_here(self, environments: list[dict[str, str]]) -> None:
        """In rounds, since a run may start from the weights of another."""
        while due := self._next_round():
            held = self.held()
            failures = local.run_jobs(self._jobs(due, len(environments)), environments, self.output)
            for key in (standing.entry.key for standing in due):
                standing = self._look_again(key)
                if standing.missing:
                    changed = "its code, config or data changed while it ran. Run the command again."
                    standing.failure = failures.get(key) or standing.failure or changed
            for standing in held:
                self._look_again(standing.entry.key)
        self._give_up_held_runs()

    def submit(self, parameters: dict[str, Any]) -> None:
        """A failure is reported once. Only the call after that tries again, unless the run has been changed."""
        for key, standing in self.standings.items():
            if key in self._failed_on_cluster and standing.missing and not standing.outdated_by:
                standing.failure = f"{self._failed_on_cluster[key]}\nThe same command will submit it again."
        for job in self._jobs(self._next_round(), 1):
            number = slurm.submit(job, parameters)
            self.queued |= {order.key: number for order in job.orders}
        self._give_up_held_runs()

    def script(self, slots: int) -> Iterator[str]:
        """Shell lines that would do the same, with comments on what needs none."""
        held = self.held()
        for standing in self.standings.values():
            folder = standing.entry.folder
            if standing.failure:
                yield f"# {folder} would fail: {' '.join(standing.failure.split())}"
            elif standing in held:
                yield f"# {folder} waits for {standing.entry.start}, and is looked at when that is trained."
            elif standing.outdated_by:
                yield f"# {folder} is out of date: {'; '.join(standing.outdated_by)}."
            elif not (standing.missing or standing.moves):
                yield f"# {folder} is up to date."
            if standing.failure or standing in held:
                continue
            for old, new in standing.moves:
                yield f"{shlex.join(['mkdir', '-p', str(new.parent)])} && {shlex.join(['mv', str(old), str(new)])}"
        for key, number in self.queued.items():
            yield f"# {key} is with SLURM job {number}."
        jobs = self._jobs([standing for standing in self._due() if standing not in held], slots)
        for place, job in enumerate(jobs, 1):
            sharing = f", whose {len(job.orders)} runs share the detector's passes" if len(job.orders) > 1 else ""
            yield f"# Job {place} of {len(jobs)}{sharing}"
            for order in job.orders:
                yield from order.commands()

    def held(self) -> list[Standing]:
        """The runs whose MODEL.WEIGHT is in the folder of another that has yet to be trained."""
        pending = [*self.queued, *(key for key, s in self.standings.items() if s.must_train or s.moves)]
        held: list[Standing] = []
        for source in pending:  # It grows, for the runs that start from a held one.
            for key, standing in self.standings.items():
                start = standing.entry.start
                if key != source and start and start.is_relative_to(source) and standing not in held:
                    held.append(standing)
                    pending.append(key)
        return held

    def _due(self) -> list[Standing]:
        return [standing for standing in self.standings.values() if standing.missing and not standing.failure]

    def _next_round(self) -> list[Standing]:
        """Sets outdated runs aside, and returns those that can be worked on now."""
        held = self.held()
        while moving := [s for s in self.standings.values() if s.moves and not s.failure and s not in held]:
            for standing in moving:
                self.standings[standing.entry.key] = make_room(standing, self.catalog, self.output)
            for standing in held:  # The run that it starts from may have come back.
                self._look_again(standing.entry.key)
            held = self.held()
        return [standing for standing in self._due() if standing not in held]

    def _give_up_held_runs(self) -> None:
        """Unless the cluster is still at work, the runs that they wait for have failed."""
        for standing in self.held() if not self.queued else ():
            standing.failure = f"the run that it starts from, {standing.entry.start}, has not been trained."

    def _look_again(self, key: str) -> Standing:
        self.standings[key] = standing_of(self.standings[key].entry, self.catalog, self.output)
        return self.standings[key]

    def _jobs(self, due: list[Standing], slots: int) -> list[Job]:
        return into_jobs(due, self.output, slots, self.alone)
