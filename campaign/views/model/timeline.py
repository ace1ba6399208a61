"""One answer's chunks against the playback clock, for a player with no buffer. Pure."""

from typing import NamedTuple

from campaign.views.model.loose import Loose
from campaign.views.model.phrases import MS, counted

_ROUNDING_MS = 1e-6


class Step(NamedTuple):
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
    steps: list[Step]
    is_heard: bool  # not so for codes with no decoder: they have arrivals, and no playback
    sound_ms: float | None
    pieces: int | None  # chunks that came together count as one

    @property
    def audio_ms(self) -> float:
        return self.steps[-1].audio_before_ms + self.steps[-1].audio_ms

    @property
    def end_ms(self) -> float:
        return max(1, self.steps[-1].ends_ms if self.is_heard else max(step.ready_ms for step in self.steps))

    @property
    def safe_start_ms(self) -> float:
        return self.steps[-1].plays_ms - self.steps[-1].audio_before_ms

    @property
    def words(self) -> str:
        chunks = counted(len(self.steps), "chunk")
        if not self.is_heard:
            return f"{chunks} of codes, never decoded, so there is no playback to draw"
        stalls = [step.stall_ms for step in self.steps if step.stall_ms]
        if not stalls and 1 in (self.pieces, len(self.steps)):
            return f"one piece, which cannot stall; plays from {MS.format(self.safe_start_ms)}"
        if self.pieces and self.pieces < len(self.steps):
            chunks += f" in {counted(self.pieces, 'piece')}"
        if not stalls:
            return f"{chunks}; plays from {MS.format(self.safe_start_ms)} with no gap"
        stalled = f"{counted(len(stalls), 'stall')}, longest {MS.format(max(stalls))}"
        return f"{chunks}; {stalled}; gapless if started at {MS.format(self.safe_start_ms)}"


def timeline_of(row: Loose) -> Timeline | None:
    """From a row of cases.jsonl. None where it has no chunks, or any that cannot be placed."""
    if is_heard := bool(row["chunks"].value):
        chunks, time_key, size_key, per_s = row["chunks"], "t_ms", "samples", row["sample_rate"].number
    else:
        frames, seconds = row["total_frames"].number, row["token_audio_s"].number
        chunks, time_key, size_key = row["token_chunks"], "arrival_ms", "frames"
        per_s = frames / seconds if frames and seconds and seconds > 1e-6 else None
    if not per_s or per_s < 1e-3:
        return None
    steps: list[Step] = []
    start_ms = size_before = 0.0
    for chunk in chunks:
        ready_ms, size = chunk[time_key].number, chunk[size_key].number
        if ready_ms is None or size is None or ready_ms < 0 or size < 0:
            return None
        before_ms = 1000 * size_before / per_s
        late_ms = ready_ms - before_ms - start_ms
        late_ms = late_ms if late_ms > _ROUNDING_MS else 0
        start_ms, size_before = start_ms + late_ms, size_before + size
        arrived_ms = min(ready_ms, max(0, chunk["arrival_ms"].number or ready_ms))
        stall_ms = late_ms if steps and is_heard else 0
        steps.append(Step(arrived_ms, ready_ms, start_ms + before_ms, before_ms, 1000 * size / per_s, stall_ms))
    pieces = int(row["pieces"].number or 0) or None
    return Timeline(steps, is_heard, row["audible_ttfa_ms"].number, pieces) if steps else None
