"""All that the page is ever told. Until a listener's votes are handed in, it names no arm, run or case."""

from typing import Any

from campaign.listening.progress import LONGEST_NAME
from campaign.listening.sitting import Sitting
from campaign.views.text import printable

Json = dict[str, Any]


def screen_for(sitting: Sitting, listener: str | None, *, browser: str | None = None, at_a_clip: bool = False) -> Json:
    """`at_a_clip` says that the page stays at its clip, even if the result is ready."""
    if listener is None:
        content = _welcome(sitting)
    elif (meant := sitting.maybe_meant(listener)) is not None:
        content = {"screen": "query", "meant": meant}
    elif sitting.is_voting(listener):
        content = {"screen": "pairs", "pairs": _pairs(sitting, listener)}
    else:
        content = _after_the_pairs(sitting, listener, browser, at_a_clip=at_a_clip)
    shared = {"listener": listener, "edition": sitting.edition, "run": sitting.store.progress_path.stem}
    return shared | {"panel": _attendance(sitting)} | content


def _welcome(sitting: Sitting) -> Json:
    flags = sitting.store.flags() if sitting.store.awaited() else sitting.review.open_flags()
    return {"screen": "welcome", "known": sitting.known, "longest_name": LONGEST_NAME, "flags": len(flags)}


def _pairs(sitting: Sitting, listener: str) -> list[Json]:
    panel = sitting.blind_test()
    choices = panel.test.choices.get(listener, {})
    return [
        {
            "text": _plain(sitting.store.texts[case_id]),
            "answer": choices.get(case_id),
            "defects": panel.defects_marked(listener, case_id, arm_side),
        }
        for case_id, arm_side in panel.trials_of(listener)
    ]


def _after_the_pairs(sitting: Sitting, listener: str, browser: str | None, *, at_a_clip: bool) -> Json:
    """The result is kept back while there are verdicts to give, as a tally could sway them."""
    review = sitting.review
    asked, unsigned = set(review.asked_of(listener)), sitting.store.unsigned(listener)
    content = {
        "clips": [
            _clip(sitting, listener, case_id) | {"is_asked": case_id in asked, "is_unsigned": case_id in unsigned}
            for case_id in sitting.store.recordings.playable
        ],
        "summary": review.summary_hash(listener),
        "within_earshot": review.voters_within_earshot(listener, browser),
    }
    if asked or unsigned or at_a_clip:
        sitting.is_hearing(listener)
    else:
        sitting.sees_the_result(listener)
    return content | ({"screen": "review"} if asked or unsigned else _result(sitting, listener))


def _clip(sitting: Sitting, listener: str, case_id: str) -> Json:
    store, flag = sitting.store, sitting.store.flag_on(case_id)
    reasons, diff = (flag.reasons, flag.diff or []) if flag else ([], [])
    return {
        "case_id": case_id,
        "label": printable(case_id),
        "text": _plain(store.texts[case_id]),
        "reasons": [{"kind": _plain(each.kind), "message": _plain(each.message)} for each in reasons],
        "diff": [{key: _plain(words) for key, words in part} for part in diff],
        "answer": sitting.review.verdict(listener, case_id),
        "note": store.note(listener, case_id),
    }


def _result(sitting: Sitting, listener: str) -> Json:
    store = sitting.store
    others = (*store.awaited(), *sitting.unsigned, *sitting.still_hearing, *sitting.yet_to_finish)
    progress = {
        "screen": "result",
        "waiting_for": [name for name in dict.fromkeys(others) if name != listener],
        "advice": [sitting.how_to_excuse(name) for name in sitting.waited_for if name != listener],
        "is_ending": sitting.is_ending,
        "may_finish": sitting.may_finish(listener),
    }
    if sitting.awaits_votes:
        return progress
    promotion, test = store.run.assessment["promotion"], store.quality.blind_test
    return progress | {
        "arm": printable(store.run.evidence.arm.arm),
        "status": promotion["status"],
        "policy": printable(promotion.get("policy") or "default"),
        "tally": printable(test.tally.summary) if test and test.tally else None,
        **{key: [printable(words) for words in promotion.get(key, ())] for key in ("blockers", "caveats")},
    }


def _attendance(sitting: Sitting) -> Json | None:
    if not (sitting.panel and sitting.awaits_votes):
        return None
    test, store = sitting.panel.test, sitting.store
    listeners = [
        {
            "name": name,
            "votes": len(test.choices.get(name, ())),
            "handed_in": name in test.handed_in,
            "excused": name in store.progress.excused,
        }
        for name in sorted(sitting.panel.listeners)
    ]
    return {"pairs": len(store.texts), "needs": store.policy.min_listeners, "listeners": listeners}


def _plain(text: str) -> str:
    return printable(" ".join(text.split()))
