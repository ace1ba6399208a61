"""`overlap`: requests in flight together each get their own speech, and `service.listeners` are served in time.

Each text is also sent alone. A model may never speak twice alike, so an answer is odd only if it is further from that
than the model's own repeats are from one another, and most of the way to being another text; or if a piece of
it is clearly more like the other texts' speech than like anything in those repeats.
"""

from campaign.assessment.model import Trial
from campaign.assessment.requirements import RUN_AGAIN
from campaign.assessment.trials.tried import (
    Figure,
    Tried,
    failed,
    missed_playout,
    not_applicable,
    passed,
    pooled_rtf,
    too_slow,
    undecided,
)
from campaign.evidence.trials import OverlapCheck

_AUDIBLE_DB = 1.5
_OF_ANOTHER_TEXT = 0.7  # of the distance between two texts
_BEYOND_ITS_REPEATS = 1.25
_OTHER_LENGTH, _LEAST_OTHER_S = 1.3, 0.15
_NEARER = 0.7  # to another text than to its own, to be that text's
# Of `foreignness`. A seeded model that batching upsets has no repeats to show its variety, and so needs more.
_FOREIGN, _FOREIGN_IF_SEEDED, _COPIED = 1.3, 1.5, 3
_FEWEST_TO_EXCUSE = 8
_MOST_ODD = 1  # a model may stumble once by itself; the clip is kept, and its words are checked


def is_odd(check: OverlapCheck) -> bool:
    """Whether the answer is not what its text gets alone, by its sound or its length."""
    is_seeded = check.among_own is not None and check.among_own < _AUDIBLE_DB
    if check.foreignness > (_FOREIGN_IF_SEEDED if is_seeded else _FOREIGN):
        return True
    repeats = _BEYOND_ITS_REPEATS * (check.among_own or 0)
    if check.to_own > max(_AUDIBLE_DB, _OF_ANOTHER_TEXT * check.between_texts, repeats):
        return True
    shortest, longest = min(check.alone_s), max(check.alone_s)
    least, most = min(shortest / _OTHER_LENGTH, shortest - _LEAST_OTHER_S), longest * _OTHER_LENGTH + _LEAST_OTHER_S
    return not least <= check.audio_s <= most


def corruption(tried: Tried) -> str | None:
    """In words, how overlapping requests spoilt one another. None if they are not shown to."""
    compared = tried.of_kind(OverlapCheck)
    odd = [check for check in compared if is_odd(check)]
    if swapped := sum(each.to_others < _NEARER * each.to_own for each in odd):
        return f"{swapped} of {len(compared)} overlapping requests got another request's speech"
    if spliced := sum(each.foreignness > _COPIED for each in odd):
        return f"{spliced} of {len(compared)} overlapping requests got another request's speech, or a piece of it"
    if len(odd) > _MOST_ODD:
        return f"{len(odd)} of {len(compared)} overlapping requests got speech unlike what their texts get alone"
    return None


def judge(tried: Tried) -> Trial:
    listeners = tried.arm.service.listeners
    if listeners == 1:
        return not_applicable("the arm says that requests never overlap")
    sent, answers = tried.requests("overlapping"), tried.answers("overlapping")
    refused = len(sent) - len(answers)
    figures: dict[str, Figure] = {"at_once": listeners or 2, "requests": len(sent), "refused": refused}
    if words := corruption(tried):
        return failed(words, **figures)
    if not answers:
        return failed("every overlapping request was refused, even the first of each group", **figures)
    if not tried.of_kind(OverlapCheck):
        return undecided("no audio was decoded, so the answers could not be compared", **figures)
    if listeners and (miss := missed_playout(tried, answers, f"with {listeners} listeners", **figures)):
        return miss
    if listeners and tried.arm.service.real_time and (rtf := pooled_rtf(answers) or 0) >= 1:
        return too_slow(f"with {listeners} listeners, a second of speech took {rtf:.2f} s to come", answers, **figures)
    message = f"{len(answers)} requests, {listeners or 'two'} at a time, each got their own speech"
    if any(map(is_odd, checks := tried.of_kind(OverlapCheck))):
        if len(checks) < _FEWEST_TO_EXCUSE:
            return undecided(f"one of only {len(checks)} overlapping requests sounded odd; {RUN_AGAIN}", **figures)
        message = f"{message}, but for one odd clip, which is kept for `campaign transcribe`"
    return passed(f"{message}; {refused} more were refused as busy" if refused else message, **figures)
