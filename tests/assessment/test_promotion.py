"""Promotion, as a pure function of one real run's evidence with scripted steps and other policies."""

import dataclasses
import re
from collections import Counter
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from simulator.driver import Sim
from simulator.listeners import NEGATION, NUMBER, evidence_of, plan, poll, review, run_arm, transcripts

from campaign.arms.policy import Policy
from campaign.assessment.blind_test import majority, trials, wilson_interval, wins
from campaign.assessment.rules import assess
from campaign.assessment.rules.core import pick
from campaign.evidence.cpu import CpuUse
from campaign.evidence.records import Attempt, Stop
from campaign.evidence.sound import Peak, SoundRow
from campaign.evidence.steps import DiffPart
from campaign.speech.failure import Failure
from campaign.speech.findings import AudioChecks, Finding

WIN, LOSS, DRAW = "w" * 45 + "l" * 15, "w" * 15 + "l" * 45, "w" * 33 + "l" * 27
AGAINST = {"control": "champion"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("run"))
    folder = run_arm(sim, "challenger", cases=60)
    sim.close()
    with mock.patch.dict("os.environ", CAMPAIGN_HOME=str(sim.home)):
        evidence = evidence_of(folder)
    checks = {"audio_checks": AudioChecks(clipped_fraction=0, longest_silence_s=0, findings=[])}
    checks["cpu"] = None  # whatever else this machine was doing
    cases = [row.model_copy(update=checks) for row in evidence.cases]  # a tone is no reading of its text
    return dataclasses.replace(evidence, cases=cases, trace=list(evidence.trace))


def judged(run, *steps, policy=None, playout=None, rules=3, **changes):
    tables = {"promotion": Policy(**policy or {}).beyond_defaults(), "playout": playout or {}}
    arm = run.arm.model_copy(update={"configuration": run.arm.configuration | tables})
    assessment = assess(dataclasses.replace(run, arm=arm, steps=list(steps), **changes), rules)
    return assessment.promotion, assessment.independent_quality


def test_a_run_goes_from_pending_to_promotable_and_each_blocker_names_the_next_command(run):
    steps = [transcripts(run, errors=7, findings={"case-2": [NEGATION]}), review("case-2", "cleared", NEGATION)]
    steps += [plan(run), poll(run, WIN)]
    stages = [judged(run, *steps[:count], policy=AGAINST) for count in range(5)]
    commands = [[words.split("`")[1].split() for words in promotion.blockers] for promotion, _ in stages]
    transcribe, listen = (["campaign", name, run.runtime.run_id] for name in ("transcribe", "listen"))

    assert commands == [[transcribe, listen], [listen, listen], [listen], [listen], []]
    assert [(p.status, p.promotable, p.winner, p.policy) for p, _ in stages] == [
        *[("pending", False, None, "default")] * 4,
        ("promotable", True, "challenger", "default"),
    ]
    assert [(q.human_listening_status, q.qualification_status) for _, q in stages] == [
        ("not_evaluated", "not_evaluated"),
        ("not_evaluated", "pending"),
        *[("partial", "pending")] * 2,
        ("complete", "passed"),
    ]
    assert {"the swap growth gate was off", "the free memory gate was off"} <= set(stages[-1][0].caveats)


def test_transcripts_alone_can_promote_and_never_name_a_winner(run):
    promotion, _ = judged(run, transcripts(run))
    assert (promotion.status, promotion.winner) == ("promotable", None)


@pytest.mark.parametrize(("errors", "status"), [(150, "promotable"), (151, "pending")])
def test_the_error_limit_is_inclusive_and_rejects_nothing(run, errors, status):
    assert judged(run, transcripts(run, errors=errors, length=1000))[0].status == status


def test_an_error_rate_that_is_unknown_or_partial_is_no_pass(run):
    whole = transcripts(run)
    for step in (transcripts(run, length=0), whole.model_copy(update={"cases": whole.cases[1:]})):
        assert judged(run, step)[0].status == "pending"


def test_another_recogniser_replaces_neither_a_rate_nor_a_flag(run):
    first = transcripts(run, errors=20, model="first", findings={"case-2": [NEGATION]})
    promotion, quality = judged(run, first, transcripts(run, errors=1, model="second"))

    assert "earlier transcription, which still counts, is 20.00%" in promotion.blockers[0]
    assert [(case.case_id, case.status) for case in quality.flagged_cases] == [("case-2", "open")]
    assert [each.recogniser["model"] for each in quality.earlier_transcriptions] == ["first"]
    assert any("transcribed 2 times" in words for words in promotion.caveats)


