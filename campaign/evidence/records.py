"""The files of a run folder: their names, and the records that every run has.

Later evidence lies in `steps/0001/` and so on, each with the signed pair that it superseded. A step's folder arrives
by one rename, and brings the new pair along as `next-*`. The two files then move to the top. Until they have, readers
take them from the step, so no moment in between shows a run that does not verify.
"""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from campaign.arms.frozen import FrozenArm
from campaign.corpora.corpus import Case
from campaign.evidence.base import Bytes, FileRecord, Record
from campaign.evidence.cpu import CpuUse
from campaign.evidence.fingerprint import Fingerprint
from campaign.evidence.load import AnyLoadRow
from campaign.evidence.probes import ModelLists, SourceFile, StreamingProbe
from campaign.evidence.samples import KeptSample
from campaign.evidence.sizing import ProbeRow, Sizing
from campaign.evidence.sound import SoundRow
from campaign.evidence.steps import Listening, Transcripts
from campaign.evidence.trials import AnyTrialRow
from campaign.speech.clock import CANONICAL_RATE
from campaign.speech.failure import Failure
from campaign.speech.findings import AudioChecks
from monitors.causes import Cause

FORMAT_VERSION = 1
LISTENING_VERSION = 2
ASSESSMENT = "assessment.json"
SIGNATURE = "assessment.json.sig"
ARM = "arm.json"
CORPUS = "corpus.jsonl"
RUNTIME = "runtime.json"
TRACE = "resource-trace.jsonl"
GUARD = "guard.jsonl"
CASES = "cases.jsonl"
ENDING = "ending.json"
SERVER_LOG = "server.log"
EVENTS = "events.jsonl"
ATTESTATION = "attestation.json"
PROBE = "probe.json"
LOAD = "load.jsonl"
TRIALS = "trials.jsonl"
SAMPLES = "samples.jsonl"
SIZE = "size.jsonl"
SOUND = "sound.jsonl"
FINGERPRINT = "fingerprint.json"
STEPS = "steps"
TRANSCRIPTS = "transcripts.json"
LISTENING = "listening.json"
LISTENERS = "listeners.json"
AUDIO = "audio"
NOT_AUDIO_SUFFIX = "bin"
CANONICAL_SUFFIX = "16k.wav"

VERDICT_INPUTS = (ARM, CORPUS, RUNTIME, TRACE, GUARD, CASES, ENDING)  # no log is one, so logs can be withheld
PAIR = (SIGNATURE, ASSESSMENT)

_STEP = re.compile(rf"({STEPS}/\d{{4}})/")

Listener = Literal["ours", "outside", "remote", "unverified"]


def is_verdict_input(name: str) -> bool:
    """Whether the verdict rests on this file, in the runs that have it."""
    if name.startswith(f"{STEPS}/"):
        return not name.endswith(f"/{LISTENERS}")
    return name in (*VERDICT_INPUTS, ATTESTATION, PROBE, TRIALS, LOAD, SAMPLES, SIZE, SOUND, FINGERPRINT)


def is_private(name: str, names: Container[str]) -> bool:
    """Whether a public copy withholds this file, of a run that has these `names`. No other may be absent.

    An answer that did not decode may be the server's own words, like its log.
    """
    if name.startswith(f"{AUDIO}/"):
        return f"{name.partition('.')[0]}.{CANONICAL_SUFFIX}" not in names
    return name in (SERVER_LOG, EVENTS) or (name.startswith(f"{STEPS}/") and name.endswith(f"/{LISTENERS}"))


def is_exported(names: Container[str]) -> bool:
    """Whether these are the files of an export, which has a run's assessment and fingerprint, and no other evidence."""
    return ASSESSMENT in names and FINGERPRINT in names and ARM not in names


def request_id(position: int) -> str:
    """The id of the request at this position. The cold request has position 0, so case 57 is request-0058."""
    return f"request-{position + 1:04d}"


def steps_among(names: Iterable[str]) -> list[str]:
    """The step folders that these file names lie in, oldest first."""
    return sorted({found[1] for name in names if (found := _STEP.match(name))})


