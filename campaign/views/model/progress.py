"""How far a run has got, from what has happened in it. Pure: `RunView` reads the files and tells it."""

import math
from typing import Annotated, NamedTuple, NotRequired, cast

from pydantic import AwareDatetime, Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from campaign.arms.frozen import Configuration
from campaign.arms.load_plan import phases_of
from campaign.assessment.trials import RULES
from campaign.views.model.cases import CaseView
from campaign.views.model.tolerant import Number, Tolerant
from campaign.views.text import UNKNOWN
from monitors.gates import Gate

UNLOGGED_PHASES = {"setup": "the setup requests", "probe": "the streaming probe"}  # only the trace tells of these

_RECENT_READINGS = 20
_Amount = Annotated[float, Field(strict=True, gt=-(2**63), lt=2**63)]


class NeighbourFigures(TypedDict):
    latency_ms: _Amount | None
    silent_s: _Amount


class TraceReading(TypedDict):
    """What the views use of a trace's row. It is no model, as a long trace has hundreds of thousands."""

    elapsed_seconds: Annotated[float, Field(strict=True, ge=0, lt=10**9)]
    free_percentage: NotRequired[_Amount | None]
    swap_growth_bytes: NotRequired[_Amount | None]
    server_memory_bytes: NotRequired[_Amount | None]
    gpu_memory_bytes: NotRequired[_Amount | None]
    memory_stall_percent: NotRequired[_Amount | None]
    neighbours: NotRequired[list[NeighbourFigures] | None]
    phase: NotRequired[str | None]
    request_id: NotRequired[str | None]
    case_id: NotRequired[str | None]


def figure_in(reading: TraceReading | None, gate: Gate) -> float | None:
    """The figure that this gate judges."""
    return cast(float | None, reading.get(gate.figure)) if reading else None


class RunEvent(Tolerant, frozen=True):
    """A row of the supervisor's log or the guard's."""

    event: str | None = None
    at: AwareDatetime | None = None
    cause: str | None = None
    message: str | None = None
    reason: str | None = None
    stop_reason: str | None = None
    row: TraceReading | None = None
    cannot_fire: dict[str, str] = {}
    ready_s: Number = None
    processes: Number = None
    phase: str | None = None
    request_id: str | None = None
    case_id: str = UNKNOWN
    name: str = UNKNOWN  # of a trial, a load phase or a probe
    elapsed_s: float = 0  # not in the row: `RunView` adds it

    @property
    def is_for_memory(self) -> bool:
        """Whether it stopped the run for lack of memory, which outranks the stops that this causes."""
        return self.event == "breach" or self.cause == "starved"


class CaseEnded(NamedTuple):
    case: CaseView
    elapsed_s: float
    number: int | None = None  # among the warm cases
    reading: TraceReading | None = None  # the last of its own time


Happening = RunEvent | CaseEnded


class LoadProgress:
    """How far a run is through its load phases, whose lengths are known beforehand."""

    def __init__(self, lengths_s: list[float]) -> None:
        self._lengths_s = lengths_s
        self._since_s = 0.0
        self.planned, self.total_s = len(lengths_s), sum(lengths_s)
        self.begun = 0

    def begin_phase(self, elapsed_s: float) -> None:
        self.begun = min(self.planned, self.begun + 1)
        self._since_s = elapsed_s

    def done_s(self, elapsed_s: float) -> float:
        """The seconds of load so far. A phase that is waiting for its last answers counts as done, and no more."""
        if not self.begun:
            return 0
        *over, current = self._lengths_s[: self.begun]
        return sum(over) + min(current, max(0, elapsed_s - self._since_s))


