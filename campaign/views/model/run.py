"""A run as every view takes it: live or sealed, ours or a stranger's, from as much of its evidence as is there."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from campaign.arms.frozen import Configuration, FrozenArm
from campaign.evidence import records
from campaign.evidence.bundle import Bundle, LiveFolder, RunFiles, open_bundle
from campaign.evidence.reader import Tail, json_row, peek_json
from campaign.evidence.runs import State, is_zip, load_assessment
from campaign.evidence.secrets import RunSecrets, without_listeners
from campaign.support.validation import describe
from campaign.views.model.assessment import AssessmentView, HostView, view_of
from campaign.views.model.cases import CaseList, CaseView
from campaign.views.model.progress import (
    UNLOGGED_PHASES,
    CaseEnded,
    Happening,
    LoadProgress,
    RunEvent,
    RunProgress,
    TraceReading,
)
from campaign.views.model.series import Series
from campaign.views.model.superseded import as_it_stands
from campaign.views.model.tolerant import Number, Tolerant

_ENDS_A_CASE = ("request_sent", "trial", "load_phase", "size_probe", "stopping")  # what comes after one
_parse_reading = TypeAdapter(TraceReading).validator.validate_json


class ArmView(Tolerant, frozen=True):
    """Of `arm.json`."""

    arm: str | None = None
    description: str | None = None
    cases: Number = None
    resolved_tts_configuration_sha256: str | None = None
    corpus_sha256: str | None = None


class RuntimeView(Tolerant, frozen=True):
    """Of `runtime.json`."""

    run_id: str | None = None
    started_at: str | None = None
    host: HostView = HostView()
    sizing: dict[str, Any] | None = None


class EndingView(Tolerant, frozen=True):
    """Of `ending.json`."""

    stops: list[RunEvent] = []


class RunView:
    """A run as the views take it. `catch_up` reads only what is new, and memory grows only with the corpus.

    It holds no secret and no listener's name, even of a run whose release stored them as they were typed.
    """

    def __init__(self, path: Path, files: RunFiles) -> None:
        self.path, self.files = path, files
        self.name = path.resolve().name
        self.state: State = "sealed"
        self.assessment: AssessmentView | None = None
        self._stored_arm = peek_json(files, records.ARM)
        stored_runtime = peek_json(files, records.RUNTIME)
        self.secrets = RunSecrets(self._stored_arm, stored_runtime)
        self.arm = ArmView.model_validate(self.secrets.shown(self._stored_arm))
        self.runtime = RuntimeView.model_validate(self.secrets.masked(stored_runtime))
        self.configuration, self.arm_fault = _configuration_in(self._stored_arm)
        self.cases = CaseList(files, self.secrets)
        self.series = Series()
        self.progress = self.fresh_progress()
        self.trace = Tail(files, records.TRACE)
        self._logs = [Tail(files, name) for name in (records.EVENTS, records.GUARD)]
        self._has_read_ending = False
        self._order = _Chronology()

    @classmethod
    def following(cls, folder: Path) -> "RunView":
        """A run whose folder may still be growing. Nothing that grows is read until `catch_up`."""
        return cls(folder, LiveFolder(folder))

    @property
    def arm_name(self) -> str:
        return (self.assessment and self.assessment.arm) or self.arm.arm or self.name

    @property
    def run_id(self) -> str | None:
        return (self.assessment and self.assessment.run_id) or self.runtime.run_id

    @property
    def damaged_rows(self) -> int:
        return self.cases.damaged_rows + sum(tail.damaged_rows for tail in (self.trace, *self._logs))

    def fresh_progress(self) -> RunProgress:
        """The run's progress before anything had happened."""
        progress = RunProgress(self.configuration, 0 if self.runtime.sizing else int(self.arm.cases or 0))
        if self.runtime.sizing:
            progress.load = LoadProgress([])
        return progress

    def catch_up(self, tell: Callable[[Happening], object] | None = None) -> None:
        """Reads what was added to the run's files, and calls `tell` with each thing that happened, in order."""
        for happening in self._new_happenings():
            self.progress.note(happening)
            if tell:
                tell(happening)

    def take_assessment(self, document: dict[str, Any] | None) -> None:
        """Keeps the run's assessment as it stands on this machine. None stands for one that cannot be read."""
        secrets = self.secrets if self._stored_arm else RunSecrets(assessment=document)
        public = without_listeners(secrets.shown(document))
        self.assessment = None if public is None else as_it_stands(view_of(public), self.path, secrets=secrets)

    def failures(self) -> list[CaseView]:
        """The requests that failed: as signed, or before the seal as recorded so far."""
        if self.assessment:
            return list(self.cases.signed_failures(self.assessment.tts))
        return [case for case in self.cases.ended if case.failure]

    def sent_at(self, request_id: str) -> str | None:
        """When a request was sent, if the run's events are here."""
        at = self._order.sent_at.get(request_id)
        return at.isoformat() if at else None

    def all_requests(self) -> list[CaseView]:
        """Those that left a row, and then those that did not."""
        recorded = {case.request_id for case in self.cases.ended}
        return [*self.cases.ended, *(case for case in self.failures() if case.request_id not in recorded)]

    def _new_happenings(self) -> Iterator[Happening]:
        cases = self.cases.catch_up()  # first, so that no case is ahead of its readings and events
        phase_before = self.progress.latest.get("phase")
        for readings in self.trace.new_batches(_parse_reading):
            self.series.extend(readings)
            self._order.note_readings(readings)
            self.progress.note_readings(readings)
        logs = [log.new_rows(self._parse_event) for log in self._logs]
        events = heapq.merge(*logs, self._starvation_in_ending(), key=attrgetter("at"))
        yield from self._order.interleaved(events, cases, self.progress.elapsed_s)
        phase = self.progress.latest.get("phase")
        if phase in UNLOGGED_PHASES and phase != phase_before:
            yield RunEvent(event=phase, elapsed_s=self.progress.elapsed_s)

    def _parse_event(self, line: bytes) -> RunEvent:
        event = RunEvent.model_validate(json_row(line))
        if not (event.event and event.at):
            raise ValueError("the row is no event")
        return self._masked(event)

    def _masked(self, event: RunEvent) -> RunEvent:
        words = {"message": event.message, "reason": event.reason}
        return event.model_copy(update=self.secrets.masked(words)) if any(words.values()) else event

    def _starvation_in_ending(self) -> list[RunEvent]:
        """A guard that was starved of memory logs nothing. The supervisor tells of it only as the run ends."""
        stored = None if self._has_read_ending else peek_json(self.files, records.ENDING)
        if stored is None:
            return []
        self._has_read_ending = True
        starved = [stop for stop in EndingView.model_validate(stored).stops if stop.cause == "starved" and stop.at]
        return [self._masked(stop.model_copy(update={"event": "stop"})) for stop in starved[:1]]


