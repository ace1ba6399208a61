"""The state of a run as its folder grows."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from campaign.evidence import records

Row = dict[str, Any]


class Tail:
    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def new_rows(self) -> Iterator[Row]:
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):  # still being written
                    return
                self._offset += len(line)
                with suppress(ValueError):
                    yield json.loads(line)


class RunState:
    def __init__(self, folder: Path) -> None:
        arm = json.loads((folder / records.ARM).read_bytes())
        self.arm: str = arm["arm"]
        self.expected: int = arm["cases"]
        self.limits: dict[str, float | None] = arm["configuration"]["gates"]
        self.cannot_fire: dict[str, str] = {}
        self.latest: Row = {}
        self.activity = "starting the server"
        self.finished = self.failed = 0
        self._guard, self._events, self._cases, self._trace = (
            Tail(folder / name) for name in (records.GUARD, records.EVENTS, records.CASES, records.TRACE)
        )

    def advance(self) -> list[tuple[str, Row]]:
        """Catch up. Returns what happened, each with its kind: an event's name, or `case`."""
        cases = [("case", row) for row in self._cases.new_rows()]  # first, so that no case is ahead of its events
        events = [(row["event"], row) for tail in (self._guard, self._events) for row in tail.new_rows()]
        for row in self._trace.new_rows():
            self.latest = row
        for kind, row in events:
            if kind == "baseline":
                self.cannot_fire = {
                    name: why for name, why in row["cannot_fire"].items() if self.limits.get(name) is not None
                }
            elif kind == "request_sent":
                self.activity = "the cold request" if row["phase"] == "cold" else row["case_id"]
            elif kind == "stopping":
                self.activity = "stopping the server"
        for _, row in cases:
            if row["phase"] == "warm":
                self.finished += 1
                self.failed += row["failure"] is not None
                row["number"] = self.finished
        return [e for e in events if e[0] != "stopping"] + cases + [e for e in events if e[0] == "stopping"]
