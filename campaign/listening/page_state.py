"""All that the page is ever told. Until a listener's votes are handed in, it names no arm, run or case."""

from typing import Any

from campaign.listening.saved_answers import LONGEST_NAME
from campaign.listening.session import ListeningSession
from campaign.speech.findings import Finding
from campaign.views.model.advice import caveats_of, not_judged
from campaign.views.model.assessment import view_of
from campaign.views.model.superseded import as_it_stands
from campaign.views.text import printable

Json = dict[str, Any]
_NEARLY_ALL = 0.9  # of a clip


def page_state(
    session: ListeningSession, listener: str | None, *, browser: str | None = None, at_a_clip: bool = False
) -> Json:
    """What the page should show this listener. With `at_a_clip` it stays at its clip, even if the result is ready."""
    if listener is None:
        content = _welcome(session)
    elif (meant := session.likelier_names(listener)) is not None:
        content = {"screen": "query", "meant": meant}
    elif session.is_voting(listener):
        content = {"screen": "pairs", "pairs": _pairs(session, listener)}
    else:
        content = _after_the_pairs(session, listener, browser, at_a_clip=at_a_clip)
    shared = {"listener": listener, "edition": session.edition, "run": session.store.answers_path.stem}
    return shared | {"attendance": _attendance(session)} | content


def _welcome(session: ListeningSession) -> Json:
    flags = session.store.flags() if session.store.awaited() else session.review.open_flags()
    return {"screen": "welcome", "known": session.listeners, "longest_name": LONGEST_NAME, "flags": len(flags)}


def _pairs(session: ListeningSession, listener: str) -> list[Json]:
    voting = session.require_voting()
    choices = voting.test.choices.get(listener, {})
    return [
        {
            "text": one_line(session.store.texts[case_id]),
            "answer": choices.get(case_id),
            "defects": voting.defects_marked(listener, case_id, arm_side),
        }
        for case_id, arm_side in voting.trials_of(listener)
    ]


def _after_the_pairs(session: ListeningSession, listener: str, browser: str | None, *, at_a_clip: bool) -> Json:
    """The clips to review, or else the result. That is kept back until then, as a tally could sway a verdict."""
    review = session.review
    asked, unsigned = set(review.asked_of(listener)), session.store.unsigned(listener)
    content = {
        "clips": [
            _clip(session, listener, case_id) | {"is_asked": case_id in asked, "is_unsigned": case_id in unsigned}
            for case_id in session.store.recordings.playable
        ],
        "summary": review.summary_hash(listener),
        "would_unblind": review.voters_it_would_unblind(listener, browser),
    }
    if asked or unsigned or at_a_clip:
        session.saw_at_a_clip(listener)
    else:
        session.saw_at_the_result(listener)
    return content | ({"screen": "review"} if asked or unsigned else _result(session, listener))


def _clip(session: ListeningSession, listener: str, case_id: str) -> Json:
    store = session.store
    flag = store.flag_on(case_id)
    reasons, diff = (flag.reasons, flag.diff or []) if flag else ([], [])
    audio_s = store.recordings.duration_s(case_id)
    return {
        "case_id": case_id,
        "label": printable(case_id),
        "text": one_line(store.clip_texts[case_id]),
        "is_made_up": case_id not in store.texts,
        "audio_s": audio_s,
        "reasons": [
            {"kind": one_line(each.kind), "message": one_line(each.message), "moment": _moment(each, audio_s)}
            for each in reasons
        ],
        "stands_for": [
            {"kind": one_line(each.kind), "clips": len(each.case_ids), "samples": each.sample_case_ids}
            for each in store.quality.run_flags or ()
            if case_id in each.sample_case_ids
        ],
        "diff": [{key: one_line(words) for key, words in part} for part in diff],
        "answer": session.review.verdict(listener, case_id),
        "note": store.note(listener, case_id),
    }


def _moment(reason: Finding, audio_s: float) -> tuple[float, float] | None:
    """The stretch to mark. None if the reason has no times, or is about the clip as a whole."""
    if reason.start_s is None or reason.end_s is None:
        return None
    start_s, end_s = sorted(min(max(time_s, 0), audio_s) for time_s in (reason.start_s, reason.end_s))
    return (start_s, end_s) if end_s - start_s < _NEARLY_ALL * audio_s else None


def _result(session: ListeningSession, listener: str) -> Json:
    store = session.store
    others = (*store.awaited(), *session.unsigned, *session.still_listening, *session.yet_to_finish)
    waiting = {
        "screen": "result",
        "waiting_for": [name for name in dict.fromkeys(others) if name != listener],
        "advice": [session.how_to_excuse(name) for name in session.waited_for if name != listener],
        "is_ending": session.is_ending,
        "may_finish": session.may_finish(listener),
    }
    if session.awaits_votes:
        return waiting
    assessment, test = as_it_stands(view_of(store.run.assessment), store.folder), store.quality.blind_test
    promotion = assessment.promotion
    said = {
        "blockers": promotion.blockers or filter(None, [assessment.superseded]),
        "not_judged": not_judged(assessment),
        "caveats": caveats_of(assessment),
    }
    return waiting | {
        "arm": printable(store.run.evidence.arm.arm),
        "status": promotion.status,
        "policy": printable(promotion.policy or "default"),
        "tally": printable(test.tally.summary) if test and test.tally else None,
        **{key: list(map(printable, sentences)) for key, sentences in said.items()},
    }


def _attendance(session: ListeningSession) -> Json | None:
    """How far each listener has come in the blind test, while that is open."""
    if not (session.voting and session.awaits_votes):
        return None
    test, store = session.voting.test, session.store
    listeners = [
        {
            "name": name,
            "votes": len(test.choices.get(name, ())),
            "handed_in": name in test.handed_in,
            "excused": name in store.answers.excused,
        }
        for name in sorted(session.voting.listeners)
    ]
    return {"pairs": len(store.texts), "needs": store.policy.min_listeners, "listeners": listeners}


def one_line(text: str) -> str:
    """The text on one line, and without control characters."""
    return printable(" ".join(text.split()))
