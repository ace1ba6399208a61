"""`real_time`: the server speaks faster than its speech plays."""

from collections.abc import Sequence

from campaign.assessment.model import Trial
from campaign.assessment.trials.cache import has_cache, spoken_cases
from campaign.assessment.trials.tried import Tried, not_applicable, passed, pooled_rtf, too_slow, undecided
from campaign.evidence.records import CaseRow
from campaign.evidence.trials import TrialRequest


def judge(tried: Tried) -> Trial:
    """Judges the warm cases together, or the trial's own texts if a cache answered every case."""
    if not tried.arm.service.real_time:
        return not_applicable("the arm says that the work is batch")
    timed: Sequence[CaseRow | TrialRequest] = spoken_cases(tried) or tried.answers("plain")
    timed = sorted(timed, key=lambda row: row.rtf or 0)[: -1 if len(timed) > 2 else None]  # one hiccup fails nothing
    if (rtf := pooled_rtf(timed)) is None:
        return undecided("no answer was timed")
    figures = {"rtf": round(rtf, 4), "has_cache": has_cache(tried)}
    if rtf < 1:  # other programs can only have slowed it
        return passed(f"a second of speech took {rtf:.2g} s to make", **figures)
    message = f"a second of speech took {rtf:.2f} s to make, which suits only batch work (service.real_time = false)"
    return too_slow(message, timed, **figures)
