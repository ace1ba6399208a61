"""The blind A/B test: its sides and order, which follow from a seed, and the rule that is applied to its votes."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from campaign.assessment.model import BlindTest, DroppedVotes, Tally
from campaign.evidence.records import Evidence
from campaign.evidence.steps import Ballot, Listening, Plan, Poll, Preference, Side, seed_sha256

_Z_95 = 1.959963984540054


def trials(seed: str, order_key: str, case_ids: Sequence[str]) -> list[tuple[str, Side]]:
    """A listener's cases in order, each with the arm's side. It is A in half, so a liking for one side cancels out."""

    def shuffled(purpose: str) -> list[str]:  # by hash, which no release of Python can change
        return sorted(case_ids, key=lambda case_id: _draw(seed, order_key, purpose, case_id))

    half = (len(case_ids) + _draw(seed, order_key, "odd one")[0] % 2) // 2
    on_a = set(shuffled("side")[:half])
    return [(case_id, "a" if case_id in on_a else "b") for case_id in shuffled("order")]


def _draw(*words: str) -> bytes:
    return hashlib.sha256(json.dumps(words).encode()).digest()


def judge_blind_test(evidence: Evidence) -> BlindTest | None:
    """The blind test's result: the first poll that keeps to the plan before it. Nothing after that counts."""
    policy, case_ids = evidence.arm.parsed().promotion, [case.id for case in evidence.corpus]
    plans: list[Plan] = []
    tally, sides_follow_names = None, False
    for step in evidence.steps:
        if tally or not isinstance(step, Listening):
            continue
        plan = step.plan
        if plan and plan.control.arm == policy.control and plan.control.corpus_sha256 == evidence.arm.corpus_sha256:
            plans.append(plan)
            sides_follow_names = step.format_version == 1
        if not (step.poll and plans):
            continue
        may_withhold_seed = sides_follow_names and step.format_version >= 2
        if _keeps_to(plans[-1], step.poll, case_ids, may_withhold_seed=may_withhold_seed):
            tally = _count_poll(step.poll, case_ids, plans[-1].control.arm, min_listeners=policy.min_listeners)
    return BlindTest(control=plans[-1].control, abandoned_tests=len(plans) - 1, tally=tally) if plans else None


def _keeps_to(plan: Plan, poll: Poll, case_ids: Sequence[str], *, may_withhold_seed: bool) -> bool:
    """Whether the poll has the plan's seed, and at most one vote a listener and case, on the side that was drawn."""
    if poll.seed is None and not may_withhold_seed:
        return False
    if plan.seed_sha256 != (poll.seed_sha256 if poll.seed is None else seed_sha256(poll.seed)):
        return False
    if len({each.listener for each in poll.ballots}) < len(poll.ballots):
        return False
    for ballot in (*poll.ballots, *poll.dropped):
        cast = {vote.case_id: vote.arm_side for vote in ballot.votes}
        if len(cast) < len(ballot.votes) or not cast.keys() <= set(case_ids):
            return False
        if poll.seed is not None:
            drawn = dict(trials(poll.seed, ballot.order_key or ballot.listener, case_ids))
            if not cast.items() <= drawn.items():
                return False
    return True


def _count_poll(poll: Poll, case_ids: Sequence[str], control: str, *, min_listeners: int) -> Tally | None:
    tally = count_votes(poll.ballots, case_ids, control, min_listeners=min_listeners)
    with_dropped = count_votes([*poll.ballots, *poll.dropped], case_ids, control, min_listeners=min_listeners)
    if not (tally and with_dropped):
        return None
    dropped = DroppedVotes(
        listeners=list(dict.fromkeys(ballot.listener for ballot in poll.dropped)),
        votes=sum(len(ballot.votes) for ballot in poll.dropped),
        result_with_them=with_dropped.result,
    )
    details = {
        "dropped": dropped if dropped.votes else None,
        "off_list": [ballot.listener for ballot in poll.ballots if ballot.off_list and ballot.votes],
        "control_defects": poll.control_defects,
    }
    return tally.model_copy(update=details)


def count_votes(
    ballots: Sequence[Ballot], case_ids: Sequence[str], control: str, *, min_listeners: int
) -> Tally | None:
    """Tallies the cases by their listeners' majority. None while a case lacks its votes."""
    votes: dict[str, list[Preference]] = {case_id: [] for case_id in case_ids}
    for ballot in ballots:
        for vote in ballot.votes:
            votes[vote.case_id].append(vote.preference)
    if (fewest := min(map(len, votes.values()))) < min_listeners:
        return None
    cases = Counter(map(majority, votes.values()))
    won, lost, tied = cases["arm"], cases["control"], cases["tie"]
    result = _result(won, lost, tied)
    low, high = wilson_interval(won, won + lost) if won + lost else (None, None)
    listeners = [ballot.listener for ballot in ballots if ballot.votes]
    verb = {"win": "won", "loss": "lost", "draw": "drew"}[result]
    return Tally(
        result=result,
        arm_preferred=won,
        control_preferred=lost,
        tied=tied,
        share=won / (won + lost) if won + lost else None,
        wilson_low=low,
        wilson_high=high,
        listeners=listeners,
        listener_count=len(listeners),
        reviewed_first=[ballot.listener for ballot in ballots if ballot.reviewed_first],
        fewest_votes=fewest,
        summary=f"the arm {verb} the blind test against {control}, by {won} cases to {lost} with {tied} tied "
        f"({len(listeners)} listener{'s' * (len(listeners) > 1)})",
    )


def _result(won: int, lost: int, tied: int) -> Literal["win", "loss", "draw"]:
    if wins(won, lost, tied):
        return "win"
    return "loss" if wins(lost, won, tied) else "draw"


def majority(votes: Sequence[Preference]) -> Preference:
    """What more than half of a case's listeners preferred, or else a tie."""
    preference, count = Counter(votes).most_common(1)[0]
    return preference if 2 * count > len(votes) else "tie"


def wins(won: int, lost: int, tied: int) -> bool:
    """Whether a side wins: at least half of the cases not tied, 60% of those, and a Wilson lower bound above 50%."""
    decided = won + lost
    return decided >= max(tied, 1) and 5 * won >= 3 * decided and wilson_interval(won, decided)[0] > 0.5


def wilson_interval(successes: int, count: int) -> tuple[float, float]:
    """The Wilson score interval of a share, at 95%."""
    centre = successes + _Z_95**2 / 2
    reach = _Z_95 * math.sqrt(successes * (count - successes) / count + _Z_95**2 / 4)
    return max(0, (centre - reach) / (count + _Z_95**2)), min(1, (centre + reach) / (count + _Z_95**2))
