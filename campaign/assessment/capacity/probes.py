"""Whether each probe was answered correctly, and if not, what gave way."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from campaign.arms.frozen import Configuration
from campaign.assessment.capacity.hearing import fault_heard, follows_the_voice, usual_error_rate
from campaign.assessment.contention import was_busy, was_in_doubt, who_took_what
from campaign.assessment.model import ProbeFault, SizeProbe
from campaign.assessment.playout import unless_we_were_late
from campaign.evidence.sizing import Answer, Measurement, Probe

_PACE_CHARACTERS = 400  # the voice's own pace is that of its texts up to this long
PACE_TOLERANCE = 0.12  # for a long text
_PACE_SCATTER = 1.6  # more, over the root of the characters: a sentence may happen to be quick or slow to say
_MORE_IN_A_CROWD = 0.15  # for each doubling of the answers, of which the most extreme is judged
_CUT_SCATTER = 1.2  # answers that were cut at one place differ in length by less than this factor
_SHORT_OF_A_CUT = 0.93  # an answer must be shorter than this share of those, to be known whole

_THE_SERVERS = ("gate", "error", "words", "pace", "playout")


class Fault(NamedTuple):
    kind: ProbeFault
    message: str


class Judged(NamedTuple):
    """A probe, and what kept it from being correct."""

    measured: Measurement
    fault: Fault | None
    pace_share: float | None = None  # its shortest answer, as a share of what the voice's pace gives
    seems_cut: bool = False  # its only fault is to last as long as an answer that was cut

    @property
    def probe(self) -> Probe:
        return self.measured.probe

    @property
    def gave_way(self) -> bool:
        """Whether it has a fault that is the server's. Any other decides nothing."""
        return self.fault is not None and self.fault.kind in _THE_SERVERS

    def result(self) -> SizeProbe:
        return SizeProbe(
            name=self.probe.name,
            **dict(self.probe),
            **self.measured.model_dump(include={"launch", "memory_bytes", "gpu_memory_bytes"}),
            status="gave_way" if self.gave_way else "undecided" if self.fault else "correct",
            kind=self.fault.kind if self.fault else None,
            message=self.fault.message if self.fault else None,
            transcribed=bool(self.measured.heard),
        )


def judge_as_sent(measured: Sequence[Measurement], arm: Configuration) -> list[Judged]:
    """Judges each probe, in order, by what is known as soon as it ends."""
    judged: list[Judged] = []
    for each in measured:
        wrong_pace, share = _pace(each, judged)
        fault = _ending(each) or wrong_pace or _lateness(each, arm)
        judged.append(Judged(each, _unless_host_was_busy(fault, each), share))
    return judged


def judge_probes(measured: Sequence[Measurement], arm: Configuration) -> list[Judged]:
    """Judges each probe by all that is known: also by the recogniser, and by how long the others lasted."""
    judged, usual_rate = judge_as_sent(measured, arm), usual_error_rate(measured)
    if usual_rate is not None and follows_the_voice(usual_rate):
        judged = list(_as_heard(judged, usual_rate))[::-1]
    cuts_s = {punctuated: _cut_s(judged, punctuated=punctuated) for punctuated in (False, True)}
    return [_unless_cut(each, cuts_s[each.probe.punctuated]) for each in judged]


def _ending(measured: Measurement) -> Fault | None:
    """What kept the answers from all coming whole, each to its own listener."""
    answers = measured.answers
    if measured.stop:
        return Fault(measured.stop.kind, measured.stop.message)
    if not answers:
        return Fault("time", "there was no time left to try it")
    if failures := [answer.failure for answer in answers if answer.failure]:
        first = min(failures, key=lambda failure: failure.kind == "timeout")
        count = f"{len(failures)} of {len(answers)} failed: " if len(answers) > 1 else ""
        return Fault("playout" if first.kind == "timeout" else "error", count + first.message)
    if measured.is_mixed_up:
        return Fault("words", "a listener got another's speech")
    return None