def step_numbered(number: int) -> str:
    return f"{STEPS}/{number:04d}"


def previous(step: str, name: str) -> str:
    """Where a step keeps the file of the signed pair that it superseded."""
    return f"{step}/previous-{name}"


def arriving(step: str, name: str) -> str:
    """Where a file of a step's new pair waits until it moves to the top."""
    return f"{step}/next-{name}"


class NeighbourReading(Record, frozen=True):
    latency_ms: float | None
    silent_s: float


class TraceRow(Record, frozen=True):
    """A row of resource-trace.jsonl: one look by the guard at the host and the server."""

    format_version: int | None = Field(
        None, description="2, in the first row. Under 1, the server's own swap was not gated, nor part of its memory."
    )
    at: str | None = Field(None, description="When. `elapsed_seconds` says the same from the start.")
    elapsed_seconds: float | None = None
    free_percentage: Annotated[int | float, Field(ge=0, le=100)] | None = Field(
        None, description="The host's free memory."
    )
    swap_used_bytes: Bytes | None = Field(None, description="The host's swap.")
    swap_growth_bytes: int | None = Field(None, description="That, less its value just before the launch.")
    swap_rise_bytes: Bytes | None = Field(None, description="Swap above its lowest earlier reading.")
    swap_room_bytes: Bytes | None = None
    rss_bytes: Bytes | None = None
    server_memory_bytes: Bytes | None = Field(
        None,
        description=(
            "Of the server's processes, `server_swap_bytes` included. Null while none has been measured. "
            "`rss_bytes` never stands in for it."
        ),
    )
    server_swap_bytes: Bytes | None = Field(None, description="Less what a running server had at the baseline.")
    gpu_memory_bytes: Bytes | None = Field(
        None, description="With an NVIDIA driver and the `gpu` extra. `gpu_memory_source` says how it was read."
    )
    gpu_memory_source: str | None = None
    gap_ms: float | None = Field(
        None, description="The longest time between two readings of the host, since the last whole sample."
    )
    memory_stall_percent: Annotated[int | float, Field(ge=0, le=100)] | None = Field(
        None, description="The figure that `max_memory_stall` limits."
    )
    reread_bytes: Bytes | None = Field(None, description="Linux, on some rows: evicted pages that were read back.")
    server_read_bytes: Bytes | None = Field(
        None, description="On those rows, during a stall: all that the server has read."
    )
    smallest_pool_bytes: Bytes | None = Field(
        None, description="On those rows: the tightest cgroup limit, or else the host's memory."
    )
    pool_bytes: Bytes | None = Field(
        None, description="On those rows: the memory that `free_percentage` is a share of."
    )
    anonymous_bytes: Bytes | None = Field(
        None, description="On those rows: what all programs hold of their own. On a Mac, this user's programs."
    )
    cgroup_anonymous_bytes: Bytes | None = Field(
        None, description="On those rows: what the programs under the tightest cgroup limit hold in RAM."
    )
    outside_server_bytes: Bytes | None = Field(
        None, description="On those rows: what a local server outside our process tree holds of its own."
    )
    shared_bytes: Bytes | None = Field(
        None, description="At the baseline, a stop and the end, on Linux: shared memory and files in a tmpfs."
    )
    server_filled_bytes: Bytes | None = Field(
        None, description="In the last row, on Linux: the most memory that the server can have filled."
    )
    pressure_some_us: int | None = Field(
        None, description="On those rows: Linux's counter, as are `pressure_full_us` and `oom_kills`."
    )
    pressure_full_us: int | None = None
    pressure_level: int | None = Field(None, description="macOS, on some rows: 1 normal, 2 warning, 4 critical.")
    oom_kills: int | None = None
    neighbours: list[NeighbourReading] | None = Field(
        None,
        description=(
            "For each of `[[neighbours]]`: `latency_ms`, its slowest answer since the last such row, and `silent_s`, "
            "how long it has left us waiting."
        ),
    )
    phase: str | None = Field(
        None,
        description="`baseline`, `startup`, `setup`, `cold`, `warm`, `trial`, `load`, `size`, `probe` or `teardown`.",
    )
    request_id: str | None = None
    case_id: str | None = Field(
        None, description="The case in flight, with its `request_id`. Later, the trial's or the load phase's name."
    )


