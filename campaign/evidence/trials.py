"""The rows of `trials.jsonl`: what each trial sent, and what it measured."""

from typing import Annotated, Literal

from pydantic import Field, RootModel

from campaign.evidence.base import Bytes, Record
from campaign.evidence.cpu import CpuUse
from campaign.speech.failure import Failure
from monitors.causes import Cause

Role = Literal[
    "plain",  # alone, and like one of the first cases
    "repeated",  # the same text again, which a cache would answer
    "same_text",  # one text again and again, which adds to a leak and to no cache
    "overlapping",
    "alone",  # to set another answer against
    "other_speed",
    "made_up_voice",
    "dropped",
    "after_drop",
    "long",
    "after_idle",
]
FieldKind = Literal["format", "sample_rate", "speed", "voice"]
Excuse = Literal["busy", "any"]


class Holdings(Record, frozen=True):
    """What the server held just after a request, and what the host had left. Null was not read."""

    memory_bytes: Bytes | None = None
    gpu_memory_bytes: Bytes | None = None
    open_files: int | None = None
    open_files_limit: int | None = None  # the lowest of its processes'
    free_percentage: float | None = None
    pool_bytes: Bytes | None = None
    cgroup_room_bytes: Bytes | None = None  # under a limit of the server's own, as a container may have


class TrialRequest(Record, frozen=True):
    """One request, with the timings of a case."""

    event: Literal["request"] = "request"
    trial: str
    role: Role
    group: int = 0  # those that belong together have the same
    case_id: str
    text_characters: int
    excused: Excuse | None = None  # the failures that are no fault in this request
    failure: Failure | None
    http_status: int | None = None
    waited_ms: float = 0  # for a server that said it was busy; the timings include it
    last_word_ms: float | None = None
    client_delay_ms: float | None = None
    ttfa_ms: float | None = None
    audible_ttfa_ms: float | None = None
    longest_stall_ms: float | None = None
    total_s: float | None = None
    audio_s: float | None = None
    token_audio_s: float | None = None
    rtf: float | None = None
    container: str | None = None  # null for codec tokens
    declared_rate: int | None = None
    audio_sha256: str | None = None  # as it came
    cpu: CpuUse | None = None  # of its whole group, for those that overlap
    holdings: Holdings | None = None


class OverlapCheck(Record, frozen=True):
    """How an answer that overlapped others compares with answers that came alone. Distances are in decibels.

    For a server with a cache, a text that comes alone has a word put before it, which these figures leave out.
    """

    event: Literal["likeness"] = "likeness"
    trial: str
    case_id: str
    audio_s: float
    alone_s: list[float] = Field(min_length=1)  # each time that its text was sent alone
    to_own: float  # the nearest of those
    among_own: float | None  # the furthest that they are from one another
    to_others: float  # the nearest answer to another text of its group
    between_texts: float  # from its own text's answer to the nearest of those
    foreignness: float = 0  # how many times nearer a piece of it is to the others' answers than to its own text's


class AskedField(Record, frozen=True):
    """A request field that says how the speech should come. A voice's name is left out, as it may be private."""

    event: Literal["field"] = "field"
    trial: str
    kind: FieldKind
    name: str
    case_id: str  # the first that asks for it
    value: float | str | None = None
    group: int  # of the requests that tried it
    other_value: float | None = None  # the speed that it was set against
    is_refused: bool = False  # a made-up voice
    changes_speaker: bool | None = None  # if it was not; null where the clips cannot tell


class AbandonedWork(Record, frozen=True):
    """Who used the processor from a request's drop until it would have ended, the next request included."""

    event: Literal["abandoned"] = "abandoned"
    trial: str
    group: int
    cpu: CpuUse | None


class TrialEnd(Record, frozen=True):
    """Written as a trial ends, with the cause of the stop that ended it, if one did."""

    event: Literal["end"] = "end"
    trial: str
    elapsed_s: float
    stop: Cause | None = None


AnyTrialRow = TrialRequest | OverlapCheck | AskedField | AbandonedWork | TrialEnd


class TrialRow(RootModel[Annotated[AnyTrialRow, Field(discriminator="event")]]):
    """A row of trials.jsonl."""
