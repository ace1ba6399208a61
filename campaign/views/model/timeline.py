"""One answer's chunks against the playback clock, for a player with no buffer. Pure."""

from typing import NamedTuple

from campaign.views.model.tolerant import Number, Tolerant
from campaign.views.text import MS, counted

_ROUNDING_MS = 1e-6


class ChunkView(Tolerant, frozen=True):
    """A chunk of audio has `t_ms` and `samples`, and a packet of codes `arrival_ms` and `frames`."""

    t_ms: Number = None
    samples: Number = None
    arrival_ms: Number = None
    frames: Number = None


class ChunkedAnswerView(Tolerant, frozen=True):
    """What a timeline needs of a row of cases.jsonl."""

    chunks: list[ChunkView] = []
    sample_rate: Number = None
    token_chunks: list[ChunkView] = []
    total_frames: Number = None
    token_audio_s: Number = None
    audible_ttfa_ms: Number = None
    pieces: Number = None


class PlayedChunk(NamedTuple):
    """When one chunk came and when it plays, from the request."""

    arrived_ms: float  # before `ready_ms` only where we decoded it
    ready_ms: float
    plays_ms: float
    audio_before_ms: float
    audio_ms: float
    stall_ms: float  # the silence that ends as it plays

    @property
    def ends_ms(self) -> float:
        return self.plays_ms + self.audio_ms


class Timeline(NamedTuple):
    chunks: list[PlayedChunk]
    is_heard: bool  # not so for codes with no decoder: they have arrivals, and no playback
    sound_ms: float | None
    pieces: int | None  # chunks that came together count as one

    @property
    def audio_ms(self) -> float:
        return self.chunks[-1].audio_before_ms + self.chunks[-1].audio_ms

    @property
    def end_ms(self) -> float:
        return max(1, self.chunks[-1].ends_ms if self.is_heard else max(chunk.ready_ms for chunk in self.chunks))

    @property
    def was_decoded(self) -> bool:
        """Whether we decoded its codes, so that audio was ready later than they arrived."""
        return any(chunk.arrived_ms < chunk.ready_ms for chunk in self.chunks)

    @property
    def safe_start_ms(self) -> float:
        """The earliest that playback can start and never stall."""
        return self.chunks[-1].plays_ms - self.chunks[-1].audio_before_ms

    @property
    def words(self) -> str:
        chunks = counted(len(self.chunks), "chunk")
        if not self.is_heard:
            return f"{chunks} of codes, never decoded, so there is no playback to draw"
        stalls = [chunk.stall_ms for chunk in self.chunks if chunk.stall_ms]
        if not stalls and 1 in (self.pieces, len(self.chunks)):
            return f"one piece, which cannot stall; plays from {MS.format(self.safe_start_ms)}"
        if self.pieces and self.pieces < len(self.chunks):
            chunks += f" in {counted(self.pieces, 'piece')}"
        if not stalls:
            return f"{chunks}; plays from {MS.format(self.safe_start_ms)} with no gap"
        stalled = f"{counted(len(stalls), 'stall')}, longest {MS.format(max(stalls))}"
        return f"{chunks}; {stalled}; gapless if started at {MS.format(self.safe_start_ms)}"


def timeline_of(row: object) -> Timeline | None:
    """Plays a row of cases.jsonl. None where it has no chunks, or any that cannot be placed."""
    answer = ChunkedAnswerView.model_validate(row)
    is_heard = bool(answer.chunks)
    units_per_s = answer.sample_rate if is_heard else _frames_per_s(answer)
    if not units_per_s or units_per_s < 1e-3:
        return None
    played: list[PlayedChunk] = []
    start_ms = units_before = 0.0
    for chunk in answer.chunks or answer.token_chunks:
        ready_ms, units = (chunk.t_ms, chunk.samples) if is_heard else (chunk.arrival_ms, chunk.frames)
        if ready_ms is None or units is None or ready_ms < 0 or units < 0:
            return None
        before_ms = 1000 * units_before / units_per_s
        late_ms = ready_ms - before_ms - start_ms
        late_ms = late_ms if late_ms > _ROUNDING_MS else 0
        start_ms += late_ms
        units_before += units
        played.append(
            PlayedChunk(
                arrived_ms=min(ready_ms, max(0, chunk.arrival_ms or ready_ms)),
                ready_ms=ready_ms,
                plays_ms=start_ms + before_ms,
                audio_before_ms=before_ms,
                audio_ms=1000 * units / units_per_s,
                stall_ms=late_ms if played and is_heard else 0,
            )
        )
    pieces = int(answer.pieces or 0) or None
    return Timeline(played, is_heard, answer.audible_ttfa_ms, pieces) if played else None


def _frames_per_s(answer: ChunkedAnswerView) -> float | None:
    frames, seconds = answer.total_frames, answer.token_audio_s
    return frames / seconds if frames and seconds and seconds > 1e-6 else None