@pytest.mark.parametrize(
    ("later", "status"),
    [([NEGATION], "promotable"), ([NUMBER], "pending"), ([NEGATION.model_copy(update={"message": "x"})], "pending")],
)
def test_a_clearance_covers_only_the_reasons_that_the_listener_was_shown(run, later, status):
    steps = [transcripts(run, findings={"case-2": [NEGATION]}), review("case-2", "cleared", NEGATION)]
    assert judged(run, *steps, transcripts(run, findings={"case-2": later}))[0].status == status


LEAK = Finding(kind="extra_speech", message='"hello there" is not in the text', start_s=0, end_s=0.6)


def on_cases(finding, count):
    return {f"case-{number}": [finding] for number in range(1, count + 1)}


def test_a_fault_in_most_clips_is_reported_once_and_three_clips_decide_it(run):
    heard = transcripts(run, findings=on_cases(LEAK, 59) | {"case-2": [LEAK, NEGATION]})
    samples = ["case-1", "case-30", "case-59"]
    cleared = [review("case-2", "cleared", NEGATION), *(review(case_id, "cleared", LEAK) for case_id in samples)]
    _, quality = judged(run, heard)
    (flag,) = quality.run_flags

    assert (flag.kind, len(flag.case_ids), flag.sample_case_ids) == ("extra_speech", 59, samples)
    assert flag.places["case-7"] == [(0, 0.6)]
    reasons = {case.case_id: case.reasons for case in quality.flagged_cases}
    assert reasons == {"case-2": [NEGATION]} | {case_id: [LEAK] for case_id in samples}
    for reviews, statuses in (
        (cleared[:-1], ("pending", "open")),
        (cleared, ("promotable", "cleared")),
        ([*cleared, review("case-30", "confirmed", LEAK)], ("rejected", "confirmed")),
        ([*cleared, review("case-7", "confirmed", LEAK)], ("rejected", "confirmed")),
    ):
        promotion, quality = judged(run, heard, *reviews)
        assert (promotion.status, quality.run_flags[0].status) == statuses
    assert "cleared by listening to 3 of them" in " ".join(judged(run, heard, *cleared)[0].caveats)


def test_a_leak_in_every_clip_hides_no_invented_sentence(run):
    added = {"case-7": "and here is a sentence of my own", "case-8": "oh hello there"}
    heard = transcripts(run, findings=on_cases(LEAK, 60))
    diffs = [[DiffPart(op="insert", expected="", heard=added.get(each.case_id, "hello there"))] for each in heard.cases]
    cases = [each.model_copy(update={"diff": diff}) for each, diff in zip(heard.cases, diffs, strict=True)]
    _, quality = judged(run, heard.model_copy(update={"cases": cases}))
    assert [case.case_id for case in quality.flagged_cases] == ["case-1", "case-7", "case-31", "case-60"]


@pytest.mark.parametrize(("start_s", "kinds"), [(1, ["long_silence"]), (5, ["long_silence", "stall"])])
def test_a_long_silence_stands_only_for_the_stall_in_its_own_place(run, start_s, kinds):
    silence = Finding(kind="long_silence", message="a silence", start_s=start_s, end_s=start_s + 3)
    cold, first, *others = run.cases
    first = first.model_copy(update={"audio_checks": first.audio_checks.model_copy(update={"findings": [silence]})})
    sound = [SoundRow(request_id=first.request_id, peaks={"pause": Peak(3, 1, 4)})]
    (case,) = judged(run, cases=[cold, first, *others], sound=sound)[1].flagged_cases
    assert [reason.kind for reason in case.reasons] == kinds


def test_a_defect_that_no_check_flagged_is_placed_on_the_whole_clip(run):
    defect = review("case-2", "confirmed", NEGATION).model_copy(update={"format_version": 2})
    ((reason,),) = (case.reasons for case in judged(run, defect)[1].flagged_cases)
    assert (reason.kind, reason.start_s, reason.end_s) == ("heard_by_listener", 0, round(run.cases[2].audio_s, 2))


@pytest.mark.parametrize(("finding", "count", "rules"), [(LEAK, 30, 3), (NUMBER, 60, 3), (LEAK, 60, 2)])
def test_no_sample_stands_for_a_minority_or_another_texts_number_or_under_older_rules(run, finding, count, rules):
    _, quality = judged(run, transcripts(run, findings=on_cases(finding, count)), rules=rules)
    assert (len(quality.flagged_cases), quality.run_flags or None) == (count, None)