class RunProgress:
    """What a run is doing, and what it has done."""

    def __init__(self, configuration: Configuration | None, expected: int) -> None:
        self.expected = expected
        self.limits = configuration.limits if configuration else {}
        self.load = LoadProgress(_load_lengths_s(configuration) if configuration else [])
        self.cannot_fire: dict[str, str] = {}  # by gate name, the reason
        self.latest: TraceReading = {"elapsed_seconds": 0}
        server = configuration.server if configuration else None
        self.activity = self.starting = "waiting for the server" if server and server.url else "starting the server"
        is_left_alone = server and server.url and not server.stop_command
        self.stopping = "stopping the run, and leaving the server running" if is_left_alone else "stopping the server"
        self.why_unmeasured = "the server may be outside our process tree" if server and server.stop_command else None
        self.ready_at_s = math.inf
        self.neighbours: dict[int, str] = {}  # by position, how each last answered
        self.in_flight: RunEvent | None = None
        self.trial: RunEvent | None = None  # the one that is going
        self.finished = 0  # warm cases
        self.failures: list[CaseEnded] = []
        self.has_streamed = False
        self.stop: RunEvent | None = None  # the first for lack of memory, or else the first
        self.is_ending = False
        self._warm_from_s: float | None = None
        self._warm_until_s = 0.0  # when the last warm case ended

    @property
    def elapsed_s(self) -> float:
        return self.latest["elapsed_seconds"]

    @property
    def failed(self) -> int:
        return len(self.failures)

    def live_limit(self, gate: Gate) -> float | None:
        """The gate's limit, unless it is off or cannot fire on this host."""
        return None if gate.name in self.cannot_fire else self.limits.get(gate.name)

    def seconds_left(self, text_lengths: list[int]) -> float | None:
        """How long the warm cases have to go. It goes by characters, as a corpus may keep its long texts for last."""
        done, to_do = text_lengths[: self.finished], text_lengths[self.finished :]
        if self._warm_from_s is None or not sum(done) or not to_do:
            return None
        pace = max(0, self._warm_until_s - self._warm_from_s) / sum(done)
        spent_on_this_one = max(0, self.elapsed_s - self._warm_until_s)
        return pace * sum(to_do) - min(spent_on_this_one, pace * to_do[0])

    def note_readings(self, readings: list[TraceReading]) -> None:
        self.latest = readings[-1]
        for reading in readings[-_RECENT_READINGS:]:
            for position, figures in enumerate(reading.get("neighbours") or ()):
                if figures["silent_s"] >= 1:
                    self.neighbours[position] = f"silent for {figures['silent_s']:.0f} s"
                elif figures["latency_ms"] is not None:
                    self.neighbours[position] = f"{figures['latency_ms']:,.1f} ms"

    def note(self, happening: Happening) -> None:
        if isinstance(happening, CaseEnded):
            self._note_case(happening)
        elif happening.event == "baseline":
            self.cannot_fire = {name: why for name, why in happening.cannot_fire.items() if name in self.limits}
        elif happening.event == "server_ready":
            self.ready_at_s = happening.elapsed_s
        elif happening.event == "follow":
            self.why_unmeasured = None if happening.processes else happening.message
        elif happening.event in ("breach", "stop", "stopping"):
            self._note_ending(happening)
        elif not self.is_ending:
            self._note_activity(happening)

    def _note_case(self, ended: CaseEnded) -> None:
        case = ended.case
        self.has_streamed |= (case.pieces or 0) > 1
        if self.in_flight and self.in_flight.request_id == case.request_id:
            self.in_flight = None
        if case.phase == "warm":
            self.finished += 1
            self._warm_until_s = ended.elapsed_s
            if case.failure:
                self.failures.append(ended)

    def _note_ending(self, event: RunEvent) -> None:
        self.in_flight = self.trial = None
        self.is_ending = True
        self.activity = self.stopping
        if event.event == "stopping":
            return
        if self.stop is None or (event.is_for_memory and not self.stop.is_for_memory):
            self.stop = event

    def _note_activity(self, event: RunEvent) -> None:
        if event.event in ("trial", "load_phase", *UNLOGGED_PHASES):
            self.trial = event if event.event == "trial" else None
        if event.event == "request_sent":
            self.in_flight = event
            self.activity = "the cold request" if event.phase == "cold" else event.case_id
            if event.phase == "warm" and self._warm_from_s is None:
                self._warm_from_s = event.elapsed_s
        elif event.event == "server_loading":
            self.activity = "waiting while the server answers 503"
        elif event.event == "trial":
            self.activity = f"the {event.name} trial"
            if event.name in RULES:
                self.activity += f", {list(RULES).index(event.name) + 1} of {len(RULES)}"
        elif event.event == "load_phase":
            self.load.begin_phase(event.elapsed_s)
            self.activity = f"under load: {event.name}, phase {self.load.begun} of {self.load.planned}"
        elif event.event == "size_probe":
            self.activity = f"trying {event.name}"
        elif event.event in UNLOGGED_PHASES and not self.in_flight:
            self.activity = UNLOGGED_PHASES[event.event]


def _load_lengths_s(configuration: Configuration) -> list[float]:
    load = configuration.load
    return [load.warmup_s + phase.measured_s for phase in phases_of(load)]
