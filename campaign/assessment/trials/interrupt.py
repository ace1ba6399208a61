"""`interrupt`: a request that is dropped does not break the server, or delay the next by more than the limit."""

from statistics import median

from campaign.assessment.model import Trial
from campaign.assessment.trials.tried import (
    Figure,
    Tried,
    failed,
    first_sound_ms,
    not_applicable,
    passed,
    seconds_of,
    too_slow,
    undecided,
)
from campaign.evidence.trials import AbandonedWork, TrialRequest

_OTHER_LENGTH, _LEAST_OTHER_S = 1.6, 0.3  # than a like text's; the drop has then spoilt it


def is_excluded(tried: Tried) -> bool:
    """The next request may overlap the dropped one, which an arm with one listener rules out unless it sets a limit."""
    return tried.arm.service.listeners == 1 and tried.arm.service.max_interrupt_ms is None


def dropped_groups(tried: Tried) -> set[int | None]:
    """The tries in which the long request was dropped before its answer was whole."""
    return {row.group for row in tried.requests("dropped") if row.failure}


def judge(tried: Tried) -> Trial:
    if is_excluded(tried):
        return not_applicable("the arm says that requests never overlap, and sets no service.max_interrupt_ms")
    after, limit_ms = tried.answers("after_drop"), tried.arm.service.max_interrupt_ms
    pairs, dropped = list(zip(tried.answers("alone", "interrupt"), after, strict=False)), dropped_groups(tried)
    pairs = [(usual, late) for usual, late in pairs if late.group in dropped or not dropped]
    if not pairs:
        return undecided("no request was answered after the drop")
    delay_ms = max(0, median(first_sound_ms(late) - first_sound_ms(usual) for usual, late in pairs))
    cpu_s = _abandoned_cpu_s(tried, pairs[-1][0])
    figures: dict[str, Figure] = {"delay_ms": round(delay_ms, 1), "limit_ms": limit_ms, "abandoned_cpu_s": cpu_s}
    if all(_is_far_longer(late, than=usual) for usual, late in pairs):
        return failed("the answer after a dropped request was far too long, as if it held that one's audio", **figures)
    if all(_is_far_longer(usual, than=late) for usual, late in pairs):
        return failed("the answer after a dropped request was far too short, as if it was dropped too", **figures)
    message = f"a dropped request delayed the next by {delay_ms:,.0f} ms"
    if limit_ms is not None and delay_ms > limit_ms:
        return too_slow(f"{message}, above the limit of {limit_ms:,g} ms", after, **figures)
    if not dropped:
        return passed("the longest text was answered before it could be dropped", **figures)
    return passed(message if cpu_s is None else f"{message}, and took {cpu_s:.2f} s of CPU after the drop", **figures)


def _is_far_longer(answer: TrialRequest, *, than: TrialRequest) -> bool:
    return seconds_of(answer) > _OTHER_LENGTH * seconds_of(than) + _LEAST_OTHER_S


def _abandoned_cpu_s(tried: Tried, usual: TrialRequest) -> float | None:
    """The server's time after the last drop, less what the next request needs by itself."""
    spent = [work.cpu.server_s for work in tried.of_kind(AbandonedWork) if work.cpu and work.group == usual.group]
    if not spent or spent[0] is None or usual.cpu is None or usual.cpu.server_s is None:
        return None
    return round(max(0, spent[0] - usual.cpu.server_s), 2)
