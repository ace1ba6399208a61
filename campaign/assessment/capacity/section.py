"""The `capacity` section of a sizing run, and what it leaves unjudged."""

import math
from collections.abc import Iterator, Sequence

from campaign.assessment.blame import MemoryKill
from campaign.assessment.capacity.hearing import follows_the_voice, hearings_of, usual_error_rate
from campaign.assessment.capacity.probes import Judged, judge_probes
from campaign.assessment.capacity.search import (
    SENTENCE_CHARACTERS,
    Edge,
    length_edge,
    listeners_edge,
    next_launch,
    repeats_of,
    text_edge,
)
from campaign.assessment.model import Capacity, CapacityEdge, Promotion, ResourceGate
from campaign.assessment.outcome import died_in_service
from campaign.evidence.records import Evidence, Stop
from campaign.evidence.sizing import PHASE, Measurement, ProbeStop, Sizing
from campaign.evidence.steps import Transcripts
from monitors.sizes import GIB, MIB


def measurements(
    evidence: Evidence, stops: list[Stop], gate: ResourceGate, memory_kill: MemoryKill | None
) -> list[Measurement]:
    """Every probe of the search: those of earlier launches, and then this run's."""
    if not (sizing := evidence.runtime.sizing):
        return []
    transcripts = [each for step in evidence.steps if isinstance(step, Transcripts) for each in step.cases]
    peaks, stop = _peaks_by_probe(evidence), _stop_of(evidence, stops, gate, memory_kill)
    is_measured = gate.max_observed_server_memory_bytes is not None
    own = []
    for row in evidence.size_probes:
        memory_bytes, gpu_memory_bytes = peaks.get(row.probe.name, (0, 0))
        is_stopped = row.was_stopped or (gate.breach is not None and gate.breach.case_id == row.probe.name)
        own.append(
            Measurement(
                **dict(row),
                launch=sizing.launch,
                memory_bytes=memory_bytes if memory_bytes and is_measured else None,
                gpu_memory_bytes=gpu_memory_bytes or None,
                stop=stop if is_stopped else None,
                heard=hearings_of(row, transcripts),
            )
        )
    return [*sizing.earlier, *own]


def _peaks_by_probe(evidence: Evidence) -> dict[str, tuple[int, int]]:
    """By a probe's name, the peaks of the server's memory and of its GPU memory, from the launch to its end."""
    peaks, memory_bytes, gpu_memory_bytes = {}, 0, 0
    for row in evidence.trace:
        memory_bytes = max(memory_bytes, row.server_memory_bytes or 0)
        gpu_memory_bytes = max(gpu_memory_bytes, row.gpu_memory_bytes or 0)
        if row.phase == PHASE and row.case_id:
            peaks[row.case_id] = memory_bytes, gpu_memory_bytes
    return peaks


def _stop_of(
    evidence: Evidence, stops: list[Stop], gate: ResourceGate, memory_kill: MemoryKill | None
) -> ProbeStop | None:
    if breach := gate.breach:
        return ProbeStop(kind="gate" if breach.caused_by == "server" else "host", message=breach.message)
    if memory_kill and stops:
        return ProbeStop(kind="host", message=memory_kill.message)
    if not stops:
        return None
    return ProbeStop(kind="error" if died_in_service(evidence, stops) else "interrupted", message=stops[0].message)


def judge_capacity(evidence: Evidence, measured: Sequence[Measurement]) -> Capacity | None:
    """The longest text and the most listeners at that length that were served correctly, and the memory for both."""
    if not (sizing := evidence.runtime.sizing):
        return None
    judged = judge_probes(measured, evidence.arm.parsed())
    edges = {
        "unpunctuated": length_edge(judged, punctuated=False),
        "punctuated": length_edge(judged, punctuated=True),
    }
    text, crowd = text_edge(judged), Edge(None, None, None)
    if text.level:
        crowd = edges["listeners"] = listeners_edge(judged, text.level)
    if text.level and text.level > SENTENCE_CHARACTERS:
        edges["listeners_on_sentences"] = listeners_edge(judged, SENTENCE_CHARACTERS)
    within = _within(judged, text.level or 0, crowd.level or 0)
    memory_bytes = _most(each.memory_bytes for each in within)
    gpu_memory_bytes = _most(each.gpu_memory_bytes for each in within)
    why_unheard = _why_unheard(sizing, measured)
    correct = [each.probe for each in judged if not each.fault]
    repeats = repeats_of(text.level, crowd.level) if text.level and crowd.level else []
    return Capacity(
        summary=_summary(
            text, crowd, memory_bytes, gpu_memory_bytes, is_heard=not why_unheard, is_fresh=sizing.bounds.can_restart
        ),
        text_characters=text.level,
        listeners=crowd.level,
        memory_bytes=memory_bytes,
        gpu_memory_bytes=gpu_memory_bytes,
        at_least=[
            name for name, edge in (("text_characters", text), ("listeners", crowd)) if edge.level and edge.is_open
        ],
        gave_way=[edge.beyond.result() for edge in (text, crowd) if edge.beyond and not edge.is_open],
        edges={name: _as_stored(edge) for name, edge in edges.items() if _was_sought(name, edge)},
        why_unheard=why_unheard,
        repeated=bool(repeats) and all(probe in correct for probe in repeats),
        finished=next_launch(judged, sizing.bounds) is None and not any(map(_was_cut_off, edges.values())),
        launches=sizing.launch,
        probes=[each.result() for each in judged],
    )


