"""The state of a run as its folder grows. The folder may be a stranger's, so a row that does not fit is skipped."""

import os
import stat
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, NotRequired

from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from campaign.arms.frozen import FrozenArm
from campaign.evidence import records
from campaign.evidence.bundle import LARGEST_DOCUMENT_BYTES
from campaign.support.errors import CampaignError
from campaign.support.files import read_text
from campaign.support.validation import describe
from campaign.views.model.load_progress import LoadProgress
from monitors.gates import GATES

Row = dict[str, Any]
Happening = tuple[str, Row]  # an event's name or `case`, and its row, with `elapsed_seconds` added

_BLOCK_BYTES = 2**16
_UNLOGGED = {"setup": "the setup requests", "probe": "the streaming probe"}  # only the trace tells when they begin
_Amount = Annotated[float, Field(strict=True, gt=-(2**63), lt=2**63)]


class _Reading(TypedDict):
    elapsed_seconds: Annotated[float, Field(strict=True, ge=0, lt=10**9)]
    free_percentage: NotRequired[_Amount | None]
    swap_growth_bytes: NotRequired[_Amount | None]
    server_memory_bytes: NotRequired[_Amount | None]
    gpu_memory_bytes: NotRequired[_Amount | None]
    phase: NotRequired[str | None]
    request_id: NotRequired[str | None]


class _Event(TypedDict):
    event: str
    at: AwareDatetime
    cannot_fire: NotRequired[dict[str, str]]
    ready_s: NotRequired[_Amount]
    message: NotRequired[str | None]
    reason: NotRequired[str | None]
    phase: NotRequired[str | None]
    request_id: NotRequired[str | None]
    case_id: NotRequired[str | None]
    name: NotRequired[str | None]


class _Failure(TypedDict):
    kind: str
    message: str


class _Case(TypedDict):
    request_id: str
    case_id: str
    phase: str
    failure: _Failure | None
    total_s: NotRequired[_Amount | None]
    pieces: NotRequired[_Amount | None]
    audible_ttfa_ms: NotRequired[_Amount | None]
    stall_at_ttfa_ms: NotRequired[_Amount | None]
    server_memory_bytes: NotRequired[_Amount | None]


class Tail:
    """The rows that were added to a file since the last look. `shape` is a TypedDict of the keys to keep."""

    def __init__(self, path: Path, shape: Any = Row) -> None:
        self._path, self._offset = path, 0
        self._parse = TypeAdapter(shape).validator.validate_json
        self.damaged_rows = 0
        self.has_shrunk = False
        self.last_line = b""

    def new_lines(self) -> Iterator[list[bytes]]:
        """In batches, so that memory does not grow with the file."""
        with suppress(OSError), open(self._path, "rb", opener=_open_without_waiting) as file:
            facts = os.fstat(file.fileno())
            if not stat.S_ISREG(facts.st_mode):
                return
            self.has_shrunk |= facts.st_size < self._offset
            file.seek(self._offset)
            while block := file.read(_BLOCK_BYTES) + file.readline(LARGEST_DOCUMENT_BYTES):
                *lines, unfinished = block.split(b"\n")
                if len(unfinished) >= LARGEST_DOCUMENT_BYTES:
                    self.damaged_rows, unfinished = self.damaged_rows + 1, b""
                self._offset += len(block) - len(unfinished)
                self.last_line = lines[-1] if lines else self.last_line
                yield lines
                if unfinished:  # still being written
                    return

    def parsed(self, lines: list[bytes]) -> list[Row]:
        rows = []
        for line in lines:
            try:
                rows.append(self._parse(line))
            except ValidationError:
                self.damaged_rows += 1
        return rows

    def new_rows(self) -> Iterator[Row]:
        for lines in self.new_lines():
            yield from self.parsed(lines)


def _open_without_waiting(name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NONBLOCK)  # a named pipe would wait for a writer


