"""`idle`: after `service.idle_s` unused, the next request still meets `[playout]`."""

from campaign.assessment.model import Trial
from campaign.assessment.trials.tried import (
    Tried,
    first_sound_ms,
    missed_playout,
    not_applicable,
    passed,
    undecided,
)


def judge(tried: Tried) -> Trial:
    if (idle_s := tried.arm.service.idle_s) is None:
        return not_applicable("the server was never left unused; service.idle_s asks for that")
    if not (answers := tried.answers("after_idle")):
        return undecided("no request was sent after the wait")
    figures = {"idle_s": idle_s, "first_sound_ms": round(first_sound_ms(answers[0]), 1)}
    if miss := missed_playout(tried, answers, f"after {idle_s:g} s unused", **figures):
        return miss
    return passed(f"after {idle_s:g} s unused, the first sound came in {figures['first_sound_ms']:,.0f} ms", **figures)