class _Chronology:
    """Puts cases among the events. A case's row has no time: it ended when the supervisor did its next thing."""

    def __init__(self) -> None:
        self._began: datetime | None = None
        self.sent_at: dict[str | None, datetime] = {}  # by request
        self._warm_cases = 0
        self._last_reading_of: dict[str | None, TraceReading] = {}  # by request, or outside one by phase
        self._case_reading: TraceReading | None = None

    def note_readings(self, readings: list[TraceReading]) -> None:
        self._last_reading_of |= {row.get("request_id") or row.get("phase"): row for row in readings}

    def interleaved(self, events: Iterator[RunEvent], cases: list[CaseView], now_s: float) -> Iterator[Happening]:
        waiting = deque(cases)
        for event in events:
            assert event.at
            self._began = self._began or event.at
            elapsed_s = (event.at - self._began).total_seconds()
            if event.event in _ENDS_A_CASE:
                while waiting and waiting[0].request_id in self.sent_at:
                    yield self._ended(waiting.popleft(), elapsed_s)
                self.sent_at.setdefault(event.request_id, event.at)
            yield event.model_copy(update={"elapsed_s": elapsed_s})
        for case in waiting:
            yield self._ended(case, now_s)

    def _ended(self, case: CaseView, elapsed_s: float) -> CaseEnded:
        """With the last reading of its own time, which for a late watcher is not the latest."""
        last_of = self._last_reading_of
        earlier = self._case_reading or last_of.get("startup") or last_of.get("baseline")
        self._case_reading = last_of.pop(case.request_id, None) or earlier  # a quick case can fall between two rows
        self._warm_cases += case.phase == "warm"
        return CaseEnded(case, elapsed_s, self._warm_cases if case.phase == "warm" else None, self._case_reading)


def _configuration_in(stored_arm: dict[str, Any] | None) -> tuple[Configuration | None, str | None]:
    """The arm's frozen configuration, or else why it cannot be read."""
    if stored_arm is None:
        return None, "it is not a JSON object in a plain file"
    try:
        return FrozenArm.model_validate(stored_arm).parsed(), None
    except ValidationError as error:
        return None, describe(error)


def files_at(path: Path) -> Bundle:
    """The evidence in a run's folder or zip. An assessment alone has none."""
    if not (path.is_dir() or is_zip(path)):
        return Bundle({}, [])
    with open_bundle(path) as bundle:
        return bundle


def load_run(path: Path) -> RunView:
    """Reads a sealed run's folder or zip, a collected pair, or an assessment alone."""
    document = load_assessment(path)
    run = RunView(path, files_at(path))
    run.catch_up()
    run.take_assessment(document)
    return run
