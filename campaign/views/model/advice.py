"""Why a run has its status, when it went wrong, what to do next, and what the verdict leaves out. Each is said once."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from campaign.evidence.reader import server_log_end
from campaign.support.privacy import without_names
from campaign.views.model.assessment import AssessmentView
from campaign.views.model.run import RunView
from campaign.views.model.trials import trials_of
from campaign.views.text import UNKNOWN, Fact, moment

_ABOUT_THE_ARM = ("above the limit", "reported a defect")  # these matter more than a step that is yet to be taken
_NO_NEWS = "the run is incomplete"
_IN_A_BLOCKER = {  # by a topic that was not judged, the words of a blocker that says the same
    "words": "been transcribed",
    "flags": "need listening",
    "service": "trials were not run",
    "timings": "host was busy",
}
_AFTER_A_TRIAL = {
    "real_time": "choose a faster model or host; for batch work, set service.real_time = false",
    "slowdown": "find what the server keeps between requests, or try another version of it",
    "memory_growth": "find the leak; if the server is restarted often, lower service.requests to match",
    "fields": "correct request.body, or drop the field that the server does not honour",
    "overlap": "make the server take requests in turn, or lower service.listeners",
    "interrupt": "make the server stop when its client leaves, or raise service.max_interrupt_ms",
    "long_text": "split long texts before they are sent; `campaign size ARM` finds the longest that works",
    "idle": "keep the model loaded while the server is unused",
}
_SEARCHED_LOG_BYTES = 64 * 1024
_LOG_LINES, _LINES_AFTER_AN_ERROR, _LONGEST_LOG_LINE = 12, 2, 300
_AN_ERROR = re.compile(r"error|exception|fatal|panic|abort|killed|\" 5\d\d ", re.IGNORECASE)


def weightiest_reason(assessment: AssessmentView) -> str:
    """What most stands between the run and promotion, without its advice."""
    if not assessment.promotion.blockers:
        return "no reason is stated"
    if assessment.promotion.status == "rejected":
        return assessment.promotion.blockers[0]
    blocker = _weightiest_first(assessment)[0]
    return blocker.rpartition("; ")[0] or blocker


def _weightiest_first(assessment: AssessmentView) -> list[str]:
    return sorted(assessment.promotion.blockers, key=lambda words: not any(mark in words for mark in _ABOUT_THE_ARM))


def next_steps(assessment: AssessmentView, said: str = "") -> list[str]:
    """What to do about the verdict. A step comes after its reason, unless that is in what was `said`."""
    status, remedy = assessment.promotion.status, assessment.bounded_remedy_observation
    steps = []
    if remedy.possible_lower_explicit_value is not None:
        setting = f"{remedy.supported_existing_http_field} = {json.dumps(remedy.possible_lower_explicit_value)}"
        steps.append(f"try {setting} (a proposal: not run or proven); `campaign fit ARM` tries each value in turn")
    if status == "promotable":
        steps.append(f"`campaign export {assessment.run_id or 'RUN'} --output FOLDER` writes what puts it in service")
    elif status != "rejected":
        parts = (blocker.rpartition("; ") for blocker in _weightiest_first(assessment))
        steps += [step if why in f"{said} {_NO_NEWS}" else f"{why}; {step}" for why, _, step in parts if why]
    elif not (steps or assessment.is_overturned):
        steps += _after_a_rejection(assessment)
    return list(dict.fromkeys(steps))


def _after_a_rejection(assessment: AssessmentView) -> Iterator[str]:
    if assessment.resource_gate.breach.gate == "neighbours":
        yield "give the server a host of its own, or choose a lighter model"
    elif assessment.outcome == "incomplete-resource":
        yield "allow the server more memory, or choose a smaller model; `campaign size ARM` finds how much it needs"
    elif assessment.outcome != "complete":
        yield "mend what the failed requests and the server's log show, and `campaign run` the arm again"
    elif any(limit.status == "fail" for limit in assessment.playout.limits):
        yield "choose a faster model or host, or stream the audio; or relax [playout], if your listeners can wait"
    for name, trial in trials_of(assessment).items():
        if trial.status == "fail" and name in _AFTER_A_TRIAL:
            yield _AFTER_A_TRIAL[name]
    if any(phase.rejections for phase in assessment.load.phases):
        yield "`campaign size ARM` finds the load that it does hold"
    quality = assessment.independent_quality
    if any(case.status == "confirmed" for case in quality.flagged_cases or ()):
        yield "hear the defect in the report's clips, and choose another voice, model or setting"
    if quality.blind_test and quality.blind_test.tally and quality.blind_test.tally.result == "loss":
        yield f"keep {quality.blind_test.control.arm}, which listeners preferred"


def not_judged(assessment: AssessmentView) -> list[str]:
    """What the verdict does not cover, less what a reason for it already says."""
    promotion = assessment.promotion
    if promotion.status in (UNKNOWN, "rejected"):  # a rejection stands whatever else is unknown
        return []
    blockers = " ".join(promotion.blockers)
    entries = []
    for entry in promotion.not_judged:
        topic, _, why = entry.partition(": ")
        if _IN_A_BLOCKER.get(topic, why or entry) not in blockers:
            entries.append(why if f"the {topic} gate" in why else entry)
    return entries


def caveats_of(assessment: AssessmentView) -> list[str]:
    """The caveats that are not among what was not judged."""
    unjudged = not_judged(assessment)
    return [words for words in assessment.promotion.caveats if not any(entry.endswith(words) for entry in unjudged)]


def when_it_went_wrong(assessment: AssessmentView) -> Iterator[Fact]:
    """The time of day of a stop, or else of a run whose cases failed, to set beside other logs."""
    if assessment.outcome == "complete":
        return
    began, breach = assessment.started_at_utc, assessment.resource_gate.breach
    if stopped := breach.at if breach.at != UNKNOWN else next((stop.at for stop in assessment.stops), None):
        yield Fact("When", moment(stopped, seconds=True))
    elif began and (ended := assessment.assessed_at_utc):
        yield Fact("When", f"between {moment(began, seconds=True)} and {moment(ended, seconds=True)}")


def log_excerpt(run: RunView) -> list[str]:
    """Of a run that went wrong, the server's lines up to its last error, without secrets or this machine's names."""
    if not run.assessment or not run.assessment.outcome.startswith("incomplete"):
        return []
    text = run.secrets.masked(server_log_end(run.files, _SEARCHED_LOG_BYTES) or "")
    lines = [line for line in text.splitlines() if line.strip()]
    if run.assessment.outcome == "incomplete-cases":  # the server went on, so its last lines are about other cases
        with suppress(ValueError):
            last_error = max(place for place, line in enumerate(lines) if _AN_ERROR.search(line))
            lines = lines[: last_error + 1 + _LINES_AFTER_AN_ERROR]
    return [without_names(line)[:_LONGEST_LOG_LINE] for line in lines[-_LOG_LINES:]]