class GuardEvent(Record, frozen=True):
    """A row of guard.jsonl."""

    event: str  # baseline, follow, launched, breach, stop, down, or taken_over where the guard was lost
    at: str
    row: TraceRow | None = None
    sources: dict[str, str] = {}
    cannot_fire: dict[str, str] = {}
    cause: Cause | None = None
    message: str | None = None
    processes: int | None = None  # how many of a server that is not our child are measured from here on
    reaction_ms: float | None = None
    server_exit_code: int | None = None
    down_s: float | None = None
    samples: int | None = None
    failed_readings: int | None = None
    log_cut_bytes: int | None = None


class CaseRow(Record, frozen=True):
    """A row of cases.jsonl, without its `chunks`: no verdict needs them, and they grow with the audio."""

    request_id: str = Field(description="The cold request is `request-0001`.")
    case_id: str
    phase: Literal["cold", "warm"]
    failure: Failure | None = Field(description="Null for a success. Otherwise its `kind` and `message`.")
    http_status: int | None = None
    not_ready_answers: int | None = Field(
        None, description="Of the cold request: the 503 answers that were waited out before it, for `not_ready_s`."
    )
    not_ready_s: float | None = None
    framing: str | None = None
    ttfa_ms: float | None = None
    audible_ttfa_ms: float | None = None
    playback_start_ms: float | None = None
    stall_at_ttfa_ms: float | None = None
    total_s: float | None = None
    audio_s: float | None = None
    rtf: float | None = None
    leading_silence_ms: float | None = None
    last_word_ms: float | None = Field(
        None, description="With `words_per_s`: when the last word was sent. Time zero is the first."
    )
    pieces: int | None = Field(
        None,
        description=(
            "Chunks, counting as one those within 10 ms of the first, or that follow at network speed (4 MB/s)."
        ),
    )
    stall_count: int | None = None
    longest_stall_ms: float | None = None
    client_delay_ms: float | None = Field(
        None,
        description="The longest that our own client may have left a chunk unread. 0 if it was never over 5 ms late.",
    )
    cost_growth: float | None = Field(
        None,
        description=(
            "The wait for a second of audio, later half over earlier, without the first and last piece. It "
            "needs six pieces."
        ),
    )
    cost_rises: bool | None = Field(
        None,
        description=(
            "True from 1.25, if each quarter also costs 5% more than the one before. A vocoder that redoes "
            "earlier work would do this, but it does not show the cause."
        ),
    )
    first_arrival_ms: float | None = Field(
        None,
        description="For a codec stream, as are `decode_ms_total`, `total_frames`, `token_audio_s` and `token_rtf`.",
    )
    decode_ms_total: float | None = None
    total_frames: int | None = None
    token_audio_s: float | None = None
    token_rtf: float | None = None
    sample_rate: int | None = None
    sample_rate_source: Literal["declared", "assumed"] | None = Field(
        None, description="`declared` by the server, or `assumed` from the arm."
    )
    audio_checks: AudioChecks | None = None
    allocator_peak_bytes: Bytes | None = None
    text_characters: int | None = None
    server_memory_bytes: int | None = None
    cpu: CpuUse | None = None
    source_audio: FileRecord | None = None
    canonical_audio: FileRecord | None = None
    codes: FileRecord | None = None  # the packets that a decoder made the source audio from

    @property
    def audio_files(self) -> list[FileRecord]:
        return [record for record in (self.source_audio, self.canonical_audio, self.codes) if record]


class Attempt(Record, frozen=True):
    """An earlier run of the same configuration, or nearly. What it has no assessment to say is null."""

    run_id: str
    started_at: str | None
    outcome: str | None
    stop_reason: str | None
    promotion: str | None
    fingerprint_sha256: str | None = None
    differences: list[str] = []  # the settings, files and packages in which it is not the run that lists it

    @property
    def described(self) -> str:
        """Its id, why it ended, and what differs, for a sentence about a rejection."""
        reason = self.stop_reason or self.outcome
        differs = f"; what differs: {', '.join(self.differences)}" if self.differences else ""
        return f"{self.run_id} ({reason}{differs})"


