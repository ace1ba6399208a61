"""Where a sweep stands: each cell with every attempt at it, in words and as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from campaign.arms.layers import join_key
from campaign.studies.setting_text import shown
from campaign.studies.sweep.journal import Entry, Journal
from campaign.studies.sweep.plan import Cell
from campaign.studies.sweep.sweep_file import BASE, Sweep
from campaign.support.outcomes import EXIT_CODES, REFUSED
from campaign.views.terminal.output import Screen

_WIDEST_VALUE = 40


class Overview:
    def __init__(self, sweep: Sweep, cells: list[Cell], journal: Journal) -> None:
        self.sweep, self.cells, self.journal = sweep, cells, journal
        self.unfinished = [cell for cell in cells if not journal.is_finished(cell)]
        keys = {cell.key for cell in cells}
        self.superseded = [entry for entry in journal.entries if entry.key not in keys]

    def result_of(self, entry: Entry) -> str:
        """How an attempt ended, or how far it has got."""
        if entry.state == "open":
            return "queued" if entry.job else "started"
        is_gone = entry.state == "sealed" and not self.journal.folder_of(entry)
        return f"{entry.result} (folder gone)" if is_gone else entry.result

    def exit_status(self) -> int:
        """0 once every cell has a verdict, whichever it is: finding the arms that stop is what a sweep is for."""
        attempts = [self.journal.attempts_at(cell) for cell in self.unfinished]
        last_states = {at_cell[-1].state for at_cell in attempts if at_cell}
        if "refused" in last_states or not all(attempts):  # no host would take it, or none came
            return REFUSED
        if "unverified" in last_states:
            return 1
        return EXIT_CODES["interrupted"] if self.unfinished else 0

    def show_plan(self, out: Screen) -> None:
        axes = [keys for keys, values in self.sweep.axes.items() if len(values) > 1 and keys != BASE]
        has_hosts = any(cell.kind or cell.configuration.label for cell in self.cells)
        rows = []
        for number, cell in enumerate(self.cells, 1):
            point = cell.configuration
            values = [_clipped(shown(point.values[keys])) for keys in axes]
            host = [cell.kind or point.label or "any"] if has_hosts else []
            so_far = ", ".join(map(self.result_of, self.journal.attempts_at(cell))) or "-"
            rows.append((number, point.name, cell.repeat, *values, *host, point.sha256[:12], so_far))
        names = [keys[-1] for keys in axes] + (["host"] if has_hosts else [])
        out.table(("cell", "arm", "repeat", *names, "hash", "so far"), rows)
        spread = ", each on every kind of host that joins" if self.sweep.fleet.every_kind else ""
        out.line(f"{len(self.cells)} cell(s){spread}; {len(self.unfinished)} to run")
        self._show_changes(out)

    def show_resumption(self, out: Screen) -> None:
        if self.journal.entries:
            done = len(self.cells) - len(self.unfinished)
            out.line(f"resuming from {self.journal.path}: {done} of {len(self.cells)} cell(s) are finished")
            self._show_changes(out)

    def _show_changes(self, out: Screen) -> None:
        """Say which earlier attempts no longer count, and why."""
        names = {cell.configuration.name for cell in self.cells}
        hashes = {cell.configuration.sha256 for cell in self.cells}
        with_variables = {cell.key[:2] for cell in self.cells}

        def why(entry: Entry) -> str:
            has_its_hash = entry.resolved_tts_configuration_sha256 in hashes
            if not has_its_hash and entry.name in names:
                return "its arm, corpus or an asset has changed"
            if has_its_hash and entry.key[:2] not in with_variables:
                return "its variables have changed"
            return "the sweep no longer has that cell"

        for (name, reason), count in Counter((entry.name, why(entry)) for entry in self.superseded).items():
            out.line(f"{name}: {reason}, so {count} earlier attempt(s) no longer count")

    def show_attempts(self, out: Screen) -> None:
        has_workers = any(entry.worker for entry in self.journal.entries)

        def row(number: object, name: str, repeat: int, entry: Entry | None) -> tuple[object, ...]:
            worker = [(entry and entry.worker) or "-"] if has_workers else []
            if entry is None:
                return number, name, repeat, "-", *worker, "not run", "-"
            return number, name, repeat, entry.attempt, *worker, self.result_of(entry), entry.run_id or entry.job or "-"

        rows = []
        for number, cell in enumerate(self.cells, 1):
            entries: Sequence[Entry | None] = self.journal.attempts_at(cell) or [None]
            rows += [row(number, cell.configuration.name, cell.repeat, entry) for entry in entries]
        rows += [row("old", entry.name, entry.repeat, entry) for entry in self.superseded]
        out.line()
        out.table(("cell", "arm", "repeat", "attempt", *(["worker"] if has_workers else []), "outcome", "run"), rows)
        for index, entry in enumerate(entry for entry in self.journal.entries if entry.note):
            out.field("" if index else "Notes", f"{entry}: {entry.note}")
        out.field("Cells", f"{len(self.cells) - len(self.unfinished)} of {len(self.cells)} finished")

    def document(self) -> dict[str, Any]:
        unfinished = {cell.key for cell in self.unfinished}
        return {
            "schema": "campaign.sweep/v1",
            "sweep": self.sweep.name,
            "finished": not unfinished,
            "cells": [
                {
                    "arm": cell.configuration.name,
                    "repeat": cell.repeat,
                    "values": {join_key(keys): value for keys, value in cell.configuration.values.items()},
                    "label": cell.configuration.label,
                    "kind": cell.kind,
                    "resolved_tts_configuration_sha256": cell.configuration.sha256,
                    "finished": cell.key not in unfinished,
                    "attempts": list(map(self._attempt, self.journal.attempts_at(cell))),
                }
                for cell in self.cells
            ],
            "superseded": [{"arm": entry.name} | self._attempt(entry) for entry in self.superseded],
        }

    def _attempt(self, entry: Entry) -> dict[str, Any]:
        public = entry.model_dump(include={"attempt", "state", "outcome", "run_id", "job", "worker", "note"})
        folder = self.journal.folder_of(entry)
        return public | {"path": str(folder) if folder else None}


def _clipped(text: str) -> str:
    return text if len(text) <= _WIDEST_VALUE else "..." + text[3 - _WIDEST_VALUE :]