def _within(judged: Sequence[Judged], characters: int, listeners: int) -> list[Measurement]:
    """The probes that a result covers. One that was left undecided still shows how much memory it took."""
    return [
        each.measured
        for each in judged
        if not each.gave_way and each.probe.characters <= characters and each.probe.listeners <= listeners
    ]


def _most(sizes: Iterator[int | None]) -> int | None:
    return max(filter(None, sizes), default=None)


def _was_sought(name: str, edge: Edge) -> bool:
    """One listener is known from the search for the length, and says nothing of more."""
    return bool(edge.beyond or (edge.held and (edge.held.probe.listeners > 1 or not name.startswith("listeners"))))


def _was_cut_off(edge: Edge) -> bool:
    return bool(edge.beyond and edge.beyond.fault and edge.beyond.fault.kind in ("time", "interrupted"))


def _as_stored(edge: Edge) -> CapacityEdge:
    return CapacityEdge(
        held=edge.held.result() if edge.held else None, beyond=edge.beyond.result() if edge.beyond else None
    )


def _why_unheard(sizing: Sizing, measured: Sequence[Measurement]) -> str | None:
    """Why the words were judged by their duration alone. None if a recogniser judged them."""
    if follows_the_voice(usual_rate := usual_error_rate(measured)):
        return None
    if usual_rate is not None:
        return f"the recogniser got {usual_rate:.0%} of even the short texts wrong"
    if any(each.heard for each in measured):
        return sizing.why_unheard or "no short text was transcribed, to set the others against"
    return sizing.why_unheard or "the speech was not transcribed"


def _summary(
    text: Edge, crowd: Edge, memory_bytes: int | None, gpu_bytes: int | None, *, is_heard: bool, is_fresh: bool
) -> str:
    """The result in words. A server that was not started afresh may still hold what heavier work took."""
    if not (text.level and crowd.level):
        if text.beyond and text.beyond.fault:
            return f"no text was shown correct; at {text.beyond.probe.name}, {text.beyond.fault.message}"
        return "no text was tried"
    characters = f"{'at least ' * text.is_open}{text.level:,} characters"
    listeners = f"{'at least ' * crowd.is_open}{crowd.level} listener{'s' * (crowd.level > 1)}"
    needs = [
        form.format(rounded_up(size)) for form, size in (("{}", memory_bytes), ("{} on the GPU", gpu_bytes)) if size
    ]
    words = f"correct up to {characters} and {listeners}; "
    verb = "needs" if is_fresh else "needs at most"
    words += f"{verb} {' and '.join(needs)} for that" if needs else "its memory could not be measured"
    return words if is_heard else f"{words} (words judged by their duration alone)"


def rounded_up(size: float) -> str:
    """A size to provide for, like `560 MiB` or `1.4 GiB`."""
    mib = 10 * math.ceil(size / MIB / 10)
    return f"{mib} MiB" if mib < 1000 else f"{math.ceil(10 * size / GIB) / 10:g} GiB"


def promotion_of_sizing(evidence: Evidence, capacity: Capacity) -> Promotion:
    """A sizing run neither promotes nor rejects: it sends no cases, and is meant to breach."""
    return Promotion(
        status="pending",
        promotable=False,
        blockers=["sizing qualifies nothing; put what you need under [service], and `campaign run` the arm"],
        caveats=[],
        not_judged=[f"{topic}: {why}" for topic, why in _unjudged(evidence, capacity)],
        rejected_configuration=None,
    )


def _unjudged(evidence: Evidence, capacity: Capacity) -> Iterator[tuple[str, str]]:
    """What the result does not cover, each as a topic and why."""
    if capacity.why_unheard:
        yield "words", f"{capacity.why_unheard}, so garbled speech, or a loss of under a fifth of a text, can be missed"
    if not evidence.arm.parsed().playout.beyond_defaults():
        yield "speed", "the arm sets no [playout] limits, so a listener may wait long for the first sound"
    if capacity.text_characters and not any(each.punctuated and each.status == "correct" for each in capacity.probes):
        yield "punctuation", "only texts without it were shown correct"
    if capacity.text_characters and "listeners" not in capacity.edges:
        yield "listeners", "no more than one was tried at the longest text"
    if not capacity.finished:
        also = "" if evidence.arm.parsed().server.command else ", and a server.command lets it go on after a breach"
        yield "search", f"it was cut short, so an edge may lie further out; a larger --budget gives it more time{also}"
    if capacity.text_characters and not capacity.repeated:
        yield "repeat", "the result was not shown again on a fresh server"
    yield "sound", "sizing does not check the sound or the voice"
    yield "endurance", "each probe is one request a listener; a soak shows what hours of them do"