@pytest.mark.parametrize("verdicts", [("confirmed", "cleared"), ("cleared", "confirmed")])
def test_a_confirmed_defect_rejects_whatever_else_is_said(run, verdicts):
    reviews = [review("case-2", verdict, NEGATION) for verdict in verdicts]
    steps = [transcripts(run, findings={"case-2": [NEGATION]}), *reviews, transcripts(run), plan(run), poll(run, WIN)]
    promotion, quality = judged(run, *steps, policy=AGAINST | {"require_cleared_flags": False})

    assert (promotion.status, promotion.winner, quality.qualification_status) == ("rejected", None, "failed")
    assert (promotion.blockers, quality.confirmed_acoustic_quality_claims) == (
        ["a listener confirmed a defect in case-2"],
        ["case-2: negation"],
    )


@pytest.mark.parametrize(("votes", "result", "status"), [(LOSS, "loss", "rejected"), (DRAW, "draw", "pending")])
def test_the_rule_is_applied_once(run, votes, result, status):
    again = [poll(run, WIN), plan(run, "other", run_id="newer"), poll(run, WIN, seed="other")]
    promotion, quality = judged(run, transcripts(run), plan(run), poll(run, votes), *again, policy=AGAINST)

    assert (promotion.status, promotion.winner) == (status, None)
    assert (quality.blind_test.tally.result, quality.blind_test.control.run_id) == (result, "its-run")


def test_a_poll_counts_only_if_it_is_whole_and_keeps_to_a_plan_for_this_control(run):
    sound = poll(run, WIN)
    (ballot,) = sound.poll.ballots

    def with_ballots(*ballots):
        return sound.model_copy(update={"poll": sound.poll.model_copy(update={"ballots": ballots})})

    all_on_a = [vote.model_copy(update={"arm_side": "a", "chose": "a"}) for vote in ballot.votes]
    for steps in [
        [sound],
        [plan(run, "other"), sound],
        [plan(run, arm="weakling"), sound],
        [plan(run, corpus_sha256="0"), sound],
        [plan(run), poll(run, WIN[:-1] + "-")],
        [plan(run), with_ballots(ballot, ballot)],
        [plan(run), with_ballots(ballot.model_copy(update={"votes": ballot.votes * 2}))],
        [plan(run), with_ballots(ballot.model_copy(update={"votes": all_on_a}))],
    ]:
        assert judged(run, transcripts(run), *steps, policy=AGAINST)[0].status == "pending"


def test_the_result_says_who_listened_and_what_was_left_unfinished(run):
    steps = [transcripts(run), plan(run, "dropped"), plan(run), poll(run, WIN, "w" * 60, "l" * 50 + "-" * 10, "-" * 60)]
    promotion, quality = judged(run, *steps, policy=AGAINST | {"min_listeners": 2})
    tally = quality.blind_test.tally

    assert (tally.arm_preferred, tally.control_preferred, tally.tied, tally.listener_count) == (45, 5, 10, 3)
    assert tally.summary == "the arm won the blind test against champion, by 45 cases to 5 with 10 tied (3 listeners)"
    for words in ("1 earlier blind test(s)", "some cases have 2 vote(s)"):
        assert any(words in caveat for caveat in promotion.caveats)
    assert judged(run, *steps, policy=AGAINST | {"min_listeners": 3})[1].blind_test.tally is None


def test_a_perfect_transcript_and_a_win_do_not_excuse_the_run(run):
    steps = [transcripts(run), plan(run), poll(run, WIN)]
    stop = Stop(cause="signal", message="SIGINT", at="2031")
    for words, changes in {
        "incomplete": {"ending": run.ending.model_copy(update={"stops": [stop]})},
        "stand-in probe": {"runtime": run.runtime.model_copy(update={"stand_in_probe": True})},
        "policy needs 61": {"policy": AGAINST | {"min_cases": 61}},
        "needs the swap growth gate": {"policy": AGAINST | {"required_gates": ["max_swap_growth"]}},
    }.items():
        promotion, quality = judged(run, *steps, **({"policy": AGAINST} | changes))
        assert (promotion.status, promotion.winner, len(promotion.blockers)) == ("pending", None, 1)
        assert words in promotion.blockers[0]
        assert (quality.blind_test is None) == (words == "incomplete")