class RunState:
    def __init__(self, folder: Path) -> None:
        try:
            arm = FrozenArm.model_validate_json(read_text(folder / records.ARM, limit_bytes=LARGEST_DOCUMENT_BYTES))
            configuration = arm.parsed()
        except ValidationError as error:
            raise CampaignError(f"{folder / records.ARM} is damaged: {describe(error)}") from None
        self.arm, self.expected = arm.arm, arm.cases
        self.limits = {name: limit for name, limit in configuration.limits.items() if name in GATES}
        self.load = LoadProgress(configuration.load)
        self.has_streamed = False
        self.cannot_fire: dict[str, str] = {}
        self.latest: Row = {}
        self.activity = "starting the server"
        self.finished = 0
        self.failures: list[Row] = []
        self.in_flight: Row | None = None
        self.warm_from_s: float | None = None
        self.warm_until_s = 0.0  # when the last warm case ended
        self.stop: Row | None = None  # the first breach or stop
        self.is_ending = False
        self.trace = Tail(folder / records.TRACE, _Reading)
        self._cases = Tail(folder / records.CASES, _Case)
        self._logs = [Tail(folder / name, _Event) for name in (records.EVENTS, records.GUARD)]
        self._began: datetime | None = None
        self._sent: set[str | None] = set()
        self._last_reading_of: dict[str | None, Row] = {}  # by request, or outside one by phase
        self._case_reading: Row = {}

    @property
    def elapsed_s(self) -> float:
        return float(self.latest.get("elapsed_seconds", 0))

    @property
    def failed(self) -> int:
        return len(self.failures)

    @property
    def last_case_line(self) -> bytes:
        """As it was written, with its chunks."""
        return self._cases.last_line

    @property
    def damaged_rows(self) -> int:
        return sum(tail.damaged_rows for tail in (self.trace, self._cases, *self._logs))

    def advance(self, on_readings: Callable[[list[Row]], object] | None = None) -> list[Happening]:
        """Catch up, and return what happened, in order."""
        cases = deque(self._cases.new_rows())  # first, so that no case is ahead of its events
        phase_before = self.latest.get("phase")
        events = sorted((row for log in self._logs for row in log.new_rows()), key=lambda row: row["at"])
        for readings in filter(None, map(self.trace.parsed, self.trace.new_lines())):
            self._last_reading_of |= {row.get("request_id") or row.get("phase"): row for row in readings}
            self.latest = readings[-1]
            if on_readings:
                on_readings(readings)
        happenings = list(self._interleaved(events, cases))
        if (phase := self.latest.get("phase")) in _UNLOGGED and phase != phase_before:
            happenings.append((phase, self.latest))
        for kind, row in happenings:
            self.note(kind, row)
        return happenings

    def _interleaved(self, events: list[Row], cases: deque[Row]) -> Iterator[Happening]:
        """A case's row has no time of its own: it ended when the supervisor did its next thing."""
        for event in events:
            self._began = self._began or event["at"]
            event["elapsed_seconds"] = (event["at"] - self._began).total_seconds()
            if event["event"] in ("request_sent", "load_phase", "stopping"):
                while cases and cases[0]["request_id"] in self._sent:
                    yield self._ended(cases.popleft(), event["elapsed_seconds"])
                self._sent.add(event.get("request_id"))
            yield event["event"], event
        for case in cases:
            yield self._ended(case, self.elapsed_s)

    def _ended(self, case: Row, elapsed_s: float) -> Happening:
        """With the last reading of its own time, which for a late watcher is not the latest."""
        last_of = self._last_reading_of
        earlier = self._case_reading or last_of.get("startup") or last_of.get("baseline", {})
        self._case_reading = last_of.pop(case["request_id"], earlier)  # a quick case can fall between two rows
        own = {key: value for key, value in case.items() if value is not None or key == "failure"}
        return "case", self._case_reading | own | {"elapsed_seconds": elapsed_s}

    def note(self, kind: str, row: Row) -> None:
        if kind == "baseline":
            self.cannot_fire = {name: why for name, why in row.get("cannot_fire", {}).items() if name in self.limits}
        elif kind == "request_sent" and not self.is_ending:
            self.in_flight = row
            self.activity = "the cold request" if row.get("phase") == "cold" else str(row.get("case_id"))
            if row.get("phase") == "warm" and self.warm_from_s is None:
                self.warm_from_s = row["elapsed_seconds"]
        elif kind == "load_phase" and not self.is_ending:
            self.load.begin(row["elapsed_seconds"])
            self.activity = f"under load: {row.get('name')}, phase {self.load.begun} of {self.load.planned}"
        elif kind in _UNLOGGED and not (self.is_ending or self.in_flight):
            self.activity = _UNLOGGED[kind]
        elif kind in ("breach", "stop", "stopping"):
            self.in_flight, self.is_ending, self.activity = None, True, "stopping the server"
            if kind in ("breach", "stop"):
                self.stop = self.stop or row
        elif kind == "case":
            self.has_streamed |= (row.get("pieces") or 0) > 1
            if self.in_flight and self.in_flight.get("request_id") == row["request_id"]:
                self.in_flight = None
            if row["phase"] == "warm":
                self.finished += 1
                self.warm_until_s = row["elapsed_seconds"]
                row["number"] = self.finished
                if row["failure"]:
                    self.failures.append(row)
