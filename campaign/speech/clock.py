"""The playback clock: what a listener would hear, given when each chunk became playable."""

from collections.abc import Sequence
from typing import NamedTuple

CANONICAL_RATE = 16_000


class Chunk(NamedTuple):
    t_ms: float
    samples: int


class Playout(NamedTuple):
    ttfa_ms: float
    audible_ttfa_ms: float | None
    playback_start_ms: float
    stall_at_ttfa_ms: float


def play(chunks: Sequence[Chunk], sample_rate: int, onset_sample: int | None = None) -> Playout:
    """`chunks` holds at least one chunk, and no empty ones."""
    start_ms, audible_ms, before = chunks[0].t_ms, None, 0
    for t_ms, samples in chunks:
        # A player with no buffer is behind by every stall so far, which is the same running maximum.
        start_ms = max(start_ms, t_ms - 1000 * before / sample_rate)
        if onset_sample is not None and before <= onset_sample < before + samples:
            audible_ms = start_ms + 1000 * onset_sample / sample_rate
        before += samples
    return Playout(chunks[0].t_ms, audible_ms, start_ms, start_ms - chunks[0].t_ms)