def test_a_missed_playout_limit_rejects_with_its_figure_and_did_not_under_rules_2(run):
    now, before = (judged(run, transcripts(run), playout={"max_rtf": 1e-9}, rules=rules)[0] for rules in (3, 2))
    assert (now.status, before.status) == ("rejected", "pending")
    assert re.fullmatch(r"the worst real-time factor was [\d.]+, above the limit of 0.000", *now.blockers)


def test_a_part_of_the_campaign_misses_no_limit(run):
    ending = run.ending.model_copy(update={"stops": [Stop(cause="signal", message="SIGINT", at="2031")]})
    assert judged(run, playout={"max_rtf": 1e-9}, cases=run.cases[:3], ending=ending)[0].status == "pending"


@pytest.mark.parametrize(
    ("kind", "others_s", "status"),
    [
        ("timeout", 0, "rejected"),
        ("timeout", None, "rejected"),
        ("timeout", 90, "pending"),
        ("http_error", 90, "rejected"),
    ],
)
def test_a_timeout_on_a_busy_host_decides_nothing_and_any_other_failure_rejects(run, kind, others_s, status):
    cpu = CpuUse(wall_s=60, cores=2, server_s=30, others_s=others_s, server_waited_s=30)
    failed = run.cases[-1].model_copy(update={"failure": Failure(kind=kind, message="no"), "cpu": cpu})
    promotion, _ = judged(run, cases=[*run.cases[:-1], failed])

    assert promotion.status == status
    assert ("on a quiet host" in promotion.blockers[0]) == (status == "pending")


def test_a_verdict_names_what_it_does_not_cover(run):
    def topics(*steps, **changes):
        return {entry.partition(": ")[0] for entry in judged(run, *steps, **changes)[0].not_judged}

    whole = topics(transcripts(run), playout={"max_rtf": 1e9})
    assert whole >= {"sound", "voice", "idle", "swap growth", "free memory", "host load"}
    assert topics() - whole == {"speed", "words"}
    assert topics(transcripts(run, findings={"case-2": [NEGATION]}), playout={"max_rtf": 1e9}) - whole == {"flags"}
    assert "files" in topics(fingerprint=None)


POLICIES = st.fixed_dictionaries(
    {},
    optional={
        "min_cases": st.just(61),
        "max_error_percent": st.sampled_from(["off", 7, 30]),
        "require_cleared_flags": st.just(False),
        "required_gates": st.sampled_from([["max_swap_growth"], ["max_server_memory"]]),
        "control": st.just("champion"),
    },
)


@given(policy=POLICIES, chosen=st.lists(st.integers(0, 7), max_size=4))
def test_rules_2_and_3_agree_wherever_rules_3_changed_nothing(run, policy, chosen):
    flagged = transcripts(run, errors=7, findings={"case-2": [NEGATION]})
    choices = [[transcripts(run)], [flagged], [transcripts(run, errors=20)]]
    choices += [[flagged, review("case-2", verdict, NEGATION)] for verdict in ("cleared", "confirmed")]
    choices += [[plan(run), poll(run, votes)] for votes in (WIN, LOSS, DRAW)]
    steps = [step for number in chosen for step in choices[number]]
    before, now = (judged(run, *steps, policy=policy, rules=rules)[0] for rules in (2, 3))
    assert (before.status, before.winner) == (now.status, now.winner)


def test_rules_1_promote_nothing(run):
    policy = {"max_error_percent": "off"}
    assert [judged(run, policy=policy, rules=rules)[0].status for rules in (1, 2)] == ["pending", "promotable"]


@pytest.mark.parametrize(
    "path", ["promotion.stauts", "resource_gate.breach.gaet", "outcome.more", "resource_gate.breach"]
)
def test_a_core_cannot_name_a_field_that_no_assessment_has(path):
    with pytest.raises(LookupError, match=path):
        pick({"resource_gate": {"breach": None}}, [path])


def test_a_stop_has_a_known_cause():
    with pytest.raises(ValidationError, match="server_exit"):
        Stop(cause="server_exited", message="", at="2031")