def _pace(measured: Measurement, before: Sequence[Judged]) -> tuple[Fault | None, float | None]:
    """Holds the answers' lengths against the voice's pace on short texts. Also gives the shortest one's share."""
    references = [
        answer
        for each in before
        if not each.fault and each.probe.listeners == 1 and each.probe.punctuated == measured.probe.punctuated
        for answer in each.measured.answers
        if answer.characters <= _PACE_CHARACTERS
    ]
    characters, spoken_s = sum(answer.characters for answer in references), _spoken_s(references)
    if not spoken_s:
        return None, None
    pace_s = spoken_s / characters
    shares = [each.spoken_s / (each.characters * pace_s) for each in measured.answers if each.spoken_s is not None]
    if not shares:
        return None, None
    scatter = _PACE_SCATTER + _MORE_IN_A_CROWD * math.log2(len(shares))
    tolerance = PACE_TOLERANCE + scatter / math.sqrt(min(characters, measured.probe.characters))
    lasted = "the speech lasted {:.0%} of what the voice's own pace gives"
    if min(shares) < 1 - tolerance:
        return Fault("words", f"{lasted.format(min(shares))}, so words were lost or hurried"), min(shares)
    if max(shares) > 1 / (1 - tolerance):
        return Fault("pace", f"{lasted.format(max(shares))}, so it slowed down or said more"), min(shares)
    return None, min(shares)


def _spoken_s(answers: Sequence[Answer]) -> float:
    return sum(answer.spoken_s or 0 for answer in answers)


def _lateness(measured: Measurement, arm: Configuration) -> Fault | None:
    for limit in unless_we_were_late(arm.playout, measured.answers).limits:
        if limit.status != "pass" and limit.observed is not None:
            return Fault("playout" if limit.status == "fail" else "host", limit.message)
    slowest = max((answer.rtf or 0 for answer in measured.answers), default=0)
    if arm.service.real_time and slowest > 1:
        return Fault("playout", f"the speech came slower than it plays, at a real-time factor of {slowest:.2f}")
    return None


def _unless_host_was_busy(fault: Fault | None, measured: Measurement) -> Fault | None:
    """Other programs can only slow a server. So beside them a limit that was met stands, and a miss does not."""
    cpu = measured.cpu
    if fault and fault.kind == "playout" and cpu and (was_busy(cpu) or was_in_doubt(cpu)):
        return Fault("host", f"{fault.message}, but {who_took_what([cpu])}")
    return fault


def _as_heard(judged: Sequence[Judged], usual_rate: float) -> Iterator[Judged]:
    """The probes with the recogniser's word on them, last first. One that was right stands for its launch's lighter."""
    settled_launches = set()
    for each in reversed(judged):
        measured = each.measured
        wrong = fault_heard(measured.heard, usual_rate)
        if measured.heard and not wrong:  # even if it came late
            settled_launches.add(measured.launch)
        if wrong and not each.gave_way:
            yield each._replace(fault=Fault("words", wrong))
        elif each.fault or measured.launch in settled_launches:
            yield each
        else:
            yield each._replace(fault=Fault("interrupted", "its speech was not transcribed"))


def _cut_s(judged: Sequence[Judged], *, punctuated: bool) -> float | None:
    """The length at which long texts' answers end, if some were too short and none went on much longer."""
    alone = [each for each in judged if each.probe.listeners == 1 and each.probe.punctuated == punctuated]
    too_short = [each for each in alone if each.gave_way and (each.pace_share or 1) < 1 - PACE_TOLERANCE]
    shortest_s = min((_spoken_s(each.measured.answers) for each in too_short), default=0)
    longest_s = max((_spoken_s(each.measured.answers) for each in alone), default=0)
    return shortest_s if shortest_s and longest_s <= _CUT_SCATTER * shortest_s else None


def _unless_cut(judged: Judged, cut_s: float | None) -> Judged:
    """A text just past a limit loses too little for its pace to show it, and ends where the longer ones do."""
    is_candidate = not judged.fault and judged.probe.listeners == 1 and not judged.probe.is_repeat
    if not (cut_s and is_candidate and _spoken_s(judged.measured.answers) >= _SHORT_OF_A_CUT * cut_s):
        return judged
    message = f"longer texts are cut off at {cut_s:.0f} s of speech, and this one came too near that to be known whole"
    return judged._replace(fault=Fault("words", message), seems_cut=True)
