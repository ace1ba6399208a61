"""Where each edge lies so far, and which probes the next launch should send.

Four edges are sought in turn: the longest text without punctuation and with it, and the most listeners at the lesser
of those lengths and at one sentence. A launch climbs in large steps until something gives way, and the next climbs the
last step again in small ones. Probes only ever grow within a launch, as a server seldom gives memory back.
A server that cannot be started again has small steps from the first, so that what breaks it is already close.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from campaign.assessment.capacity.probes import Judged
from campaign.evidence.sizing import Probe, SizeBounds

SHORTEST_TEXT, SENTENCE_CHARACTERS = 50, 100
_LENGTHS = [SHORTEST_TEXT * 2**step for step in range(12)]
_LISTENERS = sorted(first * 2**step for first in (2, 3) for step in range(9))
_SMALL_LENGTHS = [*_LENGTHS[:3], *(round(_LENGTHS[3] * 2 ** (step / 5)) for step in range(41))]
_SMALL_LISTENERS = sorted({round(2 ** (step / 5)) for step in range(5, 46)})
_CLOSE, _CLOSE_TO_A_CUT = 1.15, 1.05  # the edge of a cut is already drawn short of it
_MOST_CHARACTERS_AT_ONCE = 128_000  # whose audio, some 400 MB, our client has to hold
_STAGES = 5  # the four edges, and the repeat


class Edge(NamedTuple):
    """The heaviest probe that was correct, and the lightest beyond it."""

    level: int | None  # the characters or listeners of `held`
    held: Judged | None
    beyond: Judged | None

    @property
    def is_open(self) -> bool:
        """Whether nothing is known to give way beyond it."""
        return not (self.beyond and self.beyond.gave_way)


class LaunchPlan(NamedTuple):
    """What the next launch is to send."""

    aim: str  # in words
    probes: list[Probe]
    share: float  # of the time that is left


def _characters(judged: Judged) -> int:
    return judged.probe.characters


def _listeners(judged: Judged) -> int:
    return judged.probe.listeners


def _edge(judged: Sequence[Judged], level_of: Callable[[Judged], int]) -> Edge:
    """A probe that was correct above one that gave way was luck, and does not count."""
    ceiling = min((level_of(each) for each in judged if each.gave_way), default=math.inf)
    held = max((each for each in judged if not each.fault and level_of(each) < ceiling), key=level_of, default=None)
    level = level_of(held) if held else None
    above = [each for each in judged if each.fault and level_of(each) > (level or 0)]
    return Edge(level, held, min(above, key=lambda each: (level_of(each), not each.gave_way), default=None))


def length_edge(judged: Sequence[Judged], *, punctuated: bool) -> Edge:
    """The longest text for one listener."""
    alike = [each for each in judged if each.probe.listeners == 1 and each.probe.punctuated == punctuated]
    return _edge(alike, _characters)


def listeners_edge(judged: Sequence[Judged], characters: int) -> Edge:
    """The most listeners with texts of this length, at which one listener is known to be served."""
    alike = [
        each
        for each in judged
        if each.probe.characters == characters or (each.probe.characters < characters and each.gave_way)
    ]
    edge = _edge(alike, _listeners)
    return edge._replace(level=edge.level or 1)


def text_edge(judged: Sequence[Judged]) -> Edge:
    """The lesser of the two edges of length, among those that were sought."""
    edges = [length_edge(judged, punctuated=punctuated) for punctuated in (False, True)]
    sought = [edge for edge in edges if edge.held or not edge.is_open] or edges
    return min(sought, key=lambda edge: (edge.level or 0, edge.is_open))


def next_launch(judged: Sequence[Judged], bounds: SizeBounds) -> LaunchPlan | None:
    """The launch that the search needs next. None once it is finished."""
    all_lengths, all_counts = (_LENGTHS, _LISTENERS) if bounds.can_restart else (_SMALL_LENGTHS, _SMALL_LISTENERS)
    # Whether answers were cut shows only when the plain failures have been narrowed down.
    plainly = [each._replace(fault=None) if each.seems_cut else each for each in judged]
    for stage, punctuated in enumerate((False, True)):
        for view in (plainly, judged):
            if lengths := _next_levels(
                length_edge(view, punctuated=punctuated), all_lengths, bounds.characters, _characters
            ):
                aim = f"longer texts, {'with' if punctuated else 'without'} punctuation"
                return _launch(stage, aim, [Probe(characters=length, punctuated=punctuated) for length in lengths])
    if not (longest := text_edge(judged).level):
        return None
    for stage, characters in enumerate((longest, min(longest, SENTENCE_CHARACTERS)), 2):
        most = min(bounds.listeners, _MOST_CHARACTERS_AT_ONCE // characters)
        if counts := _next_levels(listeners_edge(judged, characters), all_counts, most, _listeners):
            # Of a long text, the unpunctuated is the harder, as a server cannot take it a sentence at a time.
            probes = [Probe(characters=characters, punctuated=characters < longest, listeners=n) for n in counts]
            return _launch(stage, f"more listeners, at {characters:,} characters", probes)
    repeats = repeats_of(longest, listeners_edge(judged, longest).level or 1)
    if not bounds.can_restart or any(each.probe == repeats[0] for each in judged):
        return None
    return _launch(_STAGES - 1, "the result again, on a fresh server", repeats)


def repeats_of(characters: int, listeners: int) -> list[Probe]:
    """The probes that try a result again."""
    return [Probe(characters=characters, punctuated=p, listeners=listeners, is_repeat=True) for p in (True, False)]


def _launch(stage: int, aim: str, probes: list[Probe]) -> LaunchPlan:
    return LaunchPlan(aim, probes, 1 / (_STAGES - stage))


def _next_levels(edge: Edge, ladder: Sequence[int], most: int, level_of: Callable[[Judged], int]) -> list[int]:
    """The levels to try next for one edge: on up the ladder, or between what held and what did not."""
    low, beyond = edge.level or 0, edge.beyond
    if beyond is None:
        return [*(level for level in ladder if low < level < most), most] if low < most else []
    assert beyond.fault
    if not low or beyond.fault.kind in ("time", "interrupted"):
        return []
    high = level_of(beyond)
    steps = math.ceil(math.log(high / low, _CLOSE_TO_A_CUT if beyond.seems_cut else _CLOSE))
    between = {round(low * (high / low) ** (step / steps)) for step in range(1, steps)}
    return sorted(between - {low, high})
