"""The records of `campaign size`: the plan of one launch, in `runtime.json`, and its probes in `size.jsonl`.

Each launch of the server is a run. Its plan carries all that the launches before it measured, so the last run alone
holds the whole search.
"""

from typing import Literal

from pydantic import Field

from campaign.evidence.base import Bytes, Record
from campaign.evidence.cpu import CpuUse
from campaign.speech.failure import Failure

PHASE = "size"  # in the trace


class Probe(Record, frozen=True):
    """So many listeners ask at the same moment, each for a text of its own with so many characters."""

    characters: int = Field(gt=0)
    punctuated: bool
    listeners: int = Field(1, gt=0)
    is_repeat: bool = False  # of the result, on a fresh server

    @property
    def name(self) -> str:
        """Its mark in the trace, and its name in a sentence."""
        text = f"{self.characters:,} {'punctuated' if self.punctuated else 'unpunctuated'} characters"
        return text if self.listeners == 1 else f"{self.listeners} listeners at {text}"


class Answer(Record, frozen=True):
    """What one listener got."""

    characters: int = Field(gt=0)
    failure: Failure | None
    spoken_s: float | None = None  # the audio's length, less a long silence in it
    audible_ttfa_ms: float | None = None
    longest_stall_ms: float | None = None
    total_s: float | None = None
    audio_s: float | None = None
    rtf: float | None = None
    client_delay_ms: float | None = None
    clip: str | None = None  # its request id, if its audio was kept


class ProbeRow(Record, frozen=True):
    """A row of size.jsonl."""

    probe: Probe
    answers: list[Answer]  # none if it was stopped, or there was no time to send it
    is_mixed_up: bool = False  # two listeners got the very same audio, for texts that sound different alone
    cpu: CpuUse | None = None
    was_stopped: bool = False  # the run had a stop by its end


class HeardAnswer(Record, frozen=True):
    """What a recogniser made of one answer."""

    errors: int
    length: int
    wrong_passage: str | None  # in words, the first that was lost or garbled


class ProbeStop(Record, frozen=True):
    """Why the server was stopped during a probe."""

    kind: Literal["gate", "error", "host", "interrupted"]  # the first two are the server's doing
    message: str


class Measurement(ProbeRow, frozen=True):
    """A probe's row, with what the guard and the recogniser add to it."""

    launch: int
    memory_bytes: Bytes | None = None  # the peak from the launch to the probe's end
    gpu_memory_bytes: Bytes | None = None
    stop: ProbeStop | None = None
    heard: list[HeardAnswer] = []


class SizeBounds(Record, frozen=True):
    """Where the search ends if nothing gives way."""

    characters: int = Field(gt=0)
    listeners: int = Field(gt=0)
    can_restart: bool = True  # if not, the search climbs in small steps, and ends where the server breaks


class Sizing(Record, frozen=True):
    """The plan of one launch."""

    launch: int
    bounds: SizeBounds
    probes: list[Probe]  # lightest first, and sent until one is not answered correctly
    seconds: float  # for sending them
    why_unheard: str | None  # null if a recogniser is to hear the answers
    earlier: list[Measurement]