class Runtime(Record, frozen=True):
    """Where and when the run began, in runtime.json."""

    format_version: Literal[1] = 1
    run_id: str
    started_at: str
    campaign_version: str
    host: dict[str, Any]
    stand_in_probe: bool
    self_test_failures: list[str] | None = Field(None, exclude_if=lambda failures: failures is None)  # empty: it passed
    variables: dict[str, str]
    server: dict[str, Any] | None
    sources: list[SourceFile] = []
    earlier_attempts: list[Attempt] | None = None
    sizing: Sizing | None = Field(None, exclude_if=lambda sizing: sizing is None)  # for a launch of `campaign size`
    timings_only: bool = Field(False, exclude_if=lambda is_set: not is_set)  # a repeat that `qualify --baseline` made


class Stop(Record, frozen=True):
    """One reason for which the run was stopped."""

    cause: Cause
    message: str
    at: str


class Readiness(Record, frozen=True):
    """How soon the server answered, and whose process held its port."""

    ready_s: float
    listener: Listener
    listens_beyond_loopback: bool | None


class Ending(Record, frozen=True):
    """What the supervisor, or recovery, knew when the run was over."""

    format_version: Literal[1] = 1
    ended_at: str
    recovered: bool = False
    stops: list[Stop]
    readiness: Readiness | None
    last_request_sent: str | None
    processes_left: int | None
    stop_command_exit_code: int | None = None
    port_still_open: bool | None = None
    longest_supervisor_gap_ms: float | None = None
    is_engine_unchecked: bool = False  # the run ended before the measured processes were shown to be no bridge
    overlong_characters: int | None = None  # it was stopped in that check, at a text longer than the arm needs


@dataclass(frozen=True)
class Evidence:
    """Everything that a verdict is worked out from."""

    arm: FrozenArm
    corpus: list[Case]
    runtime: Runtime
    guard: list[GuardEvent]
    cases: list[CaseRow]
    ending: Ending
    trace: Iterable[TraceRow]  # it and the load rows can be long, so each pass reads them afresh
    sha256: dict[str, str]  # of every file
    damaged_rows: dict[str, int] = field(default_factory=dict)  # by file; whole once every row has been read
    model_lists: ModelLists | None = None
    probe: StreamingProbe | None = None
    fingerprint: Fingerprint | None = None
    load: Iterable[AnyLoadRow] = ()
    trials: list[AnyTrialRow] = field(default_factory=list)
    samples: list[KeptSample] = field(default_factory=list)
    size_probes: list[ProbeRow] = field(default_factory=list)
    sound: list[SoundRow] = field(default_factory=list)
    steps: list[Transcripts | Listening] = field(default_factory=list)  # what came after the seal, oldest first
    previous_assessment: FileRecord | None = None

    @property
    def warm_cases(self) -> list[Case]:
        """The cases that were to be sent after the cold request. A sizing run sends none."""
        return [] if self.runtime.sizing else self.corpus

    def sample_clips(self) -> list[tuple[Case, CaseRow]]:
        """The audio that was kept from trials, load or sizing, each as a case and its row, to be checked like one."""
        cases = {case.id: case for case in self.corpus}
        return [_as_clip(sample, cases[sample.case_id]) for sample in self.samples]

    def guard_event(self, name: str) -> GuardEvent | None:
        """The first of this name."""
        return next((event for event in self.guard if event.event == name), None)


def _as_clip(sample: KeptSample, like: Case) -> tuple[Case, CaseRow]:
    request = (like.request or {}) | sample.changed_fields
    case = Case(id=sample.clip_id, text=sample.text, category=like.category, language=like.language, request=request)
    row = CaseRow(
        request_id=sample.sample_id,
        case_id=case.id,
        phase="warm",
        failure=None,
        audio_s=sample.audio_s,
        sample_rate=CANONICAL_RATE,
        audio_checks=sample.audio_checks,
        source_audio=sample.canonical_audio,
        canonical_audio=sample.canonical_audio,
    )
    return case, row