def test_a_lax_policy_promotes_and_says_all_that_it_left_out(run):
    checks = AudioChecks(clipped_fraction=1, longest_silence_s=0, findings=[NUMBER])
    cases = [*run.cases[:-1], run.cases[-1].model_copy(update={"audio_checks": checks})]
    attempt = Attempt(run_id="a", started_at=None, outcome=None, stop_reason=None, promotion="rejected")
    changes = {"cases": cases, "runtime": run.runtime.model_copy(update={"earlier_attempts": [attempt]})}
    policy = {"max_error_percent": "off", "require_cleared_flags": False}
    promotion, quality = judged(run, policy=policy, **changes)

    assert (promotion.status, promotion.policy, promotion.policy_changes) == ("promotable", "custom", policy)
    assert quality.qualification_status == "not_evaluated"
    assert promotion.caveats[-4:] == [
        'the policy is not the default: max_error_percent = "off", require_cleared_flags = false',
        "the speech was not transcribed",
        "nobody listened to 1 flagged case(s)",
        "this configuration had 1 earlier run(s), 1 of them rejected",
    ]
    assert judged(run, policy={"max_error_percent": "off"}, **changes)[0].status == "pending"


def test_a_run_from_before_the_audio_checks_has_had_them_once_it_is_transcribed(run):
    cases = [row.model_copy(update={"audio_checks": None}) for row in run.cases]
    for steps, lacks_them in (([], True), ([transcripts(run)], False)):
        promotion, _ = judged(run, *steps, policy={"max_error_percent": "off"}, cases=cases)
        assert any("older than the audio checks" in words for words in promotion.caveats) == lacks_them


@pytest.mark.parametrize(("as_frozen", "is_stated"), [([False], True), ([True], False), ([True, False], False)])
def test_a_promotion_that_rests_on_a_recogniser_chosen_later_says_so(run, as_frozen, is_stated):
    steps = [transcripts(run).model_copy(update={"recogniser": {"as_frozen": each}}) for each in as_frozen]
    promotion, _ = judged(run, *steps)
    assert promotion.promotable
    assert any("chosen after the run" in words for words in promotion.caveats) == is_stated


@pytest.mark.parametrize("typed", ["v1.2", "v1.2.toml", "../arms/v1.2.toml", " /srv/v1.2.TOML "])
def test_a_control_may_be_given_as_its_file(typed):
    assert Policy(control=typed).beyond_defaults() == {"control": "v1.2"}


@pytest.mark.parametrize("limit", [15, 15.0, "15%", " 15 % "])
def test_a_default_that_is_spelled_out_changes_nothing(limit):
    policy = Policy(min_cases=60, max_error_percent=limit, required_gates=[], require_cleared_flags=True)
    assert (policy.beyond_defaults(), policy.title) == ({}, "default")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        *(({"name": name, "min_cases": 3}, "another name") for name in ("default", " Default.", "\uff44efault")),
        *(({"max_error_percent": limit}, "from 0 to 100") for limit in (-1, 101, "nan", "low")),
        ({"min_listeners": 2}, "name a control"),
        ({"required_gates": ["swap"]}, "max_swap_growth"),
    ],
)
def test_a_policy_that_would_mislead_is_refused(keys, words):
    with pytest.raises(ValidationError, match=words):
        Policy(**keys)


@pytest.mark.parametrize(
    ("won", "lost", "tied", "is_win"),
    [
        *((38, 22, 0, True), (37, 23, 0, False)),  # the bound
        *((21, 9, 30, True), (29, 0, 31, False), (0, 0, 60, False)),  # half not tied
        *((600, 400, 0, True), (599, 401, 0, False)),  # 60%
    ],
)
def test_each_part_of_the_rule_at_its_edge(won, lost, tied, is_win):
    assert wins(won, lost, tied) == is_win


def test_the_wilson_interval_is_newcombes_worked_example():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=5e-5)


@pytest.mark.parametrize(
    ("votes", "vote"),
    [("arm", "arm"), ("arm control", "tie"), ("arm tie", "tie"), ("control arm control", "control")],
)
def test_a_case_needs_more_than_half_of_its_listeners(votes, vote):
    assert majority(votes.split()) == vote


@given(st.text(), st.integers(40, 61))
def test_sides_are_balanced_and_with_the_order_follow_from_the_seed_and_the_listener(seed, count):
    case_ids = [f"case-{number}" for number in range(count)]
    mine = trials(seed, "one", case_ids)
    sides = Counter(side for _, side in mine)

    assert (sorted(dict(mine)), abs(sides["a"] - sides["b"])) == (sorted(case_ids), count % 2)
    assert mine == trials(seed, "one", case_ids[::-1])
    for other in (trials(seed, "two", case_ids), trials(seed + "x", "one", case_ids)):
        assert (list(dict(other)) == list(dict(mine)), dict(other) == dict(mine)) == (False, False)
