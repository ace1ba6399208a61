"""The playback clock: what a listener would hear, given when each chunk became playable."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

CANONICAL_RATE = 16_000

_TOGETHER_MS = 10  # the network splits one write into reads that are far closer than this
_WIRE_SAMPLES_PER_MS = 2000  # 4 MB/s: a long write crossing a network comes faster, and synthesis does not
_ROUNDING_MS = 1e-6
_RISE, _RISE_EACH_QUARTER = 1.25, 1.05


class Chunk(NamedTuple):
    """Samples that became playable together, `t_ms` after the request was sent."""

    t_ms: float
    samples: int


class Playback(NamedTuple):
    ttfa_ms: float
    audible_ttfa_ms: float | None
    playback_start_ms: float
    stall_at_ttfa_ms: float
    stall_count: int
    longest_stall_ms: float


class CostGrowth(NamedTuple):
    cost_growth: float
    cost_rises: bool


def play(chunks: Sequence[Chunk], sample_rate: float, onset_sample: int | None = None) -> Playback:
    """Works out when sound would start and where it would stall. There is at least one chunk, and none is empty."""
    first_ms = start_ms = chunks[0].t_ms  # start_ms: the earliest start from which nothing so far would stall
    audible_ms, stalls_ms = None, []
    before = 0  # samples
    for t_ms, samples in chunks:
        # A player with no buffer is behind by every stall so far, which is the same running maximum.
        needed_ms = t_ms - 1000 * before / sample_rate
        if needed_ms > start_ms + _ROUNDING_MS:
            stalls_ms.append(needed_ms - start_ms)
            start_ms = needed_ms
        if onset_sample is not None and before <= onset_sample < before + samples:
            audible_ms = start_ms + 1000 * onset_sample / sample_rate
        before += samples
    return Playback(first_ms, audible_ms, start_ms, start_ms - first_ms, len(stalls_ms), max(stalls_ms, default=0.0))


def pieces_of(chunks: Sequence[Chunk]) -> list[Chunk]:
    """Joins the chunks that came together into one, at the time of the last."""
    pieces: list[Chunk] = []
    began_ms = 0.0
    for t_ms, samples in chunks:
        patience_ms = min(_TOGETHER_MS, samples / _WIRE_SAMPLES_PER_MS)
        if pieces and (t_ms - began_ms < _TOGETHER_MS or t_ms - pieces[-1].t_ms < patience_ms):
            pieces[-1] = Chunk(t_ms, pieces[-1].samples + samples)
        else:
            pieces.append(Chunk(t_ms, samples))
            began_ms = t_ms
    return pieces


def cost_growth(pieces: Sequence[Chunk]) -> CostGrowth | None:
    """Compares the wait for each second of audio in the later half with that in the earlier.

    To count as rising it must rise in every quarter, or one stall would do. The first piece also pays for the prompt,
    and the last is often a short one at full price, so neither counts.
    """
    steps = [(later.t_ms - earlier.t_ms, later.samples) for earlier, later in pairwise(pieces[:-1])]
    if len(steps) < 4:
        return None

    def costs(parts: int) -> list[float]:
        groups = (steps[len(steps) * n // parts : len(steps) * (n + 1) // parts] for n in range(parts))
        return [sum(wait for wait, _ in group) / sum(samples for _, samples in group) for group in groups]

    early, late = costs(2)
    is_steady = all(later > earlier * _RISE_EACH_QUARTER for earlier, later in pairwise(costs(4)))
    return CostGrowth(late / early, is_steady and late / early >= _RISE)
